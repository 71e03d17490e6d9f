"""Where the chest wall, the shoulders or the skin do not match."""

import math

import numpy as np
import torch
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.skin import WIDEST_GAP_MM
from ..anatomy.thorax import Thorax
from ..core import Grid, Transform
from ..fields.jacobian import dot, gradient
from ..fields.sampling import apply_affine, as_tensor, grid_points, mapped_points, sample
from ..fields.separable import as_float, blur, shrink
from .findings import Finding
from .match import Match
from .pair import Pair
from .places import findings_in

_CLEAN_MISMATCH = 0.03  # one less the correlation of two diagnostic scans that match
_DROP_PER_MISMATCH = 2.0
_UNMATCHED_DROP, _UNMATCHED_ML = 0.4, 35
_SHEAR, _SHEAR_MOVED_MM, _SHEARED_ML = 0.3, 8, 150
_SKIN_GAP_MM, _SKIN_CM2 = 4, 25
_MARGIN_VOXELS = 3


def wall_findings(pair: Pair, transform: Transform, match: Match) -> list[Finding]:
    """Report where the chest wall or skin does not match. `match` is that of `pair.walls` under this transform."""
    fixed, grid = pair.fixed, pair.skin.grid
    unmatched, least_ml = unmatched_wall(pair, match, _UNMATCHED_DROP), _UNMATCHED_ML * math.sqrt(noisiness(match))
    message = "the tissue does not match in {volume} of the {place} chest wall"
    findings = findings_in(unmatched, match.grid, fixed, "wall_mismatch", message, least_ml, margin=1)
    # Nothing that is said of the wall may flag the lung.
    cavity, landed = shrink(fixed.cavity, fixed.grid, grid), mapped_points(transform, grid, pair.device)
    message = "{volume} of the {place} chest wall slides over the ribs, as when an arm moves, and is less certain"
    sheared = _sheared(pair, transform, landed, cavity) & (cavity < 0.1)
    findings += findings_in(sheared, grid, fixed, "wall_mismatch", message, _SHEARED_ML)
    message = "the skin does not match over the {place} chest"
    skin = _unmatched_skin(pair, transform, landed) & (cavity < 0.1)
    return findings + findings_in(skin, grid, fixed, "skin_mismatch", message, _SKIN_CM2 * grid.voxel_ml ** (1 / 3))


def noisiness(match: Match) -> float:
    """How many times worse than in clean scans the well-matched parts agree; at least 1."""
    return max(1, (1 - _typical(match)) / _CLEAN_MISMATCH)


def unmatched_wall(pair: Pair, match: Match, drop: float) -> Tensor:
    """Mark on `match.grid` the wall whose correlation is below the typical by `drop`, beyond what noise explains."""
    fixed, typical = pair.fixed, _typical(match)
    apart = ~shapes.dilate(shrink(fixed.cavity, fixed.grid, match.grid) > 0.3)
    poor = match.local < typical - drop - _DROP_PER_MISMATCH * (1 - typical)
    return poor & (match.weight > 0) & apart & _above_abdomen(fixed, match.grid)


def _typical(match: Match) -> float:
    """The local correlation that a wrong shoulder does not lower."""
    judged = match.local[match.weight > 0]
    return float(judged.quantile(0.7)) if len(judged) else 0.0


def _above_abdomen(scan: Thorax, grid: Grid) -> Tensor:
    """Lower down, the mask of the wall holds organs that slide."""
    low, high = shapes.bounding_box(scan.lungs, scan.grid)
    return torch.gt(shapes.axis_positions(grid, scan.hu.device)[2], low[2] + (high[2] - low[2]) / 3)


def _sheared(pair: Pair, transform: Transform, landed: Tensor, cavity: Tensor) -> Tensor:
    """Wall whose layers slide far over one another. They look alike along the slide, so a wrong one matches too."""
    fixed, skin, grid = pair.fixed, pair.skin, pair.skin.grid
    field = apply_affine(np.linalg.inv(transform.rigid), landed).sub_(grid_points(grid, pair.device))
    wall = skin.body & ~shapes.dilate(cavity > 0.1, 2) & _above_abdomen(fixed, grid)
    moved = wall & (dot(field, field) > _SHEAR_MOVED_MM**2)
    if float(moved.sum()) * grid.voxel_ml < _SHEARED_ML:
        return torch.zeros_like(moved)
    # Beyond what both scans saw the field fades, which shears it too.
    _, in_moving = _body_and_field_of_view(pair.moving, landed)
    field_of_view = torch.minimum(shrink(fixed.field_of_view, fixed.grid, grid), in_moving)
    wall &= shapes.dilate(field_of_view > 0.9)
    derivatives = gradient(field, grid)
    strain = (derivatives + derivatives.transpose(0, 1)) / 2
    # This is 0 for a layer that is only squeezed, as fat is, and the tangent of the angle for one that is only sheared.
    shear = (strain.square().sum((0, 1)) - strain.diagonal().sum(-1).square()).mul_(2).clamp_(min=0).sqrt_()
    total, weight = blur(torch.stack([shear * wall, as_float(wall)]), grid, grid.spacing)
    sheared = shapes.large_parts(wall & moved & (total > _SHEAR * weight), grid, _SHEARED_ML)
    return shapes.dilate(sheared, _MARGIN_VOXELS) & shapes.dilate(skin.body)


def _unmatched_skin(pair: Pair, transform: Transform, landed: Tensor) -> Tensor:
    """Skin that lies far from the other scan's, the tissue under it, and any limb there that lands in air."""
    skin = pair.skin
    gaps = skin.gaps(as_tensor(transform.map_points(skin.points.T.cpu().numpy()).T, pair.device), transform.rigid)
    far = skin.averaged(gaps.abs().clamp(max=WIDEST_GAP_MM)[None], ~gaps.isnan())[0] > _SKIN_GAP_MM
    if skin.area_cm2(far) < _SKIN_CM2:
        return torch.zeros_like(skin.surface)
    patches = skin.surface.masked_scatter(skin.surface, far)
    labels = shapes.components(shapes.dilate(patches))
    patches &= shapes.parts_where(shapes.totals(labels, patches) * skin.grid.voxel_ml ** (2 / 3) > _SKIN_CM2, labels)
    body, field_of_view = _body_and_field_of_view(pair.moving, landed)
    in_air = shapes.erode(skin.body & (field_of_view - body > 0.5))
    return shapes.dilate(shapes.joined_to(shapes.dilate(patches | in_air), patches), _MARGIN_VOXELS - 1)


def _body_and_field_of_view(scan: Thorax, points: Tensor) -> Tensor:
    return sample(as_float(torch.stack([scan.body, scan.field_of_view])), scan.grid, points, "zeros")
