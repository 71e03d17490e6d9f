"""The cohort's table and plot."""

import warnings
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from .rows import ERROR, FAILED_CHECKS, PASSED, WAITING, Outcome
from .table import Pair

_PANELS = {
    "tre_mean_mm": "Mean TRE (mm); ring: before",
    "expected_error_mean_mm": "Mean expected error (mm)",
    "lung_dice": "Lung Dice",
    "lung_match": "Vessel match",
    "seconds": "Seconds",
}
_STYLES = {PASSED: ("#0072b2", "o"), FAILED_CHECKS: ("#d55e00", "X"), ERROR: ("#d55e00", ""), WAITING: ("grey", "")}
_MOST_NAMES = 120


def summary_rows(pairs: Sequence[Pair], outcomes: Mapping[str, Outcome]) -> list[dict[str, Any]]:
    """Make summary.csv's rows, in the table's order and all with the same columns. `outcomes` is by folder name."""
    found = [outcomes.get(pair.folder_name, Outcome(WAITING)) for pair in pairs]
    figures = sorted(dict.fromkeys(name for each in found for name in each.figures), key=_place)
    rows = []
    for pair, outcome in zip(pairs, found, strict=True):
        row: dict[str, Any] = {"name": pair.name, "status": outcome.status}
        row |= {"message": " ".join(outcome.message.split())}
        row |= {name: outcome.figures.get(name) for name in figures}
        row |= {"folder": pair.folder_name if outcome.figures else ""}
        row |= {side: str(pair.options.get(side, "")) for side in ("fixed", "moving")}
        rows.append(row | {f"input_{name}" if name in row else name: note for name, note in pair.notes.items()})
    return rows


def _place(column: str) -> int:
    starts = ("findings", "method", "seconds", "landmarks", "tre_", "expected_error_", "")
    return next(place for place, start in enumerate(starts) if column.startswith(start))


def plot_summary(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Draw the main figures of every pair."""
    from matplotlib.figure import Figure

    panels = [column for column in _PANELS if column in rows[0]] or ["seconds"]
    figure = Figure((3 + 2.6 * len(panels), 1.6 + 0.22 * min(len(rows), _MOST_NAMES)), layout="constrained")
    row_of_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, column in zip(row_of_axes, panels, strict=True):
        if column == "tre_mean_mm":
            axes.plot(*_points(rows, "tre_before_mm", _STYLES), "o", color="grey", fillstyle="none")
        for status, (colour, marker) in _STYLES.items():
            axes.plot(*_points(rows, column, [status]), color=colour, marker=marker, linestyle="")
        axes.set_title(_PANELS[column], size=10)
        axes.set_ylim(len(rows) + 0.7, 0.3)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(alpha=0.3)
        if column.endswith(("_mm", "seconds")):
            axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    if len(rows) <= _MOST_NAMES:
        labels = row_of_axes[0].set_yticks(range(1, len(rows) + 1), [_label(row) for row in rows], parse_math=False)
        for tick, row in zip(labels, rows, strict=True):
            tick.label1.set_color("black" if row["status"] == PASSED else _STYLES[row["status"]][0])
    else:
        row_of_axes[0].set_ylabel("Row of summary.csv")
    figure.suptitle(tally(rows))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font lacks some scripts; the table has the names
        figure.savefig(path, dpi=110)


def _points(rows: Sequence[Mapping[str, Any]], column: str, statuses: Container[str]) -> tuple[list[float], list[int]]:
    places = [n for n, row in enumerate(rows, 1) if row["status"] in statuses and row.get(column) is not None]
    return [rows[place - 1][column] for place in places], places


def _label(row: Mapping[str, Any]) -> str:
    name = " ".join(row["name"].split())
    name = name if len(name) <= 30 else f"{name[:14]}\N{HORIZONTAL ELLIPSIS}{name[-15:]}"
    if row["status"] != PASSED:
        return f"{name} ({row['status']})"
    return f"{name} (findings: {row['findings']})" if row.get("findings") else name


def tally(rows: Sequence[Mapping[str, Any]]) -> str:
    """Count the rows of each status, as a sentence."""
    counts = {status: sum(row["status"] == status for row in rows) for status in _STYLES}
    return ", ".join(f"{status}: {count}" for status, count in counts.items() if count).capitalize()
