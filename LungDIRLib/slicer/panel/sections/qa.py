"""The section that writes the QA report."""

from functools import partial
from pathlib import Path

from slicer.i18n import tr as _

from ...jobs.register import Reported, report
from ...mrml.provenance import ROLE
from ...mrml.results import ResultNodes
from ...mrml.settings import Settings
from .base import Section, open_page


class QaSection(Section):
    """Reports on the current result, or on another system's transform."""

    NAME = "Qa"

    def set_up(self) -> None:
        ui = self.ui
        self.on_click(ui.reportButton, self._report)
        self.on_click(
            ui.loadButton, lambda: self.panel.load_transform(ui.transformPathEdit, ui.transformSelector, self.control)
        )

    def update(self) -> None:
        ui, form = self.ui, self.panel.settings
        scans, foreign = form.fixed and form.moving, ui.transformSelector.currentNode()
        self.allow(ui.loadButton, scans, ui.transformPathEdit.currentPath)
        needs = {_("choose the two scans, in the first tab"): scans} if foreign else self.needs_result
        self.lead_to(ui.reportButton, needs | {_("choose a folder"): ui.folderPathEdit.currentPath})
        if foreign:
            ui.foreignSection.collapsed = False  # or the report would seem to be about the current result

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
        open_page(done.page)
