"""Rigid pre-alignment: a search over every shift, then a robust fit to the spine."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ..anatomy.thorax import Thorax
from ..fields.jacobian import cross, gradient
from ..fields.sampling import grid_points, move, sample
from ..fields.separable import as_float, blur, shrink
from ..geometry import Array, Grid, apply_matrix, rigid_matrix

_SEARCH_VOXEL_MM = 10.0
_FIT_VOXELS_MM = (10.0, 5.0)
_FIT_STEPS = 20
_FIT_POINTS = 30_000
_LEAST_OVERLAP = 0.3  # of the largest overlap that any shift gives
_RIB_WEIGHT = 0.03  # beside the spine's 1: ribs breathe, and only steady the rotation
_STILL_MM = 0.75


@dataclass(frozen=True, eq=False)
class _View:
    """A coarse picture, 0 for lung and 1 for soft tissue, with a weight for its voxels."""

    grid: Grid
    values: Tensor
    seen: Tensor
    weight: Tensor


def align_rigidly(fixed: Thorax, moving: Thorax) -> Array:
    """The rigid matrix from fixed to moving. Scans whose spines already coincide get exactly the identity."""
    (fixed_coarse, fixed_fine), (moving_coarse, moving_fine) = _views(fixed), _views(moving)
    starts = [_best_shift(fixed_coarse, moving_coarse)]
    if _overlap(fixed_coarse, moving_coarse) > _LEAST_OVERLAP:
        starts.append(np.eye(4))
    matrix, _ = min((_fit(fixed_coarse, moving_coarse, start) for start in starts), key=lambda fit: fit[1])
    matrix, _ = _fit(fixed_fine, moving_fine, matrix)
    probes = (fixed.grid.corners + fixed.grid.corners.mean(0)) / 2
    return np.eye(4) if np.linalg.norm(apply_matrix(matrix, probes) - probes, axis=1).mean() < _STILL_MM else matrix


def _views(thorax: Thorax) -> list[_View]:
    grid, views = thorax.grid, []
    wall = as_float(thorax.spine).add_(as_float(~thorax.cavity), alpha=_RIB_WEIGHT) if thorax.has_wall else thorax.seen
    channels = [thorax.hu.clamp(-800, 700).mul_(as_float(thorax.body)), thorax.body, thorax.seen, wall]
    for voxel in reversed(_FIT_VOXELS_MM):
        coarse = grid.resized(voxel)
        hu, body, seen, wall = channels = [shrink(channel, grid, coarse) for channel in channels]
        grid = coarse
        views.append(_View(grid, (hu / 800 + body), seen, wall))
    return views[::-1]


def _overlap(fixed: _View, moving: _View) -> float:
    shared = sample(moving.seen, moving.grid, grid_points(fixed.grid, fixed.seen.device), "zeros") * fixed.seen
    return float(shared.sum() / min(fixed.seen.sum(), moving.seen.sum()))


def _best_shift(fixed: _View, moving: _View) -> Array:
    """Normalised correlation over the overlap, for all shifts at once by Fourier transform (Padfield 2012)."""
    grids = [
        Grid.create(view.grid.shape, spacing=_SEARCH_VOXEL_MM, origin=view.grid.origin) for view in (fixed, moving)
    ]
    size = [next_fast_len(a + b, real=True) for a, b in zip(fixed.grid.shape, moving.grid.shape, strict=True)]
    spectra = []
    for view, grid in zip((fixed, moving), grids, strict=True):
        values, seen = sample(torch.stack([view.values, view.seen]), view.grid, grid_points(grid, view.seen.device))
        seen = (seen > 0.8).float()
        spectra.append(torch.fft.rfftn(torch.stack([seen, seen * values, seen * values**2]), size, (1, 2, 3)))
    pairs = spectra[0].conj()[[0, 1, 0, 2, 0, 1]] * spectra[1][[0, 0, 1, 0, 2, 1]]
    count, sum_f, sum_m, sum_ff, sum_mm, sum_fm = torch.fft.irfftn(pairs, size, (1, 2, 3))
    count = count.clamp_min(1)
    spread = ((sum_ff - sum_f**2 / count).clamp_min(0) + 0.005 * count) * (
        (sum_mm - sum_m**2 / count).clamp_min(0) + 0.005 * count
    )
    share = count / count.max()
    score = (sum_fm - sum_f * sum_m / count) * spread.rsqrt() * share**0.1 * (share > _LEAST_OVERLAP)
    shift = np.array(np.unravel_index(int(score.argmax()), size))
    shift = np.where(shift >= moving.grid.shape, shift - size, shift)
    return rigid_matrix((0, 0, 0), grids[1].to_patient(shift) - grids[0].origin)


def _detail(view: _View) -> Tensor:
    """Without the slow shading and the offsets of cone-beam CT."""
    sigma = 2.5 * view.grid.spacing
    seen = (view.seen > 0.8).float()
    return (view.values - blur(view.values * seen, view.grid, sigma) / (blur(seen, view.grid, sigma) + 1e-3)) * seen


def _fit(fixed: _View, moving: _View, matrix: Array) -> tuple[Array, float]:
    """Gauss-Newton with Cauchy weights, so that what breathed is ignored. Also gives the remaining mismatch."""
    target, source = _detail(fixed), _detail(moving)
    slope = gradient(target, fixed.grid)
    weight = fixed.weight * (blur(fixed.seen, fixed.grid, fixed.grid.spacing) > 0.9)
    salience = (slope.square().sum(0) * weight).flatten()
    chosen = salience.topk(min(_FIT_POINTS, len(salience) // 3), sorted=False).indices
    points, slope = grid_points(fixed.grid, target.device).flatten(1)[:, chosen], slope.flatten(1)[:, chosen]
    target, weight, centre = target.flatten()[chosen], weight.flatten()[chosen], points.mean(1, keepdim=True)
    rows = torch.cat([cross(points - centre, slope) / 100, slope]).double()
    channels = torch.stack([source, blur(moving.seen, moving.grid, moving.grid.spacing)])
    for _ in range(_FIT_STEPS):
        warped, seen = sample(channels, moving.grid, move(matrix, points), "zeros")
        shared, error = weight * (seen > 0.9), warped - target
        scale = (shared * error.abs()).sum() / (shared.sum() + 1e-6) + 1e-4
        weighted = rows * (shared / (1 + (error / scale) ** 2))
        normal, force = (weighted @ rows.T).cpu().numpy(), (weighted @ error.double()).cpu().numpy()
        step = -1.5 * np.linalg.solve(normal + (1e-4 * normal.trace() + 1e-12) * np.eye(6), force)
        matrix = matrix @ rigid_matrix(step[:3] / 100, step[3:], centre[:, 0].tolist())
        if np.abs(step).max() < 0.004 * fixed.grid.spacing[0]:
            break
    mismatch = (shared * error.square()).sum() / ((shared * (warped.square() + target.square())).sum() + 1e-9)
    return matrix, float(mismatch) if shared.any() else np.inf
