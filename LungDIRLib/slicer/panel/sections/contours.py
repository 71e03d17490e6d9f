"""The sections that propagate contours and make the adaptive CT."""

from functools import partial

from slicer.i18n import tr as _

from ...jobs.contours import AdaptedNodes, Propagated, adapt, propagate
from .base import ContourChoice, Section, SideChoice, contour_columns


class ContoursSection(Section):
    """Propagates contours."""

    NAME = "Contours"

    def set_up(self) -> None:
        ui = self.ui
        self._contours = ContourChoice(ui.contoursSelector, ui.contoursPathEdit)
        self._reference = ContourChoice(ui.referenceSelector, ui.referencePathEdit)
        self._side = SideChoice(ui.sideBox)
        self.on_click(ui.propagateButton, self._propagate)

    def update(self) -> None:
        self._side.offer(self.panel.shown_result, self._contours.chosen)
        self.allow(self.ui.propagateButton, self._contours.chosen)

    def _propagate(self) -> None:
        choices = self._contours.chosen, self._side.chosen, self._reference.chosen
        self.control.start(partial(propagate, self.result, *choices), self._on_done)

    def _on_done(self, done: Propagated) -> None:
        text = _("Propagated from {from} to {to}. Review them before use.").format(**done.record)
        self.report(text, done.rows, contour_columns())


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
        self.allow(self.ui.adaptButton, self._side.chosen or self._contours.chosen)

    def _adapt(self) -> None:
        choices = self._side.chosen, self._contours.chosen
        self.control.start(partial(adapt, self.result, *choices), self._on_done)

    def _on_done(self, done: AdaptedNodes) -> None:
        self.show_over(done.ct)
        text = _("The cone-beam CT did not see {ml:.0f} mL of it. That part is outlined, and is as on the planning CT.")
        self.report(text.format(ml=done.not_seen_ml), done.rows, contour_columns())
