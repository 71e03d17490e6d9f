"""The table of pairs."""

import difflib
import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from os.path import expanduser, lexists
from pathlib import Path
from typing import Any

from ...core import InputError
from ...core.methods import METHODS
from ...io.dicom import CHOICE
from ...io.tables import Row, read_table

_SIDES = ("fixed", "moving")
FILES = (
    *_SIDES,
    *(f"{side}_{kind}" for kind in ("landmarks", "mask", "contours") for side in _SIDES),
    "initial",
    "weights",
)
_OFFSETS = ("hu_offset", "fixed_hu_offset", "moving_hu_offset")
_COLUMNS = ("name", *FILES, *_OFFSETS, "method", "same_patient")
_SWITCH = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_UNSAFE = r'[<>:"/\\|?*\x00-\x1f\x7f]|^[-=+@]'  # at the start, these make an option or a formula
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|(summary|batch)\.\w+", re.IGNORECASE)


@dataclass(frozen=True)
class Pair:
    """One row of the table."""

    name: str
    options: Mapping[str, Any]
    """Keywords of `register`. Files are absolute paths."""
    notes: Mapping[str, str]
    """The columns that are the user's own."""
    fault: str = ""
    """Why the row cannot be run."""

    @property
    def folder_name(self) -> str:
        """The name itself if every system takes it as one folder's; otherwise what is safe of it, and its digest."""
        safe = re.sub(_UNSAFE, "_", self.name).encode()[:120].decode(errors="ignore").strip(". ")
        if safe == self.name and not _RESERVED.fullmatch(safe):
            return safe
        return f"{safe.replace('.', '_')}~{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"


def read_pairs(path: Path, defaults: Mapping[str, Any]) -> list[Pair]:
    """A row's own cells take the place of `defaults`. A fault in one row is kept with that row."""
    table = read_table(path, ("name", *_SIDES), files=_SIDES)
    absent = [column for column in _COLUMNS if "_" in column and column not in table.columns]
    for column in set(table.columns) - set(_COLUMNS):
        if meant := difflib.get_close_matches(re.sub("_(file|path)$", "", column), absent, 1, 0.88):
            raise InputError(f"{path}: the column {column} would be passed over. If you mean {meant[0]}, name it so.")
    if not table.rows:
        raise InputError(f"{path}: the table holds no pairs.")
    lines: dict[str, int] = {}
    pairs = [_pair(row, table.columns, defaults) for row in table.rows]
    for row, pair in zip(table.rows, pairs, strict=True):
        if (first := lines.setdefault(pair.folder_name.casefold(), row.line)) != row.line:
            raise row.error(f"has the name of line {first}, {pair.name!r}. Each pair needs its own")
    return pairs


def _pair(row: Row, columns: tuple[str, ...], defaults: Mapping[str, Any]) -> Pair:
    name = unicodedata.normalize("NFC", row["name"]) or f"line {row.line}"
    notes = {column: row[column] for column in columns if column not in _COLUMNS}
    try:
        if empty := [side for side in _SIDES if not row[side]]:
            raise row.error(f"names no {empty[0]} image")
        return Pair(name, {**defaults, **{key: _value(row, key) for key in _COLUMNS[1:] if row[key]}}, notes)
    except InputError as error:
        return Pair(name, {}, notes, str(error))


def _value(row: Row, column: str) -> Any:
    word = row[column].lower()
    if column in _OFFSETS:
        number = row.number(column, in_thousands=True)
        return int(number) if number.is_integer() else number
    if column == "initial" and word == "none":
        return word
    if column in FILES:
        return _file(row[column], row.path.absolute().parent)
    choices = _SWITCH if column == "same_patient" else {method: method for method in METHODS}
    if word not in choices:
        raise row.error(f"has {row[column]!r} in column {column}, which takes {', '.join(choices)}")
    return choices[word]


def _file(cell: str, folder: Path) -> Path:
    """The table may have been made on Windows, where a copied path comes in quotes."""
    place, mark, series = cell.strip('"').partition(CHOICE)
    place = expanduser(place if lexists(folder / place) else place.replace("\\", "/"))  # noqa: PTH111 (never raises)
    return Path(f"{folder / place}{mark}{series}")
