"""Rigid pre-alignment: a search over every shift, then a robust fit to the spine."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor

from ..anatomy.regions import EDGE_MARGIN_MM, mask_on, region_of
from ..anatomy.thorax import Thorax
from ..core import Array, Grid, InputError, Structure, Volume, apply_matrix, best_rigid_fit, rigid_matrix
from ..fields.jacobian import cross, dot, gradient
from ..fields.sampling import apply_affine, as_tensor, grid_points, sample
from ..fields.separable import as_float, blur, shrink

_SEARCH_VOXEL_MM = 10.0
_FIT_VOXELS_MM = (10.0, 5.0)
_FIT_STEPS = 20
_FIT_POINTS = 20_000
_LEVER_MM = 100  # turns angles into millimetres, so that one damping suits all six unknowns
_LEAST_OVERLAP = 0.3  # of the largest overlap of the lungs that any shift gives
_RIB_WEIGHT = 0.03  # beside the spine's 1: ribs breathe, and only steady the rotation
_STILL_MM = 0.75
_VERTEBRA_SHIFTS_MM, _RIVAL_MISMATCH = range(15, 58, 3), 0.7
_LUNG_HU, _BONE_HU = -800, 700
_OVER_RELAXATION, _CONVERGED_VOXELS = 1.5, 0.004

_IN_VIEW_FRACTION = 0.8
_VARIANCE_FLOOR = 0.005  # so that a featureless overlap does not correlate
_OVERLAP_POWER = 0.1  # a slight preference for shifts at which more lung overlaps
_SHADING_VOXELS = 2.5
_WELL_IN_VIEW_FRACTION = 0.9
_FIT_ONE_VOXEL_IN = 3  # at most
_MISMATCH_FLOOR = 0.01  # of the fixed view's energy, so that a small overlap counts as no match
_DAMPING = 1e-4
_STRUCTURE_VOXELS_MM, _SEARCHED_MM, _REFITTED_MM = (3.5, 2.0), 35, 10
_SEARCH_POINTS, _RIVAL_SHIFTS, _CLEARLY_BETTER = 300, 3, 0.8


@dataclass(frozen=True, eq=False)
class _View:
    """A coarse picture, 0 for lung and 1 for soft tissue, with a weight for its voxels."""

    grid: Grid
    values: Tensor
    field_of_view: Tensor
    weight: Tensor
    lungs: Tensor


def align_rigidly(fixed: Thorax, moving: Thorax) -> Array:
    """Find the rigid matrix from fixed to moving. Scans whose spines already coincide get exactly the identity."""
    (fixed_coarse, fixed_fine), (moving_coarse, moving_fine) = _views(fixed), _views(moving)
    starts = [_best_shift(fixed_coarse, moving_coarse)]
    if _overlap(fixed_coarse, moving_coarse) > _LEAST_OVERLAP:
        starts.append(np.eye(4))
    coarse, fine = _Fitter(fixed_coarse, moving_coarse), _Fitter(fixed_fine, moving_fine)
    matrix = fine.fit(min(map(coarse.fit, starts), key=coarse.mismatch))
    # The diaphragm may have led the search to the next vertebra, which fits nearly as well as the right one.
    for side in (-1, 1):
        slid = (matrix @ rigid_matrix((0, 0, 0), (0, 0, side * mm)) for mm in _VERTEBRA_SHIFTS_MM)
        rival = min(slid, key=fine.mismatch)
        if fine.mismatch(rival) < _RIVAL_MISMATCH:
            matrix = min(matrix, fine.fit(rival), key=fine.mismatch)
    probes = (fixed.grid.corners + fixed.grid.corners.mean(0)) / 2
    return np.eye(4) if np.linalg.norm(apply_matrix(matrix, probes) - probes, axis=1).mean() < _STILL_MM else matrix


def align_structure(fixed: Thorax, moving: Thorax, structure: Structure, start: Array) -> Array:
    """Find the rigid matrix that matches one structure of the fixed scan, searching shifts around `start`."""
    region = region_of(structure, EDGE_MARGIN_MM)
    if not fixed.holds(fixed.compared, structure.samples(1000)[0]).any():
        raise InputError(
            f"The structure {structure.name!r} lies outside the part of the fixed scan that is registered."
        )
    coarse, fine = (
        _structure_fitter(fixed, moving, region, start, voxel, _SEARCHED_MM) for voxel in _STRUCTURE_VOXELS_MM
    )
    return min((fine.fit(each) for each in (start, *coarse.best_shifts(start))), key=fine.mismatch)


def refit_structure(fixed: Thorax, moving: Thorax, region: Volume, start: Array) -> Array:
    """Improve the rigid matrix of one region of the fixed scan, if the images clearly prefer another one near it."""
    fitter = _structure_fitter(fixed, moving, region, start, _STRUCTURE_VOXELS_MM[-1], _REFITTED_MM)
    fitted = fitter.fit(start)
    return fitted if fitter.mismatch(fitted) < _CLEARLY_BETTER * fitter.mismatch(start) else start


def _structure_fitter(
    fixed: Thorax, moving: Thorax, region: Volume, start: Array, voxel_mm: float, room_mm: float
) -> "_Fitter":
    views = []
    for scan, corners in ((fixed, region.grid.corners), (moving, apply_matrix(start, region.grid.corners))):
        room = _SHADING_VOXELS * 2 * voxel_mm + room_mm * (scan is moving)
        part = scan.cropped(scan.grid.box_around([corners.min(0) - room, corners.max(0) + room]))
        grid = part.grid.resized(np.maximum(voxel_mm, part.grid.spacing))
        values, compared = (
            shrink(each, part.grid, grid) for each in (part.hu.clamp(_LUNG_HU, _BONE_HU), part.compared)
        )
        weight = as_float(mask_on([region], grid, values.device))
        views.append(_View(grid, values / -_LUNG_HU, compared, weight, weight))
    return _Fitter(*views)


def spine_motion(fixed: Thorax, grid: Grid, landed: Tensor) -> tuple[Array, Tensor]:
    """Split a map, given by where the voxels of `grid` land, into the spine's rigid motion and a field before it."""
    points = grid_points(grid, landed.device)
    anchor = sample(as_float(fixed.spine if fixed.has_wall else fixed.lungs), fixed.grid, points, "zeros") > 0.5
    rigid = best_rigid_fit(*(values[:, anchor].T.double().cpu().numpy() for values in (points, landed)))
    return rigid, apply_affine(np.linalg.inv(rigid), landed).sub_(points)


