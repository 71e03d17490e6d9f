"""Reading landmarks: Slicer's .mrk.json and .fcsv, and CSV."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry import Landmarks

_SIGNS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
_AXIS_NAMES = {"xyz": "LPS", "lps": "LPS", "ras": "RAS"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)

_Rows = list[tuple[str, Sequence[float]]]


def read_landmarks(path: Path) -> Landmarks:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read as UTF-8 text. {error}") from error
    parse = {".json": _markups_json, ".fcsv": _fcsv}.get(path.suffix.lower(), _table)
    try:
        rows, system = parse(text)
        if system not in _SIGNS:
            raise ValueError(f"the coordinate system is {system!r}, and must be LPS or RAS")
        points = np.array([position for _, position in rows], float).reshape(len(rows), 3) * _SIGNS[system]
    except KeyError as error:
        raise InputError(f"{path}: cannot be read as landmarks, since it has no {error}.") from error
    except (ValueError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"{path}: cannot be read as landmarks: {error}.") from error
    if not rows or not np.isfinite(points).all():
        raise InputError(f"{path}: the file holds no points, or points that are not finite.")
    return Landmarks(points, tuple(label for label, _ in rows), str(path))


def _markups_json(text: str) -> tuple[_Rows, str]:
    lists = json.loads(text)["markups"]
    if len(lists) != 1:
        raise ValueError(f"it holds {len(lists)} point lists, and must hold one")
    if (units := lists[0].get("coordinateUnits", "mm")) != "mm":
        raise ValueError(f"its units are {units!r}, and must be mm")
    placed = [point for point in lists[0]["controlPoints"] if point.get("positionStatus", "defined") == "defined"]
    return [(str(point.get("label", "")), point["position"]) for point in placed], lists[0]["coordinateSystem"]


def _fcsv(text: str) -> tuple[_Rows, str]:
    stated = re.search(r"^#\s*CoordinateSystem\s*=\s*(\w+)", text, re.MULTILINE)
    system = stated[1] if stated else "RAS"  # what Slicer assumes
    rows: _Rows = []
    for line, cells in enumerate(csv.reader(text.splitlines()), 1):
        if cells and not cells[0].startswith("#"):
            rows.append((cells[11] if len(cells) > 11 else "", _position(cells, (1, 2, 3), line)))
    return rows, {"0": "RAS", "1": "LPS"}.get(system, system)


def _table(text: str) -> tuple[_Rows, str]:
    """Columns named x y z, l p s or r a s, below any titles; or three bare columns of numbers."""
    lines = [line.lstrip(" ").rstrip(" \t,;") for line in text.splitlines()]
    for delimiter in ";\t, ":
        parsed = enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1)
        table = [(line, [cell.strip() for cell in cells]) for line, cells in parsed if "".join(cells).strip()]
        for start, (_, cells) in enumerate(table, 1):
            names = [re.sub(r"[\s_]*[(\[]?mm[)\]]?$", "", cell.lower()) for cell in cells]
            if axes := next((axes for axes in _AXIS_NAMES if set(axes) <= set(names)), None):
                columns = [names.index(axis) for axis in axes]
                label = next((names.index(name) for name in ("label", "name", "id") if name in names), len(names))
                body = [(line, cells) for line, cells in table[start:] if cells != table[start - 1][1]]
                if long := [line for line, cells in body if any(cells[len(names) :])]:
                    raise ValueError(f"line {long[0]} has more values than the header has names")
                rows: _Rows = [
                    ("".join(cells[label : label + 1]), _position(cells, columns, line)) for line, cells in body
                ]
                return rows, _AXIS_NAMES[axes]
        if table and all(len(cells) == 3 and all(map(_NUMBER.fullmatch, cells)) for _, cells in table):
            return [("", _position(cells, range(3), line)) for line, cells in table], "LPS"
    raise ValueError(
        "it needs columns named x, y, z (LPS millimetres), l, p, s or r, a, s, or just three numbers a line"
    )


def _position(cells: list[str], columns: Sequence[int], line: int) -> list[float]:
    values = ["".join(cells[column : column + 1]).strip().replace("\N{MINUS SIGN}", "-") for column in columns]
    for value in values:
        if not _NUMBER.fullmatch(value):
            raise ValueError(f"line {line} has {value!r} where a coordinate should be")
    return [float(value.replace(",", ".")) for value in values]
