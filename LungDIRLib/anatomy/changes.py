"""Where lung in one scan is solid in the other: a tumour that shrank or stayed behind, an effusion, a collapse."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core import Grid
from ..fields.sampling import sample
from ..fields.separable import as_float, blur, shrink
from . import shapes
from .thorax import Thorax

_VOXEL_MM = 4
_SOLID_BY_HU, _SHADING_MM = 250, 12

_IN_VIEW_FRACTION = 0.9
_MISALIGNMENT_MM = 2.4  # what refinement may leave
_MISALIGNMENT_VOXELS = 0.8
_MASS_FRACTION = 0.3
_BALL_RADIUS_PER_SIDE = 0.62  # the radius of a ball as large as a unit cube
_RADIUS_CHANGE_MM = 1
_RADIUS_CHANGE_VOXELS = 0.4
_MARGIN_VOXELS = 2
_ALIKE_FRACTION = 0.2  # lung masks that differ by less agree
_DIFFERENCE_BLUR_MM = 3
_SHADING_PRIOR_WEIGHT = 0.05  # draws the shading to 0 where little agrees


@dataclass(frozen=True, eq=False)
class Overlay:
    """Both scans' masks on one grid in the fixed scan, as fractions of a voxel. The first axis is fixed, moving."""

    grid: Grid
    lungs: Tensor
    masses: Tensor
    field_of_view: Tensor
    hu: Tensor
    detail_mm: float
    """The size of the coarser scan's voxels: smaller differences are not changes."""

    def lung_only_in(self, side: int) -> Tensor:
        """Find what is lung in one scan only: `side` 0 for the fixed scan, and 1 for the moving.

        Layers as thin as the misalignment that refinement leaves are ignored.
        """
        difference = (self.lungs[side] - self.lungs[1 - side]) * (self.field_of_view.amin(0) > _IN_VIEW_FRACTION)
        return blur(difference, self.grid, max(_MISALIGNMENT_MM, _MISALIGNMENT_VOXELS * self.detail_mm)) > 0.5

    def changed(self) -> Tensor:
        """Find what has no counterpart in the other scan, with a margin. To match it would drag the lung around it."""
        labels = shapes.components(shapes.dilate(self.masses.amax(0) > _MASS_FRACTION))
        here, there = (shapes.totals(labels, (1 - lungs).clamp(min=0) * self.masses.amax(0)) for lungs in self.lungs)
        radius_change = _BALL_RADIUS_PER_SIDE * _VOXEL_MM * (here.pow(1 / 3) - there.pow(1 / 3)).abs()
        least_mm = max(_RADIUS_CHANGE_MM, _RADIUS_CHANGE_VOXELS * self.detail_mm)
        resized = shapes.parts_where(radius_change > least_mm, labels)
        return resized | shapes.dilate(self.lung_only_in(0) | self.lung_only_in(1), _MARGIN_VOXELS)

    def solid_in_one_scan(self) -> Tensor:
        """Find what is lung in one scan and solid in the other.

        The images must bear the masks out, since one mask may hold the trachea or bowel, and the other not.
        """
        difference, in_view = self.hu[1] - self.hu[0], self.field_of_view.amin(0) > _IN_VIEW_FRACTION
        alike = as_float((self.lungs.diff(dim=0)[0].abs() < _ALIKE_FRACTION) & in_view)
        shading, weight = blur(torch.stack([difference * alike, alike]), self.grid, _SHADING_MM)  # of a cone-beam CT
        denser = blur(difference, self.grid, _DIFFERENCE_BLUR_MM) - shading / (weight + _SHADING_PRIOR_WEIGHT)
        return self.lung_only_in(0) & (denser > _SOLID_BY_HU) | self.lung_only_in(1) & (denser < -_SOLID_BY_HU)


class Outlines:
    """Lays the moving scan's masks over the fixed scan's."""

    def __init__(self, fixed: Thorax, moving: Thorax) -> None:
        self.grid, self._here = _coarse_masks(fixed)
        self._moving_grid, self._there = _coarse_masks(moving)
        self._detail_mm = max(fixed.scan_voxel_mm, moving.scan_voxel_mm)
        self.lung_ml = [
            float(masks[0].sum()) * grid.voxel_ml
            for masks, grid in ((self._here, self.grid), (self._there, self._moving_grid))
        ]

    def __call__(self, moving_points: Tensor) -> Overlay:
        """Overlay the masks, given where each voxel of `self.grid` lands in the moving scan."""
        there = sample(self._there, self._moving_grid, moving_points, "zeros")
        lungs, masses, field_of_view, hu = torch.stack([self._here, there], 1)
        return Overlay(self.grid, lungs, masses, field_of_view, hu, self._detail_mm)


def _coarse_masks(thorax: Thorax) -> tuple[Grid, Tensor]:
    masses = thorax.masses if thorax.ignored is None else thorax.masses & ~thorax.ignored
    grid, channels = thorax.grid.resized(_VOXEL_MM), (thorax.lungs, masses, thorax.compared, thorax.hu)
    return grid, torch.stack([shrink(each, thorax.grid, grid) for each in channels])
