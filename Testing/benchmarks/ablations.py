"""The paper's ablations, as short runs of its recipe on small simulated pairs, each with the same number of steps.

From the repository's root: python -m Testing.benchmarks.ablations SCANS MOTION OUTPUT [EPOCHS]
"""

import csv
import subprocess
import sys
from pathlib import Path

SHARED = ["--preset", "paper", "--shape", "64", "48", "64", "--learning-rate", "0.001", "--epoch-size", "100"]
# Scales, base model, and the share of the epochs that goes to joint training.
VARIANTS = {
    "3 scales, sequential then joint": (3, "two-step", 0.5),
    "3 scales, sequential only": (3, "two-step", 0),
    "2 scales": (2, "two-step", 0.5),
    "4 scales": (4, "two-step", 0.5),
    "3 scales, U-Net": (3, "unet", 0.5),
}


def main(scans, motion, output, epochs="24"):
    runs = {}
    for number, (name, (scales, base_model, share)) in enumerate(VARIANTS.items()):
        each = int(int(epochs) * (1 - share) / scales)
        folder = Path(output, str(number))
        options = ["--scales", scales, "--base-model", base_model, "--epochs", each, each, int(epochs) - scales * each]
        options += ["--widths", 16, 16] if base_model == "unet" else []
        line = [sys.executable, "-m", "LungDIRLib.training.mjcnn", scans, "--motion", motion, "-o", folder, *options]
        runs[name] = folder, subprocess.Popen([*map(str, line), *SHARED], stdout=subprocess.DEVNULL)
    print("| Variant | Mean error on validation pairs, mm |\n| --- | --- |")
    for name, (folder, process) in runs.items():
        if process.wait():
            sys.exit(f"{name} failed")
        rows = list(csv.DictReader((folder / "curves.csv").read_text().splitlines()))
        print(f"| {name} | {min(float(row['validation']) for row in rows if row['phase'] == rows[-1]['phase']):.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
