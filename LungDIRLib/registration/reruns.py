"""Second opinions on a transform, whichever method or system made it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..anatomy.features import cavity_features, wall_features
from ..core import Grid, Progress, Transform, silent
from ..fields.sampling import grid_points, mapped_points
from ..fields.separable import blur, shrink
from ..fields.spline import Spline
from ..quality.pair import Pair
from .refinement import refine
from .rigid import align_rigidly
from .settings import DEFAULT_SETTINGS, Level
from .solver import Solver

_REVERSE = replace(
    DEFAULT_SETTINGS,
    middle_level=Level(5, 10, 6, 0.3),
    fine_levels=(Level(3, 6.4, 7, 0.2),),
    wall_levels=(Level(12, 30, 8, 0.6), Level(7, 18, 6, 0.6), Level(4.2, 14, 4, 0.6)),
    step_factor=0.7,
    node_spacing_mm=3.5,
)
"""Coarser than the default, since a second opinion need only be good to about half a millimetre."""
_LOOSE_CAVITY = (Level(3.2, 6.4, 4, 0.1), Level(2, 5, 3, 0.07))
_LOOSE_WALL = (Level(3.2, 9, 3, 0.2),)
_CONTINUED_SPACING_MM, _CONTINUED_BLUR_MM = 6, 10
_OWN_SIDE_POWER = 4  # leaves out the voxels that the slip runs through
_CONTINUED_WEIGHT = 0.02  # of the blurred motion, which so counts only beyond the region


def register_in_reverse(pair: Pair, progress: Progress = silent) -> Transform:
    """Register from moving to fixed from scratch, knowing nothing of the transform that the result will judge."""
    solver = Solver(Pair(pair.moving, pair.fixed), align_rigidly(pair.moving, pair.fixed), _REVERSE)
    return refine(solver, progress=progress)[0]


def loosened(pair: Pair, transform: Transform, grid: Grid) -> Tensor:
    """Measure how far the images pull on from `transform` once tissue is a third as stiff, as vectors on `grid`."""
    solver, fixed = Solver(pair, transform.rigid), pair.fixed
    unturned = Transform(np.eye(4), transform.displacement, transform.grid)
    field = mapped_points(unturned, grid, pair.device).sub_(grid_points(grid, pair.device))
    cavity = shrink(fixed.cavity, fixed.grid, grid)
    regions = [(cavity, cavity_features, _LOOSE_CAVITY), (1 - cavity, wall_features, _LOOSE_WALL)]
    answers = [
        solver.solve(features, levels, _continued(field, weight**_OWN_SIDE_POWER, grid)).on(grid)
        for weight, features, levels in regions[: 1 + pair.has_walls]
    ]
    return torch.where(cavity > 0.5, answers[0], answers[-1]).sub_(field)


def _continued(field: Tensor, weight: Tensor, grid: Grid) -> Spline:
    """One side's motion, carried on across the slip."""
    controls = grid.resized(_CONTINUED_SPACING_MM)
    near = shrink(torch.cat([field * weight, weight[None]]), grid, controls)
    sums = near + _CONTINUED_WEIGHT * blur(near, controls, _CONTINUED_BLUR_MM)
    return Spline((sums[:3] + 1e-5 * shrink(field, grid, controls)) / (sums[3] + 1e-5), controls)
