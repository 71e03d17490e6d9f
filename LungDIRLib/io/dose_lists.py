"""The list of doses to sum, as a user gives it."""

from pathlib import Path

from ..errors import InputError
from ..radiotherapy.dose.dose import DoseEntry
from .spreadsheets import Row, read_table

_COLUMNS = ("dose", "result", "from", "fractions", "delivered", "phase", "weight", "course", "session")
_SYNONYMS = {"registration": "result"}
_SYNONYMS |= dict.fromkeys(("planned", "planned_fractions", "fractions_planned"), "fractions")
_SYNONYMS |= dict.fromkeys(("delivered_fractions", "fractions_delivered"), "delivered")
_REMARKS = ("name", "date", "note", "notes", "comment", "comments")


def read_entries(path: Path) -> list[DoseEntry]:
    """Paths in the table start from its own folder."""
    table = read_table(path, ["dose"], wanted=f"dose, and as needed {', '.join(_COLUMNS[1:])}")
    names = {_SYNONYMS.get(column, column): column for column in table.columns}
    if len(names) < len(table.columns):
        raise InputError(f"{path}: two of its columns mean the same: {', '.join(table.columns)}.")
    if unknown := [name for name in names if name not in (*_COLUMNS, *_REMARKS)]:  # a misspelt one would change the sum
        raise InputError(f"{path}: there is no column {unknown[0]!r}. Use {', '.join(_COLUMNS)} and note.")
    if not table.rows:
        raise InputError(f"{path}: the table lists no dose.")
    return [_entry(row, {name: name for name in _COLUMNS} | names) for row in table.rows]


def _entry(row: Row, names: dict[str, str]) -> DoseEntry:
    def count(name: str) -> int | None:
        if not row[names[name]]:
            return None
        if not (number := row.number(names[name])).is_integer():
            raise row.error(f"has {number:g} in column {names[name]}, where a whole number should be")
        return int(number)

    if not row["dose"]:
        raise row.error("names no dose")
    folder, result = row.path.parent, row[names["result"]]
    return DoseEntry(
        folder / row["dose"],
        folder / result if result else None,
        row["from"].lower() or None,
        count("fractions"),
        count("delivered"),
        row["phase"],
        weight=row.number("weight") if row["weight"] else None,
        course=row["course"],
        session=row["session"],
    )
