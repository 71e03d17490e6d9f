"""`lungdir adapt`."""

import argparse
from pathlib import Path

from .printing import DONE, AddParser, progress_bar
from .propagate import CONTOUR_COLUMNS
from .register import add_patient_option
from .results import add_result_argument, print_outcome, print_rows, result_options


def add_to(add_parser: AddParser) -> None:
    summary = "deform the planning CT to the anatomy of a cone-beam CT"
    parser = add_parser("adapt", help=summary, description=f"D{summary[1:]}.")
    add_result_argument(parser)
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, required=True)
    parser.add_argument(
        "--from", dest="side", choices=("fixed", "moving"), help="which is the planning CT, unless the contours say"
    )
    parser.add_argument("--contours", metavar="F", help="on the planning CT, to be carried with it")
    add_patient_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..jobs.adapt import adapt

    given = {name: getattr(options, name) for name in ("output", "side", "contours", "same_patient")}
    with progress_bar() as progress:
        record = adapt(**result_options(options), **given, progress=progress)
    print(f"Carried the planning CT from {record['from']} to {record['to']}")
    print_rows(record["table"], CONTOUR_COLUMNS)
    print_outcome(record, options.output)
    return DONE
