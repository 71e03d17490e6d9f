"""The checks that every result must pass. They look only at the two scans and the transform."""

import numpy as np
import torch
from torch import Tensor

from ..anatomy.features import plain_texture
from ..anatomy.thorax import Thorax
from ..fields.jacobian import determinant
from ..fields.sampling import mapped_points, sample
from ..fields.separable import as_float, gaussian, shrink
from ..geometry import Transform, apply_matrix
from .verdict import Check, Verdict

_PROBE_MM = 5
_PLAUSIBLE_VOLUME_RATIO = 3.0


def check_transform(fixed: Thorax, moving: Thorax, transform: Transform, inverse: Transform) -> Verdict:
    checks = [*_overlap(fixed, moving, transform, 0.85), *_lung_match(fixed, moving, transform)]
    checks += _deformation(fixed, transform, inverse)
    if fixed.has_wall and moving.has_wall:
        checks += [_wall_match(fixed, moving, transform), _spine_shift(fixed, transform)]
    return Verdict(tuple(checks))


def check_rigid(fixed: Thorax, moving: Thorax, transform: Transform) -> Verdict:
    """A rigid result claims to align the spine, and not to follow the breath."""
    checks = _overlap(fixed, moving, transform, 0.6)
    if fixed.has_wall and moving.has_wall:
        match, _ = _texture_match(fixed, moving, transform, fixed.spine, moving.spine, 4)
        checks.append(Check("spine_match", match, "The spines do not line up", at_least=0.5))
    return Verdict(tuple(checks))


def shared_lung_fraction(fixed: Thorax, moving: Thorax, transform: Transform) -> float:
    """How much of the smaller of the two lungs the other scan saw."""
    return _overlap(fixed, moving, transform, 0)[0].value


def _overlap(fixed: Thorax, moving: Thorax, transform: Transform, least_dice: float) -> list[Check]:
    grid = fixed.grid.resized(_PROBE_MM)
    lungs, seen = (shrink(mask, fixed.grid, grid) for mask in (fixed.lungs | fixed.masses, fixed.seen))
    other_grid = moving.grid.resized(_PROBE_MM)
    other = torch.stack([shrink(mask, moving.grid, other_grid) for mask in (moving.lungs | moving.masses, moving.seen)])
    other_lungs, other_seen = sample(other, other_grid, mapped_points(transform, grid, lungs.device), "zeros")
    shared = max(
        float((lungs * other_seen).sum() / lungs.sum()),
        float((other_lungs * seen).sum() / other[0].sum()) * grid.voxel_ml / other_grid.voxel_ml,
    )
    both = seen * other_seen > 0.9
    here, there = (lungs > 0.5) & both, (other_lungs > 0.5) & both
    dice = float(2 * (here & there).sum() / (here.sum() + there.sum()))
    return [
        Check("shared_lung_fraction", min(shared, 1), "The scans show too little of the same lung", at_least=0.3),
        Check("lung_dice", dice, "The lungs do not overlap well", at_least=least_dice),
    ]


def _lung_match(fixed: Thorax, moving: Thorax, transform: Transform) -> list[Check]:
    match, unmatched_percent = _texture_match(fixed, moving, transform, fixed.lungs, moving.lungs, 3)
    return [
        Check("lung_match", match, "The vessels do not line up: are these scans of one patient?", at_least=0.45),
        Check("unmatched_lung_percent", unmatched_percent, "Part of the lung does not line up", at_most=5),
    ]


def _wall_match(fixed: Thorax, moving: Thorax, transform: Transform) -> Check:
    walls = (thorax.body & ~thorax.cavity for thorax in (fixed, moving))
    match, _ = _texture_match(fixed, moving, transform, next(walls), next(walls), 5)
    return Check("wall_match", match, "The ribs and spine do not line up", at_least=0.45)


def _texture_match(
    fixed: Thorax, moving: Thorax, transform: Transform, fixed_mask: Tensor, moving_mask: Tensor, voxel_mm: float
) -> tuple[float, float]:
    """The correlation over all that both scans saw, and the percentage of it where the local correlation is lost."""
    if not (fixed_mask.any() and moving_mask.any()):
        return np.nan, np.nan
    target, source = plain_texture(fixed, fixed_mask, voxel_mm), plain_texture(moving, moving_mask, voxel_mm)
    points = mapped_points(transform, target.grid, fixed.hu.device)
    warped, region = sample(torch.stack([source.values, source.region]), source.grid, points, "zeros")
    weight = as_float((target.region > 0.5) & (region > 0.5))
    here, there = target.values * weight, warped * weight
    window = gaussian(target.grid, target.grid.resized(8), 8, weight.device)
    weight, product, energy_here, energy_there = map(window, (weight, here * there, here.square(), there.square()))
    energy = (energy_here + energy_there) / 2
    match = product.sum() / (energy_here.sum() * energy_there.sum()).sqrt()
    textured = (weight > 0.25) & (energy > 0.2 * weight * energy.sum() / weight.sum())
    return float(match), _percent(product < 0.4 * match * energy, weight * textured)


def _deformation(fixed: Thorax, transform: Transform, inverse: Transform) -> list[Check]:
    box = transform.grid.box_around(fixed.grid.corners)
    grid = transform.grid.cropped(box)
    jacobian = determinant(torch.from_numpy(transform.displacement).to(fixed.hu.device)[(..., *box)], grid)
    lungs, body = (shrink(mask, fixed.grid, grid) for mask in (fixed.lungs, fixed.body))
    folded = ~(jacobian > 0)
    implausible = (jacobian < 1 / _PLAUSIBLE_VOLUME_RATIO) | (jacobian > _PLAUSIBLE_VOLUME_RATIO)
    points = _points_in(fixed.lungs, fixed)
    round_trip = np.linalg.norm(inverse.map_points(transform.map_points(points)) - points, axis=1).mean()
    return [
        Check("folded_lung_percent", _percent(folded, lungs), "The transform folds the lung", at_most=0.05),
        Check("folded_body_percent", _percent(folded, body), "The transform folds tissue", at_most=0.5),
        Check(
            "implausible_lung_percent",
            _percent(implausible, lungs),
            "Lung changes its volume over threefold",
            at_most=5,
        ),
        Check("round_trip_mm", float(round_trip), "The inverse does not undo the transform", at_most=0.5),
    ]


def _spine_shift(fixed: Thorax, transform: Transform) -> Check:
    """Everything outside the scans moves by the rigid part alone, so that part must be right too."""
    points = _points_in(fixed.spine, fixed)
    shift = np.median(np.linalg.norm(transform.map_points(points) - apply_matrix(transform.rigid, points), axis=1))
    return Check("spine_shift_mm", float(shift), "The rigid or initial alignment misses the spine", at_most=8)


def _points_in(mask: Tensor, thorax: Thorax) -> np.ndarray:
    return thorax.grid.to_patient(5 * mask[::5, ::5, ::5].nonzero().cpu().numpy())


def _percent(where: Tensor, weight: Tensor) -> float:
    return float(100 * as_float(where).mul_(weight).sum() / weight.sum())
