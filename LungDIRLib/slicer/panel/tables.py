"""Filling Qt's tables and lists."""

from collections.abc import Sequence
from typing import Any

import qt
import slicer

_LINE_LETTERS = 60


def set_columns(table: Any, titles: Sequence[str]) -> None:
    """Give a table its headings."""
    table.columnCount = len(titles)
    table.setHorizontalHeaderLabels(list(titles))
    table.verticalHeader().visible = False
    table.verticalHeader().defaultSectionSize = table.verticalHeader().minimumSectionSize + 4


def fill(table: Any, labels: Sequence[str], rows: Sequence[Sequence[float | str | None]]) -> None:
    """Fill a table with a label and figures in each row."""
    table.rowCount = len(rows)
    for row, (label, values) in enumerate(zip(labels, rows, strict=True)):
        for column, text in enumerate([label, *map(_text, values)]):
            if item := table.item(row, column):
                item.setText(text)
                continue
            item = qt.QTableWidgetItem(text)
            item.setTextAlignment(qt.Qt.AlignVCenter | (qt.Qt.AlignRight if column else qt.Qt.AlignLeft))
            table.setItem(row, column, item)


def fit_height(table: Any, most: int = 220) -> None:
    """Make a table as tall as its rows, up to `most` pixels."""
    table.setFixedHeight(min(most, table.horizontalHeader().sizeHint.height() + table.verticalHeader().length() + 4))


def fit_list(widget: Any, most: int = 180) -> None:
    """Make a list as tall as its rows, up to `most` pixels, and hide it while it is empty."""
    widget.visible = widget.count > 0
    rows = range(widget.count)
    # Qt wraps the rows only once it knows the list's width, so that is estimated.
    lines = [1 + len(widget.item(row).text()) // _LINE_LETTERS * widget.wordWrap for row in rows]
    line = widget.fontMetrics().lineSpacing()
    heights = [max(widget.sizeHintForRow(row), lines[row] * line) for row in rows]
    widget.setFixedHeight(min(most, 8 + sum(heights)))


def _text(value: float | str | None) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{value:z.2f}"


def segment_names(node: object) -> list[str]:
    """The names of a segmentation's segments; none for anything else."""
    whole = node.GetSegmentation() if isinstance(node, slicer.vtkMRMLSegmentationNode) else None
    return [whole.GetNthSegment(n).GetName() for n in range(whole.GetNumberOfSegments())] if whole else []


class CheckList:
    """A `QListWidget` of things to tick."""

    def __init__(self, widget: Any, *, ticked: bool) -> None:
        self._widget, self._default = widget, qt.Qt.Checked if ticked else qt.Qt.Unchecked
        self._keys: list[Any] = []

    def offer(self, titles: dict[Any, str]) -> None:
        """List these things. What stays on offer keeps its tick."""
        if list(titles) != self._keys:
            states = {key: self._widget.item(row).checkState() for row, key in enumerate(self._keys)}
            self._keys = []  # it signals while it is filled
            self._widget.clear()
            self._widget.addItems(list(titles.values()))
            for row, key in enumerate(titles):
                self._widget.item(row).setCheckState(states.get(key, self._default))
            self._keys = list(titles)
        for row, title in enumerate(titles.values()):
            self._widget.item(row).setText(title)
        fit_list(self._widget, 110)

    def choose(self, keys: Sequence[Any]) -> None:
        """Tick these, and no others."""
        for row, key in enumerate(self._keys):
            self._widget.item(row).setCheckState(qt.Qt.Checked if key in keys else qt.Qt.Unchecked)

    @property
    def chosen(self) -> list[Any]:
        """What is ticked, in order."""
        return [key for row, key in enumerate(self._keys) if self._widget.item(row).checkState() == qt.Qt.Checked]
