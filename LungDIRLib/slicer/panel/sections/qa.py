"""The sections that record a person's review, and write the QA report."""

from functools import partial
from pathlib import Path

from slicer.i18n import tr as _

from ....core.approval import LEVELS, NO_SIGNATURE
from ...jobs.approve import approve
from ...jobs.register import Reported, report
from ...mrml.provenance import ROLE
from ...mrml.results import ResultNodes
from ...mrml.settings import Settings
from .base import Section, open_page


class ApprovalSection(Section):
    """Records who reviewed the current result, and how accurate they found it."""

    NAME = "Approval"

    def set_up(self) -> None:
        ui = self.ui
        self._about: ResultNodes | None = None
        ui.levelBox.addItems([_("Choose"), *(f"{level}: {meaning}" for level, meaning in enumerate(LEVELS))])
        ui.levelBox.connect("currentIndexChanged(int)", self.refresh)
        ui.reviewerText.connect("textChanged(QString)", self.refresh)
        self.on_click(ui.approveButton, self._approve)

    def update(self) -> None:
        ui = self.ui
        if self._about != self.panel.shown_result:  # a judgement of one result must not pass to the next
            self._about, ui.levelBox.currentIndex, ui.commentText.text = self.panel.shown_result, 0, ""
            self.report("")
        needs = {_("type your name"): ui.reviewerText.text.strip(), _("choose a level"): ui.levelBox.currentIndex}
        self.lead_to(ui.approveButton, self.needs_result | needs)

    def _approve(self) -> None:
        ui = self.ui
        job = partial(approve, self.result, ui.reviewerText.text, ui.levelBox.currentIndex - 1, ui.commentText.text)
        self.control.start(job, self._on_approved, None)

    def _on_approved(self, _approval: object) -> None:
        self.panel.show()
        self.report(f"{self.result.approval}. {NO_SIGNATURE}")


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
        options = {"anonymous": ui.anonymousCheck.checked, "points": ui.pointsSelector.currentNode()}
        self.control.start(partial(report, *inputs, contours, **options), self._on_reported)

    def _on_reported(self, done: Reported) -> None:
        within = done.summary["report"]["within_tolerances"] and done.summary["verdict"]["passed"]
        verdict = _("Within all tolerances.") if within else _("NOT within all checks and tolerances.")
        self.report(_("{verdict} Written to {path}").format(verdict=verdict, path=done.page))
        open_page(done.page)
