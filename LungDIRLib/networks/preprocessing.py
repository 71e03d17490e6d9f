"""From scans to what a network sees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.thorax import Thorax
from ..core import Array, Grid, apply_matrix
from ..fields.sampling import apply_affine, grid_points, sample
from ..fields.separable import as_float, interpolate

_MARGIN_MM = 10
_DENSEST_LUNG_HU = -750


@dataclass(frozen=True, eq=False)
class LungScan:
    """The little of a `Thorax` that a network needs, on an axis-aligned grid."""

    grid: Grid
    hu: Tensor
    lungs: Tensor
    field_of_view: Tensor

    @classmethod
    def of(cls, thorax: Thorax) -> LungScan:
        """Crop a thorax to the surroundings of its lungs."""
        box = thorax.grid.box_around(shapes.bounding_box(thorax.lungs, thorax.grid, 3 * _MARGIN_MM))
        return cls(thorax.grid.cropped(box), thorax.hu[box], thorax.lungs[box], thorax.field_of_view[box])

    @property
    def lung_box(self) -> Grid:
        """The grid that covers the lungs, with a margin."""
        return Grid.filling(*shapes.bounding_box(self.lungs, self.grid, _MARGIN_MM), self.grid.spacing)


@dataclass(frozen=True)
class Preprocessing:
    """How scans are cropped, resampled and scaled for MJ-CNN.

    The defaults are the paper's: the lungs' box at 256 x 256 x 96, and -1000 to -200 HU scaled to 0 to 0.2.
    """

    low_hu: float = -1000
    high_hu: float = -200
    top: float = 0.2
    shape: tuple[int, ...] = (256, 256, 96)
    voxel_mm: float | None = None
    """If given, the box is divided into cubes of this size instead of into `shape`."""
    lungs_only: bool = False
    """Show all but the lungs as solid, which hides the skin, the couch and bowel gas."""

    def __post_init__(self) -> None:
        sizes = len(self.shape) == 3 and all(8 <= count <= 512 for count in self.shape)
        if not (
            sizes
            and self.low_hu < self.high_hu
            and self.top > 0
            and (self.voxel_mm is None or 1 <= self.voxel_mm <= 16)
        ):
            raise ValueError(f"no such preprocessing: {self}")

    def scan(self, thorax: Thorax) -> LungScan:
        """Take the part of a thorax that the network needs."""
        return LungScan.of(thorax)

    def grid(self, low: Array, high: Array) -> Grid:
        """Make the network's input grid for the box between two corners."""
        return Grid.filling(low, high, self.voxel_mm or (high - low) / self.shape)

    def scaled(self, hu: Tensor, lungs: Tensor) -> Tensor:
        """Scale HU to the network's range, from 0 to `top`."""
        image = (hu.float() - self.low_hu).div_(self.high_hu - self.low_hu).clamp_(0, 1)
        if self.lungs_only:
            image = torch.maximum(image, as_float(~shapes.dilate(lungs, 2)))
        return image.mul_(self.top)

    def _levelled(self, scan: LungScan) -> Tensor:
        """Scatter lifts cone-beam lung by hundreds of HU, where a `lungs_only` network would take it for solid."""
        if not self.lungs_only:
            return scan.hu
        typical = float(scan.hu[::3, ::3, ::3][scan.lungs[::3, ::3, ::3]].median())
        return scan.hu - max(0, typical - _DENSEST_LUNG_HU)

    def pair(self, fixed: LungScan, moving: LungScan, rigid: Array) -> tuple[Tensor, Tensor, Grid]:
        """Make the network's target, its rigidly aligned source, and their grid.

        The grid holds the lungs of both, as far as the fixed scan goes.
        """
        corners = np.vstack([fixed.lung_box.corners, apply_matrix(np.linalg.inv(rigid), moving.lung_box.corners)])
        grid = self.grid(*fixed.grid.cropped(fixed.grid.box_around(corners)).bounds)
        here, there = (
            torch.stack([self.scaled(self._levelled(scan), scan.lungs), as_float(scan.field_of_view)])
            for scan in (fixed, moving)
        )
        target, target_in_view = interpolate(here, fixed.grid, grid)
        # Sampling through a turn is slow, and needless for a 4D CT.
        if (landing := grid.moved(rigid)).axis_aligned:
            source, source_in_view = interpolate(there, moving.grid, landing)
        else:
            source, source_in_view = sample(there, moving.grid, apply_affine(rigid, grid_points(grid, here.device)))
        # What only one scan saw is shown in both, so that the edge of a field of view is no edge.
        return source.lerp(target, target_in_view), target.lerp(source, source_in_view), grid
