"""`lungdir report`."""

import argparse
from pathlib import Path

from .printing import AddParser, print_summary, progress_bar
from .register import add_device_option, add_input_options, add_report_options, add_scans, shared_options


def add_to(add_parser: AddParser) -> None:
    summary = "make the error map and QA report for a finished transform, from any system"
    parser = add_parser("report", help=summary, description=f"M{summary[1:]}.")
    add_scans(parser)
    parser.add_argument(
        "transform",
        metavar="TRANSFORM",
        help="a DICOM REG; an ITK transform or displacement image from FIXED to MOVING; or a result folder",
    )
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="a folder for the report")
    add_input_options(parser)
    add_report_options(parser, "leave patient identifiers and file names out of every file in DIR")
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..jobs.report import report

    with progress_bar() as progress:
        summary = report(
            **shared_options(options), transform=options.transform, output=options.output, progress=progress
        )
    return print_summary(summary, options.output)
