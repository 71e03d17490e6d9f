"""Nodes to values and back. The user's nodes are never changed, and the caller adds new ones to a scene."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import get_vtk_array_type, numpy_to_vtk, vtk_to_numpy

from ...core import AIR_HU, Array, Grid, InputError, Landmarks, Transform, Volume, apply_matrix, best_rigid_fit
from ...core.inputs import require_plausible_grid, without_offset
from ..steps import Steps
from . import RAS_TO_LPS
from .origins import with_origin
from .placement import Placement

_SAMPLING_MM = 4
_BENT_POINTS_A_STEP = 20_000  # Slicer may have to invert a field at each


def local_volume(node: slicer.vtkMRMLScalarVolumeNode | None) -> Volume:
    """A view of the voxels, where they lie without parent transforms."""
    if node is None or not node.IsA("vtkMRMLScalarVolumeNode"):
        raise InputError(f"A scalar volume node is needed, and {node and node.GetName()!r} is none.")
    to_ras = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(to_ras)
    return _volume(node.GetImageData(), to_ras, node.GetName())


def local_mask(node: slicer.vtkMRMLNode, segments: Sequence[str]) -> Volume:
    """A label map, or the union of a segmentation's `segments`, given by ID and cut to the box that holds it."""
    mask = _merged(node, segments) if node.IsA("vtkMRMLSegmentationNode") else local_volume(node)
    inside = mask.array != 0
    spans = [np.flatnonzero(inside.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(spans[0]):
        raise InputError(f"{mask.name}: the mask is empty.")
    box = replace(mask, array=inside.view(np.uint8)).cropped(tuple(slice(span[0], span[-1] + 1) for span in spans))
    return with_margin(box)


def with_margin(mask: Volume) -> Volume:
    """One empty voxel all round, so that its edge is interpolated like the rest."""
    return Volume(np.pad(mask.array.T, 1).T, mask.grid.padded(1), mask.name)


def _merged(node: slicer.vtkMRMLSegmentationNode, segments: Sequence[str]) -> Volume:
    name = node.GetName()
    if not segments:
        raise InputError(f"{name}: choose the segments that make up the lungs.")
    image = slicer.vtkOrientedImageData()
    copy = as_label_maps(node, segments)
    copy.GenerateMergedLabelmapForAllSegments(image, slicer.vtkSegmentation.EXTENT_UNION_OF_SEGMENTS)
    if image.IsEmpty():
        raise InputError(f"{name}: the mask is empty.")
    return oriented_volume(image, name)


def as_label_maps(node: slicer.vtkMRMLSegmentationNode, segments: Sequence[str]) -> slicer.vtkMRMLSegmentationNode:
    """A copy, since to convert contours would change the user's node."""
    name, source, copy = node.GetName(), node.GetSegmentation(), slicer.vtkMRMLSegmentationNode()
    copy.GetSegmentation().SetSourceRepresentationName(source.GetSourceRepresentationName())
    copy.GetSegmentation().CopyConversionParameters(source)
    for segment in segments:
        if source.GetSegment(segment) is None:
            raise InputError(f"{name}: there is no segment with the ID {segment!r}.")
        copy.GetSegmentation().CopySegmentFromSegmentation(source, segment, False)
    if not copy.CreateBinaryLabelmapRepresentation():
        raise InputError(f"{name}: Slicer cannot turn these segments into a label map.")
    return copy


def oriented_volume(image: slicer.vtkOrientedImageData, name: str) -> Volume:
    """View a segment's label map as a volume."""
    to_ras = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(to_ras)
    return _volume(image, to_ras, name)


def _volume(image: vtk.vtkImageData | None, to_ras: vtk.vtkMatrix4x4, name: str) -> Volume:
    if image is None or not image.GetNumberOfPoints() or image.GetNumberOfScalarComponents() != 1:
        raise InputError(f"{name}: the volume is empty, or has several values in each voxel.")
    affine = RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(to_ras)
    affine[:3, 3] = apply_matrix(affine, image.GetExtent()[::2])
    array = voxels(image)[0]
    return Volume(array, Grid(array.shape, affine), name)


def local_scan(node: slicer.vtkMRMLScalarVolumeNode) -> Volume:
    """View a scan without parent transforms, with what is known of its DICOM series."""
    return with_origin(local_volume(node), node)


def placed_scan(
    node: slicer.vtkMRMLScalarVolumeNode, placement: Placement | None = None, hu_offset: int = 0
) -> Steps[Volume]:
    """Read a scan where it is shown. `placement` is for a frame of a sequence, which has no parent of its own."""
    scan, placement = local_scan(node), placement or Placement.of(node, node)
    require_plausible_grid(scan.grid, scan.name)
    scan = without_offset(scan, hu_offset)
    if stack := placement.uneven_stack(scan.grid, scan.name):  # as the library reads such a series
        array, placement = np.empty(stack.grid.shape, scan.array.dtype, order="F"), placement.split()[1]
        for _ in stack.interpolate(scan.array.T, array.T):
            yield
        scan = replace(scan, array=array, grid=stack.grid, dicom={**scan.dicom, "SliceIndices": stack.slice_indices})
    if (matrix := placement.matrix) is not None:
        return replace(scan, grid=scan.grid.moved(matrix))
    # Filling with air must not make a scan that has none, such as an MRI, look like a CT.
    fill = max(AIR_HU, float(scan.array.min()))
    return (yield from resampled(scan, placement, placement.grid(scan.grid), fill))


def acquired_scan(node: slicer.vtkMRMLScalarVolumeNode) -> Steps[Volume]:
    """Read a scan where its own files put it, which is where other files' coordinates have it."""
    return placed_scan(node, Placement.of(node, node).split()[0])


def placed_mask(mask: Volume, placement: Placement) -> Steps[Volume]:
    """Move a mask or a dose to where it is shown."""
    if (matrix := placement.matrix) is not None:
        return replace(mask, grid=mask.grid.moved(matrix))
    return (yield from resampled(mask, placement, placement.grid(mask.grid), 0))  # rounding keeps it 0 or 1


def resampled(volume: Volume, placement: Placement, grid: Grid, fill: float) -> Steps[Volume]:
    """`volume`, moved by `placement`, on `grid`."""
    to_voxel = vtk.vtkGeneralTransform()
    to_voxel.Concatenate(slicer.util.vtkMatrixFromArray(np.linalg.inv(RAS_TO_LPS @ volume.grid.affine)))
    to_voxel.Concatenate(placement.to_world.GetInverse())
    to_voxel.Concatenate(slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ grid.affine))
    linear = vtk.vtkTransform()
    is_linear = slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(to_voxel, linear)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(vtk_image(volume.array[None]))
    reslice.SetResliceTransform(linear if is_linear else to_voxel)
    reslice.SetInterpolationModeToLinear()
    reslice.SetBackgroundLevel(fill)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    array = np.empty(grid.shape, volume.array.dtype, order="F")
    width, height, depth = grid.shape
    rows = height if is_linear else max(1, _BENT_POINTS_A_STEP // width)
    for z, y in product(range(depth), range(0, height, rows)):
        yield
        reslice.SetOutputExtent(0, width - 1, y, min(y + rows, height) - 1, z, z)
        reslice.UpdateWholeExtent()
        array[:, y : y + rows, z] = voxels(reslice.GetOutput())[0, :, :, 0]
    return replace(volume, array=array, grid=grid)


def sampled_transform(placement: Placement, over: Grid, name: str, step_mm: float = _SAMPLING_MM) -> Steps[Transform]:
    """Sample a `placement` that puts the moving scan on the fixed one, as a transform from fixed to moving."""
    if (matrix := placement.matrix) is not None:
        if not np.linalg.det(matrix) > 0:
            raise InputError(f"{name}: the transform mirrors or flattens the patient, or is not finite.")
        landed = placement.backward(over.corners)
        rigid = best_rigid_fit(over.corners, landed)
        if np.abs(apply_matrix(rigid, over.corners) - landed).max() < 0.1:
            return Transform.from_matrix(rigid)
    grid = Grid.filling(*over.bounds, step_mm).padded(1)
    shifts = grid.to_patient(np.indices(grid.shape).reshape(3, -1).T)
    for part in np.array_split(shifts, 1 + len(shifts) // _BENT_POINTS_A_STEP):
        yield
        part[:] = placement.backward(part) - part
    return Transform(np.eye(4), np.ascontiguousarray(shifts.T, np.float32).reshape(3, *grid.shape), grid)


def transform_parts(node: slicer.vtkMRMLTransformNode) -> list[vtk.vtkAbstractTransform]:
    """List the parts of a transform from its parent, in the order in which they act."""
    collection = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(collection, node.GetTransformFromParent())
    parts = list(collection)
    for part in parts:
        part.Update()
    return parts


def own_transform(node: slicer.vtkMRMLTransformNode) -> Transform:
    """What `transform_node` was given."""
    *fields, linear = transform_parts(node) or [vtk.vtkTransform()]
    rigid = RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ RAS_TO_LPS
    if not fields:
        return Transform.from_matrix(rigid)
    vectors = fields[0].GetDisplacementGrid()
    direction = slicer.util.arrayFromVTKMatrix(fields[0].GetGridDirectionMatrix())[:3, :3]
    grid = Grid.create(
        vectors.GetDimensions(), spacing=vectors.GetSpacing(), origin=vectors.GetOrigin(), direction=direction
    )
    field = np.ascontiguousarray(voxels(vectors), np.float32) * np.array([-1, -1, 1], np.float32).reshape(3, 1, 1, 1)
    return Transform(rigid, field, grid.moved(RAS_TO_LPS))


def landmarks_from_node(node: slicer.vtkMRMLMarkupsNode, scan: slicer.vtkMRMLVolumeNode) -> Landmarks:
    """Read the placed points of a list that was marked on `scan`, where they are shown."""
    numbers = range(node.GetNumberOfControlPoints())
    placed = [n for n in numbers if node.GetNthControlPointPositionStatus(n) == node.PositionDefined]
    points = np.reshape([tuple(node.GetNthControlPointPositionVector(n)) for n in placed], (-1, 3))
    world = Placement.of(node, scan).forward(apply_matrix(RAS_TO_LPS, points)) if placed else points
    return Landmarks(world, tuple(map(node.GetNthControlPointLabel, placed)), node.GetName())


def keep_linear(node: slicer.vtkMRMLTransformNode) -> slicer.vtkMRMLTransformNode:
    """Set a result's field back to linear between its nodes, as it was checked. Slicer reopens it as cubic."""
    for part in transform_parts(node):
        if part.IsA("vtkOrientedGridTransform") and not part.GetInverseFlag():
            part.SetInterpolationModeToLinear()
    return node


def volume_node(volume: Volume, *, of_labels: bool = False) -> slicer.vtkMRMLScalarVolumeNode:
    """Copy a volume into a new node."""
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
    """Put labelled points in LPS into a new markups node."""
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
    """Copy an array (channel, x, y, z) into a VTK image."""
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
    """Replace a table node's columns, if they have changed."""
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
