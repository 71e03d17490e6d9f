"""The landmark tables."""

from typing import Any

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from ...errors import InputError
from ...quality.landmarks import LandmarkErrors, statistics
from ..mrml.results import ResultNodes
from ..mrml.review import jump_views
from .tables import fill, fit_height, set_columns


class LandmarkTables:
    def __init__(self, ui: Any) -> None:
        self._ui = ui
        self._tre: LandmarkErrors | None = None
        for table, titles in (
            (ui.summaryTable, [_("mm"), _("Mean"), _("SD"), _("95th pct."), _("Max")]),
            (ui.pointsTable, [_("Point"), _("Before"), _("After"), _("L"), _("P"), _("S")]),
        ):
            set_columns(table, titles)
            table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        ui.pointsTable.horizontalHeader().setSectionResizeMode(0, qt.QHeaderView.ResizeToContents)
        ui.pointsTable.connect("currentCellChanged(int,int,int,int)", self._jump)
        ui.pointsTable.connect("cellClicked(int,int)", self._jump)  # the same row again, after scrolling away

    def show(self, result: ResultNodes | None) -> None:
        ui, self._tre = self._ui, None
        note = _("Optional: matching points in the two scans chosen above, to measure their registration.")
        try:
            tre = result.landmark_errors() if result else None
        except InputError as error:
            tre, note = None, str(error)
        ui.summaryTable.visible = ui.pointsTable.visible = tre is not None
        ui.landmarksLabel.text = _describe(tre) if tre else note
        if tre is None:
            return
        stages = {_("Before"): tre.before, _("After"): tre.after}
        fill(ui.summaryTable, list(stages), [list(statistics(errors).values()) for errors in stages.values()])
        fit_height(ui.summaryTable)
        labels = [
            _("{label} (outlier)").format(label=label) if far else label
            for label, far in zip(tre.pairs.labels, tre.outliers(), strict=True)
        ]
        lengths = [np.linalg.norm(errors, axis=1) for errors in stages.values()]
        fill(ui.pointsTable, labels, np.column_stack([*lengths, tre.after]).tolist())
        self._tre = tre  # last, so that refilling does not move the views

    def _jump(self, row: int, *_cell: int) -> None:
        if self._tre and row >= 0:
            jump_views(slicer.mrmlScene, self._tre.pairs.fixed[row])


def _describe(tre: LandmarkErrors) -> str:
    paired = _("{count} pairs, by label.") if tre.pairs.paired_by == "label" else _("{count} pairs, by order.")
    parts = [paired.format(count=len(tre.after)), _("L, P and S are the error after, by axis.")]
    if outliers := int(tre.outliers().sum()):
        parts.append(_("Outliers: {count}. They count in the figures; check them.").format(count=outliers))
    return " ".join(parts)
