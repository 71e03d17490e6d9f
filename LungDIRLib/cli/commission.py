"""`lungdir commission`."""

import argparse
from pathlib import Path

from .printing import DONE, FAILED_CHECKS, AddParser, progress_bar
from .register import add_device_option, add_method_option, add_offset_option, add_tolerance_option, add_weights_option
from .results import print_rows

_OPTIONS = ("output", "ct", "hu_offset", "tests", "method", "weights", "transforms", "last_run", "device")
_COLUMNS = {
    "test": "Test",
    "region": "Region",
    "mean_mm": "Mean, mm",
    "p95_mm": "95 %, mm",
    "max_mm": "Max, mm",
    "drift_mm": "Growth since last run, mm",
    "outcome": "Outcome",
}


def add_to(add_parser: AddParser) -> None:
    summary = "test this installation, or another system, on scans with known answers"
    parser = add_parser("commission", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", type=Path, required=True, help="for the scans, the answers and the results")
    add("--ct", metavar="F", help="your own chest CT, in place of the phantom")
    add_offset_option(parser)
    add(
        "--tests",
        nargs="+",
        metavar="TEST",
        help="shift, rotation, deformation, and on the phantom breath (default: all)",
    )
    add_method_option(parser)
    add("--transforms", metavar="DIR", help="score another system's transforms, named shift.dcm and so on")
    add("--last-run", metavar="DIR", help="the run to compare with (default: the one in the output folder)")
    add_tolerance_option(parser, "mean_mm (1), p95_mm (2) or drift_mm (0.2)")
    add_weights_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..commissioning.run import commission

    given = {name: getattr(options, name) for name in _OPTIONS}
    with progress_bar() as progress:
        record = commission(**given, tolerances=dict(options.tolerance), progress=progress)
    print_rows([row | {"outcome": "passed" if row["passed"] else "FAILED"} for row in record["results"]], _COLUMNS)
    print("Tolerances:", ", ".join(f"{name} {limit:g}" for name, limit in record["tolerances"].items()))
    print(f"Compared with the run of {record['last_run']}" if record["last_run"] else "No earlier run to compare with")
    print("Passed commissioning." if record["passed"] else "FAILED commissioning.")
    print(f"Written to {options.output}")
    return DONE if record["passed"] else FAILED_CHECKS
