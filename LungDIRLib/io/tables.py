"""Writing tables and records."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .results import as_text


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """CSV, with the columns of the first row."""
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(rows[0]) if rows else [])
        table.writeheader()
        table.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, str) else round(value, 4) if isinstance(value, float) else value


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
