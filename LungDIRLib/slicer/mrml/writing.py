"""To nodes, which the caller adds to a scene once all of them are made."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import get_vtk_array_type, numpy_to_vtk, vtk_to_numpy

from ...geometry import Array, Transform, Volume, apply_matrix
from . import RAS_TO_LPS


def volume_node(volume: Volume, *, of_labels: bool = False) -> slicer.vtkMRMLScalarVolumeNode:
    node = slicer.vtkMRMLLabelMapVolumeNode() if of_labels else slicer.vtkMRMLScalarVolumeNode()
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ volume.grid.affine))
    node.SetAndObserveImageData(vtk_image(volume.array[None]))
    return node


def copy_place(node: slicer.vtkMRMLVolumeNode, voxels_of: slicer.vtkMRMLVolumeNode, placed: Volume) -> None:
    """Let `node` share another's voxels, and lie where `placed` does."""
    affine = RAS_TO_LPS @ placed.grid.affine
    affine[:3, 3] = apply_matrix(affine, np.negative(voxels_of.GetImageData().GetExtent()[::2]))
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(affine))
    node.SetAndObserveImageData(voxels_of.GetImageData())


def point_list(labels: Sequence[str], points: Array) -> slicer.vtkMRMLMarkupsFiducialNode:
    node = slicer.vtkMRMLMarkupsFiducialNode()
    for label, point in zip(labels, apply_matrix(RAS_TO_LPS, points).tolist(), strict=True):
        node.AddControlPoint(point, label)
    return node


def transform_node(transform: Transform) -> slicer.vtkMRMLTransformNode:
    """The node under which data from the far side of `transform` appears on its near side."""
    node = slicer.vtkMRMLTransformNode()
    rigid = slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ transform.rigid @ RAS_TO_LPS)
    if transform.is_rigid:
        node.SetMatrixTransformFromParent(rigid)
        return node
    chain = vtk.vtkGeneralTransform()
    linear = vtk.vtkTransform()
    linear.SetMatrix(rigid)
    chain.Concatenate(linear)
    chain.Concatenate(_grid_transform(transform))  # VTK applies the last one first
    node.SetAndObserveTransformFromParent(chain)
    return node


def _grid_transform(transform: Transform) -> slicer.vtkOrientedGridTransform:
    flip, grid = RAS_TO_LPS[:3, :3], transform.grid
    vectors = vtk_image(transform.displacement)
    voxels(vectors)[0] *= -1
    voxels(vectors)[1] *= -1
    vectors.SetOrigin(flip @ grid.origin)
    vectors.SetSpacing(grid.spacing)
    direction = np.eye(4)
    direction[:3, :3] = flip @ grid.direction
    field = slicer.vtkOrientedGridTransform()
    field.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(direction))
    field.SetDisplacementGridData(vectors)
    return field


def vtk_image(channels: Array) -> vtk.vtkImageData:
    image = vtk.vtkImageData()
    image.SetDimensions(channels.shape[1:])
    image.AllocateScalars(get_vtk_array_type(channels.dtype), len(channels))
    for target, channel in zip(voxels(image), channels, strict=True):
        for y in range(channel.shape[1]):  # a plane fits the cache, which makes reordering several times faster
            target[:, y] = channel[:, y]
    return image


def voxels(image: vtk.vtkImageData) -> Array:
    """A view, as (channel, x, y, z)."""
    return np.asarray(vtk_to_numpy(image.GetPointData().GetScalars()).reshape(*image.GetDimensions()[::-1], -1).T)


def table_node(rows: Sequence[Mapping[str, Any]], description: str) -> slicer.vtkMRMLTableNode:
    """A figure that is None becomes NaN."""
    columns: dict[str, Array | Sequence[str]] = {}
    for name in rows[0] if rows else ():
        cells = [row.get(name) for row in rows]
        is_text = any(isinstance(cell, str) for cell in cells)
        columns[name] = [cell or "" for cell in cells] if is_text else np.array(cells, float)
    node = slicer.vtkMRMLTableNode()
    fill_table(node, columns, description)
    return node


def fill_table(node: slicer.vtkMRMLTableNode, columns: Mapping[str, Array | Sequence[str]], description: str) -> None:
    content = [np.asarray(values).tolist() for values in columns.values()]
    checksum = str(zlib.crc32(repr([description, content]).encode()))
    if node.GetAttribute("LungDIR.Checksum") == checksum:  # or a saved table would count as changed again
        return
    with slicer.util.NodeModify(node):
        node.SetAttribute("LungDIR.Checksum", checksum)
        node.RemoveAllColumns()
        for name, values in columns.items():
            if isinstance(values, np.ndarray):
                column = numpy_to_vtk(values.round(3), deep=True)
            else:
                column = vtk.vtkStringArray()
                for text in values:
                    column.InsertNextValue(text)
            column.SetName(name)
            node.AddColumn(column)
        node.SetDescription(description)
