"""The section that corrects a result with the mouse or with guides, and undoes that."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
from slicer.i18n import tr as _

from ...jobs.correct import correct
from ...mrml.history import redo, undo
from ...mrml.picking import Picking
from ...mrml.results import ResultNodes
from ...mrml.settings import Settings
from ..guides import local_guides
from .base import Section


class CorrectionSection(Section):
    """The correction starts as soon as a pair of points is complete, and ends on the overlay."""

    NAME = "Correction"

    def set_up(self) -> None:
        ui = self.ui
        self._picking: Picking | None = None
        self._buttons, self._mode = {"pair": ui.pairPointsButton, "overlay": ui.dragPointButton}, ""
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._advance)
        self.panel.review.before_changing.append(self._stop_picking)
        self.on_click(ui.pairPointsButton, lambda: self._toggle("pair"))
        self.on_click(ui.dragPointButton, lambda: self._toggle("overlay"))
        self.on_click(ui.undoButton, lambda: self._step(undo))
        self.on_click(ui.redoButton, lambda: self._step(redo))
        self.on_click(self.panel.ui.correctButton, lambda: self._correct(self.panel.settings))

    def update(self) -> None:
        ui, result, settings = self.ui, self.panel.review.result, self.panel.settings
        self.widget.visible = self.panel.shown_result is not None
        if self.panel.jobs.busy:
            self._stop_picking()
        for mode, button in self._buttons.items():
            button.checked = mode == self._mode
            self.allow(button, result)
        self.allow(ui.undoButton, result and result.earlier)
        self.allow(ui.redoButton, result and result.later)
        of_these_scans = result and list(result.scans.values()) == [settings.fixed, settings.moving]
        self.allow(self.panel.ui.correctButton, of_these_scans, local_guides(settings), not settings.focus)
        self.hint = _steps()[self._picking.step] if self._picking else ""

    def _toggle(self, mode: str) -> None:
        def begin() -> None:
            self._picking = Picking(self.result, self.panel.review.shown.pair, lambda: self._timer.start(0))
            self._mode = mode
            self.refresh()

        if mode == self._mode:
            self._stop_picking()
        else:
            self.panel.review.choose(mode, begin, as_registered=True)
        self.refresh()

    def _advance(self) -> None:
        if picking := self._picking:
            picking.advance()
            if not picking.step:
                self._stop_picking()
            if picking.points:
                self._correct(Settings(), points=tuple(point[None] for point in picking.points))
            self.refresh()

    def _stop_picking(self) -> None:
        picking, self._picking, self._mode = self._picking, None, ""
        if picking:
            picking.close()
            self.refresh()

    def _correct(self, settings: Settings, **options: Any) -> None:
        self.control.start(partial(correct, self.result, settings, **options), self._on_corrected)

    def _on_corrected(self, result: ResultNodes) -> None:
        self.panel.adopt(result)
        self.panel.review.choose("overlay", as_registered=True)
        self.report(_("Corrected. Review it again, and make contours and doses again from it."))

    def _step(self, action: Callable[[ResultNodes], ResultNodes]) -> None:
        self.panel.adopt(action(self.result))


def _steps() -> dict[str, str]:
    return {
        "fixed": _("In the upper row, click a spot that you can find again, such as the fork of a vessel."),
        "moving": _("In the lower row, scroll to the same spot and click it. A right click gives up."),
        "deformed": _("Click a spot of the magenta scan that is out of place. A right click gives up."),
        "drag": _("Drag the cross to the same spot of the green scan, and let go."),
    }
