"""To nodes, which the caller adds to a scene once all of them are made."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from ..geometry import Array, Transform, Volume
from ..quality.landmarks import LandmarkErrors
from . import RAS_TO_LPS


def volume_node(volume: Volume) -> slicer.vtkMRMLScalarVolumeNode:
    node = slicer.vtkMRMLScalarVolumeNode()
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ volume.grid.affine))
    node.SetAndObserveImageData(_image(volume.array[None]))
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
    vectors = _image(transform.displacement * flip.diagonal().astype(np.float32)[:, None, None, None])
    vectors.SetOrigin(flip @ grid.origin)
    vectors.SetSpacing(grid.spacing)
    direction = np.eye(4)
    direction[:3, :3] = flip @ grid.direction
    field = slicer.vtkOrientedGridTransform()
    field.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(direction))
    field.SetDisplacementGridData(vectors)
    return field


def _image(channels: Array) -> vtk.vtkImageData:
    image = vtk.vtkImageData()
    image.SetDimensions(channels.shape[1:])
    image.GetPointData().SetScalars(numpy_to_vtk(channels.T.reshape(-1, len(channels)), deep=True))
    return image


def tre_table_node(tre: LandmarkErrors) -> slicer.vtkMRMLTableNode:
    node = slicer.vtkMRMLTableNode()
    labels = vtk.vtkStringArray()
    for label in tre.pairs.labels:
        labels.InsertNextValue(label)
    columns = {"label": labels} | {
        name: numpy_to_vtk(values.round(3), deep=True) for name, values in tre.columns().items()
    }
    for name, column in columns.items():
        column.SetName(name)
        node.AddColumn(column)
    node.SetDescription(f"Landmarks paired by {tre.pairs.paired_by}. Positions and errors are LPS millimetres.")
    return node
