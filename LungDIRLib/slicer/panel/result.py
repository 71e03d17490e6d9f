"""What the panel shows of a result: its verdict, the review buttons and the landmark tables."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from ...core import InputError
from ...quality.findings import Finding
from ...quality.landmarks import LandmarkErrors, statistics
from ..mrml.results import ResultNodes
from ..mrml.review import MAPS, MODES, Review, jump_views
from .jobs import Runner
from .tables import fill, fit_height, set_columns

_FLICKER_MS = 500


def show_verdict(ui: Any, result: ResultNodes, icons: Path) -> None:
    """Show a result's verdict, findings and cautions."""
    verdict, stale, record = result.verdict, result.stale, result.record
    if stale:
        icon, lines = "Stale", [_("Stale: register again."), *stale]
    elif verdict.passed:
        icon = "Passed"
        lines = [
            _("Passed all {count} quality checks, for {scope}.").format(count=len(verdict.checks), scope=verdict.scope)
        ]
        lines.append(_("That rules out gross failure. Review it before use."))
    else:
        icon, lines = "Failed", [_("FAILED its quality checks. Do not use this result.")]
        lines += [f"- {check}" for check in verdict.failures]
    lines += [] if stale else finding_lines(verdict.findings)
    ui.verdictIcon.setPixmap(qt.QPixmap(str(icons / f"{icon}.png")))
    ui.verdictLabel.text = "\n".join(lines)
    ui.verdictLabel.toolTip = "\n".join(f"{name}: {value:.3g}" for name, value in verdict.figures.items())
    run = _("Method {method}, on {device}, in {seconds:.1f} s.").format(method=result.settings.method, **record)
    confirmed = (
        [_("Patient: {record}.").format(record=record["patient"])] if "confirmed" in record.get("patient", "") else []
    )
    ui.detailsLabel.text = "\n".join([run, *confirmed, *_expected_error(result), *record["warnings"], *result.cautions])


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    """Give a line of text for each finding."""
    return [_("Finding: {message}.").format(message=each.message) for each in findings]


def _expected_error(result: ResultNodes) -> list[str]:
    if not (figures := result.error_figures):
        return []
    text = _("Expected error in the lungs: mean {mean_mm:.1f} mm, 95th percentile {p95_mm:.1f} mm.")
    return [text.format(**figures["lungs"])]


class ReviewButtons:
    """The buttons that choose how the slice views show a result."""

    def __init__(self, ui: Any, failed: Callable[[Exception], None]) -> None:
        self._ui, self._failed, self._runner = ui, failed, Runner()
        self._buttons = {mode: getattr(ui, f"{mode}Button") for mode in MODES}
        self._result: ResultNodes | None = None
        self._review: Review | None = None
        self._mode = ""
        self._flicker = qt.QTimer()
        self._flicker.connect("timeout()", self._flick)
        for mode, button in self._buttons.items():
            button.connect("clicked(bool)", self._chooser(mode))
        ui.beforeButton.connect("toggled(bool)", lambda _before: self.choose(self._mode))

    @property
    def busy(self) -> bool:
        """Whether the views are being prepared."""
        return self._runner.running

    def offer(self, result: ResultNodes | None) -> None:
        """Choose the result to review; None when there is none."""
        if result != self._result or (self._mode in MAPS and result and not getattr(result, self._mode)):
            self.choose("")
        self._result = result
        self._show_state()

    def choose(self, mode: str) -> None:
        """The empty mode gives the views back."""
        self._mode = mode
        self._runner.cancel()
        self._flicker.stop()
        if mode and self._result:
            self._review = self._review or Review(self._result)
            steps = self._review.show(mode, before=self._ui.beforeButton.checked)
            self._runner.start(steps, self._on_shown, self._on_failure)
        elif self._review:
            review, self._review = self._review, None
            review.close()
        self._show_state()

    def _chooser(self, mode: str) -> Callable[[bool], None]:
        return lambda pressed: self.choose(mode if pressed else "")

    def _on_shown(self, _nothing: None) -> None:
        if self._mode == "flicker":
            self._flicker.start(_FLICKER_MS)
        self._show_state()

    def _on_failure(self, error: Exception) -> None:
        self.choose("")
        self._failed(error)

    def _flick(self) -> None:
        if self._review:
            self._review.flick()

    def _show_state(self) -> None:
        ui, result = self._ui, self._result
        for mode, button in self._buttons.items():
            button.checked = mode == self._mode
            button.enabled = result is not None and (mode not in MAPS or getattr(result, mode) is not None)
            button.visible = button.enabled or mode not in ("error", "spread")
        ui.beforeButton.enabled = ui.afterButton.enabled = bool(result) and self._mode not in (*MAPS, "arrows")
        hint = _hints()[self._mode].format(**result.record["names"]) if result and self._mode else ""
        ui.reviewLabel.text = _("Preparing the views...") if self.busy else hint
        ui.reviewLabel.visible = bool(hint)


def _hints() -> dict[str, str]:
    return {
        "overlay": _("Green is {fixed} and magenta is {moving}. Grey is where they agree."),
        "checkerboard": _("The lighter squares are {moving}. Vessels and edges should run on across them."),
        "difference": _("{moving} minus {fixed}, from -500 HU (black) to 500 HU (white)."),
        "flicker": _("Whatever still jumps is not aligned."),
        "jacobian": _("Red: tissue is larger in {moving} than in {fixed}. Blue: smaller. Green: folded."),
        "error": _("The expected error: blue is under 1 mm, yellow 2 mm, and red 5 mm or more."),
        "spread": _("How far the network's answers scatter under dropout. A spread, and not an error."),
        "arrows": _("From {fixed} to {moving}, at true length and without the rigid alignment."),
    }


class LandmarkTables:
    """The summary of the landmark errors, and the table of each pair."""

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
        """Fill them for a result, or hide them."""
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
