"""What the commands that use a result folder share."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .printing import print_findings


def add_result_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", metavar="DIR", type=Path, help="a result folder of `lungdir register`")
    add_override_option(parser)
    for side in ("fixed", "moving"):
        parser.add_argument(f"--{side}-image", metavar="F", help=f"where the {side} scan is now, if it has moved")


def add_override_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-failed", action="store_true", help="use a result that failed its checks; this is recorded"
    )


def result_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("result", "allow_failed", "fixed_image", "moving_image")}


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> None:
    """The columns, by key and heading, that any row fills."""

    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.2f}" if isinstance(value, float) else " ".join(str(value).split())

    table = [[heading, *(cell(row.get(key)) for row in rows)] for key, heading in columns.items()]
    padded = [[each.ljust(max(map(len, column))) for each in column] for column in table if any(column[1:])]
    for line in zip(*padded, strict=True):
        print("  ".join(line).rstrip())


def print_outcome(record: Mapping[str, Any], output: Path) -> None:
    print_findings(record.get("findings", []))
    if "override" in record:
        print(record["override"])
    print(f"Written to {output}")
