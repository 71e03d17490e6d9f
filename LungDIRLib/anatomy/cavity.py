"""The chest cavity: the lungs, mediastinum and upper abdomen, which slide together inside ribs and spine."""

import torch
from torch import Tensor

from ..core import Grid
from ..fields.separable import blur
from . import shapes

_BONE_ABOVE_TISSUE_HU = 130
_VERTEBRA_RADIUS_MM = 17
_USUAL_SPINE_DEPTH_MM = 55  # from the back of the lungs to the front of the vertebral bodies


def bones(hu: Tensor, tissue: Tensor, grid: Grid) -> Tensor:
    """Whatever is much denser than the tissue around it, contrast agent included."""
    typical = float(hu[::2, ::2, ::2][tissue[::2, ::2, ::2]].median().nan_to_num())
    local = blur((hu - typical).clamp(-300, 60) * tissue, grid, 20) / (blur(tissue, grid, 20) + 0.01)
    return tissue & (hu > typical + local + _BONE_ABOVE_TISSUE_HU)


def chest_cavity(hu: Tensor, lungs: Tensor, body: Tensor, bone: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """The lungs' axial hulls, carried down below the diaphragm, less the spine and the ribs; and the spine."""
    lung_reach = shapes.reach(lungs, grid) + grid.spacing[0] / 2
    around_lungs = shapes.depth_in_hull(lung_reach, grid) > 0
    cage_reach = _cage_reach(lung_reach, shapes.reach(body, grid))
    depth = shapes.depth_in_hull(cage_reach, grid)
    from_spine = _distance_from_spine(hu, bone, cage_reach, grid)
    skeleton = bone & (((depth < 15) & ~around_lungs) | (from_spine < 5))
    wall = (shapes.dilate(skeleton) | (from_spine < 2) | ~shapes.erode(body, 2) | (depth < -4)) & ~lungs
    # Only a large ball may roll through the cavity, so that it stays out of the gaps between bones.
    rolled = shapes.grow(shapes.joined_to(blur(wall, grid, 7) < 0.04, lungs), grid, 9)
    cavity = lungs | ((shapes.dilate(rolled) | (around_lungs & (from_spine > 6))) & ~wall)
    return cavity, (from_spine < 10) & shapes.erode(body & ~lungs)


def _cage_reach(lung_reach: Tensor, body_reach: Tensor) -> Tensor:
    """Below the lungs the cage does not narrow, and in front it follows the skin."""
    cage = lung_reach.flip(1).cummax(1).values.flip(1)
    widest = lung_reach.argmax(1, keepdim=True)
    thickness = (body_reach - lung_reach).gather(1, widest)
    in_front = torch.from_numpy(shapes.HULL_DIRECTIONS[:, 1:] < -0.3).to(cage.device)
    below = torch.arange(cage.shape[1], device=cage.device) < widest
    return torch.where(in_front & below, torch.maximum(cage, body_reach - thickness), cage)


def _distance_from_spine(hu: Tensor, bone: Tensor, cage_reach: Tensor, grid: Grid) -> Tensor:
    """From a round-fronted column that holds the vertebral bodies and all that lies behind them."""
    x, y, _ = shapes.axis_positions(grid, bone.device)
    left, back, right = (cage_reach[len(cage_reach) * quarter // 4] for quarter in range(3))
    middle, back = (left - right).median() / 2, back.clamp_min(back.max() - 60)
    # The arches give the midline, since an aorta full of contrast agent lies beside the bodies.
    arches = ((x - middle).abs() < 70) & ((y - back + 10).abs() < 30)
    weight = blur(bone & arches, grid, (12, 10, 30)).pow_(6) + 1e-15 * arches
    centre = (weight * x).sum((0, 1)) / weight.sum((0, 1)).clamp_min(1e-30)

    strip = (x - centre).abs() < 10
    profile = blur(hu.clamp(-100, 250), grid, (1, 1, 12)).mul_(strip).sum(0) / strip.sum(0).clamp_min(1)
    behind = y[0].T - y[0]
    body, gap = (behind >= 0) & (behind < 24), (behind < 0) & (behind > -9)
    step = (body / body.sum(1, keepdim=True) - gap / gap.sum(1, keepdim=True).clamp_min(1)) @ profile
    fit = step - 0.08 * (y[0] - back + _USUAL_SPINE_DEPTH_MM).square()
    front = (torch.softmax(fit / 8, 0) * y[0]).sum(0)
    return torch.hypot(x - centre, (front + _VERTEBRA_RADIUS_MM - y).clamp_min(0)) - _VERTEBRA_RADIUS_MM
