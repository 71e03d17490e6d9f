"""The 3D Slicer module: a thin door to LungDIRLib."""

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleLogic

# Installed, the library lies beside this file. In a checkout it is one folder up.
if not Path(__file__).with_name("LungDIRLib").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from LungDIRLib.progress import Progress, silent
from LungDIRLib.quality.landmarks import landmark_errors, pair_landmarks
from LungDIRLib.scene.reading import landmarks_from_node, volume_from_node
from LungDIRLib.scene.results import ResultNodes, add_result


class LungDIR(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "LungDIR"
        parent.categories = ["Registration"]
        parent.contributors = ["The LungDIR developers"]
        parent.helpText = "Deformable registration of lung CT. Research software, and not a medical device."


class LungDIRLogic(ScriptedLoadableModuleLogic):
    def register(
        self,
        fixedNode: slicer.vtkMRMLScalarVolumeNode,
        movingNode: slicer.vtkMRMLScalarVolumeNode,
        *,
        fixedLandmarks: slicer.vtkMRMLMarkupsNode | None = None,
        movingLandmarks: slicer.vtkMRMLMarkupsNode | None = None,
        fixedMask: slicer.vtkMRMLLabelMapVolumeNode | None = None,
        movingMask: slicer.vtkMRMLLabelMapVolumeNode | None = None,
        method: str = "auto",
        device: str = "auto",
        progress: Progress = silent,
    ) -> ResultNodes:
        """Register two CT volumes and return the new nodes. Bad input raises `LungDIRLib.InputError` and adds none."""
        from LungDIRLib.registration.pipeline import register_volumes  # imports torch, which start-up must not

        fixed, moving = volume_from_node(fixedNode), volume_from_node(movingNode)
        pairs = pair_landmarks(
            fixedLandmarks and landmarks_from_node(fixedLandmarks),
            movingLandmarks and landmarks_from_node(movingLandmarks),
            (fixed, moving),
        )
        result = register_volumes(
            fixed,
            moving,
            fixed_mask=fixedMask and volume_from_node(fixedMask),
            moving_mask=movingMask and volume_from_node(movingMask),
            method=method,
            device=device,
            progress=progress,
        )
        transforms = result.fixed_to_moving, result.moving_to_fixed
        tre = None if pairs is None else landmark_errors(pairs, result.fixed_to_moving)
        return add_result(
            slicer.mrmlScene, (fixed.name, moving.name), transforms, result.jacobian(), tre, result.verdict
        )
