"""Matching the chest cavity, from coarse to fine."""

import torch
from torch import Tensor

from ..anatomy.features import cavity_features
from ..fields.jacobian import dot
from ..fields.separable import blur, interpolate
from ..fields.spline import Spline
from ..geometry import Array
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
_STILL_MM = 2.5  # a shorter guess is the network's noise, which would stay where there is nothing to match
_POOR_MATCH = 0.5
_POOR_ABOVE_LOST_PERCENT, _LOST_PERCENT_BY_NOISE = 3.0, 5.0
_DOUBTED_ABOVE_LOST_PERCENT = (
    0.5  # so little is poor only if the solver disagrees with the cascade, or the breath is deep
)
_DISAGREEMENT_MM, _DEEP_BREATH_MM, _DOUBTED_FRACTION = 5.0, 35.0, 0.02
_RETRY_ABOVE_LOST_PERCENT = 1.5


class CavityMatcher:
    """Finds the field of the lungs, mediastinum and upper abdomen: first roughly, and then finely."""

    def __init__(self, pair: Pair, rigid: Array) -> None:
        self._pair, self._rigid = pair, rigid
        self._coarsest, self._coarse, self._middle, *self._fine = stages(pair, rigid, cavity_features, _CAVITY_LEVELS)
        if pair.quiet_breath and self._fine[1].fixed.grid.voxel_ml > 0.7 * self._fine[0].fixed.grid.voxel_ml:
            del self._fine[0]  # on a coarse scan the two are all but the same

    def rough(self, start: Spline | None, guess: Spline | None) -> tuple[Spline, bool]:
        """The field to within about a millimetre, and whether the coarse search ran.

        `guess` is the cascade's, and may be wrong. The search runs where there is none, where its vessels match poorly,
        and from a `start` that the user gave.
        """
        guessed = None
        if guess is not None:
            if guess.on(self._coarsest.fixed.grid).abs().max() < _STILL_MM:
                guess = Spline.zero(self._pair.device)
            guessed = self._at_middle(guess)
            if start is None and not _is_poor(guess, *guessed):
                return guessed[0], False
        start = start or Spline.zero(self._pair.device)
        field, match = self._at_middle(self._coarse.solve(self._coarsest.solve(start)))
        if guessed is not None:
            field = _better_of(field, match, *guessed)
            match = self._vessel_match(field)
        if match.lost_percent > _RETRY_ABOVE_LOST_PERCENT:
            # The outline may have misled, as that of an effusion does: let the lung that did match lead instead.
            suspect = blur(match.lost, match.grid, 12) > 0.06, match.grid
            retry = self._coarse.solve(self._coarsest.solve(start, suspect), suspect)
            field = _better_of(field, match, *self._at_middle(retry, self._changed(retry)))
        return field, True

    def fine(self, field: Spline, lesions: Tensor) -> Spline:
        """Without what changed between the scans, nor `lesions`, a mask on the grid of the pair's outlines."""
        changed, grid = self._changed(field)
        for stage in self._fine:
            field = stage.solve(field, (changed | lesions, grid))
        return field

    def _at_middle(self, field: Spline, ignored: Mask | None = None) -> tuple[Spline, Match]:
        field = self._middle.solve(field, ignored)
        return field, self._vessel_match(field)

    def _vessel_match(self, field: Spline) -> Match:
        return self._pair.vessels(field.landing(self._rigid, self._pair.vessels.grid))

    def _changed(self, field: Spline) -> Mask:
        outlines = self._pair.outlines
        return outlines(field.landing(self._rigid, outlines.grid)).changed(), outlines.grid


def _is_poor(guess: Spline, field: Spline, match: Match) -> bool:
    """Whether the cascade's guess, which the solver improved to `field`, may have lost part of the lung."""
    guessed = guess.on(match.grid)
    change = field.on(match.grid).sub_(guessed)
    doubted = (dot(change, change) > _DISAGREEMENT_MM**2) | (dot(guessed, guessed) > _DEEP_BREATH_MM**2)
    allowed = _POOR_ABOVE_LOST_PERCENT + _LOST_PERCENT_BY_NOISE * (1 - match.overall)
    if (match.weight * doubted).sum() > _DOUBTED_FRACTION * match.weight.sum():
        allowed = _DOUBTED_ABOVE_LOST_PERCENT
    return not (match.overall >= _POOR_MATCH and match.lost_percent <= allowed)


def _better_of(field: Spline, match: Match, rival: Spline, rival_match: Match) -> Spline:
    """`field`, except where the vessels clearly prefer `rival`. Both have the same control points."""
    weight = torch.minimum(match.weight, rival_match.weight)
    gain, support = blur(torch.stack([weight * (rival_match.local - match.local), weight]), match.grid, 12)
    share = interpolate((gain / (support + 1e-4) - 0.02).div_(0.05).clamp_(0, 1), match.grid, field.grid)
    return Spline(field.coefficients.lerp(rival.coefficients, share), field.grid)
