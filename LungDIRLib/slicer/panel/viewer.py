"""The buttons that choose what the slice views show, in which window and with which threshold."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import qt
import slicer
from slicer.i18n import tr as _

from ...core import Array
from ..mrml.display import WINDOWS_HU, scale_of
from ..mrml.placement import ancestry, carries
from ..mrml.results import ResultNodes
from ..mrml.review import COMPARISONS, MAPS, MODES, Review
from ..mrml.views import fit_views
from ..mrml.washes import Wash
from ..steps import Steps
from .jobs import Runner

if TYPE_CHECKING:
    from .panel import Panel

_FLICKER_MS = 500
_NEEDS = {"error": "error", "jacobian": "jacobian", "checkerboard": "warped", "difference": "warped"}
"""The node of a result that the worker makes for a mode, on the first click."""
_WINDOW = "Window"


class Viewer:
    """Shows the current result in one of the review modes, or a scan with what a job has made for it."""

    def __init__(self, panel: "Panel", make_output: Callable[[ResultNodes, str, str], None]) -> None:
        """`make_output` adds a node that a result lacks, by its role, and then shows a mode."""
        self._panel, self._make_output, self._runner = panel, make_output, Runner()
        self.bar = slicer.util.loadUI(str(panel.resources / "UI" / "Views.ui"))
        self.ui = ui = slicer.util.childWidgetVariables(self.bar)
        self.result: ResultNodes | None = None
        self.mode, self.shown = "", Review(slicer.mrmlScene)
        self._scan_and_map: tuple[slicer.vtkMRMLNode | None, ...] = ()
        self._then: Callable[[], None] | None = None
        self._thresholds: dict[str, float] = {}
        self._window = ""
        self.before_changing: list[Callable[[], None]] = []
        self._flicker = qt.QTimer()
        self._flicker.connect("timeout()", self.shown.flick)
        self._modes = {mode: getattr(panel.ui, f"{mode}Button") for mode in MODES}
        self._windows = {name: getattr(ui, f"{name}Button") for name in WINDOWS_HU}
        for mode, button in self._modes.items():
            button.connect("clicked()", _bound(self._on_mode_clicked, mode))
        for name, button in self._windows.items():
            button.connect("clicked()", _bound(self._on_window_clicked, name))
        panel.ui.beforeButton.connect("clicked()", lambda: self.choose(self.mode))
        ui.thresholdSpin.connect("valueChanged(double)", self._on_threshold_changed)

    @property
    def busy(self) -> bool:
        """Whether the views are being prepared."""
        return self._runner.running

    def offer(self, result: ResultNodes | None) -> None:
        """Choose the result to review; None when there is none. The mode stays, if the scans do."""
        earlier, self.result = self.result, result
        same_scans = bool(result and earlier and result.scans == earlier.scans)
        if self.mode and not same_scans:
            self.give_back()
        elif self.mode in MAPS and not getattr(result, self.mode):
            self.choose("overlay")
        elif self.mode and result != earlier:
            self.choose("overlay" if self.mode in _NEEDS and not getattr(result, _NEEDS[self.mode]) else self.mode)

    def begin(self) -> None:
        """Show a new result's overlay, at its first finding or else its largest lesion."""

        def centre() -> None:
            fit_views(slicer.mrmlScene)
            if self.result and (focus := self.result.focus) is not None:
                self.shown.go_to(focus)

        self.choose("overlay", centre, as_registered=True)

    def choose(self, mode: str, then: Callable[[], None] | None = None, *, as_registered: bool = False) -> None:
        """Show the result in a mode, and `then` do something. `as_registered` ends "Show before"."""
        if self.result:
            self._stop()
            self.mode = mode
            button = self._panel.ui.beforeButton
            before = button.checked = button.checked and mode in COMPARISONS and not as_registered
            self._start(self.shown.show(self.result, mode, before=before), then)

    def go_to_fixed(self, point: Array) -> None:
        """Go to a point of the fixed scan, in the overlay unless the result is being shown in another way."""
        if self.mode:
            self.shown.go_to(point)
        else:
            self.choose("overlay", lambda: self.shown.go_to(point))

    def show_scan(self, scan: slicer.vtkMRMLNode, front: slicer.vtkMRMLNode = None) -> None:
        """Show a scan, to stay, perhaps with a map or another scan on it."""
        if (scan, front) == self._scan_and_map:
            self.shown.show_contours_of(scan)
        else:
            self._stop()
            self._scan_and_map = scan, front
            self.shown.leave_on(scan, front)
            fit_views(slicer.mrmlScene)
            if front and scale_of(front):
                applied = [each for each in ancestry(scan.GetParentTransformNode()) if carries(each, scan)]
                self._start(self.shown.show_map(scan, front, applied), None)
        self.show_state()

    def give_back(self) -> None:
        """Give the views back."""
        self._stop()
        self.shown.close()
        self.show_state()

    def forget(self, node: slicer.vtkMRMLNode) -> None:
        """Stop showing a node that is about to leave the scene."""
        self.shown.lies_on.pop(node, None)
        if node in self._scan_and_map:
            self.give_back()

    def clear(self) -> None:
        """Forget all, as the scene closes."""
        self.result = None
        self.give_back()
        self._thresholds.clear()
        self.shown.lies_on.clear()

    def show_state(self) -> None:
        """Bring the buttons up to date."""
        ui, result, wash = self.ui, self.result, self.shown.wash
        for mode, button in self._modes.items():
            is_there = result is not None and (mode not in MAPS or getattr(result, mode) is not None)
            button.checked = mode == self.mode
            button.enabled = is_there or (mode in _NEEDS and result is not None and not self._panel.jobs.busy)
            button.visible = is_there or mode != "spread"
        self._panel.ui.beforeButton.enabled = self.mode in COMPARISONS
        self._follow_window()
        self.bar.visible = bool(self.mode or self._scan_and_map)
        ui.thresholdSpin.visible = wash is not None and not self.busy
        ui.reviewLabel.text = _("Preparing the views...") if self.busy else self._hint()
        ui.reviewLabel.visible = bool(ui.reviewLabel.text)

    def _hint(self) -> str:
        if self.mode and self.result:
            before = _("BEFORE registration.") + " " if self._panel.ui.beforeButton.checked else ""
            return str(before + _hints()[self.mode].format(**self.result.record["names"]))
        names = [node.GetName() for node in reversed(self._scan_and_map) if node]
        return str((_("The views show {} on {}.") if len(names) > 1 else _("The views show {}.")).format(*names, ""))

    def _follow_window(self) -> None:
        """It is saved with the scene. One that is set with the mouse stays until a button is pressed."""
        name = self._panel.parameter(_WINDOW)
        name = name if name in WINDOWS_HU else "lung"
        if name != self._window:
            self._window = name
            self.shown.views.set_window(WINDOWS_HU[name])
        for each, button in self._windows.items():
            button.checked = WINDOWS_HU[each] == self.shown.views.window

    def _on_window_clicked(self, name: str) -> None:
        self._window = ""
        self._panel.parameters.SetParameter(_WINDOW, name)
        self.show_state()

    def _on_mode_clicked(self, mode: str) -> None:
        if mode == self.mode:
            self.give_back()
        elif self.result and mode in _NEEDS and not getattr(self.result, _NEEDS[mode]) and not self._panel.jobs.busy:
            self._make_output(self.result, _NEEDS[mode], mode)
        else:
            self.choose(mode)

    def _on_threshold_changed(self, value: float) -> None:
        if (wash := self.shown.wash) and not self.busy:
            self._thresholds[wash.scale.name] = value
            wash.set_threshold(value)

    def _start(self, steps: Steps[None], then: Callable[[], None] | None) -> None:
        self._then = then
        self._runner.start(steps, self._on_shown, self._on_failure)
        self.show_state()

    def _stop(self) -> None:
        for listener in self.before_changing:
            listener()
        self._runner.cancel()
        self._flicker.stop()
        self.mode, self._scan_and_map = "", ()

    def _on_shown(self, _nothing: None) -> None:
        if self.mode == "flicker":
            self._flicker.start(_FLICKER_MS)
        if wash := self.shown.wash:
            self._offer_threshold(wash)
        if self._then:
            self._then()
        self._panel.hide_scratch()
        self.show_state()

    def _offer_threshold(self, wash: Wash) -> None:
        spin, scale = self.ui.thresholdSpin, wash.scale
        most = min(wash.top, scale.neutral or wash.top) * 0.9  # so that a fold is never hidden
        value = min(most, self._thresholds.get(scale.name, scale.threshold * wash.times))
        spin.blockSignals(True)
        spin.prefix = (_("Hide changes under") if scale.neutral else _("Hide values under")) + " "
        spin.suffix, spin.decimals, spin.maximum = f" {scale.unit}", 1 if scale.unit else 2, most
        spin.singleStep, spin.value = {"Gy": 1, "mm": 0.5}.get(scale.unit, 0.05), value
        spin.blockSignals(False)
        wash.set_threshold(spin.value)

    def _on_failure(self, error: Exception) -> None:
        self.give_back()
        self._panel.control.fail(error)


