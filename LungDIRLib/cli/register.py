"""`lungdir demo`, `register` and `report`."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..core import part_of
from .options import SIDES, AddParser, add_command, add_output, add_shared, add_tolerances
from .printing import call, print_summary, progress_bar


def add_to(add_parser: AddParser) -> None:
    """Add the commands."""
    parser = add_command(add_parser, "demo", "make a simulated breathing phantom and register it", _demo)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path("demo"), help="default: demo")
    add_shared(parser, "--error-map", "--report", "--device")

    parser = add_command(add_parser, "register", "register two chest CTs", _register)
    _add_inputs(parser, "the result folder")
    initial = "an ITK transform from FIXED to MOVING or a DICOM REG, in place of the automatic pre-alignment"
    parser.add_argument("--initial", metavar="F|none", help=f"{initial}; none: trust the headers")
    add_shared(parser, "--method", "--weights", "--error-map", "--report", "--anonymous")

    summary = "make the error map and QA report for a finished transform, from any system"
    _add_inputs(parser := add_command(add_parser, "report", summary, _report), "a folder for the report")
    transform = "a DICOM REG; an ITK transform or displacement image from FIXED to MOVING; or a result folder"
    parser.add_argument("transform", metavar="TRANSFORM", help=transform)
    anonymous = "leave patient identifiers and file names out of every file in DIR"
    parser.add_argument("--anonymous", action="store_true", help=anonymous)


def _add_inputs(parser: argparse.ArgumentParser, output: str) -> None:
    add = parser.add_argument
    add("fixed", metavar="FIXED", help="an image file, or a folder with one DICOM CT series")
    add("moving", metavar="MOVING", help="the image that is warped on to FIXED")
    add_output(parser, output, "DIR")
    for side in SIDES:
        add(f"--{side}-landmarks", metavar="F", help=".mrk.json, .fcsv or CSV; they only measure the error")
        add(f"--{side}-mask", metavar="F", help="a lung mask, in place of the automatic one")
        add(f"--{side}-contours", metavar="F", help="a label map, .seg.nrrd or RTSTRUCT, for the report")
        add(f"--{side}-hu-offset", type=int, metavar="N", help=f"--hu-offset for {side.upper()} alone")
    add_tolerances(
        parser, "landmark_mm, consistency_mm, expected_error_mm, contour_mm (3 each), dice (0.8) or folded_percent (0)"
    )
    add_shared(parser, "--hu-offset", "--same-patient", "--device")


def _demo(given: dict[str, Any]) -> int:
    from ..tools.demo import run_demo

    with progress_bar() as progress:
        result = run_demo(**given, progress=progress)
    return print_summary(result.summary, given["output"])


def _register(given: dict[str, Any]) -> int:
    from ..io.images import ReadAhead

    with ThreadPoolExecutor(1) as reader:  # the scans are read while torch is imported
        given |= {side: ReadAhead(given[side], reader) for side in SIDES}
        from ..api.register import register
        from ..io.results import result_output

    result_output(output := given.pop("output"), given.values())
    with progress_bar() as progress:
        result = register(**given, progress=part_of(progress, 0, 0.8))
        progress("Writing", 0.8)
        result.save(output)
    return print_summary(result.summary, output)


def _report(given: dict[str, Any]) -> int:
    return print_summary(call("review", given).summary, given["output"])
