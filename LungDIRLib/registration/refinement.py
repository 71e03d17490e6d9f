"""Deformable registration of the whole thorax: one field for the cavity and one for the wall, joined to slide."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..anatomy.lesion_matching import LesionMatch
from ..fields.constraints import constrain
from ..fields.fading import fade_beyond, fade_out, margins_mm
from ..fields.sampling import grid_points, move, sample
from ..fields.separable import interpolate, shrink
from ..fields.spline import Spline
from ..fields.unfolding import unfold
from ..geometry import Array, Grid, Transform
from ..progress import Progress, silent
from ..quality.pair import Pair
from .cavity import CavityMatcher
from .lesions import follow_lesions, lesion_mask, rigid_constraints
from .sliding import cavity_share
from .wall import match_wall

_NODE_MM, _QUIET_NODE_MM = 2.5, 2.95  # a quiet breath slips less, and a 4D CT has ten fields
_MOST_NODES = 2_600_000  # ITK stores 24 bytes a node, and a file must stay under 64 MB
_SEEN_VOXEL_MM, _SEEN_ABOVE = 5, 0.3


def refine(
    pair: Pair, rigid: Array, *, start: Spline | None = None, guess: Spline | None = None, progress: Progress = silent
) -> tuple[Transform, bool]:
    """The transform from fixed to moving, whose rigid part is `rigid`; and whether the coarse search had to run.

    The lungs start from `guess`, the cascade's field, which may be wrong. `start` is a field that the user gave.
    """
    progress("Matching the chest wall", 0)
    walls = wall_fields(pair, rigid, start)
    progress("Matching the lungs", 0.15)
    matcher = CavityMatcher(pair, rigid)
    cavity, searched = matcher.rough(start, guess)
    progress("Following lesions", 0.35)
    lesions = follow_lesions(pair, rigid, [cavity, *walls])
    progress("Matching the lungs", 0.4)
    cavity = matcher.fine(cavity, lesion_mask(lesions, rigid, cavity, pair.outlines.grid))
    progress("Joining the lungs to the chest wall", 0.75)
    return joined(pair, rigid, [cavity, *walls], lesions), searched


def wall_fields(pair: Pair, rigid: Array, start: Spline | None = None) -> list[Spline]:
    """The chest wall's field, or none if a scan has no wall."""
    return [match_wall(pair, rigid, start or Spline.zero(pair.device))] if pair.has_walls else []


def joined(pair: Pair, rigid: Array, fields: Sequence[Spline], lesions: Sequence[LesionMatch] = ()) -> Transform:
    """One transform from the cavity's field and, if there is one, the wall's."""
    grid = _node_grid(pair.fixed.grid, *fields, spacing=_QUIET_NODE_MM if pair.quiet_breath else _NODE_MM)
    cavity, *walls = fields
    field, share = cavity.on(grid), None
    for wall in walls:
        share = cavity_share(pair.fixed, pair.moving, rigid, cavity, wall, grid)
        field = wall.on(grid).lerp_(field, share)
    return _finished(pair, rigid, constrain(field, grid, rigid, rigid_constraints(lesions, rigid, fields), share), grid)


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
