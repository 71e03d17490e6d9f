"""`lungdir demo`."""

from pathlib import Path
from typing import Any

from ..core import InputError
from .options import AddParser, add_command, add_shared
from .printing import print_outcome, print_summary, progress_bar


def add_to(add_parser: AddParser) -> None:
    """Add the command."""
    summary = "make a simulated breathing phantom and register it, or write a tutorial's DICOM"
    parser = add_command(add_parser, "demo", summary, _demo)
    case = "write the simulated scans, contours and doses of this tutorial, and register nothing"
    parser.add_argument("case", nargs="?", choices=("cbct", "4d", "reirradiation"), help=case)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path("demo"), help="default: demo")
    add_shared(parser, "--error-map", "--report", "--device")


def _demo(given: dict[str, Any]) -> int:
    if case := given.pop("case"):
        return _write_case(case, given)
    from ..tools.demo import run_demo

    with progress_bar() as progress:
        result = run_demo(**given, progress=progress)
    return print_summary(result.summary, given["output"])


def _write_case(case: str, given: dict[str, Any]) -> int:
    if given["error_map"] or given["report"]:
        raise InputError(f"demo {case} registers nothing, so it makes no error map or report.")
    from ..tools.tutorials import write_case

    with progress_bar() as progress:
        folders = write_case(case, given["output"], progress)
    print("Simulated, and of no real patient:", ", ".join(str(given["output"] / name) for name in folders))
    return print_outcome({}, given["output"])
