"""What the commands show."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..progress import Progress
from ..quality.findings import findings_text
from ..quality.verdict import verdict_text

if TYPE_CHECKING:
    from ..api import Result

DONE, BAD_INPUT, FAILED_CHECKS = 0, 2, 3
AddParser = Callable[..., argparse.ArgumentParser]


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On standard error: a bar in a terminal, and a line for each stage in a log."""
    from tqdm import tqdm

    layout = "{percentage:3.0f}% |{bar:24}| {elapsed} {desc}"
    with tqdm(total=1, bar_format=layout, leave=False, disable=None) as bar:
        logged: set[str] = set()

        def show(stage: str, done: float) -> None:
            if not bar.disable:
                bar.n = done
                bar.set_description_str(stage)
            elif done > 0 and stage not in logged:
                logged.add(stage)
                print(f"{done:4.0%} {stage}", file=sys.stderr, flush=True)

        yield show


def print_result(result: Result, folder: Path) -> int:
    """Returns the exit status."""
    return print_summary(result.summary, folder)


def print_summary(summary: Mapping[str, Any], folder: Path) -> int:
    print(f"Transform from {summary['fixed']['name']} (fixed) to {summary['moving']['name']} (moving)")
    if "seconds" in summary:
        print(f"Method {summary['settings']['method']} on {summary['settings']['device']}, {summary['seconds']:.1f} s")
    if tre := summary.get("tre"):
        print(
            f"Mean TRE of {tre['count']} landmarks, paired by {tre['paired_by']}: {tre['before']['mean_mm']:.2f} mm "
            f"before, {tre['after_rigid']['mean_mm']:.2f} mm after rigid alignment, {tre['mean_mm']:.2f} mm after"
        )
    if "spread" in summary:
        print(f"{summary['spread']['file']} is {summary['spread']['meaning']}")
    verdict = summary["verdict"]
    print(verdict_text(len(verdict["limits"]), verdict["scope"], verdict["failures"]))
    print_findings(summary["findings"])
    if "error_map" in summary:
        lungs = summary["error_map"]["lungs"]
        print(f"Expected error in the lungs: mean {lungs['mean_mm']:.1f} mm, 95th percentile {lungs['p95_mm']:.1f} mm")
    for test in summary.get("report", {}).get("tests", []):
        if not test["passed"]:
            value = "not measurable" if test["value"] is None else f"{test['value']:.3g} {test['unit']}".strip()
            print(f"OUTSIDE TOLERANCE: {test['name']}: {value}, and must be {test['bound']} {test['limit']:g}")
    print(f"Written to {folder}")
    return DONE if verdict["passed"] else FAILED_CHECKS


def print_findings(findings: Sequence[Mapping[str, Any]], prefix: str = "") -> None:
    for line in findings_text(findings):
        print(prefix + line)
