"""The least and the most dose that a point can have, if it is misplaced by up to the expected error."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from ...core import Array, Grid, Volume
from ...core.grid import slabs
from ...fields.sampling import apply_affine, as_tensor, grid_points, mapped_points, sample, sample_quickly, to_unit_cube
from ...quality.error_map import UNMATCHED_MM
from ..field_of_view import inside
from .courses import Contribution
from .dose import UNKNOWN
from .warping import DoseSampler, dose_on

_CPU = torch.device("cpu")
_AXES = np.eye(3)
_DIAGONALS = np.array([each for each in product((-1, 0, 1), repeat=3) if np.count_nonzero(each) > 1], float)
_DIAGONALS /= np.linalg.norm(_DIAGONALS, axis=1, keepdims=True)


@torch.no_grad()
def dose_range(each: Contribution, grid: Grid, wanted: Array) -> tuple[Array, Array]:
    """Give the least and the most of a mapped dose, as (2, *grid.shape), and its coverage.

    Each `wanted` voxel is moved on its own, in whichever direction changes its dose most. The others are left as
    they are.
    """
    values, coverage = dose_on(each.dose, each.registration, grid, each.source_ct)
    bounds, registration = np.stack([values.T, values.T]).transpose(0, 3, 2, 1), each.registration
    if not each.expected_error:
        return bounds, coverage
    sampler, wanted = DoseSampler(each.dose), wanted & (coverage > UNKNOWN)
    for box, slab in slabs(grid):
        if not (chosen := wanted[box].T).any():
            continue
        here = grid_points(slab.transposed(), _CPU)
        there = here if registration is None else mapped_points(registration.backward, slab.transposed(), _CPU)
        here, there = (points[:, torch.from_numpy(chosen)] for points in (here, there))
        on_fixed = there if registration and registration.source_side == "fixed" else here
        changes = _changes(sampler, there, _error_at(each.expected_error, on_fixed))
        for bound, change in zip(bounds, changes, strict=True):
            bound[box].T[chosen] += change.numpy()
    return bounds.clip(min=np.minimum(values, 0)), coverage


def _error_at(error: Volume | float, points: Tensor) -> Tensor:
    if not isinstance(error, Volume):
        return torch.full(points.shape[1:], float(error))
    mapped = sample(as_tensor(error.array.T, _CPU), error.grid.transposed(), points)
    return torch.where(inside(error.grid, points), mapped, UNMATCHED_MM)


def _changes(sampler: DoseSampler, points: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """How far the dose falls and rises within a radius of each point. Shells a voxel apart step over no hot spot."""
    to_cube = to_unit_cube(sampler.grid)
    centres, linear = apply_affine(to_cube, points), as_tensor(to_cube[:3, :3], _CPU)
    middle = sample_quickly(sampler.values, centres)
    least, most = middle.clone(), middle.clone()
    shells = radii.div(float(sampler.grid.spacing.min())).ceil_()
    for shell in range(1, int(shells.max()) + 1):
        chosen = (shells >= shell).nonzero()[:, 0]
        low, high = _on_sphere(sampler.values, linear, centres[:, chosen], radii[chosen] * shell / shells[chosen])
        least[chosen], most[chosen] = least[chosen].minimum(low), most[chosen].maximum(high)
    return least - middle, most - middle


def _on_sphere(dose: Tensor, linear: Tensor, centres: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """The extremes among 26 fixed directions, and straight up and down the slope. `linear` takes mm to the cube."""
    low, high = torch.full_like(radii, torch.inf), torch.full_like(radii, -torch.inf)

    def towards(direction: Tensor) -> Tensor:
        values = sample_quickly(dose, centres.addcmul(linear @ direction.view(3, -1), radii))
        torch.minimum(low, values, out=low)
        torch.maximum(high, values, out=high)
        return values

    slope = torch.stack([towards(axis) - towards(-axis) for axis in as_tensor(_AXES, _CPU)])
    slope /= slope.square().sum(0).sqrt_().clamp_(min=1e-9)
    for direction in (slope, -slope, *as_tensor(_DIAGONALS, _CPU)):
        towards(direction)
    return low, high
