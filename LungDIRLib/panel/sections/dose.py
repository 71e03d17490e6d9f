from functools import partial
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from ...scene.dosimetry import dose_loading_steps, dose_steps
from ...scene.products import record_of
from .base import Section, SideChoice


class DoseSection(Section):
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
        self.control.start(lambda _consent, progress: dose_loading_steps(path, progress), self._on_loaded)

    def _on_loaded(self, dose: slicer.vtkMRMLScalarVolumeNode) -> None:
        self.ui.dosePathEdit.currentPath = ""
        self.ui.doseSelector.setCurrentNode(dose)

    def _warp(self) -> None:
        result, choices = (
            self.result,
            (self.ui.doseSelector.currentNode(), self._side.chosen, self.ui.energyCheck.checked),
        )

        def warped(dose: slicer.vtkMRMLScalarVolumeNode) -> None:
            record = record_of(dose)
            self.show_over(next((scan for scan in result.scans.values() if scan.GetName() == record["to"]), None), dose)
            self.report(_("Carried from {from} to {to}: {notes}.").format(notes=dose.GetDescription(), **record))

        self.control.start(partial(dose_steps, result, *choices), warped)
