"""How well the texture of one kind of tissue matches between two scans, overall and place by place."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..anatomy.features import plain_texture
from ..anatomy.thorax import Thorax
from ..core import Grid
from ..fields.sampling import sample
from ..fields.separable import as_float, gaussian

_LOST_BY = 0.45  # below the overall correlation; noise alone lowers both


@dataclass(frozen=True, eq=False)
class Match:
    """The correlation of two scans' texture, overall and as maps on `grid`."""

    grid: Grid
    overall: float
    """The correlation over all that both scans saw; NaN if that is nothing."""
    local: Tensor
    weight: Tensor
    """The fraction of each voxel that could be judged."""

    @property
    def lost(self) -> Tensor:
        """The `weight` of the voxels whose correlation is far below the overall one, and 0 elsewhere."""
        return self.weight * (self.local < self.overall - _LOST_BY)

    @property
    def lost_percent(self) -> float:
        """The percentage of the judged tissue that is `lost`."""
        return float(100 * self.lost.sum() / self.weight.sum())


class TextureMatcher:
    """Correlates the texture within a mask of each scan, under any mapping between them."""

    def __init__(self, fixed: Thorax, moving: Thorax, masks: tuple[Tensor, Tensor], voxel_mm: float) -> None:
        voxel_mm = max(voxel_mm, fixed.scan_voxel_mm, moving.scan_voxel_mm)
        self._target = plain_texture(fixed, masks[0], voxel_mm)
        self._source = plain_texture(moving, masks[1], voxel_mm)
        self.grid = self._target.grid
        self._map_grid = self.grid.resized(2 * voxel_mm)
        self._window = gaussian(self.grid, self._map_grid, 2.2 * voxel_mm, fixed.hu.device)

    def __call__(self, moving_points: Tensor) -> Match:
        """Measure the match, given where each voxel of `self.grid` lands in the moving scan."""
        target, source = self._target, self._source
        warped, region = sample(torch.stack([source.values, source.region]), source.grid, moving_points, "zeros")
        shared = as_float((target.region > 0.5) & (region > 0.5))
        here, there = target.values * shared, warped * shared
        weight, product, energy_here, energy_there = map(self._window, (shared, here * there, here**2, there**2))
        energy = (energy_here + energy_there) / 2
        overall = product.sum() / (energy_here.sum() * energy_there.sum()).sqrt()
        textured = (weight > 0.2) & (energy > 0.2 * weight * energy.sum() / weight.sum())
        return Match(self._map_grid, float(overall), product / (energy + 1e-9), weight * textured)
