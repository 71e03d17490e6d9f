"""`lungdir batch`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .printing import DONE, FAILED_CHECKS, AddParser
from .register import (
    ANONYMOUS_PAGE,
    add_device_option,
    add_method_option,
    add_offset_option,
    add_patient_option,
    add_review_switches,
    add_weights_option,
)
from .results import print_rows

if TYPE_CHECKING:
    from ..cohorts.rows import Outcome

_COLUMNS = {
    "name": "Name",
    "status": "Status",
    "findings": "Findings",
    "tre_before_mm": "TRE before (mm)",
    "tre_mean_mm": "TRE after (mm)",
    "lung_dice": "Lung Dice",
    "message": "Message",
}


def add_to(add_parser: AddParser) -> None:
    parser = add_parser(
        "batch",
        help="register every pair of a table",
        description="Register every pair of a table. Run it again to resume: finished rows are kept.",
        epilog="Exit status: 0 every pair passed; 2 the table or DIR cannot be used; 3 some pair did not pass.",
    )
    add = parser.add_argument
    add("table", metavar="PAIRS.csv", type=Path, help="columns name, fixed, moving; paths count from its folder")
    add("-o", "--output", dest="folder", metavar="DIR", type=Path, required=True, help="gets a folder for each row")
    add("-j", "--jobs", type=int, default=1, metavar="N", help="pairs at once on this machine (default: 1)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers see the same files")
    add_method_option(parser)
    add_offset_option(parser)
    add_patient_option(parser)
    add_review_switches(parser)
    add("--anonymous", action="store_true", help=ANONYMOUS_PAGE)
    add_weights_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..cohorts.batch import run_batch
    from ..cohorts.rows import PASSED
    from ..cohorts.summary import tally

    rows = run_batch(**{name: value for name, value in vars(options).items() if name != "run"}, on_row=_show)
    print_rows(rows, _COLUMNS)
    print(f"{tally(rows)}\nWritten to {options.folder}")
    return DONE if all(row["status"] == PASSED for row in rows) else FAILED_CHECKS


def _show(name: str, outcome: Outcome, done: int, count: int) -> None:
    kept = " (kept from an earlier run)" * outcome.reused
    print(f"{done}/{count} {name!r}: {outcome.status}{kept}. {outcome.message}".strip(), file=sys.stderr, flush=True)
