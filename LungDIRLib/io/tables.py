"""Writing tables and records."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """CSV, with the columns of the first row."""
    columns = list(rows[0]) if rows else []
    write_cells(path, [map(as_text, columns), *([_cell(row.get(name)) for name in columns] for row in rows)])


def write_cells(path: Path, lines: Iterable[Iterable[Any]]) -> None:
    """CSV of cells that are formatted already. Excel reads UTF-8 only after a byte-order mark."""
    csv.writer(buffer := io.StringIO()).writerows(lines)
    text = buffer.getvalue()
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def as_text(cell: str) -> str:
    """So that no spreadsheet takes a user's label for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, str) else round(value, 4) if isinstance(value, float) else value


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
