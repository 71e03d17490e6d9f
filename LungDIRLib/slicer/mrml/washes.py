"""Colour washes: a map or a dose over its scan, clipped to the body and with a threshold. For display only."""

from dataclasses import replace

import numpy as np
import slicer
import vtk

from ...core import Array, Volume
from ..steps import Steps
from . import RAS_TO_LPS
from .convert import local_volume, resampled, voxels
from .display import DOSE, Scale, add_legend, fill_colours, scale_of, show_as
from .placement import Placement, ancestry
from .results import hu_offset_of
from .views import Views

_TISSUE_HU = -400
_BODY_VOXEL_MM = 2
_COUCH_SHELL_VOXELS = 2


class Wash:
    """A scratch copy of a map, with its own colours and legend."""

    def __init__(
        self, views: Views, node: slicer.vtkMRMLScalarVolumeNode, scale: Scale, top: float, title: str
    ) -> None:
        """`node` comes from `clipped`, and `top` is the value of the last colour."""
        self.node, self.scale, self.top = node, scale, top
        self.times = top / scale.window[1]
        self._colours = slicer.vtkMRMLColorTableNode()
        fill_colours(self._colours, scale)
        name = f"{node.GetName()}, in the body"
        colours = views.keep(self._colours, name).GetID()
        show_as(views.keep(node, name), (self.times * scale.window[0], top), colours)
        display = node.GetDisplayNode()
        display.SetThreshold(-1e9, 1e9)  # which NaN alone fails
        display.ApplyThresholdOn()
        add_legend(node, scale, title)

    def set_threshold(self, threshold: float) -> None:
        """Hide the values that lie within this of the scale's neutral value."""
        fill_colours(self._colours, self.scale, threshold / self.times)


def hottest(node: slicer.vtkMRMLScalarVolumeNode) -> Array | None:
    """Where a dose is highest, in LPS and to a few voxels. Other maps have no such place."""
    if scale_of(node) is not DOSE:
        return None
    coarse = local_volume(node).cropped(np.s_[::2, ::2, ::2])
    top = np.argwhere(coarse.array >= 0.99 * coarse.array.max())
    middle = top[np.abs(top - top.mean(0)).sum(1).argmin()]
    return np.asarray(Placement(ancestry(node.GetParentTransformNode())).forward(coarse.grid.to_patient([middle]))[0])


def clipped(values: Volume, scan: slicer.vtkMRMLScalarVolumeNode, placement: Placement) -> Steps[slicer.vtkMRMLNode]:
    """Copy a map into a new node, with NaN outside the body of a scan that lies at `placement`."""
    body = yield from body_of(local_volume(scan), hu_offset_of(scan))
    inside = replace(body, array=body.array * np.uint8(255))
    inside = yield from resampled(inside, placement, values.grid, 0)
    node = empty_volume_node(values)
    copy = voxels(node.GetImageData())[0]
    for z in range(values.grid.shape[2]):
        yield
        copy[:, :, z] = np.where(inside.array[:, :, z] > 127, values.array[:, :, z], np.nan)
    return node


def empty_volume_node(like: Volume) -> slicer.vtkMRMLScalarVolumeNode:
    """A node of floats on a volume's grid. It is left to be filled in steps, as one copy would take too long."""
    node, image = slicer.vtkMRMLScalarVolumeNode(), vtk.vtkImageData()
    image.SetDimensions(like.grid.shape)
    image.AllocateScalars(vtk.VTK_FLOAT, 1)
    node.SetName(like.name)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ like.grid.affine))
    node.SetAndObserveImageData(image)
    return node


def body_of(scan: Volume, hu_offset: int) -> Steps[Volume]:
    """Outline the body roughly and generously, without torch: it must never hide a part of the patient."""
    scan = scan.reoriented()
    steps = [max(1, round(_BODY_VOXEL_MM / mm)) for mm in scan.grid.spacing]
    coarse = scan.cropped(tuple(slice(None, None, step) for step in steps))
    body = np.empty(coarse.grid.shape, bool, order="F")
    for z in range(coarse.grid.shape[2]):
        yield
        thick = ~_grown(coarse.array[:, :, z] < _TISSUE_HU + hu_offset, _COUCH_SHELL_VOXELS)
        tissue = _grown(thick, _COUCH_SHELL_VOXELS)
        sides = np.zeros(tissue.shape, np.uint8)
        for axis in (0, 1):
            sides += np.logical_or.accumulate(tissue, axis)
            sides += np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
        body[:, :, z] = sides >= 3  # and not 4, since the field of view may cut a lung open
    return replace(coarse, array=body)


def _grown(mask: Array, steps: int) -> Array:
    for _ in range(steps):
        wide = np.pad(mask, 1)
        mask = mask | wide[2:, 1:-1] | wide[:-2, 1:-1] | wide[1:-1, 2:] | wide[1:-1, :-2]
    return mask
