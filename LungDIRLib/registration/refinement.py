"""Deformable registration of the whole thorax: one field for the cavity and one for the wall, joined to slide."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..anatomy.features import cavity_features
from ..anatomy.lesion_matching import LesionMatch
from ..core import Array, Grid, Progress, Transform, silent
from ..fields.constraints import constrain
from ..fields.fading import fade_beyond, fade_out, margins_mm
from ..fields.parallel import side_by_side
from ..fields.sampling import apply_affine, grid_points, sample
from ..fields.separable import interpolate, shrink
from ..fields.spline import Spline
from ..fields.unfolding import unfold
from ..quality.pair import Pair
from .cavity import CavityMatcher
from .lesions import follow_lesions, lesion_mask, rigid_constraints
from .settings import SolverSettings
from .sliding import cavity_weight
from .solver import Solver
from .wall import match_wall

_MOST_NODES = 2_600_000  # ITK stores 24 bytes a node, and a file must stay under 64 MB
_FIELD_OF_VIEW_VOXEL_MM, _IN_VIEW_FRACTION = 5, 0.3
_NODE_SPACING_STEP_MM = 0.05


def prepare(pair: Pair, settings: SolverSettings) -> None:
    """Compute ahead what `refine` first needs of the scans alone, while something else finds their rigid alignment."""
    for scan in (pair.fixed, pair.moving):
        cavity_features(scan, [level.voxel_mm for level in settings.cavity_levels])
    _ = pair.vessels, pair.outlines, pair.has_walls and (pair.walls, pair.skin)


def refine(
    solver: Solver, *, start: Spline | None = None, guess: Spline | None = None, progress: Progress = silent
) -> tuple[Transform, bool]:
    """Find the deformable transform from fixed to moving, and say whether the coarse search had to run.

    The lungs start from `guess`, the cascade's field, which may be wrong. `start` is a field that the user gave.
    """
    fields, lesions, searched = _match(solver, start, guess, progress)
    progress("Joining the lungs to the chest wall", 0.7)
    return joined(solver, fields, lesions), searched


def _match(
    solver: Solver, start: Spline | None, guess: Spline | None, progress: Progress
) -> tuple[list[Spline], list[LesionMatch], bool]:
    """The cavity's field and any wall's, the lesions, and whether the coarse search ran."""
    pair, rigid = solver.pair, solver.rigid
    progress("Matching the lungs and the chest wall", 0)
    matcher = CavityMatcher(solver)

    def roughly() -> tuple[Spline, bool]:
        _ = pair.fixed.lesions, pair.moving.lesions  # found now, while the wall is being matched
        return matcher.rough(start, guess)

    rough, walls = side_by_side(roughly, lambda: wall_fields(solver, start))
    cavity, searched = rough
    for scan in (pair.moving,) if solver.settings.one_session else (pair.fixed, pair.moving):
        scan.features.clear()  # they take more memory than the scans
    progress("Following lesions", 0.35)
    lesions = follow_lesions(pair, rigid, [cavity, *walls]) if solver.settings.lesion_search else []
    cavity = matcher.fine(cavity, lesion_mask(lesions, rigid, cavity, pair.outlines.grid))
    return [cavity, *walls], lesions, searched


def wall_fields(solver: Solver, start: Spline | None = None) -> list[Spline]:
    """Match the chest wall, and give its field in a list, which is empty if a scan has no wall."""
    return [match_wall(solver, start or Spline.zero(solver.pair.device))] if solver.pair.has_walls else []


def joined(solver: Solver, fields: Sequence[Spline], lesions: Sequence[LesionMatch] = ()) -> Transform:
    """Join the cavity's field and, if there is one, the wall's into one transform. The lesions move rigidly in it."""
    pair, rigid = solver.pair, solver.rigid
    grid = _node_grid(pair.fixed.grid, fields, solver.settings.node_spacing_mm)
    field, weight = fields[0].on(grid), None
    if fields[1:]:
        weight = cavity_weight(pair, rigid, fields[0], fields[1], grid)
        field = fields[1].on(grid).lerp_(field, weight)
    constraints = rigid_constraints(lesions, rigid, fields)
    return _finished(pair, rigid, constrain(field, grid, rigid, constraints, weight), grid)


def _node_grid(region: Grid, fields: Sequence[Spline], spacing: float) -> Grid:
    """The grid of the stored field: as fine as the size of a file allows, once its margins are added."""
    margins = np.max([margins_mm(field.coefficients) for field in fields], axis=0).sum(1)
    while np.prod((region.spacing * region.shape + margins) / spacing + 3) > _MOST_NODES:
        spacing += _NODE_SPACING_STEP_MM
    return region.resized(spacing)


def _finished(pair: Pair, rigid: Array, field: Tensor, grid: Grid) -> Transform:
    """A transform that is one-to-one, and rigid far from what both scans saw. There the field is only extrapolated."""
    fixed, moving, coarse = pair.fixed, pair.moving, grid.resized(_FIELD_OF_VIEW_VOXEL_MM)
    points, moving_coarse = grid_points(coarse, pair.device), moving.grid.resized(_FIELD_OF_VIEW_VOXEL_MM)
    # Tissue that merely breathes out of the moving scan keeps its motion, so it is asked about at rest too.
    places = apply_affine(rigid, torch.stack([points, points + interpolate(field, grid, coarse)], 1))
    there = sample(shrink(moving.field_of_view, moving.grid, moving_coarse), moving_coarse, places, "zeros").amax(0)
    kept = torch.minimum(shrink(fixed.field_of_view, fixed.grid, coarse), there) > _IN_VIEW_FRACTION
    return one_to_one(rigid, fade_beyond(field, grid, kept, coarse), grid)


def one_to_one(rigid: Array, field: Tensor, grid: Grid) -> Transform:
    """Make a transform of a field, with its folds removed, and faded to nothing around its grid."""
    field, grid = fade_out(field, grid)
    return Transform(rigid, unfold(field, grid).cpu().numpy(), grid)
