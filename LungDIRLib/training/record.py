"""What a training run leaves on disk."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from matplotlib.figure import Figure

from ..core import InputError


def make_folder(folder: Path) -> None:
    """Make a folder and its parents, or raise an `InputError` that says why not."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made. {error.strerror}") from error


@contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is whole, so that a kill leaves either the old file or the new one."""
    unfinished = path.with_name(f".{path.name}.unfinished")
    with unfinished.open("wb") as file:
        yield file
    unfinished.replace(path)


def write_curves(folder: Path, history: Sequence[dict[str, Any]], *, plot: bool) -> None:
    """Write each epoch's loss and validation figure to curves.csv, and with `plot` to curves.png."""
    text = io.StringIO()
    table = csv.DictWriter(text, ["phase", "epoch", "loss", "validation"])
    table.writeheader()
    table.writerows(history)
    with replace_file(folder / "curves.csv") as file:
        file.write(text.getvalue().encode())
    if not plot:
        return
    figure = Figure((9, 3.5), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2), ("loss", "validation"), strict=True):
        for phase, rows in groupby(enumerate(history, 1), lambda row: row[1]["phase"]):
            axes.plot(*zip(*((epoch, row[column]) for epoch, row in rows), strict=True), ".-", label=phase)
        axes.set(xlabel="epoch", title=column)
    figure.axes[0].legend()
    with replace_file(folder / "curves.png") as file:
        figure.savefig(file, format="png")