def _views(thorax: Thorax) -> list[_View]:
    grid, views = thorax.grid, []
    wall = (
        as_float(thorax.spine).add_(as_float(~thorax.cavity), alpha=_RIB_WEIGHT) if thorax.has_wall else thorax.compared
    )
    channels = [
        thorax.hu.clamp(_LUNG_HU, _BONE_HU).mul_(as_float(thorax.body)),
        thorax.body,
        thorax.compared,
        wall,
        thorax.lungs,
    ]
    for voxel in reversed(_FIT_VOXELS_MM):
        coarse = grid.resized(voxel)
        hu, body, field_of_view, wall, lungs = channels = [shrink(channel, grid, coarse) for channel in channels]
        grid = coarse
        views.append(_View(grid, (body - hu / _LUNG_HU), field_of_view, wall, lungs))
    return views[::-1]


def _overlap(fixed: _View, moving: _View) -> float:
    points = grid_points(fixed.grid, fixed.values.device)
    shared = sample(moving.field_of_view, moving.grid, points, "zeros") * fixed.field_of_view
    return float(shared.sum() / min(fixed.field_of_view.sum(), moving.field_of_view.sum()))


def _best_shift(fixed: _View, moving: _View) -> Array:
    """Normalised correlation over the overlap, for all shifts at once by Fourier transform (Padfield 2012)."""
    grids = [
        Grid.create(view.grid.shape, spacing=_SEARCH_VOXEL_MM, origin=view.grid.origin) for view in (fixed, moving)
    ]
    size = [next_fast_len(a + b, real=True) for a, b in zip(fixed.grid.shape, moving.grid.shape, strict=True)]
    spectra = []
    for view, grid in zip((fixed, moving), grids, strict=True):
        channels = torch.stack([view.values, view.field_of_view, view.lungs])
        values, field_of_view, lungs = sample(channels, view.grid, grid_points(grid, channels.device))
        mask = (field_of_view > _IN_VIEW_FRACTION).float()
        spectra.append(torch.fft.rfftn(torch.stack([mask, mask * values, mask * values**2, lungs]), size, (1, 2, 3)))
    pairs = spectra[0].conj()[[0, 1, 0, 2, 0, 1, 3]] * spectra[1][[0, 0, 1, 0, 2, 1, 3]]
    count, sum_f, sum_m, sum_ff, sum_mm, sum_fm, shared_lung = torch.fft.irfftn(pairs, size, (1, 2, 3))
    count = count.clamp_min(1)
    spread = ((sum_ff - sum_f**2 / count).clamp_min(0) + _VARIANCE_FLOOR * count) * (
        (sum_mm - sum_m**2 / count).clamp_min(0) + _VARIANCE_FLOOR * count
    )
    overlap = shared_lung.clamp_min(0) / shared_lung.max()
    score = (sum_fm - sum_f * sum_m / count) * spread.rsqrt() * overlap**_OVERLAP_POWER * (overlap > _LEAST_OVERLAP)
    shift = np.array(np.unravel_index(int(score.argmax()), size))
    shift = np.where(shift >= moving.grid.shape, shift - size, shift)
    return rigid_matrix((0, 0, 0), grids[1].to_patient(shift) - grids[0].origin)


