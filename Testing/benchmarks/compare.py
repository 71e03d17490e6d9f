"""Run LungDIR, Elastix and Greedy on the same cases, and print the tables of docs/results.md.

From Testing/: python -m benchmarks.compare [accuracy] [peers]. LUNGDIR_TEST_DATA names the data.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import LungDIRLib

from .cases import Case
from .network import network_seconds
from .peers import elastix, greedy, timed

CASES = Path(os.environ["LUNGDIR_TEST_DATA"]) / "cases"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def listed(errors):
    return ", ".join(f"{group} {error:.2f}" for group, error in errors.items())


def lungdir(case, runs=1, **options):
    """The median time on loaded images, with masks, checks and both ITK transforms."""
    images, masks = case.images(), case.given_masks()

    def work():
        result = LungDIRLib.register(*images, **masks, device="cpu", **options)
        return result, result.transform, result.inverse

    outcomes = [timed(work) for _ in range(runs)]
    return outcomes[0][0][0], statistics.median(seconds for _, seconds in outcomes)


def command(paths, folder):
    return measured("register", *paths, "-o", folder, "--device", "cpu")


def measured(*arguments):
    """Seconds and peak gigabytes of a process of its own. A small parent measures, since children inherit the peak."""
    watch = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", watch, sys.executable, "-m", "LungDIRLib", *map(str, arguments)]
    kilobytes, seconds = timed(lambda: subprocess.check_output(line))
    return seconds, int(kilobytes) * 1024 / 1e9


def accuracy():
    heading("Case", "Mean error, mm", "Folded lung, %", "Folded tissue, %", "Round trip, mm", "Verdict")
    for folder in sorted(CASES.iterdir()):
        for swapped in (False, True)[: 1 + folder.name.startswith("breathing")]:
            case = Case(folder, swapped)
            result, _ = lungdir(case)
            soundness = (f"{figure:.2f}" for figure in case.soundness(result.transform, result.inverse))
            verdict = "passed" if result.verdict.passed else "failed"
            row(folder.name + ", swapped" * swapped, listed(case.errors(result.transform)), *soundness, verdict)


def peers():
    heading("Case", "Tool", "Seconds", "Times LungDIR's", "Mean error, mm")
    for name in ("breathing-large", "popi-10-60"):
        case = Case(CASES / name)
        result, ours = lungdir(case, runs=5)
        row(name, "LungDIR", f"{ours:.2f}", "1.0", listed(case.errors(result.transform)))
        with tempfile.TemporaryDirectory() as folder:
            whole = statistics.median(command(case.paths(), folder)[0] for _ in range(3))
        row("", "`lungdir register`, the whole command", f"{whole:.2f}", f"{whole / ours:.1f}", "the same")
        if name == "breathing-large":
            network = network_seconds(torch.device("cpu"))
            row("", "MJ-CNN and one warp, 256 x 256 x 96", f"{network:.2f}", f"{network / ours:.1f}", "")
        for peer in (elastix, greedy):
            transform, seconds = peer(case)
            row(
                "",
                peer.__name__.capitalize(),
                f"{seconds:.1f}",
                f"{seconds / ours:.1f}",
                listed(case.errors(transform)),
            )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, peers)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
