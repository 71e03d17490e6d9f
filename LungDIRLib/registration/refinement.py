"""Deformable registration of the whole thorax: one field for the cavity, one for the wall, joined so that they slide."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..anatomy.features import Features, cavity_features, wall_features
from ..anatomy.thorax import Thorax
from ..fields.fading import fade_out, margins_mm
from ..fields.spline import Spline
from ..fields.unfolding import unfold
from ..geometry import Array, Grid, Transform
from ..progress import Progress, part_of, silent
from .sliding import cavity_share
from .solver import Level, solve_level

_CAVITY_LEVELS = (
    Level(voxel_mm=12, cell_mm=24, steps=8, stiffness=0.3),
    Level(voxel_mm=8, cell_mm=16, steps=8, stiffness=0.3),
    Level(voxel_mm=5, cell_mm=10, steps=6, stiffness=0.3),
    Level(voxel_mm=3.2, cell_mm=6.4, steps=6, stiffness=0.25),
    Level(voxel_mm=2, cell_mm=6, steps=5, stiffness=0.2),
)
_WALL_LEVELS = (
    Level(voxel_mm=12, cell_mm=30, steps=8, stiffness=0.6),
    Level(voxel_mm=7, cell_mm=18, steps=6, stiffness=0.6),
    Level(voxel_mm=4, cell_mm=12, steps=4, stiffness=0.5),
)
_NODE_MM = 2.5
_MOST_NODES = 2_600_000  # ITK stores 24 bytes a node, and a file must stay under 64 MB


def refine(
    fixed: Thorax, moving: Thorax, rigid: Array, *, start: Spline | None = None, progress: Progress = silent
) -> Transform:
    """The transform from fixed to moving, whose rigid part is `rigid` and whose displacement grows out of `start`."""
    start = start or Spline.zero(fixed.hu.device)
    lung_progress = part_of(progress, 0, 0.65)
    cavity = _match(fixed, moving, rigid, start, cavity_features, _CAVITY_LEVELS, "Matching the lungs", lung_progress)
    if not (fixed.has_wall and moving.has_wall):
        grid = node_grid(fixed.grid, cavity)
        return finished(rigid, cavity.on(grid), grid)
    wall_progress = part_of(progress, 0.65, 0.8)
    wall = _match(fixed, moving, rigid, start, wall_features, _WALL_LEVELS, "Matching the chest wall", wall_progress)
    progress("Joining the lungs to the chest wall", 0.8)
    grid = node_grid(fixed.grid, cavity, wall)
    share = cavity_share(fixed, moving, rigid, cavity, wall, grid)
    return finished(rigid, wall.on(grid).lerp_(cavity.on(grid), share), grid)


def _match(
    fixed: Thorax,
    moving: Thorax,
    rigid: Array,
    field: Spline,
    features: Callable[[Thorax, Sequence[float]], list[Features]],
    levels: Sequence[Level],
    stage: str,
    progress: Progress,
) -> Spline:
    progress(stage, 0)
    voxels = [level.voxel_mm for level in levels]
    work = np.cumsum([level.steps / level.voxel_mm**2 for level in levels])
    coarseness = max(1, fixed.scan_voxel_mm / 2, moving.scan_voxel_mm / 2)  # interpolated voxels add no information
    for level, done, target, source in zip(
        levels, work, features(fixed, voxels), features(moving, voxels), strict=True
    ):
        field = solve_level(target, source, rigid, field, replace(level, stiffness=coarseness * level.stiffness))
        progress(stage, float(done / work[-1]))
    return field


def node_grid(region: Grid, *fields: Spline) -> Grid:
    """The grid of the stored field: as fine as the size of a file allows, once its margins are added."""
    margins = np.max([margins_mm(field.coefficients) for field in fields], axis=0).sum(1)
    spacing = _NODE_MM
    while np.prod((region.spacing * region.shape + margins) / spacing + 3) > _MOST_NODES:
        spacing += 0.05
    return region.resized(spacing)


def finished(rigid: Array, field: Tensor, grid: Grid) -> Transform:
    """A transform that is one-to-one, and rigid far from the scan."""
    field, grid = fade_out(field, grid)
    return Transform(rigid, unfold(field, grid).cpu().numpy(), grid)
