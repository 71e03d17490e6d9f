"""Compare two files of MJ-CNN weights on the same pairs, simulated from the validation scans and breathing patterns.

From the repository's root: python -m Testing.benchmarks.weights SCANS MOTION FIRST SECOND [PAIRS]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from LungDIRLib.networks.weights import load_model
from LungDIRLib.training.recipes import landmark_error
from LungDIRLib.training.simulated import AUGMENTED, Simulation, read_sources, validation_examples

CPU = torch.device("cpu")
KINDS = {
    "ordinary breaths": Simulation(),
    "deep breaths": Simulation(deep_share=1),
    "ordinary, repainted and misaligned": replace(AUGMENTED, deep_share=0),
    "deep, repainted and misaligned": replace(AUGMENTED, deep_share=1),
}


@torch.no_grad()
def main(scans, motion, first, second, pairs="40"):
    models, pairs = [load_model(Path(path), CPU) for path in (first, second)], int(pairs)
    held_apart = read_sources(Path(scans), Path(motion), None)[1]
    print("| Pairs | Mean error, mm: first | second | Difference, 95 % interval | Second better in | Worst pair |")
    print("| --- " * 6 + "|")
    for block, (name, simulation) in enumerate(KINDS.items(), 1):
        numbers = range(1000 * block, 1000 * block + pairs)  # not those by which the trainer keeps its best epoch
        examples = validation_examples(held_apart, models[0].preprocessing, simulation, numbers, CPU)
        a, b = np.transpose([[landmark_error(model.cascade, example) for model in models] for example in examples])
        low, high = stats.ttest_rel(b, a).confidence_interval()
        means, worst = f"{a.mean():.3f} | {b.mean():.3f}", f"{a.max():.1f}, {b.max():.1f}"
        print(f"| {name} | {means} | {low:+.3f} to {high:+.3f} | {(b < a).sum()} of {pairs} | {worst} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
