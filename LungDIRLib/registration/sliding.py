"""Where the cavity's motion ends and the chest wall's begins."""

import torch
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.features import Features, solid_features
from ..core import Array, Grid
from ..fields.sampling import sample
from ..fields.separable import as_float, blur, interpolate, shrink
from ..fields.spline import Spline
from ..quality.pair import Pair

_VOXEL_MM = 4
_EVIDENCE_WINDOW_MM, _MASK_BLUR_MM = (4, 4, 6), 5.5
_STAYED_BELOW = 0.4  # the wall's mismatch over the cavity's, for a mass that goes with the wall
_EVIDENCE_WEIGHT = 2.5  # clear evidence overrules the masks, which count from -1 to 1
_DOUBT_GOES_TO_WALL = 0.2
_SLIP_FROM_MM, _SLIP_WIDTH_MM = -1.0, 4.0  # outwards from the pleura; any wider and the ribs would slide too
_SURFACE_SMOOTHING_MM = 3.0
_NEAR_CAVITY_MM = 8.0
_NEAR_FROM, _NEAR_RAMP = 0.02, 0.1  # the fraction of cavity around tissue that may slide
_BURIED_FROM, _BURIED_RAMP = 0.65, 0.15  # and the fraction of body
_BONE_FROM_HU, _BONE_RAMP_HU = 120, 150
_MISMATCH_FLOOR = 0.1  # where both fields match better than this, the images say little
_SCORE_STEEPNESS = 4
_SIGMAS_PER_LOGIT = 0.56  # the distance from a blurred edge at which the logit is 1


def cavity_weight(pair: Pair, rigid: Array, cavity: Spline, wall: Spline, grid: Grid) -> Tensor:
    """Weigh the two fields on `grid`: 1 where tissue moves with the cavity, 0 with the wall, and a ramp between.

    Lung always moves with the cavity. Other tissue, such as a tumour on the pleura, goes to the field that matches it
    better, and by both scans' cavity masks where the images do not tell.
    """
    fixed = pair.fixed
    target, source = (solid_features(scan, _VOXEL_MM) for scan in (fixed, pair.moving))
    by_cavity = sample(source.values, source.grid, cavity.mapped_points(rigid, target.grid))
    by_wall, other_mask = sample(
        torch.stack([source.values, source.region]), source.grid, wall.mapped_points(rigid, target.grid)
    )
    misses = torch.stack([by_cavity, by_wall]).sub_(target.values).square_().mul_(target.field_of_view)
    cavity_miss, wall_miss = blur(misses, target.grid, _EVIDENCE_WINDOW_MM)
    evidence = ((wall_miss - cavity_miss) / (wall_miss + cavity_miss + _MISMATCH_FLOOR)).minimum(_may_slide(target))
    score = (
        blur(target.region + other_mask, target.grid, _MASK_BLUR_MM)
        - 1
        - _DOUBT_GOES_TO_WALL
        + _EVIDENCE_WEIGHT * evidence
    )

    # A tumour goes one way as a whole, and to the wall only if it touches the wall and clearly stayed with it.
    masses = shapes.components(shrink(fixed.masses, fixed.grid, target.grid) > 0.5)
    stayed = shapes.totals(masses, misses[1]) < _STAYED_BELOW * shapes.totals(masses, misses[0])
    stayed &= shapes.totals(masses, shapes.dilate(target.region < 0.5)) > 0
    score = torch.where(masses > 0, 1 - 2 * as_float(shapes.parts_where(stayed, masses)), score)

    lungs = shrink(fixed.lungs, fixed.grid, grid)
    inside = torch.maximum(interpolate(_SCORE_STEEPNESS * score + 0.5, target.grid, grid).clamp_(0, 1), lungs)
    # Near a blurred edge, the logit is proportional to the distance from it.
    blurred = blur(inside, grid, _SURFACE_SMOOTHING_MM).clamp_(1e-5, 1 - 1e-5)
    distance = (1 / blurred).sub_(1).log_().mul_(_SIGMAS_PER_LOGIT * _SURFACE_SMOOTHING_MM)
    ramp = distance.sub_(_SLIP_FROM_MM).div_(-_SLIP_WIDTH_MM).add_(1)
    bone = interpolate(fixed.hu, fixed.grid, grid).sub_(_BONE_FROM_HU).div_(_BONE_RAMP_HU).clamp_(0, 1)
    ramp.mul_(1 - bone.mul_(inside < 0.5))  # ribs and vertebrae take no part in the slip
    return torch.maximum(ramp, lungs.mul_(2)).clamp_(0, 1)


def _may_slide(solid: Features) -> Tensor:
    """1 near the cavity, and 0 far from it and under the skin, where fat that came or went matches neither field."""
    body = torch.maximum(solid.solid, solid.region) + 1 - solid.field_of_view
    near, buried = blur(torch.stack([solid.region, body]), solid.grid, _NEAR_CAVITY_MM)
    return torch.minimum((near - _NEAR_FROM) / _NEAR_RAMP, (buried - _BURIED_FROM) / _BURIED_RAMP).clamp_(0, 1)
