"""Making a displacement field one-to-one, by moving only the nodes around its folds."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from ..geometry import Grid
from .jacobian import cross, dot, triple_product
from .sampling import as_tensor

_LEAST_DETERMINANT = 0.05
_AIM = 0.2
_GENTLE_ROUNDS = 10
_CORNERS = list(product((0, 1), repeat=3))


def unfold(field: Tensor, grid: Grid, rounds: int = 100) -> Tensor:
    """Change `field` (on an upright grid) until the Jacobian at every corner of every cell is positive.

    Nodes move along the determinant's gradient, which is across a sliding surface, so the slip itself is kept.
    The outermost nodes stay where they are.
    """
    spacing = as_tensor(grid.spacing, field.device)[:, None]
    nodes = field.flatten(1) / spacing
    strides = torch.tensor([grid.shape[1] * grid.shape[2], grid.shape[2], 1], device=field.device)
    corner_steps = (torch.tensor(_CORNERS, device=field.device) * strides).sum(1)
    free = torch.zeros(grid.shape, dtype=torch.bool, device=field.device)
    free[1:-1, 1:-1, 1:-1] = True
    free = free.flatten()
    cells = _strained_cells(nodes.view(field.shape))
    differences, slots = _edge_differences(field.device), torch.empty_like(free, dtype=torch.long)
    for number in range(rounds):
        corners = cells + corner_steps[:, None]
        edges = (differences @ nodes[:, corners]).view(3, 3, 8, -1)  # component, axis, corner, cell
        edges.diagonal().add_(1)
        folded = (triple_product(*edges.unbind(1)).amin(0) < _LEAST_DETERMINANT).nonzero()[:, 0]
        if not len(folded):
            break
        corners, push = corners[:, folded].flatten(), differences.T @ _lifts(edges[..., folded]).flatten(1, 2)
        moved = _distinct(corners, slots)
        slots[moved] = torch.arange(len(moved), device=field.device)
        shared = torch.bincount(slots[corners]).sqrt()
        shifts = nodes.new_zeros(3, len(moved)).index_add_(1, slots[corners], push.flatten(1))
        shifts.div_(shared).clamp_(-0.5, 0.5)
        inner = free[moved]
        moved, shifts = moved[inner], shifts[:, inner]
        if number >= _GENTLE_ROUNDS:  # what is left is a tangle, which only smoothing undoes
            around = moved + torch.cat([strides, -strides])[:, None]
            shifts += 0.3 * (nodes[:, around].mean(1) - nodes[:, moved])
        nodes[:, moved] += shifts
        cells = _distinct((moved - corner_steps[:, None]).flatten(), slots)
    return nodes.mul_(spacing).view(field.shape)


def _strained_cells(nodes: Tensor) -> Tensor:
    """The first nodes of the cells that might fold. One whose edges each change by under half a cell cannot."""
    strained = torch.zeros(nodes.shape[1:], dtype=torch.bool, device=nodes.device)
    for axis in range(3):
        change = nodes.diff(dim=axis + 1)
        long = dot(change, change) > 0.5**2
        for other in {0, 1, 2} - {axis}:
            count = long.shape[other] - 1
            long = long.narrow(other, 0, count) | long.narrow(other, 1, count)
        strained[:-1, :-1, :-1] |= long
    return strained.flatten().nonzero()[:, 0]


def _edge_differences(device: torch.device) -> Tensor:
    """(24, 8): from the values at a cell's corners, their change along each axis at each corner."""
    ends = np.eye(8).reshape(2, 2, 2, 8)
    return as_tensor(np.concatenate([np.diff(ends, axis=axis).repeat(2, axis).reshape(8, 8) for axis in range(3)]), device)


def _lifts(edges: Tensor) -> Tensor:
    """The least change of the edges that would lift each cell's low determinants."""
    normals = cross(edges.roll(-1, 1), edges.roll(-2, 1))
    shortfall = (_AIM - dot(edges[:, 0], normals[:, 0])).clamp_(min=0)
    return normals.mul_(shortfall / ((2 * normals.square().sum((0, 1)) + 1e-3) * (shortfall > 0).sum(0).sqrt()))


def _distinct(indices: Tensor, scratch: Tensor) -> Tensor:
    """Each index once. This is several times quicker than `unique`, which sorts."""
    places = torch.arange(len(indices), device=indices.device)
    return indices[scratch.scatter_reduce_(0, indices, places, "amax", include_self=False)[indices] == places]
