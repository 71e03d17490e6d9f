"""Writing landmarks, in LPS millimetres."""

import csv
import json
from pathlib import Path

from ..errors import InputError
from ..geometry import Landmarks
from .tables import write_table

POINT_SUFFIXES = (".csv", ".json", ".fcsv", ".txt", ".tsv", ".pts")
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)


def write_landmarks(path: Path, landmarks: Landmarks) -> None:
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
