"""Finding lesions in one scan: rounded solid or ground-glass masses, in the lung or bulging into it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Grid
from ..fields.jacobian import dot, gradient, triple_product
from ..fields.sampling import as_tensor, sample
from ..fields.separable import as_float, blur, gaussian, interpolate
from . import shapes
from .surfaces import Density, Surfaces, spread_directions

NODULE_RADIUS_MM = 5.0
"""Below this size many vessels resemble a lesion."""
_SOLID_HU, _BONE_HU = 60.0, 220.0
_LEAST_CONTRAST_HU = 120
_BLOB_RADII_MM, _BLOBS_PER_RADIUS = (3.6, 6.0), 100
_MASS_RADII_MM, _MASSES_PER_RADIUS = (7.5, 11, 16, 23, 33), 20
_EDGE_HU_PER_MM = 20
_NEAR_LUNG_MM, _MARGIN_MM = 6.0, 16
_SMALLEST_RADIUS_MM = 2.7
_POSSIBLE_NODULE, _CLEAR_NODULE, _MOST_DOUBTFUL_NODULES = -0.01, 0.035, 10
_HEART_RADIUS_MM = 28  # anything larger that crosses the midline is the heart
_ROUNDNESS = 0.905
_DIRECTIONS, _FEW_DIRECTIONS = spread_directions(64), spread_directions(20)
_ROUNDS = ((_FEW_DIRECTIONS, 0.15), (_FEW_DIRECTIONS, 0.08), (_DIRECTIONS, 0.06), (_DIRECTIONS, 0.045))
"""Each round centres the seeds better, and drops those whose confidence is lower than 0 by more than this."""


@dataclass(frozen=True, eq=False)
class Lesions:
    """One scan's rounded masses, and the images that they were measured in."""

    density: Density
    lookalikes: Tensor
    """On the density's grid: 1 in bone, and 0.5 in the mediastinum and abdomen, whose bulges resemble lesions."""
    midline_mm: float
    """The x half way across the lungs."""
    surfaces: Surfaces

    def confidence(self, surfaces: Surfaces) -> Tensor:
        """How much rounder each surface is than normal anatomy of its size and place gets. Above 0 it is a lesion."""
        radius, exposure, contrast = surfaces.radius_mm, surfaces.exposure, surfaces.contrast_hu
        voxel_mm, evenness, base = self.density.voxel_mm, surfaces.evenness, surfaces.base
        probes = surfaces.centres + F.normalize(base) * radius[:, None] * radius.new_tensor([0, 1.5])[:, None, None]
        inside, behind = sample(self.lookalikes, self.density.grid, probes.movedim(-1, 0))

        # What no vessel is may be irregular: a mass with lung all round it, or a knob with one base.
        as_free = -0.05 - 0.03 * _ramp(radius, 8, 14)
        knob = _ramp(base.norm(dim=1), 0.8, 0.95) * _ramp(evenness, 0.12, 0.18)
        as_attached = -0.06 * knob + 0.075 * _ramp(inside, 0.5, 1) + 0.025 * (1 - (2 * behind - 1).abs())
        # Blur rounds a branching vessel. Ribs and the aorta are ridges, and the heart and diaphragm are mostly buried.
        small = _ramp(radius - 1.3 * voxel_mm, 4.5, 1) * (
            0.07 + 0.03 * _ramp(contrast, 650, 400) * _ramp(radius, 4.2, 3.2)
        )
        ridge, buried = 0.04 * _ramp(evenness, 0.12, 0), 0.125 * _ramp(exposure - (radius - 20).relu() / 100, 0.5, 0)

        needed = _ROUNDNESS + as_attached.lerp(as_free, _ramp(exposure, 0.7, 0.88)) + small + ridge + buried
        least_hu = _LEAST_CONTRAST_HU + 70 * _ramp(radius, 7, 4)
        distinct = (contrast > least_hu) & (radius > max(_SMALLEST_RADIUS_MM, 1.1 * voxel_mm))
        heart = (radius > _HEART_RADIUS_MM) & ((surfaces.centres[:, 0] - self.midline_mm).abs() < radius)
        return (surfaces.roundness - needed).where(distinct & ~heart, -1)


