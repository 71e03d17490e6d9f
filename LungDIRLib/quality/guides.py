"""What the images say of a guide: how much of its surroundings move with it, and whether they contradict it."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from ..anatomy.thorax import Thorax
from ..core import Array, Grid, Transform, Volume
from ..fields.point_warp import wendland
from .findings import Finding
from .pair import Pair
from .places import place_text

_NEAR_MM, _WIDE_MM = 5.5, 10.0  # the sigmas of the windows around a point
_STEP_IN_SIGMAS, _LEAST_STEP_MM = 0.25, 1.5
_LUNG_HU, _TISSUE_HU = (-1000, 0), (-300, 700)
_CLEAR_MATCH, _CLEAR_LOSS, _LEAST_LOSS, _LOSS_PER_MISMATCH = 0.6, 0.35, 0.1, 2
_LEAST_SHIFT_MM, _MOVED_FRACTION = 2.0, 0.1
_DOUBTED_MM = 15.0
_MARGIN_VOXELS = 3


def best_radius(pair: Pair, transform: Transform, point: Array, target: Array, radii_mm: Sequence[float]) -> float:
    """Choose how far around a point the tissue is drawn along with it: by the radius that the images match best."""
    window = _Window(pair, point, _WIDE_MM)
    landed, shift = transform.map_points(window.points), target - transform.map_points(point)
    distances = torch.from_numpy(np.linalg.norm(window.points - point, axis=1, keepdims=True))
    return max(radii_mm, key=lambda radius: window.match(landed + shift * wendland(distances / radius).numpy()))


def contradicts_point(pair: Pair, before: Transform, point: Array, target: Array) -> bool:
    """Whether the patch around a point clearly matched where `before` took it, and clearly does not at its target."""
    window, place = _Window(pair, point, _NEAR_MM), before.map_points(point)
    if np.linalg.norm(target - place) < _LEAST_SHIFT_MM:
        return False
    # The patch is only stretched evenly, since the field may be bent sharply at the very place that is corrected.
    offsets, weights = window.points - point, np.sqrt(window.weights)[:, None]
    rows = np.column_stack([offsets, np.ones(len(offsets))]) * weights
    patch = offsets @ np.linalg.lstsq(rows, before.map_points(window.points) * weights, rcond=None)[0][:3]
    return _is_lost(window.match(patch + place), window.match(patch + target))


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


class _Window:
    """A Gaussian window around a point of the fixed scan. Only the point's own tissue counts: lung, or the rest."""

    def __init__(self, pair: Pair, point: Array, sigma_mm: float) -> None:
        fixed, step = pair.fixed, max(_LEAST_STEP_MM, _STEP_IN_SIGMAS * sigma_mm)
        self.points = _nodes(Grid.filling(point - 2 * sigma_mm, point + 2 * sigma_mm, step))
        in_lung = fixed.holds(fixed.lungs, point[None])[0]
        alike = (fixed.holds(fixed.lungs, self.points) == in_lung) & fixed.holds(fixed.compared, self.points)
        self.weights = np.exp(-0.5 * np.square(self.points - point).sum(1) / sigma_mm**2) * alike
        self._moving, self._limits = pair.moving, _LUNG_HU if in_lung else _TISSUE_HU
        self._hu = _hu(fixed, self.points).clip(*self._limits)

    def match(self, landed: Array) -> float:
        """The correlation with the moving scan, given where the window's points land."""
        return _correlation(self._hu, _hu(self._moving, landed).clip(*self._limits), self.weights)


def _correlation(here: Array, there: Array, weights: Array) -> float:
    covariance = np.cov(here, there, aweights=weights + 1e-9)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1] + 1))


def _hu(scan: Thorax, points: Array) -> Array:
    return np.asarray(ndimage.map_coordinates(scan.hu.cpu().numpy(), scan.grid.to_index(points).T, float, 1, "nearest"))


def _nodes(grid: Grid) -> Array:
    return grid.to_patient(np.indices(grid.shape).reshape(3, -1).T)
