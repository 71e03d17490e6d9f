"""Matching the images again in one neighbourhood, starting from a finished field."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...anatomy import shapes
from ...anatomy.features import cavity_features
from ...anatomy.thorax import Thorax
from ...core import Array, Grid
from ...fields.sampling import apply_affine, compose, grid_points, sample
from ...fields.separable import as_float, blur, interpolate
from ...fields.spline import Spline
from ...quality.pair import Pair
from ..solver import Solver

_SHELL_NODES = 6
_FILL_SIGMAS_MM = (4, 10, 25)
_WIDER_COUNTS = 0.03


def rematch(solver: Solver, field: Tensor, grid: Grid, free: Tensor) -> None:
    """Improve `field` in place by the images. `free` is 1 on the nodes that may move, and 0 on those that are held.

    The solver sees the moving scan already warped, so whatever slides in the field goes on sliding.
    """
    if not free.any():
        return
    box = grid.box_around(shapes.bounding_box(free > 0, grid, float(grid.spacing.max())))
    pair = _warped_pair(solver.pair, solver.rigid, field, grid, grid.cropped(box))
    change, outlines = Spline.zero(field.device), pair.outlines
    changed = outlines(grid_points(outlines.grid, field.device)).changed(), outlines.grid
    for stage in Solver(pair, np.eye(4), solver.settings).stages(cavity_features, solver.settings.correction_levels):
        change = stage.solve(change, changed, held=(free < 0.5, grid))
    field[:, *box] = torch.where(
        free[box] > 0,
        compose(change.on(grid.cropped(box)).mul_(free[box]), field[:, *box], grid.cropped(box)),
        field[:, *box],
    )


def _warped_pair(pair: Pair, rigid: Array, field: Tensor, grid: Grid, region: Grid) -> Pair:
    """One region of the fixed scan, and the moving scan warped on to it. All its tissue counts as the cavity."""
    fixed = pair.fixed.cropped(pair.fixed.grid.box_around(region.corners))
    landed = apply_affine(rigid, interpolate(field, grid, fixed.grid).add_(grid_points(fixed.grid, field.device)))
    ends = torch.stack(landed.flatten(1).aminmax(dim=1)).cpu().numpy()
    moving = pair.moving.cropped(pair.moving.grid.box_around(ends + [[-1], [1]] * pair.moving.grid.spacing * 3))
    channels = torch.stack([moving.hu, *map(as_float, (moving.compared, moving.lungs, moving.masses))])
    hu, compared, lungs, masses = sample(channels, moving.grid, landed, "zeros")
    whole: Thorax = replace(fixed, cavity=torch.ones_like(fixed.cavity))
    warped = {"hu": hu, "field_of_view": compared > 0.9, "lungs": lungs > 0.5, "masses": masses > 0.5}
    return Pair(whole, replace(whole, ignored=None, features={}, scan_voxel_mm=moving.scan_voxel_mm, **warped))


def fill(field: Tensor, grid: Grid, hole: Tensor, tissue: Tensor) -> None:
    """Replace `field` within `hole` by carrying on the motion of the `tissue` around it. Both are masks."""
    shell = shapes.dilate(hole, _SHELL_NODES) & ~hole & tissue
    if not shell.any():
        return
    nodes = grid_points(grid, field.device)
    rows = torch.cat([nodes - nodes[:, shell].mean(1).view(3, 1, 1, 1), torch.ones_like(nodes[:1])])
    known = rows[:, shell].double()
    normal = known @ known.T + torch.eye(4, device=field.device)
    trend = torch.tensordot(torch.linalg.solve(normal, known @ field[:, shell].double().T).float(), rows, ([0], [0]))
    rest = torch.cat([field - trend, rows[3:]]).mul_(shell)
    sums = sum(_WIDER_COUNTS**index * blur(rest, grid, sigma) for index, sigma in enumerate(_FILL_SIGMAS_MM))
    field.copy_(trend.add_(sums[:3] / (sums[3] + 1e-6)).where(hole & tissue, field))  # type: ignore[index]
