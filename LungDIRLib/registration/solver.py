"""Gauss-Newton matching of two feature images, on a grid of B-spline control points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..anatomy.features import COARSE_ABOVE_MM, Features
from ..anatomy.thorax import Thorax
from ..fields.jacobian import determinant, dot, gradient
from ..fields.sampling import grid_points, move, sample_quickly, sample_unit_cube, to_unit_cube, turn
from ..fields.separable import Filter, b_spline, gaussian, interpolate, interpolation
from ..fields.spline import Spline
from ..geometry import Array, Grid
from ..quality.pair import Pair

_CG_ROUNDS = 10
_OVER_RELAXATION = 1.25  # the pooled Hessian overstates the curvature; from 1.6 the steps oscillate
_EXPECTED_MISMATCH = 0.3
_SMALL_STRAIN = 0.1  # below this the penalty is quadratic, and above it total variation
_FREE_STRAIN_IN_LUNG = 0.8
_STIFFNESS_OUTSIDE = 0.3
_SQUEEZED = 0.4  # control cells with a smaller Jacobian stiffen, which keeps deep breaths from folding

Mask = tuple[Tensor, Grid]


@dataclass(frozen=True)
class Level:
    voxel_mm: float
    cell_mm: float
    steps: int
    stiffness: float


@dataclass(frozen=True, eq=False)
class Stage:
    """One level, with both scans' features at its voxel size."""

    level: Level
    fixed: Features
    moving: Features
    rigid: Array

    def solve(self, start: Spline, ignored: Mask | None = None) -> Spline:
        fixed = self.fixed
        if ignored is not None:
            fixed = replace(fixed, seen=interpolate(~ignored[0], ignored[1], fixed.grid).mul_(fixed.seen))
        return solve_level(fixed, self.moving, self.rigid, start, self.level)


def stages(
    pair: Pair, rigid: Array, features: Callable[[Thorax, Sequence[float]], list[Features]], levels: Sequence[Level]
) -> list[Stage]:
    """The levels, from coarse to fine, as stiff and as long as this pair needs."""
    voxels = [level.voxel_mm for level in levels]
    coarseness = max(pair.fixed.coarseness, pair.moving.coarseness)  # interpolation adds no evidence

    def steps(level: Level) -> int:
        return round(0.58 * level.steps) if pair.quiet_breath else level.steps

    return [
        Stage(replace(level, stiffness=coarseness * level.stiffness, steps=steps(level)), target, source, rigid)
        for level, target, source in zip(
            levels, features(pair.fixed, voxels), features(pair.moving, voxels), strict=True
        )
    ]


def solve_level(fixed: Features, moving: Features, rigid: Array, start: Spline, level: Level) -> Spline:
    """Improve u, where fixed point x matches moving point rigid(x + u(x))."""
    grid, device = fixed.grid, fixed.values.device
    cells = grid.resized(level.cell_mm)
    field = interpolate(start.coefficients, start.grid, cells)
    spread = interpolation(cells, grid, device, b_spline)
    pool = spread.pooling()
    tissue = _Tissue(cells, level.stiffness, pool(fixed.region), pool(fixed.solid))
    to_cube = to_unit_cube(moving.grid) @ rigid
    at_rest = move(to_cube, grid_points(grid, device))
    for number in range(level.steps):
        coordinates = spread(turn(to_cube, field)).add_(at_rest)
        warped = sample_quickly(moving.values, coordinates)
        slope = gradient(warped.lerp(fixed.values, 0.5), grid)  # both images' gradients converge faster than one's
        if number == 0 or level.voxel_mm > COARSE_ABOVE_MM:  # on fine levels these hardly change
            shared = sample_unit_cube(moving.seen, coordinates, "zeros").mul_(fixed.seen).mul_(2).sub_(1).clamp_(min=0)
            hessian = _outer_products(slope, shared, pool)
        error = warped.sub_(fixed.values)
        weighted_error = error * shared
        trust = pool(error.mul_(weighted_error)).add_(_EXPECTED_MISMATCH**2).rsqrt_()
        force = pool(slope.mul_(weighted_error)).mul_(trust)
        springs = tissue.add_force(field, force)
        step = _conjugate_gradients(hessian * trust, springs, force.neg_(), damping=0.01 / level.voxel_mm**2)
        field += step.mul_(_OVER_RELAXATION).clamp_(-level.voxel_mm, level.voxel_mm)
    return Spline(field, cells)


