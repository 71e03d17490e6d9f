"""The sections that warp, sum and measure dose."""

from functools import partial
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from ....core import InputError
from ....radiotherapy import DoseEntry
from ....radiotherapy.dose.courses import QUANTITIES
from ....radiotherapy.dose.declarations import DOSE_TYPES, SUMMATION_TYPES
from ...jobs.dose import DvhNodes, SumNodes, accumulate, dvh, load_dose, warp
from ...mrml.cycles import CycleNodes
from ...mrml.provenance import ROLE, provenance_of
from ...mrml.results import ResultNodes
from .base import ContourChoice, Section, SideChoice, dvh_columns, listed


class DoseSection(Section):
    """Loads and warps a dose."""

    NAME, NEEDS_RESULT = "Dose", False

    def set_up(self) -> None:
        self._side = SideChoice(self.ui.sideBox)
        self.on_click(self.ui.loadButton, self._load)
        self.on_click(self.ui.warpButton, self._warp)

    def update(self) -> None:
        ui, result = self.ui, self.panel.shown_result
        self._side.offer(result, ui.doseSelector.currentNode())
        ui.sideBox.enabled = ui.energyCheck.enabled = result is not None
        self.allow(ui.loadButton, ui.dosePathEdit.currentPath)
        self.allow(ui.warpButton, result, ui.doseSelector.currentNode())

    def _load(self) -> None:
        path = Path(self.ui.dosePathEdit.currentPath)
        self.control.start(partial(load_dose, path), self._on_loaded, None)

    def _on_loaded(self, dose: slicer.vtkMRMLScalarVolumeNode) -> None:
        self.ui.dosePathEdit.currentPath = ""
        self.ui.doseSelector.setCurrentNode(dose)

    def _warp(self) -> None:
        result, node, energy = self.result, self.ui.doseSelector.currentNode(), self.ui.energyCheck.checked

        def warped(dose: slicer.vtkMRMLScalarVolumeNode) -> None:
            record = provenance_of(dose).record()
            self.show_over(next((scan for scan in result.scans.values() if scan.GetName() == record["to"]), None), dose)
            self.report(_("Warped from {from} to {to}: {notes}.").format(notes=dose.GetDescription(), **record))

        self.control.start(partial(warp, result, node, self._side.chosen, energy=energy), warped)


