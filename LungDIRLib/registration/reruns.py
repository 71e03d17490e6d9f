"""Second opinions on a transform, whichever method or system made it."""

import numpy as np
import torch
from torch import Tensor

from ..anatomy.features import cavity_features, wall_features
from ..fields.sampling import grid_points, mapped_points
from ..fields.separable import blur, shrink
from ..fields.spline import Spline
from ..geometry import Grid, Transform
from ..progress import Progress, silent
from ..quality.pair import Pair
from .refinement import refine
from .rigid import align_rigidly
from .solver import Level, solve_level

_LOOSE_CAVITY = (
    Level(voxel_mm=3.2, cell_mm=6.4, steps=4, stiffness=0.1),
    Level(voxel_mm=2, cell_mm=5, steps=5, stiffness=0.07),
)
_LOOSE_WALL = (Level(voxel_mm=3, cell_mm=9, steps=4, stiffness=0.2),)


def register_in_reverse(pair: Pair, progress: Progress = silent) -> Transform:
    """From moving to fixed, by refinement from scratch: it knows nothing of the transform that it will judge."""
    return refine(Pair(pair.moving, pair.fixed), align_rigidly(pair.moving, pair.fixed), progress=progress)[0]


def loosened(pair: Pair, transform: Transform, grid: Grid) -> Tensor:
    """How far, as vectors on `grid`, the images pull each point on from `transform` once tissue is a third as stiff."""
    rigid, fixed = transform.rigid, pair.fixed
    unturned = Transform(np.eye(4), transform.displacement, transform.grid)
    field = mapped_points(unturned, grid, pair.device).sub_(grid_points(grid, pair.device))
    cavity = shrink(fixed.cavity, fixed.grid, grid)
    regions = [(cavity, cavity_features, _LOOSE_CAVITY), (1 - cavity, wall_features, _LOOSE_WALL)]
    coarseness, answers = max(fixed.coarseness, pair.moving.coarseness), []
    for share, features, levels in regions[: 1 + pair.has_walls]:
        spline = _continued(field, share**4, grid)
        voxels = [level.voxel_mm for level in levels]
        for level, target, source in zip(levels, features(fixed, voxels), features(pair.moving, voxels), strict=True):
            stiffer = Level(level.voxel_mm, level.cell_mm, level.steps, coarseness * level.stiffness)
            spline = solve_level(target, source, rigid, spline, stiffer)
        answers.append(spline.on(grid))
    return torch.where(cavity > 0.5, answers[0], answers[-1]).sub_(field)


def _continued(field: Tensor, weight: Tensor, grid: Grid) -> Spline:
    """One side's motion, carried on across the slip."""
    cells = grid.resized(6)
    near = shrink(torch.cat([field * weight, weight[None]]), grid, cells)
    sums = near + 0.02 * blur(near, cells, 10)
    return Spline((sums[:3] + 1e-5 * shrink(field, grid, cells)) / (sums[3] + 1e-5), cells)
