"""`lungdir evaluate`."""

import argparse
from functools import partial
from pathlib import Path

from ..errors import InputError
from ..methods import METHODS
from .printing import DONE, AddParser, progress_bar
from .register import add_device_option, add_weights_option

_DATASETS = {"dirlab": "DIR-Lab 4DCT and COPD", "popi": "POPI and CREATIS", "learn2reg": "Learn2Reg LungCT and NLST"}


def add_to(add_parser: AddParser) -> None:
    subjects = add_parser("evaluate", help="the papers' tables").add_subparsers(required=True, dest="subject")
    for name, title in _DATASETS.items():
        parser = subjects.add_parser(name, help=f"landmark errors on your own copy of {title}")
        parser.add_argument("folder", type=Path, metavar="FOLDER")
        _add_shared_options(parser, ["auto"])
    parser = subjects.add_parser("pair", help="image similarity of any pair, such as CT to cone-beam CT")
    parser.add_argument("fixed", type=Path, metavar="FIXED")
    parser.add_argument("moving", type=Path, metavar="MOVING")
    parser.add_argument("--target", type=Path, metavar="F", help="a mask of the target volume on FIXED")
    _add_shared_options(parser, ["rigid", "mjcnn", "auto"])


def _add_shared_options(parser: argparse.ArgumentParser, methods: list[str]) -> None:
    parser.add_argument("--method", nargs="+", choices=METHODS, default=methods, help=f"default: {' '.join(methods)}")
    parser.add_argument("-o", "--output", type=Path, metavar="TABLE.csv", help="also save the table, as a new file")
    add_weights_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..evaluation.tables import landmark_table, similarity_table
    from ..io.datasets import find_cases
    from ..io.folders import staged
    from ..io.images import read_volume
    from ..io.tables import as_text, write_cells
    from ..registration.pipeline import register_volumes

    if options.output and options.output.exists():
        raise InputError(f"{options.output}: this file would be overwritten. Choose another name.")
    register = partial(register_volumes, weights=options.weights, device=options.device)
    with progress_bar() as progress:
        if options.subject == "pair":
            target = options.target and read_volume(options.target)
            rows = similarity_table(
                read_volume(options.fixed), read_volume(options.moving), target, options.method, register, progress
            )
        else:
            rows = landmark_table(find_cases(options.subject, options.folder), options.method, register, progress)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for cells in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print("|", " | ".join(map(str.ljust, cells, widths)), "|")
    if options.output:
        name = options.output.name
        with staged(options.output.parent, [name]) as folder:
            write_cells(folder / name, ([as_text(cells[0]), *cells[1:]] for cells in lines))
    return DONE
