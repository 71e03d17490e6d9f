"""The chest cavity: the lungs, mediastinum and upper abdomen, which slide together inside ribs and spine."""

import torch
from torch import Tensor

from ..core import Grid
from ..fields.separable import blur
from . import shapes

_BONE_ABOVE_TISSUE_HU = 130
_VERTEBRA_RADIUS_MM = 17
_USUAL_SPINE_DEPTH_MM = 55  # from the back of the lungs to the front of the vertebral bodies

_SHADING_FROM_HU = -300
_SHADING_TO_HU = 60  # around typical tissue, so that bone does not lift the local level
_SHADING_MM = 20
_RIB_DEPTH_MM = 15  # bone deeper in the cage than this is no rib
_SPINAL_BONE_MM = 5
_SPINAL_WALL_MM = 2
_SKIN_VOXELS = 2
_OUTSIDE_CAGE_MM = 4
_BALL_BLUR_MM = 7
_BALL_WALL_FRACTION = 0.04
_BALL_GROWTH_MM = 9
_CLEAR_OF_SPINE_MM = 6
_SPINE_MARGIN_MM = 10  # takes in the muscles around the vertebrae
_FRONT_COSINE = 0.3  # a direction that points forwards by more than this is in front
_BACK_RANGE_MM = 60  # how far the back of the cage may come forward from slice to slice
_ARCH_HALF_WIDTH_MM = 70
_ARCH_DEPTH_MM = 10
_ARCH_HALF_DEPTH_MM = 30
_ARCH_BLUR_MM = (12, 10, 30)
_ARCH_POWER = 6  # so that the thickest bone decides
_STRIP_HALF_WIDTH_MM = 10  # of the strip along the midline in which the vertebrae's front is sought
_PROFILE_FROM_HU = -100
_PROFILE_TO_HU = 250
_PROFILE_BLUR_MM = (1, 1, 12)
_VERTEBRA_DEPTH_MM = 24
_GAP_BEFORE_VERTEBRA_MM = 9
_UNUSUAL_DEPTH_HU_PER_MM2 = 0.08  # the penalty on a front that lies away from the usual depth
_FRONT_SOFTNESS_HU = 8  # fronts that fit within about this of the best are averaged


def bones(hu: Tensor, tissue: Tensor, grid: Grid) -> Tensor:
    """Find bone: whatever is much denser than the tissue around it, contrast agent included."""
    typical = float(hu[::2, ::2, ::2][tissue[::2, ::2, ::2]].median().nan_to_num())
    excess = (hu - typical).clamp(_SHADING_FROM_HU, _SHADING_TO_HU) * tissue
    local = blur(excess, grid, _SHADING_MM) / (blur(tissue, grid, _SHADING_MM) + 0.01)
    return tissue & (hu > typical + local + _BONE_ABOVE_TISSUE_HU)


def chest_cavity(hu: Tensor, lungs: Tensor, body: Tensor, bone: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Find the masks of the chest cavity and of the spine.

    The cavity is the lungs' axial hulls, carried down below the diaphragm, less the spine and the ribs.
    """
    lung_reach = shapes.reach(lungs, grid) + grid.spacing[0] / 2
    around_lungs = shapes.depth_in_hull(lung_reach, grid) > 0
    cage_reach = _cage_reach(lung_reach, shapes.reach(body, grid))
    depth = shapes.depth_in_hull(cage_reach, grid)
    from_spine = _distance_from_spine(hu, bone, cage_reach, grid)
    skeleton = bone & (((depth < _RIB_DEPTH_MM) & ~around_lungs) | (from_spine < _SPINAL_BONE_MM))
    outside = ~shapes.erode(body, _SKIN_VOXELS) | (depth < -_OUTSIDE_CAGE_MM)
    wall = (shapes.dilate(skeleton) | (from_spine < _SPINAL_WALL_MM) | outside) & ~lungs
    # Only a large ball may roll through the cavity, so that it stays out of the gaps between bones.
    room = blur(wall, grid, _BALL_BLUR_MM) < _BALL_WALL_FRACTION
    rolled = shapes.grow(shapes.joined_to(room, lungs), grid, _BALL_GROWTH_MM)
    cavity = lungs | ((shapes.dilate(rolled) | (around_lungs & (from_spine > _CLEAR_OF_SPINE_MM))) & ~wall)
    return cavity, (from_spine < _SPINE_MARGIN_MM) & shapes.erode(body & ~lungs)


def _cage_reach(lung_reach: Tensor, body_reach: Tensor) -> Tensor:
    """Below the lungs the cage does not narrow, and in front it follows the skin."""
    cage = lung_reach.flip(1).cummax(1).values.flip(1)
    widest = lung_reach.argmax(1, keepdim=True)
    thickness = (body_reach - lung_reach).gather(1, widest)
    in_front = torch.from_numpy(shapes.HULL_DIRECTIONS[:, 1:] < -_FRONT_COSINE).to(cage.device)
    below = torch.arange(cage.shape[1], device=cage.device) < widest
    return torch.where(in_front & below, torch.maximum(cage, body_reach - thickness), cage)


def _distance_from_spine(hu: Tensor, bone: Tensor, cage_reach: Tensor, grid: Grid) -> Tensor:
    """From a round-fronted column that holds the vertebral bodies and all that lies behind them."""
    x, y, _ = shapes.axis_positions(grid, bone.device)
    left, back, right = (cage_reach[len(cage_reach) * quarter // 4] for quarter in range(3))
    middle, back = (left - right).median() / 2, back.clamp_min(back.max() - _BACK_RANGE_MM)
    # The arches give the midline, since an aorta full of contrast agent lies beside the bodies.
    arches = ((x - middle).abs() < _ARCH_HALF_WIDTH_MM) & ((y - back + _ARCH_DEPTH_MM).abs() < _ARCH_HALF_DEPTH_MM)
    weight = blur(bone & arches, grid, _ARCH_BLUR_MM).pow_(_ARCH_POWER) + 1e-15 * arches
    centre = (weight * x).sum((0, 1)) / weight.sum((0, 1)).clamp_min(1e-30)

    strip = (x - centre).abs() < _STRIP_HALF_WIDTH_MM
    smooth = blur(hu.clamp(_PROFILE_FROM_HU, _PROFILE_TO_HU), grid, _PROFILE_BLUR_MM)
    profile = smooth.mul_(strip).sum(0) / strip.sum(0).clamp_min(1)
    behind = y[0].T - y[0]
    body, gap = (behind >= 0) & (behind < _VERTEBRA_DEPTH_MM), (behind < 0) & (behind > -_GAP_BEFORE_VERTEBRA_MM)
    step = (body / body.sum(1, keepdim=True) - gap / gap.sum(1, keepdim=True).clamp_min(1)) @ profile
    fit = step - _UNUSUAL_DEPTH_HU_PER_MM2 * (y[0] - back + _USUAL_SPINE_DEPTH_MM).square()
    front = (torch.softmax(fit / _FRONT_SOFTNESS_HU, 0) * y[0]).sum(0)
    return torch.hypot(x - centre, (front + _VERTEBRA_RADIUS_MM - y).clamp_min(0)) - _VERTEBRA_RADIUS_MM
