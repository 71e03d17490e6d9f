"""Blurring and resampling between grids with parallel axes, as one small matrix product for each axis.

On a CPU this is many times faster than convolution or pooling, and a filter's adjoint is just its transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..core import Array, Grid, Volume

Kernel = Callable[[Array], Array]

_SLAB_VOXELS = 2_000_000
_BLOCK_ROWS, _BLOCKS_ABOVE_PRODUCTS = 16, 25_000_000
_REMEMBERED_FILTERS = 256  # of each kind; one registration uses about this many


class _AxisFilter:
    """A banded (outputs, inputs) matrix. For large volumes on a CPU it is cut into blocks of rows, to skip zeros."""

    def __init__(self, matrix: Array, device: torch.device) -> None:
        self.count, self._matrix = len(matrix), np.array(matrix, np.float32, order="C")
        self._weights = torch.from_numpy(self._matrix).to(device)

    def __call__(self, volume: Tensor, axis: int) -> Tensor:
        """Along axis -3, -2 or -1."""
        shape = list(volume.shape)
        before, count, after = prod(shape[:axis]), shape[axis], prod(shape[len(shape) + axis + 1 :])
        shape[axis] = self.count
        source = volume.reshape((before, count) if axis == -1 else (before, count, after))
        if not volume.is_cpu or volume.numel() * self.count < _BLOCKS_ABOVE_PRODUCTS:
            if axis == -1:
                return F.linear(source, self._weights).view(shape)
            return torch.bmm(self._weights.expand(before, -1, -1), source).view(shape)
        target = source.new_empty(before, shape[axis], *source.shape[2:])
        for (first, width, weights), part in zip(self._blocks, target.split(_BLOCK_ROWS, 1), strict=True):
            if axis == -1:
                torch.mm(source.narrow(1, first, width), weights.T, out=part)
            elif before <= 3:
                torch.bmm(weights.expand(before, -1, -1), source.narrow(1, first, width), out=part)
            else:  # many small products are quick only into contiguous memory
                part.copy_(torch.bmm(weights.expand(before, -1, -1), source.narrow(1, first, width)))
        return target.view(shape)

    @cached_property
    def _blocks(self) -> list[tuple[int, int, Tensor]]:
        """The first column of each block that is not zero, the number of such columns, and their weights."""
        blocks = []
        for start in range(0, self.count, _BLOCK_ROWS):
            block = self._matrix[start : start + _BLOCK_ROWS]
            used = np.flatnonzero(block.any(0))
            first, last = (int(used[0]), int(used[-1])) if len(used) else (0, 0)
            blocks.append((first, last + 1 - first, torch.from_numpy(block[:, first : last + 1].copy())))
        return blocks

    @cached_property
    def pooling(self) -> _AxisFilter:
        return _AxisFilter((self._matrix / self._matrix.sum(0).clip(1e-6)).T, self._weights.device)


class Filter:
    """A linear map of volumes: one (outputs, inputs) matrix for each axis. Autograd does not pass through it."""

    def __init__(self, axes: Iterable[_AxisFilter]) -> None:
        self.axes = list(axes)

    @classmethod
    def of(cls, matrices: Iterable[Array], device: torch.device) -> Filter:
        """Make a filter from the matrices of x, y and z."""
        return cls(_AxisFilter(matrix, device) for matrix in matrices)

    def __call__(self, volume: Tensor) -> Tensor:
        volume = as_float(volume)
        shrinks = prod(axis.count for axis in self.axes) < prod(volume.shape[-3:])
        order = (-3, -1, -2) if shrinks else (-2, -1, -3)  # the y product is the slowest, so it gets the least data
        for axis in order:
            volume = self.axes[axis](volume, axis)
        return volume

    def pooling(self) -> Filter:
        """Make the adjoint filter, scaled to give weighted means."""
        return Filter(axis.pooling for axis in self.axes)


def as_float(volume: Tensor) -> Tensor:
    """Convert to float32. Masks go by way of bytes, which is several times faster."""
    return (volume.view(torch.uint8) if volume.dtype == torch.bool else volume).float()


def linear(offset: Array) -> Array:
    """The kernel of linear interpolation, at offsets in voxels."""
    return np.maximum(0, 1 - np.abs(offset))


def b_spline(offset: Array) -> Array:
    """The cubic B-spline kernel, which is smooth, and passes near its coefficients rather than through them."""
    return (np.maximum(0, 2 - np.abs(offset)) ** 3 - 4 * np.maximum(0, 1 - np.abs(offset)) ** 3) / 6


def lanczos(offset: Array) -> Array:
    """The Lanczos kernel with three lobes, at offsets in voxels."""
    return np.sinc(offset) * np.sinc(offset / 3) * (np.abs(offset) < 3)


class _Line(NamedTuple):
    """Along one axis: where the target's voxel centres lie among the source's, as indices."""

    inputs: int
    outputs: int
    start: float
    step: float

    @property
    def positions(self) -> Array:
        return self.start + self.step * np.arange(self.outputs)


def _lines(source: Grid, target: Grid) -> list[_Line]:
    starts, steps = source.to_index(target.origin).round(9), (target.spacing / source.spacing).round(12)
    return [_Line(*line) for line in zip(source.shape, target.shape, starts.tolist(), steps.tolist(), strict=True)]


def _normalised(weights: Array) -> Array:
    weights[np.abs(weights) < 1e-4] = 0  # denormal products are very slow
    return weights / weights.sum(1, keepdims=True)


@lru_cache(_REMEMBERED_FILTERS)
def _interpolation_along(line: _Line, kernel: Kernel, device: torch.device) -> _AxisFilter:
    taps = np.floor(line.positions).astype(int)[:, None] + np.arange(-2, 4)
    matrix, rows = np.zeros((line.outputs, line.inputs)), np.arange(line.outputs)[:, None]
    np.add.at(matrix, (rows, taps.clip(0, line.inputs - 1)), kernel(line.positions[:, None] - taps))
    return _AxisFilter(_normalised(matrix), device)


@lru_cache(_REMEMBERED_FILTERS)
def _gaussian_along(line: _Line, sigma: float, device: torch.device) -> _AxisFilter:
    offsets = (line.positions.clip(0, line.inputs - 1)[:, None] - np.arange(line.inputs)) / sigma
    return _AxisFilter(_normalised(np.exp(-0.5 * np.minimum(offsets**2, 50))), device)


def interpolation(source: Grid, target: Grid, device: torch.device, kernel: Kernel = linear) -> Filter:
    """Make a filter that interpolates from one grid to another. Beyond the source's edge, its edge values go on."""
    return Filter(_interpolation_along(line, kernel, device) for line in _lines(source, target))


