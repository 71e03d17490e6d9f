from functools import partial

from slicer.i18n import tr as _

from ...scene.dosimetry import DvhNodes, dvh_steps
from .base import ContourChoice, Section, dvh_columns, listed


class DvhSection(Section):
    NAME, NEEDS_RESULT = "Dvh", False

    def set_up(self) -> None:
        self._contours = ContourChoice(self.ui.contoursSelector, self.ui.contoursPathEdit)
        self.on_click(self.ui.measureButton, self._measure)

    def update(self) -> None:
        self.allow(self.ui.measureButton, self.ui.doseSelector.currentNode(), self._contours.chosen)

    def _measure(self) -> None:
        ui = self.ui
        choices = (
            ui.doseSelector.currentNode(),
            self._contours.chosen,
            ui.scanSelector.currentNode(),
            listed(ui.structuresText),
            listed(ui.metricsText),
        )
        self.control.start(partial(dvh_steps, *choices), self._on_done)

    def _on_done(self, done: DvhNodes) -> None:
        text = _("In {unit}. The table in the scene has every figure. {notes}").format(**done.rows[0])
        self.report(text.strip(), done.rows, dvh_columns(), done.plot)
