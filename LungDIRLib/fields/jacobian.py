"""Derivatives of images and fields, and the local volume change of a transform."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Grid, Transform, Volume
from .sampling import apply_linear, warp
from .separable import interpolate


def _index_gradient(volume: Tensor, scale: Sequence[float] = (1, 1, 1)) -> Tensor:
    """Central differences along the last three axes, one-sided at the edges, as a new first axis."""
    derivatives = volume.new_empty(3, *volume.shape)
    for derivative, axis in zip(derivatives, (-3, -2, -1), strict=True):
        count = volume.shape[axis]
        inside = derivative.narrow(axis, 1, count - 2)
        torch.sub(volume.narrow(axis, 2, count - 2), volume.narrow(axis, 0, count - 2), out=inside)
        ends = volume.unfold(axis, 2, max(1, count - 2))  # the first two planes, and the last two
        edges = derivative.unfold(axis, 1, count - 1)[..., 0]
        edges.copy_(ends.diff()[..., 0]).mul_(2)
    return derivatives.mul_(derivatives.new_tensor([each / 2 for each in scale]).view(3, *[1] * volume.dim()))


def gradient(volume: Tensor, grid: Grid) -> Tensor:
    """The derivatives by patient x, y and z, as a new first axis."""
    if grid.axis_aligned:
        return _index_gradient(volume, (1 / grid.spacing).tolist())
    return apply_linear(np.linalg.inv(grid.affine).T, _index_gradient(volume))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The dot product over the first axis, without a temporary as large as the vectors."""
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


def cross(a: Tensor, b: Tensor) -> Tensor:
    """The cross product over the first axis; `torch.cross` is several times slower in this layout."""
    result = a.new_empty(np.broadcast_shapes(a.shape, b.shape))
    x, y = a.unbind(), b.unbind()
    for out, (i, j) in zip(result, ((1, 2), (2, 0), (0, 1)), strict=True):
        torch.mul(x[i], y[j], out=out).addcmul_(x[j], y[i], value=-1)
    return result


def triple_product(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The determinant of three vectors (3, ...)."""
    return dot(a, cross(b, c))


def determinant(field: Tensor, grid: Grid) -> Tensor:
    """The Jacobian determinant of x + field(x) at each node."""
    rows = [gradient(component, grid) for component in field]
    for axis, row in enumerate(rows):
        row[axis].add_(1)
    return triple_product(*rows)


def jacobian_map(transform: Transform, grid: Grid, device: torch.device) -> Volume:
    """The transform's Jacobian determinant on `grid`: above 1 where tissue is larger on the far side."""
    nodes = determinant(torch.from_numpy(transform.displacement).to(device), transform.grid)
    if grid.runs_along(transform.grid.direction):  # beyond the field nothing changes its volume
        padded, slices = F.pad(nodes.permute(2, 1, 0), (1,) * 6, value=1), transform.grid.padded(1).transposed()
        return Volume(interpolate(padded, slices, grid.transposed()).cpu().numpy().T, grid, "Jacobian")
    volume = Volume(nodes.cpu().numpy(), transform.grid, "Jacobian")
    return warp(volume, Transform.from_matrix(np.eye(4)), grid, device, fill=1)
