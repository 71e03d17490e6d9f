"""`lungdir export`."""

import argparse
from pathlib import Path

from .printing import DONE, AddParser
from .results import add_result_argument, print_outcome, result_options


def add_to(add_parser: AddParser) -> None:
    description = "Write a result as DICOM: a Deformable Spatial Registration and the warped CT."
    parser = add_parser("export", help="write a result as DICOM", description=description)
    add_result_argument(parser)
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, required=True)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..jobs.export import export_dicom

    record = export_dicom(**result_options(options), output=options.output)
    print(f"Registration from {record['from']} (fixed, the registered image) to {record['to']} (moving, the source)")
    print_outcome(record, options.output)
    return DONE
