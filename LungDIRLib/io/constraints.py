"""Reading the user's table of dose constraints."""

from itertools import product
from pathlib import Path

from ..core import InputError
from ..radiotherapy.dose.constraints import Constraint
from .tables import read_table

_LIMIT_UNITS = ("gy", "cgy", "cc", "eqd2", "eqd2_gy", "gy_eqd2", "bed", "bed_gy", "gy_bed")
_ALPHA_BETA = ("alpha_beta", "a_b", "ab", "\N{GREEK SMALL LETTER ALPHA}_\N{GREEK SMALL LETTER BETA}")
_COLUMNS = {
    "structure": ("structure", "structure_name", "organ", "oar", "roi"),
    "metric": ("metric", "dvh_metric", "parameter"),
    "limit": ("limit", *(f"limit_{unit}" for unit in _LIMIT_UNITS)),
    "unit": ("unit", "units"),
    "alpha_beta": (*_ALPHA_BETA, *(f"{name}_gy" for name in _ALPHA_BETA)),
}
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "source", "reference", "priority", "endpoint")


def read_constraints(path: Path) -> list[Constraint]:
    """Read a table with the columns structure, metric and limit, and perhaps unit and alpha/beta."""
    headers = product(_COLUMNS["structure"], _COLUMNS["metric"], _COLUMNS["limit"])
    table = read_table(path, *headers, words=True, wanted="structure, metric and limit")
    names: dict[str, str] = {}
    for column in (column for column in table.columns if column not in _REMARKS):
        meaning = next((meaning for meaning, spellings in _COLUMNS.items() if column in spellings), None)
        if meaning is None:  # it might change what the limits mean
            raise InputError(f"{path}: there is no column {column!r}. Use {', '.join(_COLUMNS)} and note.")
        if names.setdefault(meaning, column) != column:
            raise InputError(f"{path}: two of its columns mean the same: {names[meaning]}, {column}.")
    if not table.rows:
        raise InputError(f"{path}: the table lists no constraint.")
    constraints = []
    for row in table.rows:
        cells = {meaning: row[column] for meaning, column in names.items()}
        try:
            constraints.append(Constraint.parse(**cells, heading=names["limit"].removeprefix("limit")))
        except InputError as error:
            raise row.error(f"has {str(error).removesuffix('.')}") from None
    return constraints
