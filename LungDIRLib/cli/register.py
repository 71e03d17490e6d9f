"""`lungdir register`, `correct` and `report`."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..core import part_of
from . import demo
from .memory import release_freed_memory
from .options import SIDES, AddParser, add_command, add_output, add_shared, add_tolerances
from .printing import call, print_summary, progress_bar


def add_to(add_parser: AddParser) -> None:
    """Add the commands."""
    demo.add_to(add_parser)

    parser = add_command(add_parser, "register", "register two chest CTs", _register)
    _add_inputs(parser, "the result folder")
    initial = "an ITK transform from FIXED to MOVING or a DICOM REG, in place of the automatic pre-alignment"
    parser.add_argument("--initial", metavar="F|none", help=f"{initial}; none: trust the headers")
    add_shared(parser, "--method", "--weights", "--error-map", "--report", "--anonymous")
    guides = _add_guides(parser, stiffness=1.0)
    guides.add_argument("--focus", metavar="NAME", help="with --method rigid: align this structure, and not the spine")
    lesions = "do not find lesions and move each as a rigid body"
    guides.add_argument("--no-lesion-search", dest="lesion_search", action="store_false", help=lesions)

    summary = "make a new result that follows guides, and is changed only near them"
    parser = add_command(add_parser, "correct", summary, _correct, "--fixed-image", "--moving-image")
    parser.add_argument("result", metavar="DIR", type=Path, help="a result folder, which stays as it is")
    add_output(parser, "the new result folder", "DIR2")
    _add_guides(parser, stiffness=None)
    _add_measures(parser)
    add_shared(parser, "--error-map", "--report", "--anonymous")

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
    _add_measures(parser)
    for side in SIDES:
        add(f"--{side}-hu-offset", type=int, metavar="N", help=f"--hu-offset for {side.upper()} alone")
    add_shared(parser, "--hu-offset")


def _add_measures(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    contours = "a label map, .seg.nrrd or RTSTRUCT: holds the structures that options name, and the report measures"
    for side in SIDES:
        add(f"--{side}-landmarks", metavar="F", help=".mrk.json, .fcsv or CSV; they only measure the error")
        add(f"--{side}-mask", metavar="F", help="a lung mask, in place of the automatic one")
        add(f"--{side}-contours", metavar="F", help=contours)
    add(
        "--report-points",
        metavar="F",
        help=".mrk.json, .fcsv or CSV: places on the fixed scan for the report to picture",
    )
    add_tolerances(
        parser, "landmark_mm, consistency_mm, expected_error_mm, contour_mm (3 each), dice (0.8) or folded_percent (0)"
    )
    add_shared(parser, "--same-patient", "--device")


def _add_guides(parser: argparse.ArgumentParser, stiffness: float | None) -> Any:
    add = (group := parser.add_argument_group("guides")).add_argument
    pair: dict[str, Any] = {"nargs": 2, "metavar": ("FIXED", "MOVING")}
    add("--guide-points", **pair, help="two lists of points (.mrk.json, .fcsv or CSV) that must meet")
    add("--guide-contours", **pair, help="two sets of contours; the surfaces of those with the same name must meet")
    names: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    add("--guide-structure", dest="guide_structures", **names, help="use only this guide contour; may be repeated")
    add("--rigid-structure", dest="rigid_structures", **names, help="keep this structure's shape; may be repeated")
    add(
        "--ignore-structure", dest="ignore_structures", **names, help="do not compare the images in it; may be repeated"
    )
    add("--stiffness", type=float, default=stiffness, metavar="X", help="a factor on the regulariser, from 0.1 to 10")
    return group


def _register(given: dict[str, Any]) -> int:
    from ..io.images import ReadAhead

    with ThreadPoolExecutor(1) as reader:  # the scans are read while torch is imported
        given |= {side: ReadAhead(given[side], reader) for side in SIDES}
        from ..api.register import register
    return _saved(register, given)


def _correct(given: dict[str, Any]) -> int:
    from ..api.correct import correct

    return _saved(correct, given)


def _saved(make: Callable[..., Any], given: dict[str, Any]) -> int:
    from ..api.values import paths_among
    from ..io.results import result_output

    result_output(output := given.pop("output"), paths_among(given.values()))
    with progress_bar() as progress:
        result = make(**given, progress=part_of(progress, 0, 0.8))
        progress("Writing", 0.8)
        release_freed_memory()
        result.save(output)
    return print_summary(result.summary, output)


def _report(given: dict[str, Any]) -> int:
    return print_summary(call("review", given).summary, given["output"])
