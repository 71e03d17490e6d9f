"""`lungdir demo`."""

import argparse
from pathlib import Path

from .printing import AddParser, print_result, progress_bar
from .register import add_device_option, add_review_switches


def add_to(add_parser: AddParser) -> None:
    summary = "make a breathing phantom and register it"
    parser = add_parser("demo", help=summary, description=f"{summary.capitalize()}. The scans are simulated.")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path("demo"), help="default: demo")
    add_review_switches(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..demo import run_demo

    with progress_bar() as progress:
        result = run_demo(
            options.output, device=options.device, error_map=options.error_map, report=options.report, progress=progress
        )
    return print_result(result, options.output)