def _ramp(values: Tensor, none: float, full: float) -> Tensor:
    return ((values - none) / (full - none)).clamp_(0, 1)


def find_lesions(hu: Tensor, lungs: Tensor, cavity: Tensor, patient: Tensor, grid: Grid, voxel_mm: float) -> Lesions:
    """`patient` is the part of the body that the scanner saw, and `voxel_mm` the size of the scan's own voxels."""
    bounds = shapes.bounding_box(lungs, grid, _MARGIN_MM)
    box = grid.box_around(bounds)
    hu, lungs, grid = hu[box], lungs[box], grid.cropped(box)
    lookalikes = as_float(cavity[box] & ~lungs).mul_(0.5).masked_fill_(hu > _BONE_HU, 1)
    soft = hu.clamp(max=_SOLID_HU).masked_fill_(~patient[box], _SOLID_HU)
    density = Density(soft, grid, max(voxel_mm, float(grid.spacing.mean())))
    centres, radii = _seeds(density, lungs)
    for directions, slack in _ROUNDS:
        rays = as_tensor(directions, hu.device).expand(len(centres), -1, -1)
        found = Lesions(
            density, lookalikes, float(bounds[0][0] + bounds[1][0]) / 2, density.cast_rays(centres, rays, radii)
        )
        likely = (found.confidence(found.surfaces) > -slack) & (found.surfaces.radius_mm < 1.7 * radii)
        found = replace(found, surfaces=found.surfaces[likely])
        centres, radii = found.surfaces.best_centres(), found.surfaces.radius_mm
    found = replace(found, surfaces=_distinct(found))
    return replace(found, surfaces=_without_clutter(found))


def _distinct(lesions: Lesions) -> Surfaces:
    """One of each group that lies in the same mass: the one with the most rounded surface in view."""
    surfaces = lesions.surfaces
    merit = lesions.confidence(surfaces) + 0.05 * (surfaces.radius_mm.square() * surfaces.exposure).log()
    surfaces = surfaces[merit.argsort(descending=True)]
    return surfaces[first_of_rivals(surfaces.overlapping(surfaces))]


def _without_clutter(lesions: Lesions) -> Surfaces:
    """Where noise or broken vessels give many doubtful nodules, none of those can be told from the next."""
    surfaces = lesions.surfaces
    confidence, large = lesions.confidence(surfaces), surfaces.radius_mm >= NODULE_RADIUS_MM
    possible, clear = large | (confidence > _POSSIBLE_NODULE), large | (confidence > _CLEAR_NODULE)
    return surfaces[clear if (possible & ~clear).sum() > _MOST_DOUBTFUL_NODULES else possible]


def first_of_rivals(rivalry: Tensor) -> list[int]:
    """Given which of a list are rivals, as a square mask: those that have no rival among the ones kept before them."""
    kept: list[int] = []
    for index, rivals in enumerate(rivalry.tolist()):
        if not any(rivals[other] for other in kept):
            kept.append(index)
    return kept


def _seeds(density: Density, lungs: Tensor) -> tuple[Tensor, Tensor]:
    """Points that may lie in a lesion, and its likely radius. Small ones are peaks of a difference of Gaussians."""
    coarse = density.grid.resized(_NEAR_LUNG_MM)
    near_lung = gaussian(density.grid, coarse, _NEAR_LUNG_MM, lungs.device)(lungs)
    grid, smooth, blurred_by, seeds = density.grid, density.hu, 1.0, []
    for radius in _BLOB_RADII_MM:
        sigma, coarser = 0.45 * radius, grid.resized(np.maximum(0.55 * radius, grid.spacing))
        smooth = gaussian(grid, coarser, np.sqrt(sigma**2 - blurred_by**2), lungs.device)(smooth)
        grid, blurred_by = coarser, sigma
        peaks = _peaks(smooth - blur(smooth, grid, 1.3 * sigma), 0.2 * _LEAST_CONTRAST_HU)
        peaks = peaks[sample(near_lung, coarse, _positions(peaks, grid).T) > 0.15]
        seeds.append(_best(_positions(peaks, grid), _blobness(smooth, grid, peaks), _BLOBS_PER_RADIUS))
    seeds += _masses(smooth, interpolate(near_lung, coarse, grid) > 0.05, grid)
    radii = [radius for radius, found in zip(_BLOB_RADII_MM + _MASS_RADII_MM, seeds, strict=True) for _ in found]
    return torch.cat(seeds), as_tensor(np.array(radii), lungs.device)


