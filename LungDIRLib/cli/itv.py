"""`lungdir itv`."""

import argparse
from pathlib import Path

from .four_d import add_target_options, print_itvs
from .printing import DONE, AddParser


def add_to(add_parser: AddParser) -> None:
    summary = "rebuild the ITV from a 4D result's contours, after editing them"
    parser = add_parser("itv", help=summary, description=f"R{summary[1:]}.")
    parser.add_argument("folder", metavar="DIR", help="a result of `lungdir 4d`")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an RTSTRUCT (.dcm), .seg.nrrd or label map")
    add_target_options(parser, "--phases")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..jobs.itv import rebuild_itv

    record = rebuild_itv(options.folder, options.output, targets=options.targets, phases=options.phases)
    print_itvs(record, options.output)
    return DONE
