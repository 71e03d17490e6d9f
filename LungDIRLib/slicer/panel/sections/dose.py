"""The sections that warp, sum and measure dose."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from ....core import InputError
from ....radiotherapy import SIDES, DoseEntry, Row
from ....radiotherapy.dose.courses import QUANTITIES
from ....radiotherapy.dose.declarations import DOSE_TYPES, SUMMATION_TYPES
from ...jobs.dose import DvhNodes, SumNodes, accumulate, dvh, load_dose, warp
from ...mrml.cycles import CycleNodes
from ...mrml.history import is_current
from ...mrml.lineage import STALE
from ...mrml.provenance import provenance_of
from ...mrml.results import ResultNodes
from ..tables import fit_list
from .base import ContourChoice, Section, SideChoice, dvh_columns, listed, open_page

Route = tuple[ResultNodes | CycleNodes | None, str | None]
"""The result that maps a dose, and the side that the dose lies on."""


class _LoadingSection(Section):
    """A section whose dose is chosen, or loaded from a file."""

    def set_up(self) -> None:
        self.on_click(self.ui.loadButton, self._load)

    def update(self) -> None:
        self.allow(self.ui.loadButton, self.ui.dosePathEdit.currentPath)

    def _load(self) -> None:
        path = Path(self.ui.dosePathEdit.currentPath)
        self.control.start(partial(load_dose, path), self._on_loaded, None)

    def _on_loaded(self, dose: slicer.vtkMRMLScalarVolumeNode) -> None:
        self.ui.dosePathEdit.currentPath = ""
        self.ui.doseSelector.setCurrentNode(dose)

    def _show(self, scan: slicer.vtkMRMLNode | None, dose: slicer.vtkMRMLScalarVolumeNode) -> None:
        self.show_scan(scan, dose)
        if scan:
            self.panel.tabs.export.suggest(scan, dose=dose)


class DoseSection(_LoadingSection):
    """Loads and warps a dose."""

    NAME = "Dose"

    def set_up(self) -> None:
        super().set_up()
        self._side = SideChoice(self.ui.sideBox)
        self.on_click(self.ui.warpButton, self._warp)

    def update(self) -> None:
        super().update()
        ui, result = self.ui, self.panel.shown_result
        self._side.offer(result, ui.doseSelector.currentNode())
        ui.sideBox.enabled = ui.energyCheck.enabled = result is not None
        self.lead_to(ui.warpButton, self.needs_result | {_("choose or load a dose"): ui.doseSelector.currentNode()})

    def _warp(self) -> None:
        result, node, energy = self.result, self.ui.doseSelector.currentNode(), self.ui.energyCheck.checked

        def warped(dose: slicer.vtkMRMLScalarVolumeNode) -> None:
            record = provenance_of(dose).record()
            self._show(next((scan for scan in result.scans.values() if scan.GetName() == record["to"]), None), dose)
            self.report(_("Warped from {from} to {to}: {notes}.").format(notes=dose.GetDescription(), **record))

        self.control.start(partial(warp, result, node, self._side.chosen, energy=energy), warped)


class AccumulationSection(_LoadingSection):
    """Lists doses and sums them."""

    NAME = "Accumulation"

    def set_up(self) -> None:
        ui = self.ui
        self._entries: list[DoseEntry] = []
        self._routes: list[Route] = []
        self._routes_of: slicer.vtkMRMLNode | None = None
        self._contours = ContourChoice(ui.contoursSelector, ui.contoursPathEdit)
        super().set_up()
        ui.quantityBox.addItems(list(QUANTITIES))
        ui.doseTypeBox.addItems([_("as its file says"), *DOSE_TYPES])
        summations = [f"{name}: {meaning}" for name, meaning in SUMMATION_TYPES.items()]
        ui.summationTypeBox.addItems([_("as its file says"), *summations])
        ui.entryList.connect("currentRowChanged(int)", self.refresh)
        ui.routeBox.connect("currentIndexChanged(int)", self.refresh)
        self.on_click(ui.addButton, self._add)
        self.on_click(ui.removeButton, self._remove)
        self.on_click(ui.sumButton, self._sum)

    def update(self) -> None:
        super().update()
        ui, dose = self.ui, self.ui.doseSelector.currentNode()
        self._offer_routes(dose)
        route = self._route
        for widget in (ui.phaseText, ui.phaseTextCaption, ui.weightsText, ui.weightsTextCaption):
            widget.visible = bool(route and isinstance(route[0], CycleNodes))
        fit_list(ui.entryList)
        self.allow(ui.addButton, dose, route)
        self.allow(ui.removeButton, ui.entryList.currentRow >= 0)
        needs = {
            _("choose or load the first course's dose"): dose or self._entries,
            _("say which scan the dose lies on"): route or self._entries,
            _("add the dose to the sum"): self._entries,
            _("choose contours for the constraints"): self._contours.chosen or not ui.constraintsPathEdit.currentPath,
        }
        self.lead_to(ui.sumButton, needs)

    def clear(self) -> None:
        super().clear()
        self._entries.clear()
        self.ui.entryList.clear()
        self.ui.quantityBox.currentIndex = self.ui.newFractionsSpin.value = 0
        self._clear_course()

    def _clear_course(self) -> None:
        """What was said of one dose must not pass to the next."""
        ui = self.ui
        ui.plannedSpin.value = ui.deliveredSpin.value = ui.recoverySpin.value = 0
        ui.doseTypeBox.currentIndex = ui.summationTypeBox.currentIndex = 0
        ui.courseText.text = ui.dateText.text = ui.phaseText.text = ""

    @property
    def _route(self) -> Route | None:
        index = self.ui.routeBox.currentIndex
        return self._routes[index - 1] if index > 0 else None

    def _offer_routes(self, dose: slicer.vtkMRMLNode | None) -> None:
        """The answer is forgotten when the dose changes."""
        box, titles, chosen = self.ui.routeBox, _routes(self.panel.shown_result), self._route
        if list(titles) != self._routes or dose is not self._routes_of:
            box.clear()
            box.addItems([_("Choose"), *titles.values()])
            self._routes = list(titles)
            box.currentIndex = 1 + self._routes.index(chosen) if chosen in titles and dose is self._routes_of else 0
            self._routes_of = dose

    def _add(self) -> None:
        ui, (result, side) = self.ui, self._route or (None, None)
        is_4d = isinstance(result, CycleNodes)
        try:
            weights = tuple(map(float, listed(ui.weightsText))) if is_4d else ()
        except ValueError:
            self.control.fail(InputError(_("Write the weights as numbers between commas, such as 0.25, 0.5, 0.25.")))
            return
        entry = DoseEntry(
            ui.doseSelector.currentNode(),
            result,
            side,
            fractions=ui.plannedSpin.value or None,
            delivered=ui.deliveredSpin.value or None,
            phase=ui.phaseText.text.strip() if is_4d else "",
            weights=weights or None,
            course=ui.courseText.text.strip(),
            date=ui.dateText.text.strip(),
            recovery=ui.recoverySpin.value / 100 or None,
            dose_type=("", *DOSE_TYPES)[ui.doseTypeBox.currentIndex],
            summation_type=("", *SUMMATION_TYPES)[ui.summationTypeBox.currentIndex],
        )
        self._clear_course()
        self._entries.append(entry)
        ui.entryList.addItem(_describe(entry, ui.routeBox.currentText))
        self.refresh()

    def _remove(self) -> None:
        row = self.ui.entryList.currentRow
        del self._entries[row]
        self.ui.entryList.takeItem(row)
        self.refresh()

    def _sum(self) -> None:
        ui = self.ui
        inputs, options = (tuple(self._entries), self._contours.chosen, ui.scanSelector.currentNode()), _dvh_options(ui)
        options |= {"quantity": ui.quantityBox.currentText, "alpha_beta": listed(ui.alphaBetaText)}
        for name, edit in {"constraints": ui.constraintsPathEdit, "report_folder": ui.folderPathEdit}.items():
            options[name] = Path(edit.currentPath) if edit.currentPath else None
        options["new_fractions"] = ui.newFractionsSpin.value or None
        self.control.start(partial(accumulate, *inputs, energy=ui.energyCheck.checked, **options), self._on_done)

    def _on_done(self, done: SumNodes) -> None:
        self._show(done.scan, done.dose)
        text = _("Summed, in {notes}.").format(notes=done.dose.GetDescription())
        if done.page:
            text += "\n" + _("The report is written to {path}").format(path=done.page)
            open_page(done.page)
        if done.constraints:
            rows, plot = list(map(_constraint_row, done.constraints)), done.dvh and done.dvh.plot
            self.report(
                "\n".join([text, *_allowance_note(done.constraints)]),
                rows,
                _constraint_columns(),
                plot,
                done.constraints_table,
            )
        elif done.dvh:
            ratios = {"alpha_beta_gy": _("Alpha/beta")} if len(done.doses) > 1 else {}
            self.report(text, done.dvh.rows, dvh_columns() | ratios, done.dvh.plot, done.dvh.table)
        else:
            self.report(text, done.rows, {"dose": _("Dose"), "factor": _("Counts")})


def _constraint_columns() -> dict[str, str]:
    return {
        "name": _("Constraint"),
        "limit": _("Limit"),
        "value": _("Value"),
        "range": _("Range"),
        "met": _("Met"),
        "allowance_physical_gy": _("Allowance,\nphysical Gy"),
    }


def _constraint_row(row: dict[str, Any]) -> Row:
    """A plain "yes" is kept for a constraint that is met throughout its range. Other outcomes are spelt out."""
    low, high, outcome = row["range_low"], row["range_high"], row["outcome"]
    is_safe = row["met"] and high <= row["limit"]
    met = _("yes") if is_safe else _("NO") if row["met"] is False else _("in doubt")
    flags = "; ".join(filter(None, ["" if is_safe else outcome, row["flags"]]))
    span = None if low is None or high is None else f"{low:.1f} to {high:.1f}"
    return row | {
        "name": f"{row['structure']} {row['metric']}, {row['unit']}",
        "range": span,
        "met": met,
        "flags": flags,
    }


def _allowance_note(rows: Sequence[Row]) -> list[str]:
    lines = [_("Limits and values of dose are in {dose_unit}.").format(**rows[0])]
    lines.append(_("The range is the value with the mapped dose moved by the expected error."))
    if rows[0]["new_fractions"]:
        lines.append(
            _("The allowance is all that {new_course} may give, in {new_fractions} fractions.").format(**rows[0])
        )
    return lines


def _routes(current: ResultNodes | None) -> dict[Route, str]:
    """Each scan that a dose may lie on, with the way from there to the scan of the sum. The current result is first."""
    titles: dict[Route, str] = {(None, None): _("the scan of the sum (not mapped)")}
    results = [each for each in ResultNodes.all_in(slicer.mrmlScene) if each != current]
    for result in filter(None, [current, *results]):
        if is_current(result) and not result.transform.GetName().startswith(STALE):
            names = result.record["names"]
            by = "" if result == current else f" ({result.transform.GetName()})"
            for side, other in (SIDES[::-1], SIDES):
                titles[result, side] = _("{}, mapped to {}").format(names[side], names[other]) + by
    for cycle in CycleNodes.all_in(slicer.mrmlScene):
        titles[cycle, None] = _("a 4D CT, mapped by {}").format(cycle.transforms.GetName())
    return titles


def _describe(entry: DoseEntry, route: str) -> str:
    stated = {
        _("on {}"): route,
        _("{} fractions planned"): entry.fractions,
        _("{} delivered"): entry.delivered,
        _("phase {}"): entry.phase,
        _("weights {}"): entry.weights,
        _("course {}"): entry.course,
        _("of {}"): entry.date,
        _("{:.0f} % recovered"): entry.recovery and 100 * entry.recovery,
        _("{} dose"): entry.dose_type,
        _("dose of {}"): SUMMATION_TYPES.get(entry.summation_type),
    }
    return ", ".join([entry.dose.GetName(), *(text.format(value) for text, value in stated.items() if value)])


class DvhSection(Section):
    """Measures a dose within contours."""

    NAME = "Dvh"

    def set_up(self) -> None:
        self._contours = ContourChoice(self.ui.contoursSelector, self.ui.contoursPathEdit)
        self.on_click(self.ui.measureButton, self._measure)

    def update(self) -> None:
        needs = {_("choose a dose"): self.ui.doseSelector.currentNode(), _("choose contours"): self._contours.chosen}
        self.lead_to(self.ui.measureButton, needs)

    def _measure(self) -> None:
        ui = self.ui
        inputs = ui.doseSelector.currentNode(), self._contours.chosen, ui.scanSelector.currentNode()
        self.control.start(partial(dvh, *inputs, **_dvh_options(ui)), self._on_done)

    def _on_done(self, done: DvhNodes) -> None:
        text = _("In {unit}. The table in the scene has every figure. {notes}").format(**done.rows[0])
        self.report(text.strip(), done.rows, dvh_columns(), done.plot, done.table)


def _dvh_options(ui: Any) -> dict[str, Any]:
    return {"structures": listed(ui.structuresText), "metrics": listed(ui.metricsText)}
