"""The commands that use one result: `lungdir propagate`, `adapt`, `ventilation` and `export`."""

from typing import Any

from .options import SIDES, AddParser, add_output, add_result_command
from .printing import call, print_dose, print_outcome, print_rows

_COLUMNS = {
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
    """Add the commands."""
    summary = "propagate contours, dose, points or an image to the other scan"
    parser = add_result_command(add_parser, "propagate", summary, _propagate, "--same-patient")
    add = parser.add_argument
    add("input", metavar="INPUT", help="a label map, .seg.nrrd, RTSTRUCT, RTDOSE, image or points")
    add_output(parser, "a file, whose ending picks the format; a folder gets DICOM", "OUTPUT")
    add("--from", dest="side", choices=SIDES, help="the scan that INPUT is on, unless it refers to one")
    add("--as", dest="kind", choices=("contours", "dose", "points", "image"), help="what INPUT is")
    add("--reference", metavar="F", help="contours on the destination, to compare with by name")
    add("--structure", dest="structures", action="append", default=[], metavar="NAME", help="only this one; repeatable")
    add("--suffix", default="", metavar="TEXT", help="add this to the name of each structure")
    add("--energy", action="store_true", help="for dose between phases: transfer energy and mass")

    summary = "write a result as DICOM: a deformable REG and the warped CT"
    add_output(add_result_command(add_parser, "export", summary, _export))

    summary = "estimate a surrogate of regional ventilation from a registered inhale and exhale"
    add_output(add_result_command(add_parser, "ventilation", summary, _ventilation, "--device"))

    summary = "deform the planning CT to the anatomy of a cone-beam CT"
    add_output(parser := add_result_command(add_parser, "adapt", summary, _adapt, "--same-patient"))
    parser.add_argument("--from", dest="side", choices=SIDES, help="which is the planning CT, unless the contours say")
    parser.add_argument("--contours", metavar="F", help="on the planning CT, to be propagated with it")


def _propagate(given: dict[str, Any]) -> int:
    record = call("propagate", given)
    print("Propagated {input}, as {kind}, from {from} to {to}".format(**record))
    print_rows(record.get("table", []), _COLUMNS)
    if "dose" in record:
        print_dose(record)
    return print_outcome(record, given["output"])


def _export(given: dict[str, Any]) -> int:
    from ..api.derived import export_dicom

    record = export_dicom(**given)
    print("Registration from {from} (fixed, the registered image) to {to} (moving, the source)".format(**record))
    return print_outcome(record, given["output"])


def _ventilation(given: dict[str, Any]) -> int:
    record = call("ventilation", given)
    print("Volume change from {from} (exhale) to {to} (inhale), on the exhale image".format(**record))
    for name, title in (("jacobian", "Jacobian"), ("hu", "HU change")):
        total, left, right = (record[f"{name}_{key}"] for key in ("total_ml", "left_percent", "right_percent"))
        print(f"By {title}: {total:.0f} mL, {left:.0f} % left and {right:.0f} % right")
    return print_outcome(record, given["output"])


def _adapt(given: dict[str, Any]) -> int:
    record = call("adapt", given)
    print("Deformed the planning CT from {from} to {to}".format(**record))
    print_rows(record["table"], _COLUMNS)
    return print_outcome(record, given["output"])
