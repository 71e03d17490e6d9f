"""`lungdir ventilation`."""

import argparse
from pathlib import Path

from .printing import DONE, AddParser, progress_bar
from .register import add_device_option
from .results import add_result_argument, print_outcome, result_options


def add_to(add_parser: AddParser) -> None:
    summary = "estimate regional ventilation from a registered inhale and exhale"
    parser = add_parser("ventilation", help=summary, description=f"{summary.capitalize()}. It is a surrogate.")
    add_result_argument(parser)
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, required=True)
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..jobs.ventilation import ventilation

    with progress_bar() as progress:
        record = ventilation(**result_options(options), output=options.output, device=options.device, progress=progress)
    print(f"Volume change from {record['from']} (exhale) to {record['to']} (inhale), on the exhale image")
    for name, title in (("jacobian", "Jacobian"), ("hu", "HU change")):
        total, left, right = (record[f"{name}_{key}"] for key in ("total_ml", "left_percent", "right_percent"))
        print(f"By {title}: {total:.0f} mL, {left:.0f} % left and {right:.0f} % right")
    print_outcome(record, options.output)
    return DONE
