"""Finding each lesion again in the other scan, by its own surface and with no regard to what surrounds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Array, best_rigid_fit
from .lesions import NODULE_RADIUS_MM, Lesions, first_of_rivals
from .surfaces import Density, Surfaces, weighted_fit

PointMap = Callable[[Tensor], Tensor]
"""Takes points (..., 3) of one scan to the other."""

_SEARCH_MM = 20.0  # how far a lesion may lie from where the tissue around it went
_UNCERTAIN_SEARCH_MM = 2.0  # and something that may be no lesion
_FIT_ROUNDS = 5
_SIZE_CHANGE = 1.25  # a volume that differs by less than this factor is within what repeated scans show
_LEAST_RADIUS_CHANGE_IN_VOXELS = 0.25
_LEAST_SHARED = 0.55  # of a lesion's exposed surface
_LEAST_CONTRAST_RATIO, _LEAST_EVENNESS = 0.35, 0.13
_CERTAIN = 0.01  # the confidence that a lesion needs in one of the scans
_LARGEST_UNCERTAIN_RADIUS_MM = 18.0

_SURROUNDINGS_MM = 8  # beyond a lesion's surface, where the tissue's rotation is read
_OUTLIER_VOXELS = 0.2
_OUTLIER_RADII = 0.04  # together, the gap at which a ray counts half
_FIT_DAMPING = [1e-3] * 3 + [0.02] * 3 + [1e-3]  # of the shift, the rotation and the growth
_LEAST_SCALE = 0.2
_MOST_SCALE = 5
_PARTNER_CONFIDENCE = -0.04  # that a certain lesion needs in the other scan
_POSSIBLE_WITH_WALL = -0.05
_POSSIBLE = -0.02  # the confidence that a possible lesion needs in both scans
_FREE_EXPOSURE = 0.95  # a lesion with so much of its surface in lung is free
_SEARCH_RADII = 0.5  # a large partner may lie further off
_RESIDUAL_VOXELS = 0.13
_RESIDUAL_RADII = 0.03  # together, the residual up to which a shape is the same
_CHANGED_SEARCH_FRACTION = 0.6  # of the search, for a lesion whose size or shape changed
_UNSHARED_WEIGHT = 2
_CONTRAST_WEIGHT = 0.5  # in the cost of a pair, beside 1 for its misfit


@dataclass(frozen=True, eq=False)
class LesionMatch:
    """One lesion in both scans. The two surfaces have the same rays, turned as the lesion turned."""

    fixed: Surfaces
    moving: Surfaces
    resized: bool
    same_shape: bool
    certain: bool
    """False for what may as well be normal anatomy."""
    surroundings: int
    """Which of the given motions it is nearest to."""

    @property
    def rigid(self) -> Array:
        """The rigid matrix from fixed to moving that lays the lesion's centre and rays on those of its partner."""
        ends = ((one.centres + one.directions[0]).double().cpu().numpy() for one in (self.fixed, self.moving))
        return best_rigid_fit(*ends)


def match_lesions(fixed: Lesions, moving: Lesions, motions: Sequence[tuple[PointMap, PointMap]]) -> list[LesionMatch]:
    """Pair the lesions of two scans one to one, the best fits first.

    `motions` are the ways that a lesion may have gone, each forwards and back: with the lung, and with the chest wall.
    """
    fits = _fits(fixed, moving, [forwards for forwards, _ in motions])
    for cost, match in _fits(moving, fixed, [back for _, back in motions]):
        fits.append((cost, replace(match, fixed=match.moving, moving=match.fixed)))
    if not fits:
        return []
    matches = [match for _, match in sorted(fits, key=lambda fit: fit[0])]
    here, there = Surfaces.joined([each.fixed for each in matches]), Surfaces.joined([each.moving for each in matches])
    return [matches[index] for index in first_of_rivals(here.overlapping(here) | there.overlapping(there))]


def unmatched(lesions: Lesions, matched: Sequence[Surfaces]) -> Surfaces:
    """Select the masses of a scan that are certainly lesions, and are not among `matched`."""
    found = lesions.surfaces[lesions.confidence(lesions.surfaces) > _CERTAIN]
    return found[~found.overlapping(Surfaces.joined(matched)).any(1)] if matched else found