class AccumulationSection(Section):
    """Lists doses and sums them."""

    NAME, NEEDS_RESULT = "Accumulation", False

    def set_up(self) -> None:
        ui = self.ui
        self._entries: list[DoseEntry] = []
        self._side, self._contours = SideChoice(ui.sideBox), ContourChoice(ui.contoursSelector, ui.contoursPathEdit)
        ui.resultSelector.addAttribute("vtkMRMLTransformNode", ROLE, "transform")
        ui.resultSelector.addAttribute("vtkMRMLSequenceNode", ROLE, "cycle")
        ui.quantityBox.addItems(list(QUANTITIES))
        ui.doseTypeBox.addItems([_("as its file says"), *DOSE_TYPES])
        summations = [f"{name}: {meaning}" for name, meaning in SUMMATION_TYPES.items()]
        ui.summationTypeBox.addItems([_("as its file says"), *summations])
        ui.entryList.connect("currentRowChanged(int)", self.refresh)
        self.on_click(ui.addButton, self._add)
        self.on_click(ui.removeButton, self._remove)
        self.on_click(ui.sumButton, self._sum)

    def update(self) -> None:
        ui, result = self.ui, self._registration
        self._side.offer(result if isinstance(result, ResultNodes) else None, ui.doseSelector.currentNode())
        ui.sideBox.enabled = isinstance(result, ResultNodes)
        ui.phaseText.enabled = ui.weightsText.enabled = isinstance(result, CycleNodes)
        self.allow(ui.addButton, ui.doseSelector.currentNode())
        self.allow(ui.removeButton, ui.entryList.currentRow >= 0)
        self.allow(ui.sumButton, self._entries)

    def clear(self) -> None:
        super().clear()
        self._entries.clear()
        self.ui.entryList.clear()
        self.ui.plannedSpin.value = self.ui.deliveredSpin.value = self.ui.quantityBox.currentIndex = 0
        self.ui.doseTypeBox.currentIndex = self.ui.summationTypeBox.currentIndex = 0

    @property
    def _registration(self) -> ResultNodes | CycleNodes | None:
        node = self.ui.resultSelector.currentNode()
        return node and (CycleNodes(node) if node.IsA("vtkMRMLSequenceNode") else ResultNodes(node))

    def _add(self) -> None:
        ui, is_4d = self.ui, isinstance(self._registration, CycleNodes)
        try:
            weights = tuple(map(float, listed(ui.weightsText))) if is_4d else ()
        except ValueError:
            self.control.fail(InputError(_("Write the weights as numbers between commas, such as 0.25, 0.5, 0.25.")))
            return
        entry = DoseEntry(
            ui.doseSelector.currentNode(),
            self._registration,
            self._side.chosen,
            fractions=ui.plannedSpin.value or None,
            delivered=ui.deliveredSpin.value or None,
            phase=ui.phaseText.text.strip() if is_4d else "",
            weights=weights or None,
            course=ui.courseText.text.strip(),
            dose_type=("", *DOSE_TYPES)[ui.doseTypeBox.currentIndex],
            summation_type=("", *SUMMATION_TYPES)[ui.summationTypeBox.currentIndex],
        )
        ui.doseTypeBox.currentIndex = ui.summationTypeBox.currentIndex = 0  # these must not pass to the next dose
        self._entries.append(entry)
        ui.entryList.addItem(_describe(entry, ui.resultSelector.currentNode()))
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
        self.control.start(partial(accumulate, *inputs, energy=ui.energyCheck.checked, **options), self._on_done)

    def _on_done(self, done: SumNodes) -> None:
        self.show_over(None, done.dose)
        text = _("Summed, in {notes}.").format(notes=done.dose.GetDescription())
        if done.dvh:
            ratios = {"alpha_beta_gy": _("Alpha/beta")} if len(done.doses) > 1 else {}
            self.report(text, done.dvh.rows, dvh_columns() | ratios, done.dvh.plot)
        else:
            self.report(text, done.rows, {"dose": _("Dose"), "factor": _("Counts")})


def _describe(entry: DoseEntry, registration: slicer.vtkMRMLNode | None) -> str:
    stated = {
        _("on the {} scan"): entry.side,
        _("{} planned"): entry.fractions,
        _("{} delivered"): entry.delivered,
        _("phase {}"): entry.phase,
        _("weights {}"): entry.weights,
        _("course {}"): entry.course,
        _("{} dose"): entry.dose_type,
        _("dose of {}"): SUMMATION_TYPES.get(entry.summation_type),
        _("by {}"): registration and registration.GetName(),
    }
    return ", ".join([entry.dose.GetName(), *(text.format(value) for text, value in stated.items() if value)])


class DvhSection(Section):
    """Measures a dose within contours."""

    NAME, NEEDS_RESULT = "Dvh", False

    def set_up(self) -> None:
        self._contours = ContourChoice(self.ui.contoursSelector, self.ui.contoursPathEdit)
        self.on_click(self.ui.measureButton, self._measure)

    def update(self) -> None:
        self.allow(self.ui.measureButton, self.ui.doseSelector.currentNode(), self._contours.chosen)

    def _measure(self) -> None:
        ui = self.ui
        inputs = ui.doseSelector.currentNode(), self._contours.chosen, ui.scanSelector.currentNode()
        self.control.start(partial(dvh, *inputs, **_dvh_options(ui)), self._on_done)

    def _on_done(self, done: DvhNodes) -> None:
        text = _("In {unit}. The table in the scene has every figure. {notes}").format(**done.rows[0])
        self.report(text.strip(), done.rows, dvh_columns(), done.plot)


def _dvh_options(ui: Any) -> dict[str, Any]:
    return {"structures": listed(ui.structuresText), "metrics": listed(ui.metricsText)}
