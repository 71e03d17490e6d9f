"""Reading users' tables as spreadsheets save them, and writing tables and records."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os.path import lexists
from pathlib import Path
from typing import Any

from ..core import InputError

MAX_TEXT_BYTES = 2**25
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<group>[.,'\u2019\s])\d{3}((?P=group)\d{3})*((?!(?P=group))[.,]\d+)?")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|mean|average|avg|sd|std|stdev|summe|gesamt|mittelwert):?")
_STATISTIC = re.compile(r"(min|max|minimum|maximum|median|count):?")
_FILE = re.compile(r"\S*[/\\].*|.*\.(dcm|nrrd|nhdr|nii|gz|mha|mhd)", re.IGNORECASE)
_Lines = list[tuple[int, list[str]]]
_Found = tuple[list[str], Collection[str], _Lines]
"""A table's columns, those of them that were asked for, and its lines."""


@dataclass(frozen=True)
class Row:
    """`row["column"]` is the cell's text, and empty if the table has no such column."""

    path: Path
    line: int
    cells: Mapping[str, str]
    decimal_marks: frozenset[str] = frozenset()
    """Those that the table's other numbers use, or may use."""

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str, *, in_thousands: bool = False) -> float:
        """Read a cell as a number, whichever decimal mark it has. `in_thousands` says that 1,024 cannot mean 1.024."""
        text = unicodedata.normalize("NFKC", self[column]).replace("\N{MINUS SIGN}", "-")
        grouped = _GROUPED.fullmatch(text)
        plain = None if grouped and in_thousands else _NUMBER.fullmatch(text)
        if grouped and plain and self.decimal_marks - {grouped["group"]}:
            raise self.error(
                f"has {text!r} in column {column}, which may or may not be thousands. "
                "Save the table without thousands separators, and with one kind of decimal mark"
            )
        if grouped and not plain:
            text = text.replace(grouped["group"], "")
        if not (grouped or plain) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.error(f"has {self[column]!r} in column {column}, where a number should be")
        return value

    def error(self, cause: str) -> InputError:
        """Make an error that names this line."""
        is_marked = next(iter(self.cells.values()), "").startswith("#")
        advice = " A row that holds data is never a comment: to leave it out, delete it." * is_marked
        return InputError(f"{self.path}: line {self.line} {cause}.{advice}")


@dataclass(frozen=True)
class Table:
    """A table's columns and rows."""

    columns: tuple[str, ...]
    """In lower case, with words joined by underscores: "Dose (Gy)" is `dose_gy`."""
    rows: tuple[Row, ...]


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252: what Excel saves as "CSV UTF-8", "Unicode Text" and "CSV"."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read. {error.strerror or error}") from error
    if data.startswith(_WORKBOOKS):
        raise InputError(f"{path}: this is a workbook or an archive. Save the sheet as CSV.")
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path}: it is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a table.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def read_table(
    path: Path,
    *headers: Collection[str],
    bare: Sequence[str] = (),
    files: Collection[str] = (),
    words: bool = False,
    wanted: str = "",
) -> Table:
    """The rows below the first line that holds all the column names of one of `headers`.

    Titles, empty rows, comments, repeated headers and rows of totals are passed over. `bare` names the columns of a
    table that has only numbers and no header. `files` are the header's columns that name files; without any, its
    columns hold numbers, or `words`. `wanted` describes the columns, in the message for a table without them.
    """
    text, damage = read_text(path), ""
    for delimiter in ";\t,| ":
        lines, fault = _split(text, delimiter)
        if found := _below_header(lines, headers, delimiter) or _bare(lines, bare):
            if fault:
                raise InputError(f"{path}: {fault}.")
            names, needed, body = found
            return _table(_Layout(path, delimiter, names, files or needed, bool(files), words), body)
        damage = damage or fault
    wanted = wanted or " or ".join(", ".join(header) for header in headers)
    raise InputError(f"{path}: the table needs columns named {wanted}." + (f" Also, {damage}." if damage else ""))


def _split(text: str, delimiter: str) -> tuple[_Lines, str]:
    """The lines that hold anything, up to the first that cannot be split; and what is wrong with that one."""
    if delimiter == " ":
        text = re.sub(r"[ \t]+", " ", text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    lines: _Lines = []
    line = 1
    try:
        for raw in reader:
            if reader.line_num > line and text.count('"') % 2:
                return lines, f"line {line} opens a quotation that is not closed"
            cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                lines.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        return lines, f"line {line} cannot be split into cells ({error})"
    return lines, ""


def _names(cells: Sequence[str]) -> list[str]:
    return ["_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in (cells[1:] if cells[0] == "#" else cells)]


def _below_header(lines: _Lines, headers: Sequence[Collection[str]], delimiter: str) -> _Found | None:
    for index, (_, cells) in enumerate(lines):
        names = _names(cells)
        if needed := next((header for header in headers if set(header) <= set(names)), None):
            body = [line for line in lines[index + 1 :] if line[1] != cells]
            is_wider = any(len(row) > len(names) and not row[0].startswith("#") for _, row in body)
            if cells[0] == "#" and (is_wider or delimiter != " "):
                names.insert(0, "")  # a column of row numbers, and no comment mark
            return names, needed, body
    return None


def _bare(lines: _Lines, names: Sequence[str]) -> _Found | None:
    body = [cells for _, cells in lines if not _looks_like_comment(cells)]
    if body and all(len(cells) == len(names) and all(map(_NUMBER.fullmatch, cells)) for cells in body):
        return list(names), names, lines
    return None


def _looks_like_comment(cells: Sequence[str]) -> bool:
    """A row of units does too, if it says nothing but millimetres."""
    return cells[0].startswith(("#", "```")) or all(cell.strip("[]()-").lower() in ("", "mm") for cell in cells)


def _is_number(cell: str) -> bool:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell))


