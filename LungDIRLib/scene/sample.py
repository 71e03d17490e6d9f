"""The breathing phantom as nodes."""

import slicer

from ..simulation.phantom import Phantom
from .display import LUNG_WINDOW_HU, show_as
from .settings import Settings
from .writing import point_list, volume_node


def add_phantom(scene: slicer.vtkMRMLScene, phantom: Phantom) -> Settings:
    """Its two scans and their landmarks, and the settings that register inhale to exhale."""
    nodes = []
    for scan, landmarks in zip((phantom.exhale(), phantom.inhale()), phantom.landmark_pairs(4), strict=True):
        volume, points = volume_node(scan), point_list(landmarks.labels, landmarks.points)
        volume.SetName(scene.GenerateUniqueName(scan.name))
        points.SetName(scene.GenerateUniqueName(f"{scan.name}-landmarks"))
        show_as(scene.AddNode(volume), LUNG_WINDOW_HU)
        scene.AddNode(points).CreateDefaultDisplayNodes()
        nodes += [volume, points]
    return Settings(fixed=nodes[0], fixed_landmarks=nodes[1], moving=nodes[2], moving_landmarks=nodes[3])
