"""Gauss-Newton matching of two feature images, on a grid of B-spline control points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..anatomy.features import COARSE_ABOVE_MM, Features
from ..anatomy.thorax import Thorax
from ..core import Array, Grid
from ..fields.jacobian import determinant, dot, gradient
from ..fields.sampling import apply_affine, apply_linear, grid_points, sample_quickly, sample_unit_cube, to_unit_cube
from ..fields.separable import Filter, b_spline, gaussian, interpolate, interpolation, shrink
from ..fields.spline import Spline
from ..quality.pair import Pair
from .settings import DEFAULT_SETTINGS, Level, SolverSettings

_DAMPING, _HOLDING = 0.01, 2.0
_SQUEEZED_STIFFENING = 10
_REGION_GAIN = 4  # a control point with a quarter of its support in the region is wholly stiff
_NEIGHBOURHOOD_SPACINGS = 1.5  # the sigma of the mean strain, in control point spacings

Mask = tuple[Tensor, Grid]
FeatureMaker = Callable[[Thorax, Sequence[float]], list[Features]]


@dataclass(frozen=True, eq=False)
class Solver:
    """Finds fields u for which point x of the fixed scan matches point rigid(x + u(x)) of the moving scan."""

    pair: Pair
    rigid: Array
    settings: SolverSettings = DEFAULT_SETTINGS

    def stages(self, features: FeatureMaker, levels: Sequence[Level]) -> list[Stage]:
        """Pair each level, from coarse to fine, with both scans' features."""
        fixed, moving, voxels = self.pair.fixed, self.pair.moving, [level.voxel_mm for level in levels]
        rows = zip(levels, features(fixed, voxels), features(moving, voxels), strict=True)
        return [Stage(self, *row) for row in rows]

    def solve(self, features: FeatureMaker, levels: Sequence[Level], start: Spline) -> Spline:
        """Improve a field at each level in turn."""
        for stage in self.stages(features, levels):
            start = stage.solve(start)
        return start


@dataclass(frozen=True, eq=False)
class Stage:
    """One level, with both scans' features at its voxel size."""

    solver: Solver
    level: Level
    fixed: Features
    moving: Features

    def solve(self, start: Spline, ignored: Mask | None = None, held: Mask | None = None) -> Spline:
        """Improve a field by Gauss-Newton steps.

        The `ignored` part of the fixed scan is not looked at, and control points in the `held` part do not move.
        """
        fixed, moving, level, settings = self.fixed, self.moving, self.level, self.solver.settings
        grid, device, pair = fixed.grid, fixed.values.device, self.solver.pair
        compared = fixed.field_of_view
        if ignored is not None:
            compared = interpolate(~ignored[0], ignored[1], grid).mul_(compared)
        controls = grid.resized(level.control_spacing_mm)
        field = interpolate(start.coefficients, start.grid, controls)
        spread = interpolation(controls, grid, device, b_spline)
        pool = spread.pooling()
        stiffness = level.stiffness * max(pair.fixed.coarseness, pair.moving.coarseness)  # interpolation is no evidence
        stiffness *= settings.stiffness
        damping = _DAMPING / level.voxel_mm**2 + (0 if held is None else _HOLDING * shrink(*held, controls) ** 2)
        regulariser = _Regulariser(controls, stiffness, pool(fixed.region), pool(fixed.solid), settings)
        to_cube = to_unit_cube(moving.grid) @ self.solver.rigid
        at_rest = apply_affine(to_cube, grid_points(grid, device))
        for number in range(round(settings.step_factor * level.steps)):
            coordinates = spread(apply_linear(to_cube, field)).add_(at_rest)
            warped = sample_quickly(moving.values, coordinates)
            image_gradient = gradient(warped.lerp(fixed.values, 0.5), grid)  # both images' converge faster than one's
            if number == 0 or level.voxel_mm > COARSE_ABOVE_MM:  # on fine levels these hardly change
                shared = sample_unit_cube(moving.field_of_view, coordinates, "zeros").mul_(compared)
                shared.mul_(2).sub_(1).clamp_(min=0)
                hessian = _outer_products(image_gradient, shared, pool)
            del coordinates
            error = warped.sub_(fixed.values)
            weighted_error = error * shared
            robust_weight = pool(error.mul_(weighted_error)).add_(settings.expected_mismatch**2).rsqrt_()
            cost_gradient = pool(image_gradient.mul_(weighted_error)).mul_(robust_weight)
            del warped, error, weighted_error, image_gradient  # or the next step's would lie beside them
            springs = regulariser.add_gradient(field, cost_gradient)
            rounds = settings.conjugate_gradient_rounds
            step = _conjugate_gradients(hessian * robust_weight, springs, cost_gradient.neg_(), damping, rounds)
            field += step.mul_(settings.over_relaxation).clamp_(-level.voxel_mm, level.voxel_mm)
        return Spline(field, controls)


