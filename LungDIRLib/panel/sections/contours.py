from functools import partial

from slicer.i18n import tr as _

from ...scene.propagation import Propagated, propagation_steps
from .base import ContourChoice, Section, SideChoice, contour_columns


class ContoursSection(Section):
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
        self.control.start(partial(propagation_steps, self.result, *choices), self._on_done)

    def _on_done(self, done: Propagated) -> None:
        text = _("Carried from {from} to {to}. Review them before use.").format(**done.record)
        self.report(text, done.rows, contour_columns())
