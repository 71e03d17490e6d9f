"""The sections for breathing: 4D CT and ventilation."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from ....core import Overrides
from ....core.inputs import HU_OFFSETS
from ....radiotherapy.four_d.phases import contour_flag_rows
from ...jobs.four_d import VentilationNodes, load_phases, rebuild_itv, register_4d, ventilation
from ...mrml.cycles import CycleNodes, frames_of, proxy_of
from ...mrml.provenance import ROLE
from ..form import offset_titles, users_scans
from ..result import finding_lines
from ..tables import CheckList
from .base import ContourChoice, Section, listed


class FourDSection(Section):
    """Registers a 4D CT, and rebuilds its ITV."""

    NAME = "FourD"

    def set_up(self) -> None:
        ui = self.ui
        self._contours = ContourChoice(ui.contoursSelector, ui.contoursPathEdit)
        self._volumes, self._itv = CheckList(ui.volumeList, ticked=False), CheckList(ui.itvList, ticked=True)
        self._offered: object = None
        ui.offsetBox.addItems(offset_titles())
        ui.cycleSelector.addAttribute("vtkMRMLSequenceNode", ROLE, "cycle")
        ui.cycleSelector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_cycle_chosen)
        ui.volumeList.connect("itemChanged(QListWidgetItem*)", self.refresh)
        ui.itvList.connect("itemChanged(QListWidgetItem*)", self.refresh)
        self.on_click(ui.loadButton, self._load)
        self.on_click(ui.registerPhasesButton, self._register)
        self.on_click(ui.rebuildButton, self._rebuild)

    def update(self) -> None:
        ui, cycle = self.ui, self._cycle
        self._volumes.offer({node: node.GetName() for node in sorted(users_scans(), key=_by_numbers_in_name)})
        ui.volumeList.visible = ui.phasesSelector.currentNode() is None and ui.volumeList.count > 0
        names, contours = self._names, self._contours.chosen
        if self._offered != (self._phases, names, contours):  # the reference was said of other phases or contours
            self._offered = self._phases, names, contours
            ui.referenceBox.clear()
            ui.referenceBox.addItems([_("As the contours refer to") if contours else _("The first phase"), *names])
        self._itv.offer({name: name for name in names})
        ui.itvListCaption.visible = bool(names)
        ui.itvList.enabled = ui.targetsText.enabled = bool(contours or (cycle and cycle.contours))
        self.allow(ui.loadButton, ui.folderPathEdit.currentPath)
        needs = {_("choose, tick or load the phases"): len(names) > 1, _("tick an ITV phase"): self._itv.chosen}
        self.lead_to(ui.registerPhasesButton, needs)
        self.allow(ui.rebuildButton, cycle and cycle.contours and cycle.phases is self._phases, self._itv.chosen)

    def clear(self) -> None:
        super().clear()
        self.ui.offsetBox.currentIndex = 0

    @property
    def _cycle(self) -> CycleNodes | None:
        return (node := self.ui.cycleSelector.currentNode()) and CycleNodes(node)

    @property
    def _phases(self) -> Any:
        return self.ui.phasesSelector.currentNode() or self._volumes.chosen

    @property
    def _names(self) -> list[str]:
        phases = self._phases
        return [node.GetName() for node in phases] if isinstance(phases, list) else list(frames_of(phases))

    @property
    def _itv_phases(self) -> list[str]:
        return [] if self._itv.chosen == self._names else self._itv.chosen

    def _load(self) -> None:
        folder = Path(self.ui.folderPathEdit.currentPath)
        self.control.start(partial(load_phases, folder), self._on_loaded, None)

    def _on_loaded(self, sequence: slicer.vtkMRMLSequenceNode) -> None:
        self.ui.folderPathEdit.currentPath = ""
        self.ui.phasesSelector.setCurrentNode(sequence)
        self.show_scan(proxy_of(sequence))

    def _register(self) -> None:
        ui, form, contours = self.ui, self.panel.settings, self._contours.chosen
        reference = ui.referenceBox.currentText if ui.referenceBox.currentIndex > 0 else None
        targets, itv = (listed(ui.targetsText), self._itv_phases) if contours else ([], [])
        options: dict[str, Any] = {"targets": targets, "itv_phases": itv, "method": form.method, "device": form.device}
        options["hu_offset"] = HU_OFFSETS[ui.offsetBox.currentIndex]
        options["weights"] = Path(form.weights) if form.weights else None
        overrides, ui.allowFailedCheck.checked = Overrides(allow_failed=ui.allowFailedCheck.checked), False
        self.control.start(
            partial(register_4d, self._phases, contours, reference, **options), self._on_registered, overrides
        )

    def _on_registered(self, cycle: CycleNodes) -> None:
        self.ui.cycleSelector.setCurrentNode(cycle.transforms)
        self.ui.referenceBox.currentIndex = 1 + cycle.names.index(cycle.record["reference"])
        self.show_scan(proxy_of(cycle.phases))
        self.go_to_row(0)
        for section in (self.panel.tabs.export, self.panel.sections[VentilationSection.NAME]):
            section.ui.cycleSelector.setCurrentNode(cycle.transforms)

    def _on_cycle_chosen(self, *_node: object) -> None:
        if not (cycle := self._cycle):
            self.report("")
            return
        record = cycle.record
        self.ui.phasesSelector.setCurrentNode(cycle.phases)
        lines = [_("Registered to phase {reference}. Play the phases in the Sequences toolbar.").format(**record)]
        for name in cycle.failed:
            failures = "; ".join(record["phases"][name]["failures"])
            lines.append(_("Phase {name} FAILED its checks: {failures}").format(name=name, failures=failures))
        if cycle.failed and not cycle.mid_position:
            lines.append(_("Whatever needs a failed phase was not made."))
        for name in cycle.names:
            lines += [
                _("Phase {name}. {line}").format(name=name, line=line) for line in finding_lines(cycle.findings(name))
            ]
        followed = {row["target"] for row in record["amplitudes"]}  # the table has their flags
        flagged = (row for row in contour_flag_rows(cycle.flags()) if row["name"] not in followed)
        lines += [f"{row['name']}: {row['flags']}" for row in flagged]
        columns = {"target": _("Target"), "amplitude_mm": _("Amplitude, mm")}
        columns |= {"amplitude_x_mm": _("LR"), "amplitude_y_mm": _("AP"), "amplitude_z_mm": _("SI")}
        self.report(
            "\n".join([*lines, *record["warnings"]]), record["amplitudes"], columns, cycle.plot, cycle.amplitude_table
        )

    def _rebuild(self) -> None:
        assert self._cycle is not None
        job = partial(rebuild_itv, self._cycle, phases=self._itv_phases, targets=listed(self.ui.targetsText))
        self.control.start(job, self._on_rebuilt, None)

    def _on_rebuilt(self, itv: slicer.vtkMRMLSegmentationNode) -> None:
        self._on_cycle_chosen()
        done = _("{name} follows the contours as they are now.").format(name=itv.GetName())
        self.control.message = "\n".join(filter(None, [done, itv.GetDescription()]))


def _by_numbers_in_name(node: slicer.vtkMRMLNode) -> list[int | str]:
    """Phase 10 comes after phase 5."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", node.GetName() or ""))]


