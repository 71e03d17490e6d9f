"""The section for the error map and the report."""

from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from ...jobs.register import Reported, map_error, report
from ...mrml.provenance import ROLE
from ...mrml.results import ResultNodes
from ...mrml.review import jump_views
from ...mrml.settings import Settings
from .base import Section


class QaSection(Section):
    """Maps a result's error, and reports on a transform."""

    NAME, NEEDS_RESULT = "Qa", False

    def set_up(self) -> None:
        ui = self.ui
        self._findings: list[dict[str, Any]] = []
        ui.outcomeTable.connect("cellClicked(int,int)", self._jump)
        self.on_click(ui.errorMapButton, self._map_errors)
        self.on_click(ui.reportButton, self._report)
        self.on_click(
            ui.loadButton, lambda: self.panel.load_transform(ui.transformPathEdit, ui.transformSelector, self.control)
        )

    def update(self) -> None:
        ui, result, form = self.ui, self.panel.shown_result, self.panel.settings
        scans, foreign = form.fixed and form.moving, ui.transformSelector.currentNode()
        self.allow(ui.errorMapButton, result)
        self.allow(ui.loadButton, scans, ui.transformPathEdit.currentPath)
        self.allow(ui.reportButton, scans if foreign else result, ui.folderPathEdit.currentPath)

    def _map_errors(self) -> None:
        result = self.result

        def mapped(_node: slicer.vtkMRMLNode) -> None:
            self.panel.show()
            self.panel.review.choose("error")
            self._findings = [each.summary() for each in result.findings]
            text = _("Choose a finding to see its place.") if self._findings else _("The error map is shown.")
            self.report(text, self._findings, {"message": _("Finding"), "volume_ml": _("mL")})

        self.control.start(partial(map_error, result), mapped, None)

    def _jump(self, row: int, _column: int) -> None:
        jump_views(slicer.mrmlScene, self._findings[row]["centre_mm"])

    def _report(self) -> None:
        ui, transform, result = self.ui, self.ui.transformSelector.currentNode(), self.panel.shown_result
        if transform:
            result = ResultNodes(transform) if transform.GetAttribute(ROLE) == "transform" else None
        contours = ui.fixedContoursSelector.currentNode(), ui.movingContoursSelector.currentNode()
        inputs = result or transform, Path(ui.folderPathEdit.currentPath), Settings() if result else self.panel.settings
        self.control.start(partial(report, *inputs, contours, anonymous=ui.anonymousCheck.checked), self._on_reported)

    def _on_reported(self, done: Reported) -> None:
        within = done.summary["report"]["within_tolerances"] and done.summary["verdict"]["passed"]
        verdict = _("Within all tolerances.") if within else _("NOT within all checks and tolerances.")
        self.report(_("{verdict} Written to {path}").format(verdict=verdict, path=done.page))
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(done.page.absolute())))
