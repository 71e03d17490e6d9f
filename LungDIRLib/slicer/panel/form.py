"""The panel's inputs, as `Settings`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from ...core import InputError
from ...core.inputs import HU_OFFSETS
from ...core.methods import METHODS
from ..mrml.convert import local_volume
from ..mrml.provenance import ROLE
from ..mrml.settings import ALL_OUTPUTS, Settings
from ..mrml.views import SCRATCH
from .guides import GuideForm

_DEVICES = ("auto", "cpu", "cuda")


class Form:
    """The widgets that choose what to register."""

    def __init__(self, ui: Any, edited: Callable[[], None]) -> None:
        self._ui, self._edited, self._showing = ui, edited, False
        self._guides = GuideForm(ui, self._on_edit)
        self.selectors = {
            "fixed": ui.fixedSelector,
            "moving": ui.movingSelector,
            "initial": ui.initialSelector,
            "fixed_mask": ui.fixedMaskSelector,
            "moving_mask": ui.movingMaskSelector,
            "fixed_landmarks": ui.fixedLandmarksSelector,
            "moving_landmarks": ui.movingLandmarksSelector,
            **self._guides.selectors,
        }
        self.segment_lists = {"fixed": ui.fixedSegments, "moving": ui.movingSegments}
        self._outputs = {name: getattr(ui, f"{name}Check") for name in ALL_OUTPUTS}
        for index, (name, meaning) in enumerate(METHODS.items()):
            ui.methodBox.addItem(name)
            ui.methodBox.setItemData(index, meaning, qt.Qt.ToolTipRole)
        ui.deviceBox.addItems(list(_DEVICES))
        self._offsets = {"fixed_hu_offset": ui.fixedOffsetBox, "moving_hu_offset": ui.movingOffsetBox}
        for box in self._offsets.values():
            box.addItems(offset_titles())
        for widgets, signal in (
            (self.selectors.values(), "currentNodeChanged(vtkMRMLNode*)"),
            (self.segment_lists.values(), "selectionChanged(QItemSelection,QItemSelection)"),
            ((*self._outputs.values(), ui.replaceCheck, ui.lesionSearchCheck), "toggled(bool)"),
            ((ui.methodBox, ui.deviceBox, *self._offsets.values()), "currentIndexChanged(int)"),
            ((ui.weightsEdit,), "currentPathChanged(QString)"),  # with name filters it would not tell of being emptied
        ):
            for widget in widgets:
                widget.connect(signal, self._on_edit)

    def read(self) -> Settings:
        """Give the settings that the widgets show."""
        values: dict[str, Any] = {name: selector.currentNode() for name, selector in self.selectors.items()}
        for side, segments in self.segment_lists.items():
            listed = segments.segmentationNode() is values[f"{side}_mask"]
            values[f"{side}_segments"] = tuple(segments.selectedSegmentIDs()) if listed else ()
        values |= {name: HU_OFFSETS[box.currentIndex] for name, box in self._offsets.items()}
        return Settings(
            lesion_search=self._ui.lesionSearchCheck.checked,
            replace=self._ui.replaceCheck.checked,
            method=self._ui.methodBox.currentText,
            device=self._ui.deviceBox.currentText,
            weights=self._ui.weightsEdit.currentPath,
            outputs=tuple(name for name, box in self._outputs.items() if box.checked),
            **values,
            **self._guides.read(),
        )

    def show(self, settings: Settings) -> None:
        """Set the widgets, without counting that as an edit."""
        self._showing = True
        try:
            for name, selector in self.selectors.items():
                selector.setCurrentNode(getattr(settings, name))
            for side, _scan, mask, chosen in settings.sides():
                _show_segments(self.segment_lists[side], mask, chosen)
            for box, text in ((self._ui.methodBox, settings.method), (self._ui.deviceBox, settings.device)):
                if box.findText(text) < 0:  # set by a script, such as cuda:1
                    box.addItem(text)
                box.currentIndex = box.findText(text)
            if self._ui.weightsEdit.currentPath != settings.weights:
                self._ui.weightsEdit.currentPath = settings.weights
            for name, box in self._outputs.items():
                box.checked = name in settings.outputs
            for name, box in self._offsets.items():
                box.currentIndex = HU_OFFSETS.index(getattr(settings, name))
            self._ui.replaceCheck.checked = settings.replace
            self._ui.lesionSearchCheck.checked = settings.lesion_search
            self._guides.show(settings)
        finally:
            self._showing = False

    def _on_edit(self, *_arguments: object) -> None:
        if not self._showing:
            self._edited()


def _show_segments(segments: Any, mask: Any, chosen: tuple[str, ...]) -> None:
    segmentation = mask if mask and mask.IsA("vtkMRMLSegmentationNode") else None
    segments.visible = segmentation is not None
    if segments.segmentationNode() is not segmentation:
        segments.setSegmentationNode(segmentation)
    if segmentation and tuple(segments.selectedSegmentIDs()) != chosen:
        segments.setSelectedSegmentIDs(list(chosen))


def offset_titles() -> list[str]:
    """Name what a scan's values may be, in the order of `HU_OFFSETS`."""
    return [_("HU + {}").format(offset) if offset else _("Hounsfield units") for offset in HU_OFFSETS]


def swapped(settings: Settings) -> Settings:
    """Exchange the scans, with all that belongs to each. What held for one direction only is let go."""
    pairs = [(name, name.replace("fixed", "moving", 1)) for name in vars(settings) if name.startswith("fixed")]
    values = {one: getattr(settings, other) for pair in pairs for one, other in (pair, pair[::-1])}
    return replace(settings, initial=None, focus="", **values)


def users_nodes(kind: str) -> list[slicer.vtkMRMLNode]:
    """The nodes of exactly this class, without those that are hidden or that LungDIR has made."""
    made = (ROLE, SCRATCH, "LungDIR.Provenance")
    nodes = (node for node in slicer.util.getNodesByClass(kind) if node.GetClassName() == kind)
    return [node for node in nodes if not (node.GetHideFromEditors() or any(map(node.GetAttribute, made)))]


def users_scans() -> list[slicer.vtkMRMLScalarVolumeNode]:
    """The user's volumes, without SlicerRT's doses."""
    return [
        each for each in users_nodes("vtkMRMLScalarVolumeNode") if not each.GetAttribute("DicomRtImport.DoseVolume")
    ]


def obstacle(settings: Settings) -> str:
    """Why Register cannot be pressed; empty if it can."""
    if settings.fixed is None or settings.moving is None:
        return _("Next: choose the two scans.")
    if settings.fixed is settings.moving:
        return _("The fixed and the moving scan are the same volume.")
    for _side, scan, mask, segments in settings.sides():
        try:
            local_volume(scan)
        except InputError as error:
            return str(error)
        if mask and mask.IsA("vtkMRMLSegmentationNode") and not segments:
            return _("Under Options, select the lung segments of {name}.").format(name=mask.GetName())
    if settings.weights and not Path(settings.weights).is_file():
        return _("The weights file {path} does not exist.").format(path=settings.weights)
    return ""
