"""The "acquisition transform" that Slicer's DICOM module puts a CT under, to show each slice where its header says.

It is a field with one vector at each corner of each slice. Positions that are merely rounded are enough to get one.
"""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from ...core import Array, Grid
from ...io.dicom.stacks import ROUNDING_MM, Stack
from . import RAS_TO_LPS


@dataclass(frozen=True, eq=False)
class Acquisition:
    """How far each slice of a volume is shifted, in LPS."""

    shifts: Array
    slices: Grid
    """Its voxel (0, 0, k) is the first of slice k, before the shift."""

    @classmethod
    def of(cls, node: slicer.vtkMRMLTransformNode) -> "Acquisition | None":
        """None for any other transform, and for one that turns or stretches slices."""
        slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts := vtk.vtkCollection(), node.GetTransformToParent())
        if parts.GetNumberOfItems() != 1 or not (field := parts.GetItemAsObject(0)).IsA("vtkOrientedGridTransform"):
            return None
        field.Update()
        image, flip = field.GetDisplacementGrid(), RAS_TO_LPS[:3, :3]
        if field.GetInverseFlag() or not image or image.GetDimensions()[:2] != (2, 2) or image.GetDimensions()[2] < 2:
            return None
        vectors = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(-1, 4, 3) * field.GetDisplacementScale()
        if not np.abs(vectors - vectors[:, :1]).max() < ROUNDING_MM:
            return None
        direction = slicer.util.arrayFromVTKMatrix(field.GetGridDirectionMatrix())[:3, :3]
        shape, spacing, origin = image.GetDimensions(), image.GetSpacing(), image.GetOrigin()
        return cls(
            vectors[:, 0] @ flip,
            Grid.create(shape, spacing=spacing, origin=origin, direction=direction).moved(RAS_TO_LPS),
        )

    @property
    def is_rounding(self) -> bool:
        """Whether it moves nothing by more than positions are rounded."""
        return bool(np.abs(self.shifts).max() < ROUNDING_MM)

    @property
    def matrix(self) -> Array | None:
        """The shear that it is for a tilted gantry; None if the slices are uneven."""
        first, last, count = self.shifts[0], self.shifts[-1], len(self.shifts)
        if np.abs(self.shifts - np.linspace(first, last, count)).max() > ROUNDING_MM:
            return None
        moved = self.slices.affine.copy()
        moved[:3, 2:] += np.column_stack([(last - first) / (count - 1), first])
        return np.asarray(moved @ np.linalg.inv(self.slices.affine))

    def stack(self, local: Grid, name: str) -> Stack | None:
        """The slices of a volume where it puts them; None unless it was made for those."""
        if local.shape[2] != len(self.shifts) or not np.allclose(
            local.affine[:, 2:], self.slices.affine[:, 2:], atol=1e-3
        ):
            return None
        corners = local.origin + np.outer(range(local.shape[2]), local.affine[:3, 2]) + self.shifts
        return Stack.of(corners, local.affine[:3, :2].T, local.shape[:2], name)
