"""`lungdir register`."""

import argparse
from pathlib import Path

from ..methods import METHODS
from ..progress import part_of
from .printing import AddParser, print_result, progress_bar

_FILE_OPTIONS = (
    "fixed",
    "moving",
    "fixed_mask",
    "moving_mask",
    "initial",
    "weights",
    "fixed_landmarks",
    "moving_landmarks",
)


def add_to(add_parser: AddParser) -> None:
    parser = add_parser("register", help="register two chest CTs", description="Register two chest CTs.")
    parser.add_argument("fixed", metavar="FIXED", help="an image file, or a folder with one DICOM CT series")
    parser.add_argument("moving", metavar="MOVING", help="the image that is warped on to FIXED")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="the result folder")
    methods = "; ".join(f"{name}: {meaning}" for name, meaning in METHODS.items())
    parser.add_argument("--method", choices=METHODS, default="auto", help=f"{methods} (default: auto)")
    for side in ("fixed", "moving"):
        parser.add_argument(
            f"--{side}-landmarks", metavar="F", help=".mrk.json, .fcsv or CSV; they only measure the error"
        )
        parser.add_argument(f"--{side}-mask", metavar="F", help="a lung mask, in place of the automatic one")
    parser.add_argument(
        "--initial",
        metavar="F|none",
        help="an ITK transform from FIXED to MOVING or a DICOM REG, in place of the automatic pre-alignment; "
        "none: trust the headers",
    )
    add_patient_option(parser)
    add_weights_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def add_patient_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--same-patient", action="store_true", help="confirm that differing patient IDs are one person")


def add_weights_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, metavar="F", help="from `lungdir train`, in place of the bundled ones")


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", default="auto", help="auto (default), cpu, cuda or cuda:N")


def run(options: argparse.Namespace) -> int:
    from ..api import register
    from ..io.results import require_room

    files = {name: getattr(options, name) for name in _FILE_OPTIONS}
    require_room(options.output, [Path(file) for file in files.values() if file])
    with progress_bar() as progress:
        result = register(
            **files,
            method=options.method,
            device=options.device,
            same_patient=options.same_patient,
            progress=part_of(progress, 0, 0.8),
        )
        progress("Writing", 0.8)
        result.save(options.output)
    return print_result(result, options.output)
