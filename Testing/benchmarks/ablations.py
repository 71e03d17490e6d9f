"""The paper's ablations, as short runs of its recipe on small simulated pairs, each with the same number of steps.

From the repository's root: python -m Testing.benchmarks.ablations SCANS MOTION OUTPUT [EPOCHS]
"""

import subprocess
import sys
from pathlib import Path

import torch

from LungDIRLib.networks.weights import load_model

SHARED = ["--preset", "paper", "--shape", "40", "32", "40", "--learning-rate", "0.001", "--epoch-size", "100"]
# Scales, base model, and the share of the epochs that goes to joint training.
VARIANTS = {
    "3 scales, sequential then joint": (3, "two-step", 0.5),
    "3 scales, sequential only": (3, "two-step", 0),
    "2 scales": (2, "two-step", 0.5),
    "4 scales": (4, "two-step", 0.5),
    "3 scales, U-Net": (3, "unet", 0.5),
}


def main(scans, motion, output, epochs="12"):
    print("| Variant | Mean error on validation pairs, mm |\n| --- | --- |")
    for number, (name, (scales, base_model, share)) in enumerate(VARIANTS.items()):
        each, folder = int(int(epochs) * (1 - share) / scales), Path(output, str(number))
        options = ["--scales", scales, "--base-model", base_model, "--epochs", each, each, int(epochs) - scales * each]
        options += ["--widths", 8 if base_model == "unet" else 4, 8]
        line = [sys.executable, "-m", "LungDIRLib.training.mjcnn", scans, "--motion", motion, "-o", folder, *options]
        subprocess.run([*map(str, line), *SHARED], stdout=subprocess.DEVNULL, check=True)
        model = load_model(folder / "mjcnn.safetensors", torch.device("cpu"))
        print(f"| {name} | {model.provenance['validation']:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
