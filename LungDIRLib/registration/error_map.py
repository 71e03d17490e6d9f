"""Where not to trust a transform, whichever method or system made it."""

import numpy as np
import torch
from torch import Tensor

from ..core import Grid, Progress, Transform, Volume, silent
from ..fields.inversion import invert
from ..fields.parallel import side_by_side
from ..fields.sampling import warp
from ..quality.error_map import UNMATCHED_MM, ErrorMap
from ..quality.estimation import estimate
from ..quality.evidence import image_evidence, rerun_evidence, round_trip
from ..quality.pair import Pair
from .reruns import loosened, register_in_reverse

_MAP_VOXEL_MM = 3.0


@torch.no_grad()
def map_errors(pair: Pair, transform: Transform, progress: Progress = silent) -> ErrorMap:
    """Estimate the error of a transform at each place, from second opinions and from how well the images match."""
    grid = pair.fixed.grid.resized(_MAP_VOXEL_MM)
    progress("Registering in reverse", 0)

    def in_reverse() -> tuple[Transform, Transform]:
        reverse = register_in_reverse(pair, lambda _, done: progress("Registering in reverse", 0.6 * done))
        return reverse, invert(reverse, pair.device)

    (reverse, rival), (pull, signs) = side_by_side(
        in_reverse, lambda: (loosened(pair, transform, grid), image_evidence(pair, transform, grid))
    )
    progress("Mapping the error", 0.8)
    evidence = rerun_evidence(pair, transform, rival, pull, grid) | signs
    return estimate(pair, transform, evidence, round_trip(transform, reverse, grid, pair.device), grid)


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