def _outer_products(image_gradient: Tensor, weight: Tensor, pool: Filter) -> Tensor:
    products = {}
    for i in range(3):
        weighted = image_gradient[i] * weight
        products.update({(i, j): pool(weighted * image_gradient[j]) for j in range(i, 3)})
    return torch.stack([products[min(i, j), max(i, j)] for i in range(3) for j in range(3)]).unflatten(0, (3, 3))


class _Regulariser:
    """Total variation of the strain that is left once the neighbourhood's mean strain is taken off.

    Even stretching is then cheap, as a deep breath needs, and motion carries on straight through a featureless organ.
    """

    def __init__(
        self, controls: Grid, stiffness: float, region: Tensor, solid: Tensor, settings: SolverSettings
    ) -> None:
        self.controls, self.settings = controls, settings
        self.stiffness = stiffness * (_REGION_GAIN * region).clamp_(settings.stiffness_outside, 1)
        self.free_strain = settings.free_strain_in_lung + (1 - settings.free_strain_in_lung) * solid
        self.neighbourhood = gaussian(controls, controls, _NEIGHBOURHOOD_SPACINGS * controls.spacing, region.device)

    def add_gradient(self, field: Tensor, cost_gradient: Tensor) -> list[Tensor]:
        """Add the penalty's gradient to the cost's, and give the spring constants between neighbours on each axis."""
        mean, sizes = self.neighbourhood(field), self.controls.spacing.tolist()
        stretches, strain = [], torch.full_like(self.stiffness, self.settings.small_strain**2)
        for axis, size in enumerate(sizes):
            stretch = field.diff(dim=axis + 1).addcmul_(mean.diff(dim=axis + 1), _low(self.free_strain, axis), value=-1)
            _low(strain, axis).add_(dot(stretch, stretch), alpha=size**-2)
            stretches.append(stretch)
        squeezed = (self.settings.squeezed_jacobian - determinant(field, self.controls)).clamp_(0, 1)
        stiffness = strain.rsqrt_().mul_(self.stiffness).mul_(squeezed.mul_(_SQUEEZED_STIFFENING).add_(1))
        springs = [(_low(stiffness, axis) + _high(stiffness, axis)) / (2 * size**2) for axis, size in enumerate(sizes)]
        for axis, (stretch, spring) in enumerate(zip(stretches, springs, strict=True)):
            _low(cost_gradient, axis).addcmul_(stretch, spring, value=-1)
            _high(cost_gradient, axis).addcmul_(stretch, spring)
        return springs


def _low(values: Tensor, axis: int) -> Tensor:
    """The first node of each pair of neighbours along x, y or z."""
    return values.narrow(axis - 3, 0, values.shape[axis - 3] - 1)


def _high(values: Tensor, axis: int) -> Tensor:
    return values.narrow(axis - 3, 1, values.shape[axis - 3] - 1)


def _conjugate_gradients(
    hessian: Tensor, springs: list[Tensor], residual: Tensor, damping: Tensor | float, rounds: int
) -> Tensor:
    """Solve (hessian + the springs' Laplacian + damping) step = residual, roughly. Overwrites its arguments."""
    diagonal = torch.zeros_like(residual[0]).add_(damping)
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
    for _ in range(rounds):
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
