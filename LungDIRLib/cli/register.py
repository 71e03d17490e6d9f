"""`lungdir register`."""

import argparse
from pathlib import Path
from typing import Any

from ..methods import METHODS
from ..progress import part_of
from .printing import AddParser, print_result, progress_bar

_SIDES = ("fixed", "moving")
_SHARED_FILES = (*_SIDES, *(f"{side}_{kind}" for side in _SIDES for kind in ("mask", "landmarks", "contours")))
ANONYMOUS_PAGE = (
    "leave patient identifiers and file names out of report.html; summary.json keeps them, for later DICOM export"
)
_SHARED_SETTINGS = ("hu_offset", "fixed_hu_offset", "moving_hu_offset", "same_patient", "anonymous", "device")


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("register", help="register two chest CTs", description="Register two chest CTs.")
    add_scans(parser)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="the result folder")
    add_method_option(parser)
    add_input_options(parser)
    parser.add_argument(
        "--initial",
        metavar="F|none",
        help="an ITK transform from FIXED to MOVING or a DICOM REG, in place of the automatic pre-alignment; "
        "none: trust the headers",
    )
    add_review_switches(parser)
    add_report_options(parser, ANONYMOUS_PAGE)
    add_weights_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def add_scans(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fixed", metavar="FIXED", help="an image file, or a folder with one DICOM CT series")
    parser.add_argument("moving", metavar="MOVING", help="the image that is warped on to FIXED")


def add_method_option(parser: argparse.ArgumentParser) -> None:
    methods = "; ".join(f"{name}: {meaning}" for name, meaning in METHODS.items())
    parser.add_argument("--method", choices=METHODS, default="auto", help=f"{methods} (default: auto)")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    for side in _SIDES:
        add(f"--{side}-landmarks", metavar="F", help=".mrk.json, .fcsv or CSV; they only measure the error")
        add(f"--{side}-mask", metavar="F", help="a lung mask, in place of the automatic one")
    add_offset_option(parser)
    for side in _SIDES:
        add(f"--{side}-hu-offset", type=int, metavar="N", help=f"the same for {side.upper()} alone")
    add_patient_option(parser)


def add_offset_option(parser: argparse.ArgumentParser) -> None:
    meaning = "subtract 1000 or 1024 from scans that are stored as HU + N"
    parser.add_argument("--hu-offset", type=int, default=0, metavar="N", help=meaning)


def add_review_switches(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--error-map", action="store_true", help="write error.nrrd, the expected error in mm")
    parser.add_argument("--report", action="store_true", help="write report.html, a QA report, and the error map")


def add_report_options(parser: argparse.ArgumentParser, anonymous: str) -> None:
    add = parser.add_argument
    for side in _SIDES:
        add(
            f"--{side}-contours",
            metavar="F",
            help=f"a label map, .seg.nrrd or RTSTRUCT on {side.upper()}, for the report",
        )
    add_tolerance_option(
        parser, "landmark_mm, consistency_mm, expected_error_mm, contour_mm (3 each), dice (0.8) or folded_percent (0)"
    )
    add("--anonymous", action="store_true", help=anonymous)


def add_tolerance_option(parser: argparse.ArgumentParser, names: str) -> None:
    parser.add_argument(
        "--tolerance", type=_named_number, action="append", default=[], metavar="NAME=VALUE", help=names
    )


def _named_number(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip().replace("-", "_"), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER") from None


def add_patient_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--same-patient", action="store_true", help="confirm that differing patient IDs are one person")


def add_weights_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, metavar="F", help="from `lungdir train`, in place of the bundled ones")


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", default="auto", help="auto (default), cpu, cuda or cuda:N")


def shared_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `register` and `report` both take."""
    given = {name: getattr(options, name) for name in (*_SHARED_FILES, *_SHARED_SETTINGS)}
    return given | {"tolerances": dict(options.tolerance)}


def run(options: argparse.Namespace) -> int:
    from ..api import register
    from ..io.results import require_room

    files = (getattr(options, name) for name in (*_SHARED_FILES, "initial", "weights"))
    require_room(options.output, [Path(file) for file in files if file])
    own = {name: getattr(options, name) for name in ("method", "initial", "weights", "error_map", "report")}
    with progress_bar() as progress:
        result = register(**shared_options(options), **own, progress=part_of(progress, 0, 0.8))
        progress("Writing", 0.8)
        result.save(options.output)
    return print_result(result, options.output)
