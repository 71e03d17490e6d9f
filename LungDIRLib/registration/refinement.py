"""Deformable registration of the whole thorax: one field for the cavity and one for the wall, joined to slide."""

import numpy as np
import torch
from torch import Tensor

from ..fields.fading import fade_beyond, fade_out, margins_mm
from ..fields.sampling import grid_points, move, sample
from ..fields.separable import interpolate, shrink
from ..fields.spline import Spline
from ..fields.unfolding import unfold
from ..geometry import Array, Grid, Transform
from ..progress import Progress, part_of, silent
from ..quality.pair import Pair
from .regions import match_cavity
from .sliding import cavity_share
from .wall import match_wall

_NODE_MM, _QUIET_NODE_MM = 2.5, 2.95  # a quiet breath slips less, and a 4D CT has ten fields
_MOST_NODES = 2_600_000  # ITK stores 24 bytes a node, and a file must stay under 64 MB
_SEEN_VOXEL_MM, _SEEN_ABOVE = 5, 0.3


def refine(
    pair: Pair, rigid: Array, *, start: Spline | None = None, guess: Spline | None = None, progress: Progress = silent
) -> Transform:
    """The transform from fixed to moving, whose rigid part is `rigid` and whose displacement grows out of `start`.

    `guess` is a second start for the lungs. It is taken only where the vessels prefer it, so it may be wrong.
    """
    start = start or Spline.zero(pair.device)
    cavity = match_cavity(pair, rigid, start, guess, part_of(progress, 0, 0.6))
    if not pair.has_walls:
        return finished_spline(pair, rigid, cavity)
    progress("Matching the chest wall", 0.6)
    wall = match_wall(pair, rigid, start)
    progress("Joining the lungs to the chest wall", 0.75)
    grid = _node_grid(pair.fixed.grid, cavity, wall, spacing=_QUIET_NODE_MM if pair.quiet_breath else _NODE_MM)
    share = cavity_share(pair.fixed, pair.moving, rigid, cavity, wall, grid)
    return _finished(pair, rigid, wall.on(grid).lerp_(cavity.on(grid), share), grid)


def finished_spline(pair: Pair, rigid: Array, field: Spline) -> Transform:
    grid = _node_grid(pair.fixed.grid, field)
    return _finished(pair, rigid, field.on(grid), grid)


def _node_grid(region: Grid, *fields: Spline, spacing: float = _NODE_MM) -> Grid:
    """The grid of the stored field: as fine as the size of a file allows, once its margins are added."""
    margins = np.max([margins_mm(field.coefficients) for field in fields], axis=0).sum(1)
    while np.prod((region.spacing * region.shape + margins) / spacing + 3) > _MOST_NODES:
        spacing += 0.05
    return region.resized(spacing)


def _finished(pair: Pair, rigid: Array, field: Tensor, grid: Grid) -> Transform:
    """A transform that is one-to-one, and rigid far from what both scans saw. There the field is only extrapolated."""
    fixed, moving, coarse = pair.fixed, pair.moving, grid.resized(_SEEN_VOXEL_MM)
    points, moving_coarse = grid_points(coarse, pair.device), moving.grid.resized(_SEEN_VOXEL_MM)
    # Tissue that merely breathes out of the moving scan keeps its motion, so it is asked about at rest too.
    places = move(rigid, torch.stack([points, points + interpolate(field, grid, coarse)], 1))
    there = sample(shrink(moving.seen, moving.grid, moving_coarse), moving_coarse, places, "zeros").amax(0)
    kept = torch.minimum(shrink(fixed.seen, fixed.grid, coarse), there) > _SEEN_ABOVE
    return one_to_one(rigid, fade_beyond(field, grid, kept, coarse), grid)


def one_to_one(rigid: Array, field: Tensor, grid: Grid) -> Transform:
    """The field without folds, and faded to nothing around its grid."""
    field, grid = fade_out(field, grid)
    return Transform(rigid, unfold(field, grid).cpu().numpy(), grid)
