"""Finding lesions in one scan: rounded solid or ground-glass masses, in the lung or bulging into it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Array, Grid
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
_SEED_RADII_MM, _SEED_OFFSET_IN_RADII = (*_BLOB_RADII_MM, *_MASS_RADII_MM), 0.5
_EDGE_HU_PER_MM = 20
_NEAR_LUNG_MM, _MARGIN_MM = 6.0, 16
_SMALLEST_RADIUS_MM = 2.7
_POSSIBLE_NODULE, _CLEAR_NODULE, _MOST_DOUBTFUL_NODULES = -0.01, 0.035, 10
_HEART_RADIUS_MM = 28  # anything larger that crosses the midline is the heart
_DIRECTIONS, _FEW_DIRECTIONS = spread_directions(64), spread_directions(20)
_ROUNDS = ((_FEW_DIRECTIONS, 0.15), (_FEW_DIRECTIONS, 0.08), (_DIRECTIONS, 0.06), (_DIRECTIONS, 0.045))
"""Each round centres the seeds better, and drops those whose confidence is lower than 0 by more than this."""

_MOST_GROWTH = 1.7  # a surface this many times larger than its seed has leaked
_SIZE_MERIT = 0.05  # confidence per logarithm of the exposed area
_SCAN_BLUR_MM = 1.0
_BLOB_SIGMA_IN_RADII = 0.45
_BLOB_VOXEL_IN_RADII = 0.55
_SURROUND_IN_SIGMAS = 1.3
_PEAK_CONTRAST_FRACTION = 0.2
_BLOB_LUNG_FRACTION = 0.15  # of a seed's surroundings must be lung
_EDGE_LUNG_FRACTION = 0.05
_VOTE_BIN_IN_RADII = 0.25  # also the blur of the votes

# The roundness that a lesion needs, and what is added to it. Each pair is a ramp: from no effect, to the full one.
_ROUNDNESS = 0.905
_FREE_EXPOSURE = (0.7, 0.88)
_FREE_ALLOWANCE, _LARGE_ALLOWANCE, _LARGE_RADIUS_MM = 0.05, 0.03, (8, 14)
_KNOB_ALLOWANCE, _KNOB_BASE, _KNOB_EVENNESS = 0.06, (0.8, 0.95), (0.12, 0.18)
_BONE_PENALTY, _MEDIASTINUM_PENALTY = 0.075, 0.025
_BEHIND_IN_RADII = 1.5  # from the centre towards the base, where the tissue that a mass sits on is read
_SMALL_PENALTY, _SMALL_RADIUS_MM, _BLUR_VOXELS = 0.07, (4.5, 1), 1.3
_FAINT_PENALTY, _FAINT_CONTRAST_HU, _FAINT_RADIUS_MM = 0.03, (650, 400), (4.2, 3.2)
_RIDGE_PENALTY, _RIDGE_EVENNESS = 0.04, (0.12, 0)
_BURIED_PENALTY, _BURIED_EXPOSURE = 0.125, (0.5, 0)
_BULKY_RADIUS_MM, _MM_PER_EXPOSURE = 20, 100  # above this radius, a mass must show ever more of its surface
_NODULE_EXTRA_CONTRAST_HU, _EXTRA_CONTRAST_RADIUS_MM = 70, (7, 4)
_SMALLEST_RADIUS_VOXELS = 1.1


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
        """Score each surface by how much rounder it is than normal anatomy of its size and place gets.

        Above 0 it is a lesion. What is too faint, too small or the heart scores -1.
        """
        radius = surfaces.radius_mm
        least_hu = _LEAST_CONTRAST_HU + _NODULE_EXTRA_CONTRAST_HU * _ramp(radius, *_EXTRA_CONTRAST_RADIUS_MM)
        least_mm = max(_SMALLEST_RADIUS_MM, _SMALLEST_RADIUS_VOXELS * self.density.voxel_mm)
        distinct = (surfaces.contrast_hu > least_hu) & (radius > least_mm)
        heart = (radius > _HEART_RADIUS_MM) & ((surfaces.centres[:, 0] - self.midline_mm).abs() < radius)
        return (surfaces.roundness - self._needed_roundness(surfaces)).where(distinct & ~heart, -1)

    def around(self, point: Array) -> Surfaces:
        """Measure the rounded mass that a point lies in, whether the search found it or not. There may be none."""
        radii, here = (as_tensor(each, self.lookalikes.device) for each in (np.array(_SEED_RADII_MM), point))
        sideways = as_tensor(np.vstack([np.zeros(3), np.eye(3), -np.eye(3)]), here.device)
        seeds = (here + _SEED_OFFSET_IN_RADII * radii[:, None, None] * sideways).flatten(0, 1)
        found = _grown(self.density, self.lookalikes, self.midline_mm, seeds, radii.repeat_interleave(7)).surfaces
        return found[(found.centres - here).norm(dim=1) < found.radius_mm][:1]

    def _needed_roundness(self, surfaces: Surfaces) -> Tensor:
        """The roundness above which each surface is a lesion: higher where normal anatomy resembles it."""
        radius, exposure = surfaces.radius_mm, surfaces.exposure
        # A mass with lung all round it is no vessel, and so may be irregular.
        if_free = -_FREE_ALLOWANCE - _LARGE_ALLOWANCE * _ramp(radius, *_LARGE_RADIUS_MM)
        for_place = self._if_attached(surfaces).lerp(if_free, _ramp(exposure, *_FREE_EXPOSURE))
        # Blur rounds a branching vessel.
        small = _ramp(radius - _BLUR_VOXELS * self.density.voxel_mm, *_SMALL_RADIUS_MM)
        if_faint = _FAINT_PENALTY * _ramp(surfaces.contrast_hu, *_FAINT_CONTRAST_HU) * _ramp(radius, *_FAINT_RADIUS_MM)
        for_size = small * (_SMALL_PENALTY + if_faint)
        # Ribs and the aorta are ridges, and the heart and diaphragm are mostly buried.
        for_ridge = _RIDGE_PENALTY * _ramp(surfaces.evenness, *_RIDGE_EVENNESS)
        bulk = (radius - _BULKY_RADIUS_MM).relu() / _MM_PER_EXPOSURE
        for_burial = _BURIED_PENALTY * _ramp(exposure - bulk, *_BURIED_EXPOSURE)
        return _ROUNDNESS + for_place + for_size + for_ridge + for_burial

    def _if_attached(self, surfaces: Surfaces) -> Tensor:
        """The extra roundness that an attached mass needs: less for a knob with one base, more at bone or organs."""
        radius, base = surfaces.radius_mm, surfaces.base
        depths = radius.new_tensor([0, _BEHIND_IN_RADII])[:, None, None]
        probes = surfaces.centres + F.normalize(base) * radius[:, None] * depths
        inside, behind = sample(self.lookalikes, self.density.grid, probes.movedim(-1, 0))
        in_bone, on_mediastinum = _ramp(inside, 0.5, 1), 1 - (2 * behind - 1).abs()
        knob = _ramp(base.norm(dim=1), *_KNOB_BASE) * _ramp(surfaces.evenness, *_KNOB_EVENNESS)
        return -_KNOB_ALLOWANCE * knob + _BONE_PENALTY * in_bone + _MEDIASTINUM_PENALTY * on_mediastinum


def _ramp(values: Tensor, none: float, full: float) -> Tensor:
    """Map values linearly from 0 at `none` to 1 at `full`, and clamp them."""
    return ((values - none) / (full - none)).clamp_(0, 1)


def find_lesions(hu: Tensor, lungs: Tensor, cavity: Tensor, patient: Tensor, grid: Grid, voxel_mm: float) -> Lesions:
    """Find the rounded masses in and at the lungs of one scan.

    `patient` is the part of the body that the scanner saw, and `voxel_mm` the size of the scan's own voxels.
    """
    bounds = shapes.bounding_box(lungs, grid, _MARGIN_MM)
    box = grid.box_around(bounds)
    hu, lungs, grid = hu[box], lungs[box], grid.cropped(box)
    lookalikes = as_float(cavity[box] & ~lungs).mul_(0.5).masked_fill_(hu > _BONE_HU, 1)
    soft = hu.clamp(max=_SOLID_HU).masked_fill_(~patient[box], _SOLID_HU)
    density = Density(soft, grid, max(voxel_mm, float(grid.spacing.mean())))
    found = _grown(density, lookalikes, float(bounds[0][0] + bounds[1][0]) / 2, *_seeds(density, lungs))
    return replace(found, surfaces=_without_clutter(found))


def _grown(density: Density, lookalikes: Tensor, midline_mm: float, centres: Tensor, radii: Tensor) -> Lesions:
    """The distinct masses that some seeds, with their likely radii, lie in."""
    for directions, slack in _ROUNDS:
        rays = as_tensor(directions, centres.device).expand(len(centres), -1, -1)
        found = Lesions(density, lookalikes, midline_mm, density.cast_rays(centres, rays, radii))
        likely = (found.confidence(found.surfaces) > -slack) & (found.surfaces.radius_mm < _MOST_GROWTH * radii)
        found = replace(found, surfaces=found.surfaces[likely])
        centres, radii = found.surfaces.best_centres(), found.surfaces.radius_mm
    return replace(found, surfaces=_distinct(found))


def _distinct(lesions: Lesions) -> Surfaces:
    """One of each group that lies in the same mass: the one with the most rounded surface in view."""
    surfaces = lesions.surfaces
    merit = lesions.confidence(surfaces) + _SIZE_MERIT * (surfaces.radius_mm.square() * surfaces.exposure).log()
    surfaces = surfaces[merit.argsort(descending=True)]
    return surfaces[first_of_rivals(surfaces.overlapping(surfaces))]


def _without_clutter(lesions: Lesions) -> Surfaces:
    """Where noise or broken vessels give many doubtful nodules, none of those can be told from the next."""
    surfaces = lesions.surfaces
    confidence, large = lesions.confidence(surfaces), surfaces.radius_mm >= NODULE_RADIUS_MM
    possible, clear = large | (confidence > _POSSIBLE_NODULE), large | (confidence > _CLEAR_NODULE)
    return surfaces[clear if (possible & ~clear).sum() > _MOST_DOUBTFUL_NODULES else possible]


def first_of_rivals(rivalry: Tensor) -> list[int]:
    """Choose indices in order, skipping each that has a rival among those chosen. `rivalry` is a square mask."""
    kept: list[int] = []
    for index, rivals in enumerate(rivalry.tolist()):
        if not any(rivals[other] for other in kept):
            kept.append(index)
    return kept


def _seeds(density: Density, lungs: Tensor) -> tuple[Tensor, Tensor]:
    """Points that may lie in a lesion, and its likely radius. Small ones are peaks of a difference of Gaussians."""
    coarse = density.grid.resized(_NEAR_LUNG_MM)
    near_lung = gaussian(density.grid, coarse, _NEAR_LUNG_MM, lungs.device)(lungs)
    grid, smooth, blurred_by, seeds = density.grid, density.hu, _SCAN_BLUR_MM, []
    for radius in _BLOB_RADII_MM:
        sigma = _BLOB_SIGMA_IN_RADII * radius
        coarser = grid.resized(np.maximum(_BLOB_VOXEL_IN_RADII * radius, grid.spacing))
        smooth = gaussian(grid, coarser, np.sqrt(sigma**2 - blurred_by**2), lungs.device)(smooth)
        grid, blurred_by = coarser, sigma
        contrast = smooth - blur(smooth, grid, _SURROUND_IN_SIGMAS * sigma)
        peaks = _peaks(contrast, _PEAK_CONTRAST_FRACTION * _LEAST_CONTRAST_HU)
        peaks = peaks[sample(near_lung, coarse, _positions(peaks, grid).T) > _BLOB_LUNG_FRACTION]
        seeds.append(_best(_positions(peaks, grid), _blobness(smooth, grid, peaks), _BLOBS_PER_RADIUS))
    seeds += _masses(smooth, interpolate(near_lung, coarse, grid) > _EDGE_LUNG_FRACTION, grid)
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
    image_gradient = gradient(smooth, grid)
    edges = ((dot(image_gradient, image_gradient) > _EDGE_HU_PER_MM**2) & near_lung).nonzero()
    image_gradient, points, found = image_gradient[:, *edges.T].T, _positions(edges, grid), []
    steepness = dot(image_gradient.T, image_gradient.T).sqrt_()
    inwards = image_gradient / steepness[:, None]
    for radius in _MASS_RADII_MM:
        bins = grid.resized(max(grid.spacing.max(), _VOTE_BIN_IN_RADII * radius))
        origin, spacing, shape = (
            as_tensor(np.array(v), smooth.device) for v in (bins.origin, bins.spacing, bins.shape)
        )
        indices = ((points + radius * inwards - origin) / spacing).round_().clamp_(min=0).minimum(shape - 1)
        flat = (indices[:, 0] * shape[1] + indices[:, 1]).long() * bins.shape[2] + indices[:, 2].long()
        votes = torch.bincount(flat, steepness.sqrt(), int(np.prod(bins.shape))).float().view(bins.shape)
        votes = blur(votes, bins, _VOTE_BIN_IN_RADII * radius)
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
