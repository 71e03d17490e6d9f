"""Smooth displacement fields, held as few numbers."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core import Array, Grid
from .sampling import apply_affine, grid_points
from .separable import b_spline, interpolation


@dataclass(frozen=True, eq=False)
class Spline:
    """A displacement field as cubic B-spline coefficients (3, *grid.shape) on an axis-aligned grid.

    Beyond the grid its edge values go on.
    """

    coefficients: Tensor
    grid: Grid

    @classmethod
    def zero(cls, device: torch.device) -> Spline:
        """Make the field that moves nothing."""
        return cls(torch.zeros(3, 2, 2, 2, device=device), Grid.create((2, 2, 2), spacing=1))

    def regridded(self, grid: Grid) -> Spline:
        """Approximate the field with the control points of a finer grid."""
        values = self.on(grid)
        return Spline(2 * values - Spline(values, grid).on(grid), grid)  # undoes the smoothing by the basis

    def mapped_points(self, rigid: Array, grid: Grid) -> Tensor:
        """Map each voxel centre x of `grid` to rigid(x + field(x))."""
        return apply_affine(rigid, self.on(grid).add_(grid_points(grid, self.coefficients.device)))

    def on(self, grid: Grid) -> Tensor:
        """Evaluate the field at the voxel centres of `grid`."""
        return interpolation(self.grid, grid, self.coefficients.device, b_spline)(self.coefficients)
