"""Where not to trust a transform, whichever method or system made it."""

import numpy as np
import torch
from torch import Tensor

from ..core import Array, Grid, Progress, Transform, Volume, silent
from ..fields.inversion import invert
from ..fields.parallel import side_by_side
from ..fields.sampling import apply_affine, apply_linear, grid_points, mapped_points, warp
from ..quality.error_map import UNMATCHED_MM, ErrorMap
from ..quality.estimation import estimate
from ..quality.evidence import image_evidence, rerun_evidence, round_trip
from ..quality.pair import Pair
from .guidance.following import second_opinion
from .guidance.guides import NO_GUIDES, Guides
from .reruns import loosened, register_in_reverse
from .solver import Solver

_MAP_VOXEL_MM = 3.0
_GUIDED_MM = 0.1


@torch.no_grad()
def map_errors(pair: Pair, transform: Transform, progress: Progress = silent, guides: Guides = NO_GUIDES) -> ErrorMap:
    """Estimate the error of a transform at each place, from second opinions and from how well the images match.

    The second opinions follow the `guides` too, or they would take every correction for an error.
    """
    grid = pair.fixed.grid.resized(_MAP_VOXEL_MM)
    progress("Registering in reverse", 0)

    def in_reverse() -> tuple[Transform, Transform]:
        reverse = register_in_reverse(pair, lambda _, done: progress("Registering in reverse", 0.6 * done))
        return reverse, invert(reverse, pair.device)

    (reverse, rival), (pull, signs) = side_by_side(
        in_reverse, lambda: (loosened(pair, transform, grid), image_evidence(pair, transform, grid))
    )
    progress("Mapping the error", 0.8)
    inconsistency = round_trip(transform, reverse, grid, pair.device)
    if guides.points or guides.contours or guides.rigid:
        here, there = (mapped_points(each, grid, pair.device) for each in (transform, rival))
        rival, loose = (
            _guided(pair, transform.rigid, landed, grid, reverse, guides)
            for landed in (there, here + apply_linear(transform.rigid, pull))
        )
        pull = apply_linear(transform.rigid.T, mapped_points(loose, grid, pair.device) - here)
        guided = mapped_points(rival, grid, pair.device)
        moved = (guided - there).norm(dim=0) > _GUIDED_MM
        inconsistency = inconsistency.minimum((guided - here).norm(dim=0)).where(moved, inconsistency)
    return estimate(pair, transform, rerun_evidence(pair, transform, rival, pull, grid) | signs, inconsistency, grid)


def _guided(pair: Pair, rigid: Array, landed: Tensor, grid: Grid, inverse: Transform, guides: Guides) -> Transform:
    """A second opinion, given by where it takes the voxels of `grid`, once it follows the guides."""
    field = apply_affine(np.linalg.inv(rigid), landed).sub_(grid_points(grid, pair.device))
    return second_opinion(Solver(pair, rigid), Transform(rigid, field.cpu().numpy(), grid), inverse, guides)


def evidence_for(pair: Pair, transform: Transform, rival: Transform) -> tuple[dict[str, Tensor], Grid]:
    """Gather what the error model reads, and its grid. `rival` is the inverse of the reverse registration."""
    grid = pair.fixed.grid.resized(_MAP_VOXEL_MM)
    reruns = rerun_evidence(pair, transform, rival, loosened(pair, transform, grid), grid)
    return reruns | image_evidence(pair, transform, grid), grid


def on_scan(error_map: ErrorMap, grid: Grid) -> Volume:
    """Resample the expected error to the fixed image's grid. Slices beyond the registered chest are unmatched."""
    expected, (low, high) = error_map.expected, error_map.expected.grid.bounds
    beyond = np.array([low[2] - grid.bounds[0][2], grid.bounds[1][2] - high[2]]) / expected.grid.spacing[2]
    below, above = np.ceil(beyond - 0.01).clip(0).astype(int)
    padded = np.pad(expected.array, ((0, 0), (0, 0), (below, above)), constant_values=UNMATCHED_MM)
    origin = expected.grid.to_patient([0, 0, -below])
    taller = Volume(padded, Grid.create(padded.shape, spacing=expected.grid.spacing, origin=origin), expected.name)
    return warp(taller, Transform.from_matrix(np.eye(4)), grid, torch.device("cpu"), fill=0)