@dataclass(frozen=True)
class _Layout:
    """What tells a table's data from its comments and totals."""

    path: Path
    delimiter: str
    names: Sequence[str]
    needed: Collection[str]
    """The columns that every row fills: with files if `of_files`, and otherwise with numbers."""
    of_files: bool
    of_words: bool

    def needed_cells(self, cells: Sequence[str]) -> list[str]:
        by_name = dict(zip(self.names, cells, strict=False))
        return [by_name.get(name, "") for name in self.needed]

    def names_a_file(self, cells: Sequence[str]) -> bool:
        """Whether it names one that exists, with or without a # before it."""
        names = {name for cell in self.needed_cells(cells) for name in (cell, cell.lstrip("# "))} - {""}
        return self.of_files and any(lexists(self.path.parent / name) for name in names)

    def is_comment(self, cells: Sequence[str]) -> bool:
        """People number fractions and patients with #, so that begins a comment only in a row without data."""
        if not _looks_like_comment(cells) or self.names_a_file(cells):
            return False
        is_value = _FILE.fullmatch if self.of_files else _is_number
        for row in (cells, cells[1:]) if cells[0] == "#" else (cells,):
            if all(is_value(cell.lstrip("# ")) for cell in self.needed_cells(row)):
                return False
        if self.delimiter == " " or not cells[0].startswith("#"):  # any sentence falls into cells at its spaces
            return True
        values = sum(bool(_is_number(cell) or _FILE.fullmatch(cell)) for cell in cells[1:])
        fills_row = len(cells) == len(self.names) > 1 and (values > 0 or not any(" " in cell for cell in cells[1:]))
        return not (values > 1 or fills_row or (len(cells) > 1 and re.fullmatch(r"#+\s?\d\S*", cells[0])))

    def decimal_marks(self, body: _Lines) -> frozenset[str]:
        """Those that its numbers are sure to use. Among whole numbers alone, a mark may well be of thousands."""
        sure = (cell for _, cells in body for cell in cells if _NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell))
        if marks := frozenset(".,") & set("".join(sure)):
            return marks
        has_whole = any(cell.lstrip("+-").isdigit() for _, cells in body for cell in self.needed_cells(cells))
        return frozenset((".," if self.delimiter == ";" else ".") * has_whole)


def _table(layout: _Layout, body: _Lines) -> Table:
    path, names = layout.path, layout.names
    columns = tuple(name for name in names if name)
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(f"{path}: the table has more than one column named {repeated[0]}.")
    body = list(_without_totals([line for line in body if not layout.is_comment(line[1])], layout))
    marks = layout.decimal_marks(body)
    rows = []
    for line, cells in body:
        row = Row(path, line, {name: cell for name, cell in zip(names, cells, strict=False) if name}, marks)
        if len(cells) > len(names):
            raise row.error("has more values than the header has names")
        rows.append(row)
    return Table(columns, tuple(rows))


def _without_totals(body: _Lines, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """A total is numbers beside one word. "Max" may be a name, so it counts only in a table that has a total too."""
    words = [" ".join(cell.lower() for cell in cells if re.search(r"[^\W\de]", cell.lower())) for _, cells in body]
    has_total = any(map(_TOTAL.fullmatch, words))
    for line, word in zip(body, words, strict=True):
        is_data = layout.names_a_file(line[1]) or (layout.of_words and all(layout.needed_cells(line[1])))
        if is_data or not (has_total and (_TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word))):
            yield line


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows as CSV, with the columns of the first."""
    columns = list(rows[0]) if rows else []
    write_cells(path, [map(as_text, columns), *([_cell(row.get(name)) for name in columns] for row in rows)])


def write_cells(path: Path, lines: Iterable[Iterable[Any]]) -> None:
    """Write CSV of cells that are formatted already. Excel reads UTF-8 only after a byte-order mark."""
    csv.writer(buffer := io.StringIO()).writerows(lines)
    text = buffer.getvalue()
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def as_text(cell: str) -> str:
    """Quote a user's label, so that no spreadsheet takes it for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, str) else round(value, 4) if isinstance(value, float) else value


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a record as UTF-8. NaN is refused, since JSON has none."""
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
