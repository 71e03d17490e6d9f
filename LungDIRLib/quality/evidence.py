"""What hints, place by place, that a transform is wrong."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..anatomy.features import Features, plain_texture, solid_features
from ..core import Grid, Transform
from ..fields.jacobian import cross, dot, gradient
from ..fields.sampling import apply_affine, apply_linear, grid_points, map_points, mapped_points, sample
from ..fields.separable import as_float, blur, gaussian, interpolate, shrink
from .pair import Pair

_NEAR_MM, _WIDE_MM = 5, 14


def round_trip(transform: Transform, reverse: Transform, grid: Grid, device: torch.device) -> Tensor:
    """Measure how far each point of `grid` misses itself after `transform` and then `reverse`."""
    return _length(map_points(reverse, mapped_points(transform, grid, device)).sub_(grid_points(grid, device)))


def rerun_evidence(pair: Pair, transform: Transform, rival: Transform, pull: Tensor, grid: Grid) -> dict[str, Tensor]:
    """Measure how far two second opinions lie from a transform, as positive maps on `grid`.

    `rival` is the reverse registration's inverse, and `pull` is from `loosened`.
    """
    cavity = shrink(pair.fixed.cavity, pair.fixed.grid, grid)
    near, wide = _Neighbourhood(cavity, grid, _NEAR_MM), _Neighbourhood(cavity, grid, _WIDE_MM)
    here, there = (mapped_points(each, grid, pair.device) for each in (transform, rival))
    gap = apply_linear(transform.rigid.T, there.sub_(here))
    reverse, loose = _length(gap), _length(pull)
    return {
        "reverse": reverse,
        "reverse_near": near(reverse),
        "reverse_wide": wide(reverse),
        "loose": loose,
        "loose_near": near(loose),
        "both": _length(pull + gap) / 2,
    }


def image_evidence(pair: Pair, transform: Transform, grid: Grid) -> dict[str, Tensor]:
    """Measure the signs of error that the scans and the transform alone give, as positive maps on `grid`."""
    fixed, moving, device = pair.fixed, pair.moving, pair.device
    lungs, cavity = (shrink(mask, fixed.grid, grid) for mask in (fixed.lungs, fixed.cavity))
    landed = mapped_points(transform, grid, device)
    field = apply_affine(np.linalg.inv(transform.rigid), landed).sub_(grid_points(grid, device))
    field_of_view = sample(as_float(moving.field_of_view), moving.grid, landed, "zeros")
    field_of_view *= shrink(fixed.field_of_view, fixed.grid, grid)
    near, wide = _Neighbourhood(cavity, grid, _NEAR_MM), _Neighbourhood(cavity, grid, _WIDE_MM)
    strain = gradient(field, grid).flatten(0, 1).square_().sum(0).sqrt_()
    pleura = 1 - (2 * blur(cavity, grid, 5) - 1).abs()
    clear = (1 - pleura).pow_(4).add_(1e-3)  # slip is no strain
    detail = max(3.0, fixed.scan_voxel_mm, moving.scan_voxel_mm)
    vessels = _comparison([plain_texture(scan, scan.lungs, detail) for scan in (fixed, moving)], transform, grid)
    tissues = [solid_features(scan, max(4.0, detail)) for scan in (fixed, moving)]
    solid = _comparison([replace(tissue, region=tissue.field_of_view) for tissue in tissues], transform, grid)
    mismatch, looseness = solid.lerp_(vessels, lungs)
    return {
        "mismatch": mismatch,
        "mismatch_wide": wide(mismatch),
        "looseness": looseness,
        "strain": near(strain * clear) / near(clear),
        "roughness": near(_length(field - near(field))),
        "motion": _length(field),
        "unseen": blur(1 - field_of_view, grid, 6).clamp_(min=0),
        "lung": lungs,
        "cavity": cavity,
        "pleura": pleura,
        "voxel": torch.full_like(lungs, max(fixed.coarseness, moving.coarseness)),
    }


def _length(vectors: Tensor) -> Tensor:
    return dot(vectors, vectors).sqrt_()


class _Neighbourhood:
    """Local means that stay on their own side of the pleura."""

    def __init__(self, cavity: Tensor, grid: Grid, sigma_mm: float) -> None:
        self._cavity, self._grid, self._coarse = cavity, grid, grid.resized(1.2 * sigma_mm)
        self._window = gaussian(grid, self._coarse, sigma_mm, cavity.device)
        self._inside = self._window(cavity).clamp_(0, 1)

    def __call__(self, values: Tensor) -> Tensor:
        whole, inside = self._window(values), self._window(values * self._cavity)
        means = (
            (whole - inside + 1e-3 * whole) / (1.001 - self._inside),
            (inside + 1e-3 * whole) / (self._inside + 1e-3),
        )
        outer, inner = (interpolate(mean, self._coarse, self._grid) for mean in means)
        return outer.lerp_(inner, self._cavity)


def _comparison(textures: list[Features], transform: Transform, grid: Grid) -> Tensor:
    """The fraction of local texture that does not match, and how weakly that texture holds its loosest direction."""
    target, source = textures
    device, coarse = target.values.device, grid.resized(6)
    warped = sample(source.values, source.grid, mapped_points(transform, target.grid, device))
    image_gradient, window = gradient(target.values, target.grid), gaussian(target.grid, coarse, 6, device)
    mismatch = window((warped - target.values).square_()) / (window(warped**2 + target.values**2) + 0.02)
    # The Gauss-Newton curvature, whose inverse is the covariance of a local match.
    filled = window(target.region).add_(0.02)
    rows = [window(image_gradient * part).div_(filled) for part in image_gradient]
    for axis, row in enumerate(rows):
        row[axis] += 1e-4
    cofactors = [cross(rows[(axis + 1) % 3], rows[(axis + 2) % 3]) for axis in range(3)]
    variance = sum(row[axis] for axis, row in enumerate(cofactors)) / dot(rows[0], cofactors[0]).clamp_(min=1e-12)
    return interpolate(torch.stack([mismatch, variance.sqrt_()]), coarse, grid)
