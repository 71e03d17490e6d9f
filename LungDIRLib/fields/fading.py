"""Letting a field die away outside the region where it was measured."""

import numpy as np
from torch import Tensor

from ..geometry import Grid
from .separable import Filter

_LEAST_MARGIN_MM = 8


def margins_mm(field: Tensor) -> np.ndarray:
    """(axis, low or high side): room enough for what the field pushes out of its box to come to rest unfolded."""
    faces = [field[axis].movedim(axis, 0) for axis in range(3)]
    outward = np.array([[-float(face[0].min()), float(face[-1].max())] for face in faces])
    return np.maximum(1.4 * outward, _LEAST_MARGIN_MM)


def fade_out(field: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    """The field on a larger grid, across whose margins it falls to exactly zero."""
    margins = np.ceil(margins_mm(field) / grid.spacing[:, None]).astype(int)
    matrices = []
    for count, (before, after) in zip(grid.shape, margins, strict=True):
        nodes = np.arange(-before, count + after)
        strength = np.interp(nodes, [nodes[0], -1, count, nodes[-1]], [0, 1, 1, 0])
        matrices.append(np.eye(count)[nodes.clip(0, count - 1)] * strength[:, None])
    faded = Filter(matrices, field.device)(field)
    return faded, Grid.create(faded.shape[1:], spacing=grid.spacing, origin=grid.to_patient(-margins[:, 0]))
