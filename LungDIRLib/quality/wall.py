"""Where the chest wall, the shoulders or the skin do not match."""

from torch import Tensor

from ..anatomy import shapes
from ..fields.separable import shrink
from .match import Match
from .pair import Pair

_CLEAN_MISMATCH = 0.03  # one less the correlation of two diagnostic scans that match
_DROP_PER_MISMATCH = 2.0


def noisiness(match: Match) -> float:
    """How many times worse than clean scans the best-matched parts agree; at least 1."""
    return max(1, (1 - _typical(match)) / _CLEAN_MISMATCH)


def unmatched_wall(pair: Pair, match: Match, drop: float) -> Tensor:
    """On `match.grid`: where the correlation is lower than is typical by `drop`, and by more than noise explains.

    Beside the abdomen it is not judged, since there the mask of the wall holds organs that slide.
    """
    fixed, typical = pair.fixed, _typical(match)
    low, high = shapes.bounding_box(fixed.lungs, fixed.grid)
    above = shapes.axis_positions(match.grid, pair.device)[2] > low[2] + (high[2] - low[2]) / 3
    apart = ~shapes.dilate(shrink(fixed.cavity, fixed.grid, match.grid) > 0.3)
    poor = match.local < typical - drop - _DROP_PER_MISMATCH * (1 - typical)
    return poor & (match.weight > 0) & above & apart


def _typical(match: Match) -> float:
    """The local correlation that a wrong shoulder does not lower."""
    judged = match.local[match.weight > 0]
    return float(judged.quantile(0.7)) if len(judged) else 0.0
