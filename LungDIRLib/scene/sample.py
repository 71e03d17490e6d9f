"""The breathing phantom as nodes."""

import numpy as np
import slicer

from ..geometry import Array, apply_matrix
from ..simulation.phantom import Phantom
from . import RAS_TO_LPS
from .display import LUNG_WINDOW_HU, show_as
from .settings import Settings
from .writing import volume_node


def add_phantom(scene: slicer.vtkMRMLScene, phantom: Phantom) -> Settings:
    """Its two scans and their landmarks, and the settings that register inhale to exhale."""
    groups = phantom.landmarks(4)
    labels = [f"{group}-{number}" for group, points in groups.items() for number in range(1, len(points) + 1)]
    points = np.concatenate(list(groups.values()))
    nodes = []
    for scan, positions in ((phantom.exhale(), points), (phantom.inhale(), phantom.exhale_to_inhale(points))):
        node = volume_node(scan)
        node.SetName(scene.GenerateUniqueName(scan.name))
        show_as(scene.AddNode(node), LUNG_WINDOW_HU)
        nodes += [node, _point_list(scene, f"{scan.name}-landmarks", labels, positions)]
    return Settings(fixed=nodes[0], fixed_landmarks=nodes[1], moving=nodes[2], moving_landmarks=nodes[3])


def _point_list(scene: slicer.vtkMRMLScene, name: str, labels: list[str], points: Array) -> slicer.vtkMRMLMarkupsNode:
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", scene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    for label, point in zip(labels, apply_matrix(RAS_TO_LPS, points).tolist(), strict=True):
        node.AddControlPoint(point, label)
    return node
