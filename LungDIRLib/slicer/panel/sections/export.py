"""The section that writes DICOM."""

from functools import partial
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from ...jobs.export import Exported, export_objects, export_phases, export_registration
from ...mrml.cycles import CycleNodes
from ...mrml.provenance import ROLE
from .base import Section


class ExportSection(Section):
    """Writes DICOM."""

    NAME = "Export"

    def set_up(self) -> None:
        ui = self.ui
        ui.cycleSelector.addAttribute("vtkMRMLSequenceNode", ROLE, "cycle")
        self.on_click(ui.objectsButton, self._export_objects)
        self.on_click(ui.registrationButton, self._export_registration)
        self.on_click(ui.phasesButton, self._export_phases)

    def update(self) -> None:
        ui, folder = self.ui, self.ui.folderPathEdit.currentPath
        self.lead_to(ui.objectsButton, {_("choose a folder"): folder, _("choose a CT"): ui.ctSelector.currentNode()})
        self.allow(ui.registrationButton, folder, self.panel.review.result)
        self.allow(ui.phasesButton, folder, ui.cycleSelector.currentNode())
        for widget in (ui.cycleSelectorCaption, ui.cycleSelector, ui.phasesButton):
            widget.visible = bool(CycleNodes.all_in(slicer.mrmlScene))

    def suggest(self, ct: slicer.vtkMRMLNode, **made: slicer.vtkMRMLNode) -> None:
        """Choose the `contours` or the `dose` that a job has made, and their CT. What lies on another CT is let go."""
        ui = self.ui
        for name, selector in {"contours": ui.contoursSelector, "dose": ui.doseSelector}.items():
            if name in made or ui.ctSelector.currentNode() is not ct:
                selector.setCurrentNode(made.get(name))
        ui.ctSelector.setCurrentNode(ct)

    @property
    def _folder(self) -> Path:
        return Path(self.ui.folderPathEdit.currentPath)

    def _export_objects(self) -> None:
        ui = self.ui
        ct, contours, dose = (each.currentNode() for each in (ui.ctSelector, ui.contoursSelector, ui.doseSelector))
        self.control.start(partial(export_objects, ct, self._folder, contours, dose), self._on_done)

    def _export_registration(self) -> None:
        self.control.start(partial(export_registration, self.result, self._folder), self._on_done)

    def _export_phases(self) -> None:
        cycle, folder = CycleNodes(self.ui.cycleSelector.currentNode()), self._folder
        self.control.start(partial(export_phases, cycle, folder), self._on_done, None)

    def _on_done(self, done: Exported) -> None:
        self.report("\n".join([_("Written to {path}").format(path=done.folder), *done.notes]))
