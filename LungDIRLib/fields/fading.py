"""Letting a field die away outside the region where it was measured."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core import Grid
from .jacobian import dot
from .sampling import as_tensor
from .separable import Filter, blur, interpolate

_LEAST_MARGIN_MM = 8
_MARGIN_PER_MM = 1.4  # any steeper, and what is pushed outwards would fold
_KEPT_MM = 4  # a scan's field of view is found this much short of its true rim
_HANDOVER_MM = 6
_SMOOTHING_MM = 3


def margins_mm(field: Tensor) -> np.ndarray:
    """The margins in which what a field pushes out of its box comes to rest unfolded, as (axis, low or high side)."""
    faces = [field[axis].movedim(axis, 0) for axis in range(3)]
    outward = np.array([[-float(face[0].min()), float(face[-1].max())] for face in faces])
    return np.maximum(_MARGIN_PER_MM * outward, _LEAST_MARGIN_MM)


def fade_out(field: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
    """Extend a field to a larger grid, across whose margins it falls to exactly zero."""
    margins = np.ceil(margins_mm(field) / grid.spacing[:, None]).astype(int)
    matrices = []
    for count, (before, after) in zip(grid.shape, margins, strict=True):
        nodes = np.arange(-before, count + after)
        strength = np.interp(nodes, [nodes[0], -1, count, nodes[-1]], [0, 1, 1, 0])
        matrices.append(np.eye(count)[nodes.clip(0, count - 1)] * strength[:, None])
    faded = Filter.of(matrices, field.device)(field)
    return faded, Grid.create(faded.shape[1:], spacing=grid.spacing, origin=grid.to_patient(-margins[:, 0]))


def fade_beyond(field: Tensor, grid: Grid, kept: Tensor, coarse: Grid) -> Tensor:
    """Fade a field to zero outside `kept`, a mask on `coarse`, from its value at that rim. Within, it is unchanged.

    Where the mask leaves nothing to fade, the result is `field` itself.
    """
    if kept.all() or not kept.any():
        return field
    distance, nearest = ndimage.distance_transform_edt(~kept.cpu().numpy(), coarse.spacing, return_indices=True)
    if distance.max() < _KEPT_MM + _LEAST_MARGIN_MM:
        return field
    beyond = as_tensor(distance - _KEPT_MM, field.device)
    rim = torch.from_numpy(np.ravel_multi_index(nearest, coarse.shape)).to(field.device)
    at_rim = blur(interpolate(field, grid, coarse).flatten(1)[:, rim], coarse, _SMOOTHING_MM)
    # What moves inwards makes room for itself, so the fade ends in the same place whichever scan is the fixed one.
    towards = as_tensor((nearest - np.indices(coarse.shape)) * coarse.spacing[:, None, None, None], field.device)
    inwards = blur(dot(at_rim, towards).div_(beyond + _KEPT_MM + 1e-3).clamp_(min=0), coarse, _SMOOTHING_MM)
    width = dot(at_rim, at_rim).sqrt_().mul_(_MARGIN_PER_MM).sub_(inwards).clamp_(min=_LEAST_MARGIN_MM)
    faded = at_rim.mul_((1 - beyond / width).clamp_(0, 1))
    handover = interpolate(beyond, coarse, grid).div_(_HANDOVER_MM).clamp_(0, 1)
    return field.lerp(interpolate(faded, coarse, grid), handover)
