"""From nodes. The nodes are never changed."""

import numpy as np
import slicer
import vtk

from ..errors import InputError
from ..geometry import Grid, Landmarks, Volume, apply_matrix
from . import RAS_TO_LPS


def volume_from_node(node: slicer.vtkMRMLScalarVolumeNode | None) -> Volume:
    if node is None or not node.IsA("vtkMRMLScalarVolumeNode"):
        raise InputError(f"A scalar volume node is needed, and {node and node.GetName()!r} is none.")
    name, image = node.GetName(), node.GetImageData()
    if image is None or not image.GetNumberOfPoints() or image.GetNumberOfScalarComponents() != 1:
        raise InputError(f"{name}: the volume is empty, or has several values in each voxel.")
    to_ras, to_world = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(to_ras)
    if not slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(node.GetParentTransformNode(), None, to_world):
        raise InputError(
            f"{name}: the volume is under a non-linear transform. Harden that, or take the volume out of it."
        )
    affine = RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(to_world) @ slicer.util.arrayFromVTKMatrix(to_ras)
    affine[:3, 3] = apply_matrix(affine, image.GetExtent()[::2])
    array = slicer.util.arrayFromVolume(node).T
    return Volume(array, Grid(array.shape, affine), name)


def landmarks_from_node(node: slicer.vtkMRMLMarkupsNode) -> Landmarks:
    placed = [
        n
        for n in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(n) == node.PositionDefined
    ]
    points = np.reshape([tuple(node.GetNthControlPointPositionWorld(n)) for n in placed], (-1, 3))
    return Landmarks(apply_matrix(RAS_TO_LPS, points), tuple(map(node.GetNthControlPointLabel, placed)), node.GetName())