def _bound(action: Callable[[str], None], name: str) -> Callable[[], None]:
    """PythonQt would fill a default argument with the signal's."""
    return lambda: action(name)


def _hints() -> dict[str, str]:
    return {
        "overlay": _(
            "Green is {fixed} and magenta is {moving}. Grey is where they agree. Dark green is beyond the moving scan."
        ),
        "pair": _(
            "Above is {fixed}, and below is {moving}, not deformed. The cross marks the place that matches the mouse."
        ),
        "checkerboard": _("The lighter squares are {moving}. Vessels and edges should run on across them."),
        "difference": _("{moving} minus {fixed}, from -500 HU (black) to 500 HU (white)."),
        "flicker": _("Whatever still jumps is not aligned."),
        "jacobian": _("Red: tissue is larger in {moving} than in {fixed}. Blue: smaller. Green: folded."),
        "error": _("The expected error: blue is under 1 mm, yellow 2 mm, and red 5 mm or more."),
        "spread": _("How far the network's answers scatter under dropout. A spread, and not an error."),
        "arrows": _("From {fixed} to {moving}, at true length and without the rigid alignment."),
        "grid": _(
            "A 15 mm grid on {fixed}, carried to {moving}. It should bend smoothly, except where the lung slides."
        ),
        "displacement": _("How far each point of {fixed} moves, without the rigid alignment."),
    }
