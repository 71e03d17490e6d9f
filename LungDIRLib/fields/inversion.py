"""The true inverse of a transform."""

import numpy as np
import torch
from torch import Tensor

from ..core import Grid, Transform, rigid_matrix
from .fading import fade_out
from .jacobian import cross, dot
from .sampling import apply_linear, as_tensor, grid_points, sample
from .separable import interpolate
from .unfolding import unfold

_TOLERANCE_MM = 0.02
_PROBE_MM = 0.05
_FIXED_POINT_ROUNDS, _ROUNDS = 2, 25


def invert(transform: Transform, device: torch.device) -> Transform:
    """Invert a transform numerically.

    The field must be one-to-one and zero at its edge, so that it maps its own box on to itself.
    """
    rigid, grid = transform.rigid, transform.grid
    if transform.is_rigid:
        return Transform.from_matrix(np.linalg.inv(rigid))
    field = torch.from_numpy(transform.displacement).to(device)
    coarse = grid.resized(3 * grid.spacing)
    guess = _solve(field, grid, grid_points(coarse, device), -interpolate(field, grid, coarse))
    inverse = _solve(field, grid, grid_points(grid, device), interpolate(guess, coarse, grid))
    for axis in (1, 2, 3):
        inverse.movedim(axis, 0)[[0, -1]] = 0
    return Transform(np.linalg.inv(rigid), apply_linear(rigid, inverse).cpu().numpy(), grid.moved(rigid))


def invert_near(transform: Transform, inverse: Transform, box: tuple[slice, ...], device: torch.device) -> Transform:
    """Invert a transform that has changed only within a box of its nodes, given its `inverse` from before."""
    rigid, grid = transform.rigid, transform.grid
    if not inverse.grid.same_as(grid.moved(rigid)):
        return invert(transform, device)
    field = torch.from_numpy(transform.displacement).to(device)
    landed = grid_points(grid.cropped(box), device).add_(field[:, *box]).flatten(1)
    box = grid.box_around(torch.stack(landed.aminmax(dim=1)).cpu().numpy())
    box = tuple(
        slice(max(1, part.start), min(count - 1, part.stop)) for part, count in zip(box, grid.shape, strict=True)
    )
    guess = apply_linear(rigid.T, as_tensor(inverse.displacement[:, *box], device))
    solved, displacement = (
        _solve(field, grid, grid_points(grid.cropped(box), device), guess),
        inverse.displacement.copy(),
    )
    displacement[:, *box] = apply_linear(rigid, solved).cpu().numpy()
    return Transform(inverse.rigid, displacement, inverse.grid)


def invert_foreign(transform: Transform) -> Transform:
    """Invert another system's transform, whose field may lie on any grid, fold, and end abruptly."""
    device = torch.device("cpu")
    if transform.is_rigid:
        return invert(transform, device)
    grid = Grid.filling(*transform.grid.bounds, transform.grid.spacing.clip(2.5).min())
    field = sample(torch.from_numpy(transform.displacement), transform.grid, grid_points(grid, device))
    shift = field.mean((1, 2, 3), keepdim=True)  # a large one would need as large a margin to fade in
    field, grid = fade_out(field - shift, grid)
    rigid = transform.rigid @ rigid_matrix((0, 0, 0), shift.flatten().numpy())
    return invert(Transform(rigid, unfold(field, grid).numpy(), grid), device)


def _solve(field: Tensor, grid: Grid, targets: Tensor, guess: Tensor) -> Tensor:
    """The v for which v + field(target + v) = 0. Fixed-point steps settle most points, and Newton's the steep rest."""
    shape, targets, inverse = targets.shape, targets.flatten(1), guess.flatten(1)
    miss = sample(field, grid, targets + inverse).add_(inverse)
    shifts, squared_miss = inverse, dot(miss, miss)
    active, length = torch.arange(len(squared_miss), device=field.device), torch.ones_like(squared_miss)
    for number in range(_ROUNDS):
        keep = (squared_miss > _TOLERANCE_MM**2).nonzero()[:, 0]
        if not len(keep):
            break
        active, length, squared_miss = (values.gather(0, keep) for values in (active, length, squared_miss))
        targets, shifts, miss = (values.gather(1, keep.expand(3, -1)) for values in (targets, shifts, miss))
        newton = number >= _FIXED_POINT_ROUNDS
        step = length * _newton_step(field, grid, targets + shifts, miss - shifts, miss) if newton else miss
        trial = shifts - step
        trial_miss = sample(field, grid, targets + trial).add_(trial)
        better = (dot(trial_miss, trial_miss) < squared_miss).float()
        shifts, miss = shifts.lerp_(trial, better), miss.lerp_(trial_miss, better)
        squared_miss = dot(miss, miss)
        if newton:
            length = (length * (0.3 + 1.7 * better)).clamp_(max=1)
        inverse.scatter_(1, active.expand(3, -1), shifts)
    return inverse.view(shape)


def _newton_step(field: Tensor, grid: Grid, points: Tensor, displacement: Tensor, miss: Tensor) -> Tensor:
    """The inverse Jacobian at `points` times `miss`, by Cramer's rule."""
    probes = _PROBE_MM * torch.eye(3, device=field.device)[..., None]
    ahead = sample(field, grid, points[:, None] + probes) + probes
    columns = ahead.sub_(displacement[:, None]).div_(_PROBE_MM).unbind(1)
    rows = [cross(columns[(axis + 1) % 3], columns[(axis + 2) % 3]) for axis in range(3)]
    return torch.stack([dot(row, miss) for row in rows]).div_(dot(rows[0], columns[0]).clamp_(min=0.05))
