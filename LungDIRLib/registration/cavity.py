"""Matching the chest cavity, from coarse to fine."""

import torch
from torch import Tensor

from ..anatomy.features import cavity_features
from ..fields.jacobian import dot
from ..fields.separable import blur, interpolate
from ..fields.spline import Spline
from ..quality.match import Match
from .solver import Mask, Solver

_STILL_MM = 2.5  # a shorter guess is the network's noise, which would stay where there is nothing to match
_POOR_MATCH = 0.5
_POOR_ABOVE_LOST_PERCENT, _LOST_PERCENT_BY_NOISE = 3.0, 5.0
# So little is poor only if the solver disagrees with the cascade, or the breath is deep.
_DOUBTED_ABOVE_LOST_PERCENT = 0.5
_DISAGREEMENT_MM, _DEEP_BREATH_MM, _DOUBTED_FRACTION = 7.5, 35.0, 0.02
_RETRY_ABOVE_LOST_PERCENT, _SUSPECT_FRACTION = 1.5, 0.06
_NEIGHBOURHOOD_MM = 12
_LEAST_GAIN, _FULL_GAIN = 0.02, 0.07  # in local correlation, for which a rival field starts to be taken, and wholly is
_SAME_LEVEL_FRACTION = 0.7  # levels whose voxels are so alike in volume count as one


class CavityMatcher:
    """Finds the field of the lungs, mediastinum and upper abdomen: first roughly, and then finely."""

    def __init__(self, solver: Solver) -> None:
        self._pair, self._rigid = solver.pair, solver.rigid
        stages, count = (
            solver.stages(cavity_features, solver.settings.cavity_levels),
            len(solver.settings.search_levels),
        )
        self._search, self._middle, self._fine = stages[:count], stages[count], stages[count + 1 :]
        voxels_ml = [stage.fixed.grid.voxel_ml for stage in self._fine]
        if solver.settings.one_session and voxels_ml[-1] > _SAME_LEVEL_FRACTION * voxels_ml[0]:
            self._fine = self._fine[-1:]  # on a coarse scan they are all but the same

    def rough(self, start: Spline | None, guess: Spline | None) -> tuple[Spline, bool]:
        """Find the field to within about a millimetre, and say whether the coarse search ran.

        `guess` is the cascade's, and may be wrong. The search runs where there is none, where its vessels match poorly,
        and from a `start` that the user gave.
        """
        guessed = None
        if guess is not None:
            if guess.on(self._search[0].fixed.grid).abs().max() < _STILL_MM:
                guess = Spline.zero(self._pair.device)
            guessed = self._at_middle(guess)
            if start is None and not _is_poor(guess, *guessed):
                return guessed[0], False
        start = start or Spline.zero(self._pair.device)
        field, match = self._at_middle(self._searched(start))
        if guessed is not None:
            field = _better_of(field, match, *guessed)
            match = self._vessel_match(field)
        if match.lost_percent > _RETRY_ABOVE_LOST_PERCENT:
            # The outline may have misled, as that of an effusion does: let the lung that did match lead instead.
            suspect = blur(match.lost, match.grid, _NEIGHBOURHOOD_MM) > _SUSPECT_FRACTION, match.grid
            retry = self._searched(start, suspect)
            field = _better_of(field, match, *self._at_middle(retry, self._changed(retry)))
        return field, True

    def fine(self, field: Spline, lesions: Tensor) -> Spline:
        """Refine a field at the fine levels, ignoring what changed between the scans, and `lesions`.

        `lesions` is a mask on the grid of the pair's outlines.
        """
        changed, grid = self._changed(field)
        for stage in self._fine:
            field = stage.solve(field, (changed | lesions, grid))
        return field

    def _searched(self, field: Spline, ignored: Mask | None = None) -> Spline:
        for stage in self._search:
            field = stage.solve(field, ignored)
        return field

    def _at_middle(self, field: Spline, ignored: Mask | None = None) -> tuple[Spline, Match]:
        field = self._middle.solve(field, ignored)
        return field, self._vessel_match(field)

    def _vessel_match(self, field: Spline) -> Match:
        return self._pair.vessels(field.mapped_points(self._rigid, self._pair.vessels.grid))

    def _changed(self, field: Spline) -> Mask:
        outlines = self._pair.outlines
        return outlines(field.mapped_points(self._rigid, outlines.grid)).changed(), outlines.grid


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
    gain, support = blur(
        torch.stack([weight * (rival_match.local - match.local), weight]), match.grid, _NEIGHBOURHOOD_MM
    )
    rival_weight = interpolate(
        (gain / (support + 1e-4) - _LEAST_GAIN).div_(_FULL_GAIN - _LEAST_GAIN).clamp_(0, 1), match.grid, field.grid
    )
    return Spline(field.coefficients.lerp(rival.coefficients, rival_weight), field.grid)