class VentilationSection(Section):
    """Maps ventilation."""

    NAME = "Ventilation"

    def set_up(self) -> None:
        self._nodes: VentilationNodes | None = None
        self.ui.cycleSelector.addAttribute("vtkMRMLSequenceNode", ROLE, "cycle")
        self.on_click(self.ui.estimateButton, self._estimate)
        self.ui.byJacobianButton.connect("clicked()", lambda: self._show("by_jacobian"))
        self.ui.byHuButton.connect("clicked()", lambda: self._show("by_hu"))

    def update(self) -> None:
        nodes = self._nodes
        if nodes and not all(map(slicer.mrmlScene.IsNodePresent, (nodes.by_jacobian, nodes.by_hu, nodes.exhale))):
            self._nodes = None
        self.ui.byJacobianButton.visible = self.ui.byHuButton.visible = self._nodes is not None
        self.lead_to(self.ui.estimateButton, {} if self.ui.cycleSelector.currentNode() else self.needs_result)

    def _estimate(self) -> None:
        cycle = self.ui.cycleSelector.currentNode()
        self.control.start(partial(ventilation, CycleNodes(cycle) if cycle else self.result), self._on_done)

    def _on_done(self, nodes: VentilationNodes) -> None:
        self._nodes = nodes
        self._show("by_jacobian")
        columns = {"by": _("By"), "left_percent": _("Left, %"), "right_percent": _("Right, %"), "total_ml": _("mL")}
        text = _("A surrogate of ventilation, on {name}, the exhale scan.").format(name=nodes.exhale.GetName())
        self.report(text, nodes.rows, columns)

    def _show(self, role: str) -> None:
        if self._nodes:
            self.show_scan(self._nodes.exhale, getattr(self._nodes, role))
