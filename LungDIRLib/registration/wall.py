"""Matching the chest wall: the ribs and spine, the shoulders and the skin."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.features import muscle_features, wall_features
from ..anatomy.skin import Skin
from ..anatomy.thorax import Thorax
from ..core import Array, Grid
from ..fields.jacobian import dot
from ..fields.sampling import apply_affine, as_tensor, sample
from ..fields.separable import blur, shrink
from ..fields.spline import Spline
from ..quality.match import Match
from ..quality.pair import Pair
from ..quality.wall import noisiness, unmatched_wall
from .settings import Level
from .solver import Solver

# So much wall whose correlation drops so far calls for the shoulder levels.
_SLIGHT_DROP, _SLIGHT_ABOVE_ML = 0.05, 500
_CLEAR_DROP, _CLEAR_ABOVE_ML = 0.2, 200
_LOST_ABOVE_ML, _CLEARLY_LESS = 400, 0.8  # so much that is still lost after them calls for the far levels
_SHEARED_MM, _SHEARED_ABOVE_ML = 10, 200  # so much wall that they move so far calls for the shear level
_AGREED_MM, _DISAGREED_MM = 0.7, 2.0
_SKIN_GAP_MM, _SKIN_ABOVE_CM2 = 2.0, 40  # so much skin that lies so far out is moved
_SKIN_ROUNDS = 3
_BESIDE_LIMB = 0.25  # where this fraction of the skin nearby has no partner, the rest has found the wrong one
_FAT_MM, _FAT_PER_GAP = 12, 1.7  # how deep a gap is spread, unless bone comes first
_BONE_HU, _RIBS_VOXELS = 180, 2
_BONE_FRACTION = 0.3


def match_wall(solver: Solver, start: Spline) -> Spline:
    """Find the chest wall's field: as a stiff whole, and then, where the scans call for it, shoulders and skin."""
    field = solver.solve(wall_features, solver.settings.wall_levels, start)
    if solver.settings.one_session:
        return field
    return _follow_skin(solver.pair, solver.rigid, _follow_shoulders(solver, field))


def _follow_shoulders(solver: Solver, stiff: Spline) -> Spline:
    """Arms that moved shear the muscles over the ribs by centimetres, which takes much softer tissue to follow."""
    pair, rigid, settings = solver.pair, solver.rigid, solver.settings

    def match_of(field: Spline) -> Match:
        return pair.walls(field.mapped_points(rigid, pair.walls.grid))

    def unmatched_ml(match: Match, drop: float = _CLEAR_DROP) -> float:
        return float(unmatched_wall(pair, match, drop).sum()) * match.grid.voxel_ml

    match = match_of(stiff)
    noise = noisiness(match)
    if unmatched_ml(match) < _CLEAR_ABOVE_ML and unmatched_ml(match, _SLIGHT_DROP) < _SLIGHT_ABOVE_ML * noise**0.5:
        return stiff

    def solved(field: Spline, *levels: Level) -> tuple[Spline, Tensor]:
        """With how far it lies from the stiff field at its control points."""
        levels = tuple(replace(level, stiffness=noise * level.stiffness) for level in levels)
        field = solver.solve(muscle_features, levels, field)
        change = field.on(field.grid) - stiff.on(field.grid)
        return field, dot(change, change).sqrt_()

    soft, change = solved(stiff, *settings.shoulder_levels)
    if (lost_ml := unmatched_ml(match_of(soft))) > _LOST_ABOVE_ML:
        rival, rival_change = solved(soft, *settings.far_shoulder_levels, *settings.shoulder_levels)
        if unmatched_ml(match_of(rival)) < _CLEARLY_LESS * lost_ml:
            soft, change = rival, rival_change
    sheared = (change > _SHEARED_MM) * shrink(pair.fixed.body & ~pair.fixed.cavity, pair.fixed.grid, soft.grid)
    if float(sheared.sum()) * soft.grid.voxel_ml > _SHEARED_ABOVE_ML:
        soft, change = solved(soft, settings.shear_level)
    # Where the two agree, the stiff field is the more precise.
    weight = change.sub_(_AGREED_MM).div_(_DISAGREED_MM - _AGREED_MM).clamp_(0, 1)
    return Spline(stiff.regridded(soft.grid).coefficients.lerp_(soft.coefficients, weight), soft.grid)


def _follow_skin(pair: Pair, rigid: Array, field: Spline) -> Spline:
    """Weight changes the fat alone. So the skin is moved along its normal, and the fat under it takes up the gap."""
    skin = pair.skin
    if (shifts := _skin_shifts(skin, rigid, field)) is None:
        return field
    nearest, depth = _nearest_skin(skin)
    out_of_view = shrink(pair.fixed.field_of_view, pair.fixed.grid, skin.grid) < 0.5
    depth *= skin.body | out_of_view  # the air moves with the skin
    free = ndimage.distance_transform_edt(~_firm_tissue(pair.fixed, skin.grid).cpu().numpy(), skin.grid.spacing)
    gap = blur(dot(shifts, shifts).sqrt_()[nearest], skin.grid, skin.grid.spacing)
    thickness = torch.minimum(depth + as_tensor(free, pair.device), _FAT_MM + _FAT_PER_GAP * gap)
    weight = ((thickness - depth) / (thickness + 1e-3)).clamp_(min=0)
    field = field.regridded(skin.grid)
    for _ in range(_SKIN_ROUNDS):
        field.coefficients.addcmul_(blur(shifts[:, nearest], skin.grid, skin.grid.spacing), weight)
        if (shifts := _skin_shifts(skin, rigid, field)) is None:
            break
    return field


def _skin_shifts(skin: Skin, rigid: Array, field: Spline) -> Tensor | None:
    """For each point of the skin, the vector that would close its gap. None if the skin matches."""
    gaps = skin.gaps(apply_affine(rigid, skin.points + sample(field.on(skin.grid), skin.grid, skin.points)), rigid)
    without_partner = skin.averaged(gaps.isinf().float()[None], ~gaps.isnan())
    shifts = skin.averaged(gaps * skin.normals, gaps.isfinite()) * (1 - without_partner / _BESIDE_LIMB).clamp_(min=0)
    return shifts if skin.area_cm2(dot(shifts, shifts) > _SKIN_GAP_MM**2) > _SKIN_ABOVE_CM2 else None


def _nearest_skin(skin: Skin) -> tuple[Tensor, Tensor]:
    """For each voxel of the skin's grid, the number of the nearest point of the skin, and the distance to it."""
    surface, device = skin.surface.cpu().numpy(), skin.surface.device
    distance, nearest = ndimage.distance_transform_edt(~surface, skin.grid.spacing, return_indices=True)
    numbers = np.cumsum(surface).reshape(surface.shape) - 1
    return torch.from_numpy(numbers[tuple(nearest)]).to(device), as_tensor(distance, device)


def _firm_tissue(thorax: Thorax, grid: Grid) -> Tensor:
    cavity, bone = (shrink(mask, thorax.grid, grid) for mask in (thorax.cavity, thorax.hu > _BONE_HU))
    return shapes.dilate(cavity > 0.5, _RIBS_VOXELS) | (bone > _BONE_FRACTION)