def _blobness(smooth: Tensor, grid: Grid, peaks: Tensor) -> Tensor:
    """How strongly and how evenly the image curves at each of the voxels (n, 3)."""
    steps = peaks.new_tensor(smooth.stride())
    ahead, across = steps[:, None] + steps, steps[:, None] - steps
    around = (peaks * steps).sum(1).view(-1, 1, 1, 1) + torch.stack([across, -across, ahead, -ahead])
    values, spacing = smooth.take(around.clamp_(0, smooth.numel() - 1)), as_tensor(grid.spacing, smooth.device)
    a, b, c = ((values[:, :2].sum(1) - values[:, 2:].sum(1)) / spacing.outer(spacing)).permute(1, 2, 0)  # the Hessian
    curvature = ((a[0] + b[1] + c[2]) / 3).clamp(min=1e-3)
    evenness = (triple_product(a, b, c) / curvature**3).clamp_(0, 1) * (a[0] > 0) * (a[0] * b[1] > a[1] ** 2)
    return evenness**3 * curvature


def _masses(smooth: Tensor, near_lung: Tensor, grid: Grid) -> list[Tensor]:
    """For each radius, the centres that most of the lungs' edges point to (a Hough transform).

    That finds a mass by the part of it that borders on lung, however much solid tissue lies behind it.
    """
    slope = gradient(smooth, grid)
    edges = ((dot(slope, slope) > _EDGE_HU_PER_MM**2) & near_lung).nonzero()
    slope, points, found = slope[:, *edges.T].T, _positions(edges, grid), []
    steepness = dot(slope.T, slope.T).sqrt_()
    inwards = slope / steepness[:, None]
    for radius in _MASS_RADII_MM:
        bins = grid.resized(max(grid.spacing.max(), 0.25 * radius))
        origin, spacing, shape = (
            as_tensor(np.array(v), smooth.device) for v in (bins.origin, bins.spacing, bins.shape)
        )
        indices = ((points + radius * inwards - origin) / spacing).round_().clamp_(min=0).minimum(shape - 1)
        flat = (indices[:, 0] * shape[1] + indices[:, 1]).long() * bins.shape[2] + indices[:, 2].long()
        votes = torch.bincount(flat, steepness.sqrt(), int(np.prod(bins.shape))).float().view(bins.shape)
        votes = blur(votes, bins, 0.25 * radius)
        peaks = _peaks(votes, 0)
        found.append(_best(_positions(peaks, bins), votes[*peaks.T], _MASSES_PER_RADIUS))
    return found


def _peaks(values: Tensor, above: float) -> Tensor:
    """The indices (n, 3) of the local maxima."""
    peaks = values > above
    for axis, count in enumerate(values.shape):
        rising = values.narrow(axis, 1, count - 1) > values.narrow(axis, 0, count - 1)
        peaks.narrow(axis, 1, count - 1).logical_and_(rising)
        peaks.narrow(axis, 0, count - 1).logical_and_(rising.logical_not_())
    return peaks.nonzero()


def _positions(indices: Tensor, grid: Grid) -> Tensor:
    return as_tensor(grid.origin, indices.device) + indices * as_tensor(grid.spacing, indices.device)


def _best(points: Tensor, scores: Tensor, count: int) -> Tensor:
    best, order = scores.topk(min(count, len(points)))
    return points[order[best > 0]]
