"""Bending a field until chosen points land on their targets, in steps so small that nothing folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from ..core import Array, Grid
from .jacobian import dot
from .sampling import as_tensor, grid_points, sample

_MET_MM = 0.03
_STEP_IN_RADII = 0.15
_MOST_STEPS = 16
_RIDGE = 1e-3  # keeps the weights of two points that lie close together finite


@dataclass(frozen=True, eq=False)
class PointPull:
    """A demand that x + field(x) takes `point` to `target`, and draws along what lands within `radius_mm` of it."""

    point: Array
    target: Array
    radius_mm: float
    box: tuple[slice, ...]
    allowed: Tensor
    """How freely each node within `box` may be drawn along, from 0 to 1."""


def pull_points(field: Tensor, grid: Grid, pulls: Sequence[PointPull]) -> None:
    """Change `field` in place, by a flow of Wendland's radial basis functions, until every pull is met."""
    if not pulls:
        return
    points, targets = np.array([each.point for each in pulls]), np.array([each.target for each in pulls])
    radii, probes = np.array([each.radius_mm for each in pulls]), as_tensor(points.T, field.device)
    reach = [sample(each.allowed, grid.cropped(each.box), probes, "zeros") for each in pulls]
    allowed, nodes = torch.stack(reach, 1).cpu().numpy(), grid_points(grid, field.device)
    for _ in range(_MOST_STEPS):
        centres = points + sample(field, grid, probes).T.cpu().numpy()
        lengths = np.linalg.norm(targets - centres, axis=1)
        if lengths.max() < _MET_MM:
            break
        steps = (targets - centres) * min(1, (_STEP_IN_RADII * radii / (lengths + 1e-9)).min())
        kernel = wendland(torch.from_numpy(cdist(centres, centres) / radii)).numpy() * allowed
        weights = np.linalg.solve(kernel + _RIDGE * np.eye(len(pulls)), steps)
        landed = nodes + field
        for pull, centre, weight in zip(pulls, centres, weights, strict=True):
            offsets = landed[:, *pull.box] - as_tensor(centre, field.device).view(3, 1, 1, 1)
            strength = wendland(dot(offsets, offsets).sqrt_().div_(pull.radius_mm)).mul_(pull.allowed)
            field[:, *pull.box].addcmul_(strength, as_tensor(weight, field.device).view(3, 1, 1, 1))


def wendland(distance: Tensor) -> Tensor:
    """Wendland's smooth kernel: 1 at its centre, and 0 from a distance of 1."""
    return (1 - distance).clamp_(min=0).square_().square_().mul_(4 * distance + 1)
