"""Making a displacement field one-to-one, by moving only the nodes around its folds."""

from itertools import product

import torch
from torch import Tensor

from ..core import Grid
from .jacobian import cross, dot, triple_product
from .sampling import as_tensor

_LEAST_DETERMINANT = 0.05
_AIM = 0.2
_CORNERS = list(product((0, 1), repeat=3))


def unfold(
    field: Tensor, grid: Grid, rounds: int = 100, *, smooth_from: int = 10, movable: Tensor | None = None
) -> Tensor:
    """Change `field` (on an axis-aligned grid) until the Jacobian at every corner of every cell is positive.

    Nodes move along the determinant's gradient, which is across a sliding surface, so the slip itself is kept.
    The outermost nodes stay where they are, and so do any that are not `movable`.
    """
    spacing = as_tensor(grid.spacing, field.device)[:, None]
    nodes = field.flatten(1) / spacing
    strides = torch.tensor([grid.shape[1] * grid.shape[2], grid.shape[2], 1], device=field.device)
    corner_steps = (torch.tensor(_CORNERS, device=field.device) * strides).sum(1)
    free = torch.zeros(grid.shape, dtype=torch.bool, device=field.device)
    free[1:-1, 1:-1, 1:-1] = True
    free = (free if movable is None else free & movable).flatten()
    cells = _strained_cells(nodes.view(field.shape))
    slots = torch.empty_like(free, dtype=torch.long)
    for number in range(rounds):
        corners = cells + corner_steps[:, None]
        edges = _edges(nodes, corners)
        determinants = triple_product(*edges)
        folded = (determinants.flatten(0, 2).amin(0) < _LEAST_DETERMINANT).nonzero()[:, 0]
        if not len(folded):
            break
        corners = corners.index_select(1, folded)
        push = _push(_edges(nodes, corners), determinants.index_select(-1, folded))
        moved = _distinct(corners.flatten(), slots)
        places = slots.scatter_(0, moved, torch.arange(len(moved), device=field.device)).take(corners.flatten())
        shared = torch.bincount(places).float().sqrt_()
        shifts = nodes.new_zeros(3, len(moved)).index_add_(1, places, push.flatten(1)).div_(shared).clamp_(-0.5, 0.5)
        inner = free[moved]
        moved, shifts = moved[inner], shifts[:, inner]
        if number >= smooth_from:  # what is left is a tangle, which smoothing undoes sooner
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


def _edges(nodes: Tensor, corners: Tensor) -> list[Tensor]:
    """For each axis, the deformed edge that leaves each corner: (3, 2, 2, 2, cells)."""
    values = nodes.gather(1, corners.view(1, -1).expand(3, -1)).view(3, 2, 2, 2, -1)
    edges = [values.diff(dim=axis + 1) for axis in range(3)]
    for axis, edge in enumerate(edges):
        edge[axis] += 1
    return [edge.expand_as(values) for edge in edges]


def _push(edges: list[Tensor], determinants: Tensor) -> Tensor:
    """For each corner of each cell, the least movement that would lift the cell's low determinants."""
    normals = [cross(edges[(axis + 1) % 3], edges[(axis + 2) % 3]) for axis in range(3)]
    low = determinants < _AIM
    size = (_AIM - determinants) * low / (2 * sum(dot(normal, normal) for normal in normals) + 1e-3)
    size /= low.sum((0, 1, 2)).float().sqrt()
    push = torch.zeros_like(normals[0])
    for axis, normal in enumerate(normals, 1):
        along = (normal * size).sum(axis, keepdim=True)
        push += torch.cat([-along, along], axis)
    return push


def _distinct(indices: Tensor, scratch: Tensor) -> Tensor:
    """Each index once. This is quicker than `unique`, which sorts."""
    places = torch.arange(len(indices), device=indices.device)
    return indices[scratch.scatter_reduce_(0, indices, places, "amax", include_self=False).take(indices) == places]