def gaussian(source: Grid, target: Grid, sigma_mm: ArrayLike, device: torch.device) -> Filter:
    """Make a filter that blurs on one grid, and reads the result on another."""
    lines, sigmas = _lines(source, target), np.maximum(np.asarray(sigma_mm) / source.spacing, 0.2).tolist()
    return Filter(_gaussian_along(line, sigma, device) for line, sigma in zip(lines, sigmas, strict=True))


def _resampling(source: Grid, target: Grid, device: torch.device) -> Filter:
    """Averages along the axes that get coarser, and interpolates sharply along the others."""
    coarser = gaussian(source, target, 0.45 * target.spacing, device).axes
    finer = interpolation(source, target, device, lanczos).axes
    shrinks = target.spacing > 1.15 * source.spacing
    return Filter(a if shrink else b for a, b, shrink in zip(coarser, finer, shrinks, strict=True))


def blur(volume: Tensor, grid: Grid, sigma_mm: ArrayLike) -> Tensor:
    """Blur with a Gaussian, whose sigma is one number or one for each axis."""
    return gaussian(grid, grid, sigma_mm, volume.device)(volume)


def interpolate(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    """Interpolate linearly from one grid to another with parallel axes."""
    return interpolation(source, target, volume.device)(volume)


def shrink(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    """Resample to a grid with parallel axes, with enough blur that a coarser one does not alias."""
    return gaussian(source, target, 0.45 * np.maximum(target.spacing, source.spacing), volume.device)(volume)


def resample_volume(volume: Volume, target: Grid, device: torch.device, limits: tuple[float, float]) -> Tensor:
    """Clamp and resample a volume a slab at a time, so that memory follows the target and not the input."""
    along_x, along_y, along_z = _resampling(volume.grid, target, device).axes
    slices = volume.array.T
    planes = torch.empty(len(slices), *target.shape[1::-1], device=device)
    step = max(1, _SLAB_VOXELS // slices[0].size)
    for start in range(0, len(slices), step):
        slab = torch.from_numpy(slices[start : start + step].astype(np.float32, order="C")).to(device)
        planes[start : start + step] = along_y(along_x(slab.clamp_(*limits), -1), -2)
    return along_z(planes, -3).permute(2, 1, 0).contiguous()
