"""Local constraints: making one part of the anatomy move rigidly, whatever the field around it does."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core import Array, Grid, Volume
from .sampling import apply_affine, as_tensor, grid_points, sample

_BLEND_MM, _BLEND_IN_WALL_MM = 6.0, 3.5  # lung yields, and ribs do not
_MET_MM = 0.1
_ROOM = 1.6  # tissue in the way is compressed over this many times the distance that it is pushed


@dataclass(frozen=True, eq=False)
class RigidConstraint:
    """A demand that one region moves rigidly.

    All of `region`, a mask on an axis-aligned grid in the fixed scan, must go to the moving scan by `matrix`.
    """

    region: Volume
    matrix: Array


def constrain(
    field: Tensor, grid: Grid, rigid: Array, constraints: Iterable[RigidConstraint], cavity: Tensor | None = None
) -> Tensor:
    """Change `field` in place, so that rigid(x + field(x)) meets each constraint and blends into what it was.

    `cavity`, on the same grid, is 0 in the chest wall and 1 elsewhere.
    """
    for constraint in constraints:
        region, matrix = constraint.region, np.linalg.inv(rigid) @ constraint.matrix
        near = grid.box_around(region.grid.corners)
        pushes = _correction(field, grid, near, matrix).flatten(1)
        if pushes.abs().max() < _MET_MM:
            continue
        ahead = _ROOM * torch.stack([pushes.amin(1).clamp_(max=0), pushes.amax(1).clamp_(min=0)]).cpu().numpy()
        box = grid.box_around(np.array(region.grid.bounds) + ahead + np.array([[-1], [1]]) * (_BLEND_MM + grid.spacing))
        correction = _correction(field, grid, box, matrix)
        blend_mm = _BLEND_IN_WALL_MM + (_BLEND_MM - _BLEND_IN_WALL_MM) * (1 if cavity is None else cavity[box])
        field[:, *box] += correction.mul_(_weight(region, grid.cropped(box), correction, blend_mm))
    return field


def _correction(field: Tensor, grid: Grid, box: tuple[slice, ...], matrix: Array) -> Tensor:
    points = grid_points(grid.cropped(box), field.device)
    return apply_affine(matrix, points).sub_(points).sub_(field[:, *box])


def _weight(region: Volume, grid: Grid, correction: Tensor, blend_mm: Tensor | float) -> Tensor:
    """1 in the region and 0 far from it. Sideways it falls quickly, and ahead so slowly that nothing is overrun."""
    points = grid_points(grid, correction.device)
    inside = sample(as_tensor(region.array, points.device), region.grid, points, "zeros") > 0.25
    distance = as_tensor(ndimage.distance_transform_edt(~inside.cpu().numpy(), grid.spacing), points.device)
    weight = (1 - (distance - grid.spacing.max()) / blend_mm).clamp_(0, 1)  # whole cells hold the region's surface
    for fraction in (0.1, 0.15, 0.25, 0.5):
        behind = sample(weight, grid, torch.add(points, correction, alpha=-_ROOM * fraction), "zeros")
        weight = weight.maximum(behind.sub_(fraction))
    return weight