def _outer_products(slope: Tensor, weight: Tensor, pool: Filter) -> Tensor:
    products = {}
    for i in range(3):
        weighted = slope[i] * weight
        products.update({(i, j): pool(weighted * slope[j]) for j in range(i, 3)})
    return torch.stack([products[min(i, j), max(i, j)] for i in range(3) for j in range(3)]).unflatten(0, (3, 3))


class _Tissue:
    """The regulariser: total variation of the strain that is left once the neighbourhood's mean strain is taken off.

    Even stretching is then cheap, as a deep breath needs, and motion carries on straight through a featureless organ.
    """

    def __init__(self, cells: Grid, stiffness: float, region: Tensor, solid: Tensor) -> None:
        self.cells = cells
        self.stiffness = stiffness * (4 * region).clamp_(_STIFFNESS_OUTSIDE, 1)
        self.free_strain = _FREE_STRAIN_IN_LUNG + (1 - _FREE_STRAIN_IN_LUNG) * solid
        self.neighbourhood = gaussian(cells, cells, 1.5 * cells.spacing, region.device)

    def add_force(self, field: Tensor, force: Tensor) -> list[Tensor]:
        """Add the penalty's gradient to `force`, and give the spring constants between neighbours along each axis."""
        mean, sizes = self.neighbourhood(field), self.cells.spacing.tolist()
        stretches, strain = [], torch.full_like(self.stiffness, _SMALL_STRAIN**2)
        for axis, size in enumerate(sizes):
            stretch = field.diff(dim=axis + 1).addcmul_(mean.diff(dim=axis + 1), _low(self.free_strain, axis), value=-1)
            _low(strain, axis).add_(dot(stretch, stretch), alpha=size**-2)
            stretches.append(stretch)
        squeezed = (_SQUEEZED - determinant(field, self.cells)).clamp_(0, 1)
        stiffness = strain.rsqrt_().mul_(self.stiffness).mul_(squeezed.mul_(10).add_(1))
        springs = [(_low(stiffness, axis) + _high(stiffness, axis)) / (2 * size**2) for axis, size in enumerate(sizes)]
        for axis, (stretch, spring) in enumerate(zip(stretches, springs, strict=True)):
            _low(force, axis).addcmul_(stretch, spring, value=-1)
            _high(force, axis).addcmul_(stretch, spring)
        return springs


def _low(values: Tensor, axis: int) -> Tensor:
    """The first node of each pair of neighbours along x, y or z."""
    return values.narrow(axis - 3, 0, values.shape[axis - 3] - 1)


def _high(values: Tensor, axis: int) -> Tensor:
    return values.narrow(axis - 3, 1, values.shape[axis - 3] - 1)


def _conjugate_gradients(hessian: Tensor, springs: list[Tensor], residual: Tensor, damping: float) -> Tensor:
    """Solve (hessian + the springs' Laplacian + damping) step = residual, roughly. Overwrites its arguments."""
    diagonal = torch.full_like(residual[0], damping)
    for axis, spring in enumerate(springs):
        _low(diagonal, axis).add_(spring)
        _high(diagonal, axis).add_(spring)
    jacobi = torch.stack([hessian[axis, axis].add_(diagonal) for axis in range(3)]).reciprocal_()
    step, image, scaled, direction = (
        torch.zeros_like(residual),
        torch.empty_like(residual),
        jacobi * residual,
        jacobi * residual,
    )
    links = [
        (part(image, axis), other(direction, axis), spring)
        for axis, spring in enumerate(springs)
        for part, other in ((_low, _high), (_high, _low))
    ]
    energy = residual.flatten() @ direction.flatten()
    for _ in range(_CG_ROUNDS):
        torch.mul(hessian[0], direction[0], out=image).addcmul_(hessian[1], direction[1]).addcmul_(
            hessian[2], direction[2]
        )
        for node, neighbour, spring in links:
            node.addcmul_(neighbour, spring, value=-1)
        length = energy / (direction.flatten() @ image.flatten()).clamp_(min=1e-30)
        step.addcmul_(direction, length)
        residual.addcmul_(image, length, value=-1)
        energy, previous = residual.flatten() @ torch.mul(jacobi, residual, out=scaled).flatten(), energy
        torch.addcmul(scaled, direction, energy / previous.clamp_(min=1e-30), out=direction)
    return step
