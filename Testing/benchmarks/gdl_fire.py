"""The bundled GDL-FIRE4D: its errors after one pass and after four, and its time beside Elastix.

From Testing/: python -m benchmarks.gdl_fire [accuracy] [speed]. LUNGDIR_TEST_DATA names the data.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from LungDIRLib.networks.weights import BUNDLED_SLABS, load_slab_model, weights_bytes

from .cases import Case
from .compare import CASES, USUAL_CASES, heading, listed, lungdir, row
from .peers import elastix


def accuracy():
    heading("Case", "Passes", "Mean error, mm", "Verdict")
    model = load_slab_model(BUNDLED_SLABS, torch.device("cpu"))
    with tempfile.TemporaryDirectory() as folder:
        for case in map(Case, USUAL_CASES):
            for passes in (1, 2, 4) if case.folder.name == "breathing-large" else (4,):
                model.network.architecture = replace(model.network.architecture, passes=passes)
                (weights := Path(folder, "weights.safetensors")).write_bytes(weights_bytes(model))
                result, _ = lungdir(case, method="gdl-fire", weights=weights)
                verdict = "passed" if result.verdict.passed else "failed"
                row(case.folder.name, passes, listed(case.errors(result.transform)), verdict)


def speed():
    heading("Seconds on breathing-large: GDL-FIRE4D", "Elastix", "Elastix's over GDL-FIRE4D's")
    case = Case(CASES / "breathing-large")
    ours, theirs = lungdir(case, runs=3, method="gdl-fire")[1], elastix(case)[1]
    row(f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, speed)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
