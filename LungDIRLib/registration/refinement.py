"""Deformable registration of the whole thorax: one field for the cavity and one for the wall, joined to slide."""

import numpy as np
from torch import Tensor

from ..fields.fading import fade_out, margins_mm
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


def refine(
    pair: Pair, rigid: Array, *, start: Spline | None = None, guess: Spline | None = None, progress: Progress = silent
) -> Transform:
    """The transform from fixed to moving, whose rigid part is `rigid` and whose displacement grows out of `start`.

    `guess` is a second start for the lungs. It is taken only where the vessels prefer it, so it may be wrong.
    """
    start = start or Spline.zero(pair.device)
    cavity = match_cavity(pair, rigid, start, guess, part_of(progress, 0, 0.6))
    if not pair.has_walls:
        return finished_spline(pair.fixed.grid, rigid, cavity)
    progress("Matching the chest wall", 0.6)
    wall = match_wall(pair, rigid, start)
    progress("Joining the lungs to the chest wall", 0.75)
    grid = _node_grid(pair.fixed.grid, cavity, wall, spacing=_QUIET_NODE_MM if pair.quiet_breath else _NODE_MM)
    share = cavity_share(pair.fixed, pair.moving, rigid, cavity, wall, grid)
    return _finished(rigid, wall.on(grid).lerp_(cavity.on(grid), share), grid)


def finished_spline(region: Grid, rigid: Array, field: Spline) -> Transform:
    grid = _node_grid(region, field)
    return _finished(rigid, field.on(grid), grid)


def _node_grid(region: Grid, *fields: Spline, spacing: float = _NODE_MM) -> Grid:
    """The grid of the stored field: as fine as the size of a file allows, once its margins are added."""
    margins = np.max([margins_mm(field.coefficients) for field in fields], axis=0).sum(1)
    while np.prod((region.spacing * region.shape + margins) / spacing + 3) > _MOST_NODES:
        spacing += 0.05
    return region.resized(spacing)


def _finished(rigid: Array, field: Tensor, grid: Grid) -> Transform:
    """A transform that is one-to-one, and rigid far from the scan."""
    field, grid = fade_out(field, grid)
    return Transform(rigid, unfold(field, grid).cpu().numpy(), grid)