def _detail(view: _View) -> Tensor:
    """Without the slow shading and the offsets of cone-beam CT."""
    sigma = _SHADING_VOXELS * view.grid.spacing
    mask = (view.field_of_view > _IN_VIEW_FRACTION).float()
    shading = blur(view.values * mask, view.grid, sigma) / (blur(mask, view.grid, sigma) + 1e-3)
    return (view.values - shading) * mask


class _Fitter:
    """Compares two views at the points where the fixed one has the most to say."""

    def __init__(self, fixed: _View, moving: _View) -> None:
        target = _detail(fixed)
        image_gradient = gradient(target, fixed.grid)
        weight = fixed.weight * (blur(fixed.field_of_view, fixed.grid, fixed.grid.spacing) > _WELL_IN_VIEW_FRACTION)
        salience = (dot(image_gradient, image_gradient) * weight).flatten()
        chosen = salience.topk(min(_FIT_POINTS, len(salience) // _FIT_ONE_VOXEL_IN), sorted=False).indices.sort().values
        self._points = grid_points(fixed.grid, target.device).flatten(1)[:, chosen]
        image_gradient = image_gradient.flatten(1)[:, chosen]
        self._target, self._weight = target.flatten()[chosen], weight.flatten()[chosen]
        self._centre = self._points.mean(1)
        by_rotation = cross(self._points - self._centre[:, None], image_gradient) / _LEVER_MM
        self._rows = torch.cat([by_rotation, image_gradient]).double()
        self._source = torch.stack([_detail(moving), blur(moving.field_of_view, moving.grid, moving.grid.spacing)])
        self._grid = moving.grid

    def _warped(self, matrix: Array) -> tuple[Tensor, Tensor]:
        warped, field_of_view = sample(self._source, self._grid, apply_affine(matrix, self._points), "zeros")
        return warped, self._weight * (field_of_view > _WELL_IN_VIEW_FRACTION)

    def mismatch(self, matrix: Array) -> float:
        """0 for a perfect match; 1 for none, or for too little overlap to tell."""
        warped, shared = self._warped(matrix)
        floor = _MISMATCH_FLOOR * self._weight @ self._target.square() + 1e-9
        return float(
            (shared @ (warped - self._target).square() + floor) / (shared @ (warped**2 + self._target**2) + floor)
        )

    def best_shifts(self, matrix: Array) -> list[Array]:
        """Try every shift of a matrix on a lattice of voxels, and give the few that match best in their own place."""
        step = float(self._grid.spacing.min())
        count = round(_SEARCHED_MM / step)
        shifts = step * (np.indices([2 * count + 1] * 3).reshape(3, -1) - count)
        few = self._weight.nonzero()[:, 0]
        few = few[:: max(1, len(few) // _SEARCH_POINTS)]
        points, target = apply_affine(matrix, self._points[:, few]), self._target[few]
        warped = sample(
            self._source[0], self._grid, points[:, None] + as_tensor(shifts, few.device)[..., None], "zeros"
        )
        costs = (
            ((warped - target).square().sum(1) / (warped.square() + target.square()).sum(1).add_(1e-9)).cpu().numpy()
        )
        least = ndimage.minimum_filter(costs.reshape([2 * count + 1] * 3), 3).ravel()
        best = np.where(costs == least, costs, np.inf).argsort()[:_RIVAL_SHIFTS]
        return [rigid_matrix((0, 0, 0), shifts[:, index]) @ matrix for index in best]

    def fit(self, matrix: Array) -> Array:
        """Gauss-Newton with Cauchy weights, so that what breathed is ignored."""
        for _ in range(_FIT_STEPS):
            warped, shared = self._warped(matrix)
            error = warped - self._target
            scale = shared @ error.abs() / (shared.sum() + 1e-6) + 1e-4
            weighted = self._rows * (shared / (1 + (error / scale) ** 2))
            normal, cost_gradient = (weighted @ self._rows.T).cpu().numpy(), (weighted @ error.double()).cpu().numpy()
            damped = normal + (_DAMPING * normal.trace() + 1e-12) * np.eye(6)
            step = -_OVER_RELAXATION * np.linalg.solve(damped, cost_gradient)
            matrix = matrix @ rigid_matrix(step[:3] / _LEVER_MM, step[3:], self._centre.tolist())
            if np.abs(step).max() < _CONVERGED_VOXELS * self._grid.spacing[0]:
                break
        return matrix
