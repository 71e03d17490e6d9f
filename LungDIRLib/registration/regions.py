"""Matching the chest cavity, from coarse to fine."""

import torch

from ..anatomy.features import cavity_features
from ..fields.separable import blur, interpolate
from ..fields.spline import Spline
from ..geometry import Array
from ..progress import Progress
from ..quality.match import Match
from ..quality.pair import Pair
from .solver import Level, Mask, stages

_CAVITY_LEVELS = (
    Level(voxel_mm=12, cell_mm=24, steps=8, stiffness=0.3),
    Level(voxel_mm=8, cell_mm=16, steps=8, stiffness=0.3),
    Level(voxel_mm=5, cell_mm=10, steps=6, stiffness=0.3),
    Level(voxel_mm=3.2, cell_mm=6.4, steps=5, stiffness=0.25),
    Level(voxel_mm=2, cell_mm=6, steps=6, stiffness=0.2),
)
_RETRY_ABOVE_PERCENT = 1.5


def match_cavity(pair: Pair, rigid: Array, start: Spline, guess: Spline | None, progress: Progress) -> Spline:
    def vessel_match(field: Spline) -> Match:
        return pair.vessels(field.landing(rigid, pair.vessels.grid))

    def changed(field: Spline) -> Mask:
        return pair.outlines(field.landing(rigid, pair.outlines.grid)).changed(), pair.outlines.grid

    progress("Matching the lungs", 0)
    coarsest, coarse, middle, fine, finest = stages(pair, rigid, cavity_features, _CAVITY_LEVELS)
    field = middle.solve(coarse.solve(coarsest.solve(start)))
    match = vessel_match(field)
    if guess is not None:
        rival = middle.solve(guess, changed(guess))
        field = _better_of(field, match, rival, vessel_match(rival))
        match = vessel_match(field)
    if match.lost_percent > _RETRY_ABOVE_PERCENT:
        # The outline may have misled, as that of an effusion does: let the lung that did match lead instead.
        suspect = blur(match.lost, match.grid, 12) > 0.06, match.grid
        retry = coarse.solve(coarsest.solve(start, suspect), suspect)
        retry = middle.solve(retry, changed(retry))
        field = _better_of(field, match, retry, vessel_match(retry))
    ignored = changed(field)
    last = [(fine, 0.4), (finest, 0.6)]
    if pair.quiet_breath and finest.fixed.grid.voxel_ml > 0.7 * fine.fixed.grid.voxel_ml:
        del last[0]  # on a coarse scan the two are all but the same
    for stage, done in last:
        progress("Matching the lungs", done)
        field = stage.solve(field, ignored)
    return field


def _better_of(field: Spline, match: Match, rival: Spline, rival_match: Match) -> Spline:
    """`field`, except where the vessels clearly prefer `rival`. Both have the same control points."""
    weight = torch.minimum(match.weight, rival_match.weight)
    gain, support = blur(torch.stack([weight * (rival_match.local - match.local), weight]), match.grid, 12)
    share = interpolate((gain / (support + 1e-4) - 0.02).div_(0.05).clamp_(0, 1), match.grid, field.grid)
    return Spline(field.coefficients.lerp(rival.coefficients, share), field.grid)
