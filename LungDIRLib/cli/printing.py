"""Calling the library with a progress bar, and what the commands show."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ..core import Progress
from ..quality.findings import findings_text
from ..quality.verdict import verdict_text
from ..registration.guidance.guides import guides_text
from ..registration.history import ORIGINS

DONE, BAD_INPUT, FAILED_CHECKS = 0, 2, 3
_COVERAGE = {
    "unknown": "has no dose",
    "partial": "has only some of the doses",
    "unregistered": "lies outside the registered region",
    "covered": "is covered",
}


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


def call(function: str, keywords: Mapping[str, Any]) -> Any:
    """Call a top-level function of the library, which is imported only now."""
    with progress_bar() as progress:
        return getattr(import_module("LungDIRLib"), function)(**keywords, progress=progress)


def print_summary(summary: Mapping[str, Any], folder: Path) -> int:
    """Print a registration's summary, and give the exit status."""
    print(f"Transform from {summary['fixed']['name']} (fixed) to {summary['moving']['name']} (moving)")
    if "seconds" in summary:
        method, device = summary["settings"]["method"], summary["settings"]["device"]
        how = f"{ORIGINS[method]}, checked" if method in ORIGINS else f"Method {method}"
        print(f"{how} on {device}, {summary['seconds']:.1f} s")
    if guides := summary.get("guides"):
        print(guides_text(guides, summary.get("corrected_from")))
    if tre := summary.get("tre"):
        print(
            f"Mean TRE of {tre['count']} landmarks, paired by {tre['paired_by']}: {tre['before']['mean_mm']:.2f} mm "
            f"before, {tre['after_rigid']['mean_mm']:.2f} mm after rigid alignment, {tre['mean_mm']:.2f} mm after"
        )
    if guides and guides["landmarks_used"]:
        print(f"Landmarks that lie at guide points are left out of the TRE: {guides['landmarks_used']}")
    if "spread" in summary:
        print(f"{summary['spread']['file']} is {summary['spread']['meaning']}")
    verdict = summary["verdict"]
    print(verdict_text(len(verdict["limits"]), verdict["scope"], verdict["failures"]))
    print_findings(summary["findings"])
    if "error_map" in summary:
        lungs = summary["error_map"]["lungs"]
        print(f"Expected error in the lungs: mean {lungs['mean_mm']:.1f} mm, 95th percentile {lungs['p95_mm']:.1f} mm")
    for test in summary.get("report", {}).get("tests", []):
        if not test["passed"] and test["name"] != "Findings":  # those are printed above
            value = "not measurable" if test["value"] is None else f"{test['value']:.3g} {test['unit']}".strip()
            print(f"OUTSIDE TOLERANCE: {test['name']}: {value}, and must be {test['bound']} {test['limit']:g}")
    print(f"Written to {folder}")
    return DONE if verdict["passed"] else FAILED_CHECKS


def print_findings(findings: Sequence[Mapping[str, Any]], prefix: str = "") -> None:
    """Print a line for each finding."""
    for line in findings_text(findings):
        print(prefix + line)


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> None:
    """Print the columns, by key and heading, that any row fills."""

    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.2f}" if isinstance(value, float) else " ".join(str(value).split())

    table = [[heading, *(cell(row.get(key)) for row in rows)] for key, heading in columns.items()]
    padded = [[each.ljust(max(map(len, column))) for each in column] for column in table if any(column[1:])]
    for line in zip(*padded, strict=True):
        print("  ".join(line).rstrip())


def print_dose(record: Mapping[str, Any]) -> None:
    """Print a dose's maximum, coverage, notes and findings."""
    dose = record["dose"]
    shares = dose["coverage_percent"].items()
    levels = ", ".join(f"{percent:.1f} % {_COVERAGE[level]}" for level, percent in shares if percent)
    print(f"Up to {dose['maximum']:.2f} {dose['label']}. Of its grid, {levels}")
    for note in dose["notes"]:
        if note not in record.get("override", ""):  # the outcome says that
            print(f"Note: {note}")
    print_findings(dose["findings"])


def print_outcome(record: Mapping[str, Any], output: Path) -> int:
    """Print the findings, any override and where the output is, and give the exit status."""
    print_findings(record.get("findings", []))
    for key in filter(record.__contains__, ("corrected", "approval", "override")):
        print(record[key])
    print(f"Written to {output}")
    return DONE if record.get("passed", True) else FAILED_CHECKS
