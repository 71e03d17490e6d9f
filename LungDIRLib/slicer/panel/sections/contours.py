"""The sections that propagate contours and make the adaptive CT."""

from functools import partial
from pathlib import Path

from slicer.i18n import tr as _

from ...jobs.contours import AdaptedNodes, Propagated, adapt, propagate
from ..tables import CheckList, segment_names
from .base import ContourChoice, Section, SideChoice, contour_columns, listed


class ContoursSection(Section):
    """Propagates contours."""

    NAME = "Contours"

    def set_up(self) -> None:
        ui = self.ui
        self._contours = ContourChoice(ui.contoursSelector, ui.contoursPathEdit)
        self._reference = ContourChoice(ui.referenceSelector, ui.referencePathEdit)
        self._side = SideChoice(ui.sideBox)
        self._structures = CheckList(ui.structureList, ticked=True)
        ui.structureList.connect("itemChanged(QListWidgetItem*)", self.refresh)
        self.on_click(ui.propagateButton, self._propagate)

    def update(self) -> None:
        self._contours.suggest()
        ui, source = self.ui, self._contours.chosen
        names = segment_names(source)
        self._side.offer(self.panel.shown_result, source)
        self._structures.offer({(source, name): name for name in names})
        ui.structureListCaption.visible = bool(names)
        ui.structuresText.visible = ui.structuresTextCaption.visible = bool(source) and not names
        needs = {_("choose the contours"): source, _("tick a structure"): self._structures.chosen or not names}
        self.lead_to(ui.propagateButton, self.needs_result | needs)

    def _propagate(self) -> None:
        result, source = self.result, self._contours.chosen
        names, ticked = segment_names(source), [name for _source, name in self._structures.chosen]
        structures = listed(self.ui.structuresText) if not names else [] if set(ticked) == set(names) else ticked
        options = {"structures": structures, "suffix": self.ui.suffixText.text.rstrip()}

        def propagated(done: Propagated) -> None:
            shown = self.panel.review.shown
            if not isinstance(source, Path):
                shown.lies_on[source] = next(scan for scan in result.scans.values() if scan is not done.scan)
            shown.add_contours(done.contours, done.scan)
            self.show_scan(done.scan)
            text = _("Propagated from {from} to {to}. Review them before use.").format(**done.record)
            self.report(text, done.rows, contour_columns(), node=done.table)
            self.go_to_row(0)
            self.panel.tabs.export.suggest(done.scan, contours=done.contours)

        job = partial(propagate, result, source, self._side.chosen, self._reference.chosen, **options)
        self.control.start(job, propagated)


class AdaptationSection(Section):
    """Makes the adaptive CT."""

    NAME = "Adaptation"

    def set_up(self) -> None:
        self._contours = ContourChoice(self.ui.contoursSelector, self.ui.contoursPathEdit)
        self._side = SideChoice(self.ui.sideBox, _("The one that the contours refer to"))
        self.ui.sideBox.connect("currentIndexChanged(int)", self.refresh)
        self.on_click(self.ui.adaptButton, self._adapt)

    def update(self) -> None:
        self._side.offer(self.panel.shown_result, None)
        needs = {_("say which scan is the planning CT"): self._side.chosen or self._contours.chosen}
        self.lead_to(self.ui.adaptButton, self.needs_result | needs)

    def _adapt(self) -> None:
        choices = self._side.chosen, self._contours.chosen
        self.control.start(partial(adapt, self.result, *choices), self._on_done)

    def _on_done(self, done: AdaptedNodes) -> None:
        self.panel.review.shown.add_contours(done.contours, done.ct)
        self.show_scan(done.ct)
        text = _("The cone-beam CT did not see {ml:.0f} mL of it. That part is outlined, and is as on the planning CT.")
        self.report(text.format(ml=done.not_seen_ml), done.rows, contour_columns(), node=done.table)
        self.panel.tabs.export.suggest(done.ct, contours=done.contours)
