"""`lungdir approve`."""

from pathlib import Path
from typing import Any

from ..core.approval import LEVELS, NO_SIGNATURE
from .options import AddParser, add_command
from .printing import DONE, print_findings


def add_to(add_parser: AddParser) -> None:
    """Add the command."""
    parser = add_command(add_parser, "approve", "store a person's review with a result", _approve, epilog=NO_SIGNATURE)
    add, levels = parser.add_argument, "; ".join(f"{number}: {meaning}" for number, meaning in enumerate(LEVELS))
    add("result", metavar="DIR", type=Path, help="a result folder, or that of one phase of a 4D result")
    add("--by", metavar="NAME", required=True, help="the reviewer's name")
    add("--level", metavar="0..4", type=int, required=True, help=f"the accuracy level of AAPM TG-132. {levels}")
    add("--comment", metavar="TEXT", default="", help="such as the intended use and the region of interest")


def _approve(given: dict[str, Any]) -> int:
    from ..api.approve import approve
    from ..api.result import load

    result = load(folder := given.pop("result"))
    print(f"{approve(result, **given)}.\n{NO_SIGNATURE}")
    if not result.verdict.passed:
        print("The result still counts as FAILED: no review lifts a failed check.")
    print_findings(result.summary.get("findings", []))
    print(f"Written to {folder}")
    return DONE