def _fits(source: Lesions, target: Lesions, motions: Sequence[PointMap]) -> list[tuple[float, LesionMatch]]:
    """Find every likely partner of every lesion of `source`, with a cost that is low for a good one."""
    if not len(source.surfaces):
        return []
    expected = _expected_centres(source.surfaces, motions)
    which, centres, directions, start_radius_mm = _starts(source.surfaces, target.surfaces, motions, expected)
    own = source.surfaces[which]
    found, scale, residual_mm = _fitted(own, target.density, centres, directions, start_radius_mm)

    # How each pair differs. Growth is the logarithm of a ratio of radii, and both the fit and the volumes must show it.
    radius, voxel_mm = own.radius_mm, max(source.density.voxel_mm, target.density.voxel_mm)
    growth = torch.stack([scale, found.radius_mm / radius]).log_().abs_().amin(0)
    volume_growth, growth_mm = 3 * growth, growth * radius
    resized = (volume_growth > np.log(_SIZE_CHANGE)) & (growth_mm > _LEAST_RADIUS_CHANGE_IN_VOXELS * voxel_mm)
    misfit = residual_mm / (_RESIDUAL_VOXELS * voxel_mm + _RESIDUAL_RADII * radius)
    same_shape = misfit < 1
    away_mm, surroundings = (found.centres - expected[:, which]).norm(dim=2).min(0)
    shared = (own.exposed * found.exposed).mean(1) / own.exposure
    contrast = found.contrast_hu / own.contrast_hu

    # What may be normal anatomy is kept only if it is all but identical in both scans, and lies where it was expected.
    confidence = torch.stack([source.confidence(own), target.confidence(found)])
    certain, possible = _credible(confidence, radius.minimum(found.radius_mm), resized, with_wall=surroundings > 0)
    identical = same_shape & (volume_growth < np.log(_SIZE_CHANGE) / 2) & (own.evenness > _LEAST_EVENNESS)
    reach_mm = torch.where(same_shape & ~resized, _SEARCH_MM, _CHANGED_SEARCH_FRACTION * _SEARCH_MM + growth_mm)
    near = away_mm < reach_mm.where(certain, _UNCERTAIN_SEARCH_MM)
    alike = (shared > _LEAST_SHARED) & (contrast > _LEAST_CONTRAST_RATIO)
    likely = (certain | (possible & identical)) & near & alike

    shape_cost = misfit + _UNSHARED_WEIGHT * (1 - shared) + volume_growth
    costs = shape_cost + away_mm / _SEARCH_MM + _CONTRAST_WEIGHT * contrast.log().abs()
    columns = (column[likely].tolist() for column in (costs, resized, same_shape, certain, surroundings))
    rows = zip(own[likely], found[likely], *columns, strict=True)
    return [(cost, LesionMatch(here, there, *facts)) for here, there, cost, *facts in rows]


def _expected_centres(lesions: Surfaces, motions: Sequence[PointMap]) -> Tensor:
    """Where each motion takes each centre, as (motions, lesions, 3). A free lesion goes only with the lung."""
    expected = torch.stack([motion(lesions.centres) for motion in motions])
    expected[1:] = expected[1:].where(lesions.exposure[:, None] < _FREE_EXPOSURE, expected[0])
    return expected


def _starts(
    lesions: Surfaces, others: Surfaces, motions: Sequence[PointMap], expected: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Start a fit where each motion leads, and at every lesion of the other scan near there.

    Gives for each start the index of its lesion, its centre, its rays and its radius.
    """
    turned = torch.stack([_turned(lesions, motion) for motion in motions])
    distance, nearest = torch.cdist(expected, others.centres[None]).min(0)
    near, partner = (distance < _SEARCH_MM + _SEARCH_RADII * others.radius_mm).nonzero().T
    return (
        torch.cat([torch.arange(len(lesions), device=near.device).repeat(len(motions)), near]),
        torch.cat([expected.flatten(0, 1), others.centres[partner]]),
        torch.cat([turned.flatten(0, 1), turned[nearest[near, partner], near]]),
        torch.cat([lesions.radius_mm.repeat(len(motions)), others.radius_mm[partner]]),
    )


def _credible(confidence: Tensor, radius: Tensor, resized: Tensor, with_wall: Tensor) -> tuple[Tensor, Tensor]:
    """By the confidence in each scan: the pairs that are certainly lesions, and those that are possibly."""
    lower, higher = confidence.aminmax(dim=0)
    # Many vessels resemble a nodule, and many bumps a mass of some other size, so then the partner must be one too.
    certain = (higher > _CERTAIN) & (lower > torch.where((radius < NODULE_RADIUS_MM) | resized, 0, _PARTNER_CONFIDENCE))
    least = torch.where(with_wall, _POSSIBLE_WITH_WALL, _POSSIBLE)
    possible = (lower > least) & (radius < _LARGEST_UNCERTAIN_RADIUS_MM)
    return certain, possible


def _turned(lesions: Surfaces, motion: PointMap) -> Tensor:
    """Their rays, turned as the motion turns the tissue there."""
    reach_mm = lesions.radius_mm + _SURROUNDINGS_MM
    around = motion(lesions.centres[:, None] + lesions.directions * reach_mm[:, None, None])
    left, _, right = torch.linalg.svd(lesions.directions.mT @ (around - around.mean(1, keepdim=True)))
    return lesions.directions @ left @ right


def _fitted(
    own: Surfaces, target: Density, centres: Tensor, directions: Tensor, radius_mm: Tensor
) -> tuple[Surfaces, Tensor, Tensor]:
    """Shift, turn and scale each surface on to the target's, by iterated point-to-plane fits with Cauchy weights.

    Gives the target's surfaces, the scales, and the median distances that are left.
    """
    radius, limit = own.radius_mm[:, None], _OUTLIER_VOXELS * target.voxel_mm + _OUTLIER_RADII * own.radius_mm[:, None]
    scale, damping = radius_mm[:, None] / radius, own.radii.new_tensor(_FIT_DAMPING)
    for number in range(_FIT_ROUNDS + 1):
        found = target.cast_rays(centres, directions, (scale * radius)[:, 0])
        weights, facing, normals = own.exposed * found.exposed, found.facing, found.normals
        gaps = (found.radii - scale * own.radii) * facing
        if number == _FIT_ROUNDS:
            break
        if number > 1:
            weights /= 1 + (gaps / limit).square()
        rows = torch.cat([normals, directions.cross(normals, dim=2), (facing * own.radii / radius)[..., None]], 2)
        shift, turn, growth = weighted_fit(rows, gaps, weights, damping).split(3, 1)
        centres, scale = centres + shift, (scale + growth / radius).clamp_(_LEAST_SCALE, _MOST_SCALE)
        directions = F.normalize(directions + (turn / radius)[:, None].cross(directions, dim=2), dim=2)
    return found, scale[:, 0], gaps.abs().where(weights > 0, torch.nan).nanmedian(1).values
