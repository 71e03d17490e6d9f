"""What the panel shows of a result: its verdict, its findings and the landmark tables."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import qt
from slicer.i18n import tr as _

from ...core import Array, InputError
from ...quality.findings import Finding
from ...quality.landmarks import LandmarkErrors, statistics
from ..mrml.results import ResultNodes
from .tables import fill, fit_height, fit_list, set_columns

_MOST_LESIONS = 3


def show_verdict(ui: Any, result: ResultNodes, icons: Path) -> None:
    """Show a result's verdict and cautions."""
    verdict, stale, record = result.verdict, result.stale, result.record
    if stale:
        icon, lines = "Caution", [_("Stale: register again."), *stale]
    elif verdict.passed:
        icon = "Passed"
        lines = [
            _("Passed all {count} quality checks, for {scope}.").format(count=len(verdict.checks), scope=verdict.scope)
        ]
        lines += [] if result.approval else [_("That rules out gross failure. Review it before use.")]
    else:
        icon, lines = "Failed", [_("FAILED its quality checks. Do not use this result.")]
        lines += [f"- {check}" for check in verdict.failures]
    if verdict.findings and not stale:
        icon = "Caution" if verdict.passed else icon
        lines.append(_("Places in doubt: {count}. Click each one below.").format(count=len(verdict.findings)))
    if approval := result.approval:
        icon = "Failed" if approval.rejected else icon
        lines.insert(0 if approval.rejected else len(lines), f"{approval}.")
    ui.verdictIcon.setPixmap(qt.QPixmap(str(icons / f"{icon}.png")))
    ui.verdictLabel.text = "\n".join(lines)
    ui.verdictLabel.toolTip = "\n".join(f"{name}: {value:.3g}" for name, value in verdict.figures.items())
    run = _("Method {method}, on {device}, in {seconds:.1f} s.").format(method=result.method, **record)
    confirmed = (
        [_("Patient: {record}.").format(record=record["patient"])] if "confirmed" in record.get("patient", "") else []
    )
    guidance = [f"{result.guidance}."] * bool(result.guidance)
    ui.detailsLabel.text = "\n".join(
        [run, *guidance, *confirmed, *_expected_error(result), *record["warnings"], *result.cautions]
    )


def result_line(result: ResultNodes | None) -> str:
    """Say in one line which result a tab works from."""
    if result is None:
        return _("There is no result yet.")
    verdict = result.verdict
    state = _("Passed its checks.") if verdict.passed else _("FAILED its checks.")
    if verdict.findings:
        state += " " + _("Places in doubt: {count}.").format(count=len(verdict.findings))
    state += f" {result.approval}." * bool(result.approval)
    state = _("Stale: register again.") if result.stale else state
    return f"{result.named(_('Current result: {moving} deformed to match {fixed}'))}. {state}"


def finding_lines(findings: Sequence[Finding]) -> list[str]:
    """Give a line of text for each finding."""
    return [_("Finding: {message}.").format(message=each.message) for each in findings]


def _expected_error(result: ResultNodes) -> list[str]:
    if not (figures := result.error_figures):
        return []
    text = _("Expected error in the lungs: mean {mean_mm:.1f} mm, 95th percentile {p95_mm:.1f} mm.")
    return [text.format(**figures["lungs"])]


class PlaceList:
    """The findings and then the lesions of a result. A click goes to one."""

    def __init__(self, widget: Any, go_to: Callable[[Array], None]) -> None:
        self._widget, self._go_to = widget, go_to
        self._places: list[tuple[str, tuple[float, ...]]] = []
        widget.connect("currentRowChanged(int)", self._on_chosen)
        widget.connect("itemClicked(QListWidgetItem*)", self._on_chosen)  # the same row again, after scrolling away

    def show(self, result: ResultNodes | None) -> None:
        """List the places of a result, or none."""
        findings, lesions = (result.findings, result.lesions) if result else ((), [])
        places = list(zip(finding_lines(findings), (tuple(each.centre_mm) for each in findings), strict=True))
        places += [
            (_("Lesion of {volume_ml:.1f} mL. Check that it matches.").format(**each), tuple(each["centre_mm"]))
            for each in lesions[:_MOST_LESIONS]
            if not any(finding.touches(np.array([each["centre_mm"]]))[0] for finding in findings)
        ]
        if places != self._places:
            self._places = []  # it signals while it is filled
            self._widget.clear()
            self._widget.addItems([text for text, _place in places])
            self._places = places
        fit_list(self._widget)

    def _on_chosen(self, *_row: object) -> None:
        if 0 <= (row := self._widget.currentRow) < len(self._places):
            self._go_to(np.array(self._places[row][1]))


class LandmarkTables:
    """The summary of the landmark errors, and the table of each pair."""

    def __init__(self, ui: Any, go_to: Callable[[Array], None]) -> None:
        self._ui, self._go_to = ui, go_to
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
        note = _("Place matching points on the two scans. They measure the result, and do not steer it.")
        try:
            tre = result.landmark_errors() if result else None
        except InputError as error:
            tre, note = None, str(error)
        ui.summaryTable.visible = ui.pointsTable.visible = tre is not None
        ui.landmarksLabel.text = _describe(tre) if tre else note
        if tre is None:
            return
        counted = tre.independent()
        stages = {_("Before"): counted.before, _("After"): counted.after} if counted else {}
        fill(ui.summaryTable, list(stages), [list(statistics(errors).values()) for errors in stages.values()])
        fit_height(ui.summaryTable)
        labels = [
            (_("{} (guide)") if used else _("{} (outlier)") if far else "{}").format(label)
            for label, far, used in zip(tre.pairs.labels, tre.outliers(), _used(tre), strict=True)
        ]
        lengths = [np.linalg.norm(errors, axis=1) for errors in (tre.before, tre.after)]
        fill(ui.pointsTable, labels, np.column_stack([*lengths, tre.after]).tolist())
        fit_height(ui.pointsTable)
        self._tre = tre  # last, so that refilling does not move the views

    def _jump(self, row: int, *_cell: int) -> None:
        if self._tre and row >= 0:
            self._go_to(self._tre.pairs.fixed[row])


def _used(tre: LandmarkErrors) -> Array:
    return np.zeros(len(tre.after), bool) if tre.used is None else tre.used


def _describe(tre: LandmarkErrors) -> str:
    paired = _("{count} pairs, by label.") if tre.pairs.paired_by == "label" else _("{count} pairs, by order.")
    parts = [paired.format(count=len(tre.after)), _("L, P and S are the error after, by axis.")]
    if outliers := int((tre.outliers() & ~_used(tre)).sum()):
        parts.append(_("Outliers: {count}. They count in the figures; check them.").format(count=outliers))
    if guides := int(_used(tre).sum()):
        parts.append(_("Pairs at guide points: {count}. They are no evidence, and do not count.").format(count=guides))
    return " ".join(parts)
