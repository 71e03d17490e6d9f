"""What the images say of a guide: whether its surroundings move with it, and whether they contradict it."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ..anatomy.thorax import Thorax
from ..core import Array, Grid, Transform, Volume
from .findings import Finding
from .pair import Pair
from .places import place_text

_NEAR_MM, _WIDE_MM = 5.5, 10.0  # the sigmas of the windows around a point
_STEP_IN_SIGMAS = 0.25
_LUNG_HU, _TISSUE_HU = (-1000, 0), (-300, 700)
_CLEAR_MATCH, _CLEAR_LOSS, _LEAST_LOSS, _LOSS_PER_MISMATCH = 0.6, 0.35, 0.1, 2
_SHARED_WITHIN = 0.15
_LEAST_SHIFT_MM, _MOVED_FRACTION = 2.0, 0.1
_DOUBTED_MM = 15.0
_MARGIN_VOXELS = 3


def surroundings_agree(pair: Pair, transform: Transform, point: Array, shift: Array) -> bool:
    """Whether the images around a point match at least about as well once they are all shifted with it."""
    match = _correlation_around(pair, transform, point, _WIDE_MM)
    return match(shift) > match(0 * shift) - _SHARED_WITHIN


def contradicts_point(pair: Pair, before: Transform, point: Array, target: Array) -> bool:
    """Whether the images clearly matched where `before` took a point, and clearly do not at its target."""
    shift, match = target - before.map_points(point), _correlation_around(pair, before, point, _NEAR_MM)
    return bool(np.linalg.norm(shift) > _LEAST_SHIFT_MM) and _is_lost(match(0 * shift), match(shift))


def contradicts_region(pair: Pair, before: Transform, after: Transform, region: Volume) -> bool:
    """Whether the images clearly matched before in the part of a region that has moved, and now clearly do not."""
    points = region.grid.to_patient(np.argwhere(ndimage.binary_dilation(region.array, iterations=1)))
    old, new = before.map_points(points), after.map_points(points)
    moved = np.linalg.norm(new - old, axis=1) > _LEAST_SHIFT_MM
    if moved.mean() < _MOVED_FRACTION:
        return False
    here, weights = _hu(pair.fixed, points[moved]), np.ones(moved.sum())
    return _is_lost(*(_correlation(here, _hu(pair.moving, landed[moved]), weights) for landed in (old, new)))


def structure_match(pair: Pair, transform: Transform, region: Volume) -> float:
    """The correlation of the two scans within a region of the fixed one."""
    points = region.grid.to_patient(np.argwhere(region.array))
    landed = transform.map_points(points)
    shared = pair.fixed.holds(pair.fixed.compared, points) & pair.moving.holds(pair.moving.compared, landed)
    return _correlation(_hu(pair.fixed, points), _hu(pair.moving, landed), shared) if shared.any() else np.nan


def guide_finding(kind: str, message: str, place: Volume | Array, fixed: Thorax) -> Finding:
    """Make a finding of a mask, or of the surroundings of a point. The message is followed by its place."""
    if isinstance(place, Volume):
        grid, inside = place.grid.padded(_MARGIN_VOXELS), np.pad(place.array, _MARGIN_VOXELS)
        mask = ndimage.binary_dilation(inside, iterations=_MARGIN_VOXELS)
    else:
        grid = Grid.filling(place - _DOUBTED_MM, place + _DOUBTED_MM, 2)
        inside = mask = np.linalg.norm(_nodes(grid) - place, axis=1).reshape(grid.shape) < _DOUBTED_MM
    points = grid.to_patient(np.argwhere(inside))
    centre = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()] if isinstance(place, Volume) else place
    text = f"in the {place_text(centre, fixed)} chest, {message}"
    return Finding(kind, text, tuple(centre.round(1).tolist()), len(points) * grid.voxel_ml, Volume(mask, grid))


def _is_lost(before: float, after: float) -> bool:
    """The nearer to perfect a match was, the smaller the loss that noise cannot explain."""
    return before > _CLEAR_MATCH and before - after > min(_CLEAR_LOSS, _LEAST_LOSS + _LOSS_PER_MISMATCH * (1 - before))


def _correlation_around(pair: Pair, transform: Transform, point: Array, sigma_mm: float) -> Callable[[Array], float]:
    """The correlation in a window, as a function of a shift. Only the point's own tissue counts, lung or other."""
    points = _nodes(Grid.filling(point - 2 * sigma_mm, point + 2 * sigma_mm, max(1.5, _STEP_IN_SIGMAS * sigma_mm)))
    lung = pair.fixed.holds(pair.fixed.lungs, np.vstack([point, points]))
    weights = np.exp(-0.5 * np.square(points - point).sum(1) / sigma_mm**2) * (lung[1:] == lung[0])
    weights *= pair.fixed.holds(pair.fixed.compared, points)
    limits, landed = _LUNG_HU if lung[0] else _TISSUE_HU, transform.map_points(points)
    here = _hu(pair.fixed, points).clip(*limits)
    return lambda shift: _correlation(here, _hu(pair.moving, landed + shift).clip(*limits), weights)


def _correlation(here: Array, there: Array, weights: Array) -> float:
    covariance = np.cov(here, there, aweights=weights + 1e-9)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1] + 1))


def _hu(scan: Thorax, points: Array) -> Array:
    return np.asarray(ndimage.map_coordinates(scan.hu.cpu().numpy(), scan.grid.to_index(points).T, float, 1, "nearest"))


def _nodes(grid: Grid) -> Array:
    return grid.to_patient(np.indices(grid.shape).reshape(3, -1).T)
