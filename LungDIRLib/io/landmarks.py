"""Reading and writing landmarks: Slicer's .mrk.json and .fcsv, and tables."""

import csv
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core import InputError, Landmarks
from .tables import Row, read_table, read_text, write_table

_SIGNS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
_HEADERS = {
    tuple(axis + unit for axis in axes): system
    for axes, system in (("ras", "RAS"), ("lps", "LPS"), ("xyz", "LPS"))
    for unit in ("", "_mm", "mm")
}
_WANTED = "x, y, z (LPS millimetres), l, p, s or r, a, s, or just three numbers a line"
_Rows = list[tuple[str, Sequence[float]]]
POINT_SUFFIXES = (".csv", ".json", ".fcsv", ".txt", ".tsv", ".pts")
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)


def read_landmarks(path: Path) -> Landmarks:
    """Read points in the format that the file's name says, and convert them to LPS."""
    parse = {".json": _markups_json, ".fcsv": _fcsv}.get(path.suffix.lower(), _table)
    try:
        rows, system = parse(path)
        if system not in _SIGNS:
            raise ValueError(f"the coordinate system is {system!r}, and must be LPS or RAS")
        points = np.array([position for _, position in rows], float).reshape(len(rows), 3) * _SIGNS[system]
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path}: cannot be read as landmarks, since it has no {error}.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, csv.Error) as error:
        raise InputError(f"{path}: cannot be read as landmarks: {error}.") from error
    if not rows or not np.isfinite(points).all():
        raise InputError(f"{path}: the file holds no points, or points that are not finite.")
    return Landmarks(points, tuple(unicodedata.normalize("NFC", label) for label, _ in rows), str(path))


def _markups_json(path: Path) -> tuple[_Rows, str]:
    lists = json.loads(read_text(path))["markups"]
    if len(lists) != 1:
        raise ValueError(f"it holds {len(lists)} point lists, and must hold one")
    if (units := lists[0].get("coordinateUnits", "mm")) != "mm":
        raise ValueError(f"its units are {units!r}, and must be mm")
    placed = [point for point in lists[0]["controlPoints"] if point.get("positionStatus", "defined") == "defined"]
    return [(str(point.get("label", "")), point["position"]) for point in placed], lists[0]["coordinateSystem"]


def _fcsv(path: Path) -> tuple[_Rows, str]:
    text = read_text(path)
    stated = re.search(r"^\W*CoordinateSystem\s*=\s*(\w+)", text, re.MULTILINE | re.IGNORECASE)
    system = stated[1].upper() if stated else "RAS"  # what Slicer assumes
    rows: _Rows = []
    for line, cells in enumerate(csv.reader(text.splitlines()), 1):
        has_position = len(cells) > 3 and all(re.fullmatch(r"[-+\d.,eE ]+", cell) for cell in cells[1:4])
        if "".join(cells).strip() and (has_position or not cells[0].startswith("#")):
            row = Row(path, line, dict(zip("xyz", map(str.strip, cells[1:]), strict=False)))
            rows.append((cells[11] if len(cells) > 11 else "", [row.number(axis) for axis in "xyz"]))
    return rows, {"0": "RAS", "1": "LPS"}.get(system, system)


def _table(path: Path) -> tuple[_Rows, str]:
    table = read_table(path, *_HEADERS, bare=("x", "y", "z"), wanted=_WANTED)
    axes = next(axes for axes in _HEADERS if set(axes) <= set(table.columns))
    label = next((name for name in ("label", "name", "landmark", "point", "id") if name in table.columns), "")
    placed = [row for row in table.rows if row["defined"] != "0"]  # Slicer's mark for a point not yet placed
    return [(row[label], [row.number(axis) for axis in axes]) for row in placed], _HEADERS[axes]


def write_landmarks(path: Path, landmarks: Landmarks) -> None:
    """Write points in LPS, in the format that the file's name says."""
    pairs = list(zip(landmarks.labels, landmarks.points.tolist(), strict=True))
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_table(path, [{"label": label, **dict(zip("xyz", point, strict=True))} for label, point in pairs])
    elif suffix == ".json":
        points = [{"label": label, "position": point} for label, point in pairs]
        markups = [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}]
        path.write_text(json.dumps({"@schema": _SCHEMA, "markups": markups}, indent=2), encoding="utf-8")
    elif suffix == ".fcsv":
        with path.open("w", newline="", encoding="utf-8") as file:
            file.write("# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n")
            rows = (
                [number, *point, 0, 0, 0, 1, 1, 1, 0, label, "", ""] for number, (label, point) in enumerate(pairs, 1)
            )
            csv.writer(file, lineterminator="\n").writerows(rows)
    else:
        raise InputError(f"{path.name}: points are written as .csv, .mrk.json or .fcsv.")
