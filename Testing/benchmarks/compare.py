"""Run LungDIR, Elastix and Greedy on the same cases, and print the tables of docs/results.md.

From Testing/: python -m benchmarks.compare [accuracy] [copd] [peers] [operations]. LUNGDIR_TEST_DATA names the data.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import LungDIRLib

from .cases import Case
from .network import network_seconds
from .peers import elastix, greedy, timed

CASES = Path(os.environ["LUNGDIR_TEST_DATA"]) / "cases"
USUAL_CASES = [folder for folder in sorted(CASES.iterdir()) if not folder.name.startswith("copd")]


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


def copd():
    """For a final measurement only: nothing may be tuned on these."""
    accuracy(sorted(CASES.glob("copd-*")))


def accuracy(folders=USUAL_CASES):
    names = (
        "Mean error, mm",
        "Folded lung, %",
        "Folded tissue, %",
        "Round trip, mm",
        "Verdict",
        "Findings",
        "Coarse search",
    )
    heading("Case", *names)
    for folder in folders:
        for swapped in (False, True)[: 1 + folder.name.startswith("breathing")]:
            case = Case(folder, swapped)
            result, _ = lungdir(case)
            soundness = (f"{figure:.2f}" for figure in case.soundness(result.transform, result.inverse))
            verdict = "passed" if result.verdict.passed else "failed"
            outcome = verdict, len(result.findings), "yes" if result.summary["coarse_search"] else "no"
            row(folder.name + ", swapped" * swapped, listed(case.errors(result.transform)), *soundness, *outcome)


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


def operations():
    """How many tensor operations one registration dispatches. A view computes nothing, and launches no kernel."""
    counts, images = Counter(), Case(CASES / "breathing-large").images()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            counts[operation.is_view] += 1
            return operation(*args, **kwargs or {})

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the mode sees only its own thread
    with Counting():
        LungDIRLib.register(*images, device="cpu")
    torch.set_num_threads(threads)
    heading("Operations", "Views")
    row(counts[False], counts[True])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, copd, peers, operations)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
