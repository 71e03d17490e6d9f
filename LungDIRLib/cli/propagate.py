"""`lungdir propagate`."""

import argparse
from pathlib import Path

from .dose import print_dose
from .printing import DONE, AddParser, progress_bar
from .register import add_patient_option
from .results import add_result_argument, print_outcome, print_rows, result_options

CONTOUR_COLUMNS = {
    "name": "Name",
    "volume_before_ml": "Before, mL",
    "volume_after_ml": "After, mL",
    "shift_from_bone_mm": "Shift from bone, mm",
    "dice": "Dice",
    "mean_distance_mm": "MDA, mm",
    "hausdorff_95_mm": "HD95, mm",
    "hausdorff_mm": "HD, mm",
    "expected_error_mean_mm": "Expected error, mm",
    "flags": "Flags",
}


def add_to(add_parser: AddParser) -> None:
    summary = "carry contours, dose, points or an image to the other scan"
    parser = add_parser("propagate", help=summary, description=f"{summary.capitalize()}.")
    add_result_argument(parser)
    parser.add_argument("input", metavar="INPUT", help="a label map, .seg.nrrd, RTSTRUCT, RTDOSE, image or points")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a file, whose ending picks the format; a folder gets DICOM"
    )
    parser.add_argument(
        "--from", dest="side", choices=("fixed", "moving"), help="the scan that INPUT is on, unless it refers to one"
    )
    parser.add_argument("--as", dest="kind", choices=("contours", "dose", "points", "image"), help="what INPUT is")
    parser.add_argument("--reference", metavar="F", help="contours on the destination, to compare with by name")
    parser.add_argument("--energy", action="store_true", help="for dose between phases: transfer energy and mass")
    add_patient_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..jobs.propagate import propagate

    given = {
        name: getattr(options, name)
        for name in ("input", "output", "side", "kind", "reference", "energy", "same_patient")
    }
    with progress_bar() as progress:
        record = propagate(**result_options(options), **given, progress=progress)
    print(f"Carried {record['input']}, as {record['kind']}, from {record['from']} to {record['to']}")
    print_rows(record.get("table", []), CONTOUR_COLUMNS)
    if "dose" in record:
        print_dose(record["dose"])
    print_outcome(record, options.output)
    return DONE
