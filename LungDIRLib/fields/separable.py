"""Blurring and resampling between grids with parallel axes, as one small matrix product for each axis.

On a CPU this is many times faster than convolution or pooling, and a filter's adjoint is just its transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import prod

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..geometry import Array, Grid, Volume

Kernel = Callable[[Array], Array]

_SLAB_VOXELS = 2_000_000
_BLOCK_ROWS = 32


class _AxisFilter:
    """A banded (outputs, inputs) matrix, cut into blocks of rows so that products skip its zeros."""

    def __init__(self, matrix: Array, device: torch.device) -> None:
        self.count = len(matrix)
        rows = _BLOCK_ROWS if device.type == "cpu" and max(matrix.shape) > 2.5 * _BLOCK_ROWS else self.count
        self.blocks = []
        for start in range(0, self.count, rows):
            block = matrix[start : start + rows]
            used = np.flatnonzero(block.any(0))
            inputs = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
            weights = torch.from_numpy(np.array(block[:, inputs], np.float32, order="C")).to(device)
            self.blocks.append((slice(start, start + rows), inputs, weights))

    def __call__(self, volume: Tensor, axis: int) -> Tensor:
        """Along axis -3, -2 or -1."""
        shape = list(volume.shape)
        source = volume.reshape(-1, shape[axis], prod(shape[len(shape) + axis + 1 :]))
        shape[axis] = self.count
        target = source.new_empty(len(source), self.count, source.shape[2])
        for outputs, inputs, weights in self.blocks:
            if axis == -1:
                torch.mm(source[:, inputs, 0], weights.T, out=target[:, outputs, 0])
            elif len(source) <= 3:
                for channel_in, channel_out in zip(source, target, strict=True):
                    torch.mm(weights, channel_in[inputs], out=channel_out[outputs])
            else:
                target[:, outputs] = torch.bmm(weights.expand(len(source), -1, -1), source[:, inputs])
        return target.view(shape)


class Filter:
    """A linear map of volumes: one (outputs, inputs) matrix for each axis. Autograd does not pass through it."""

    def __init__(self, matrices: Iterable[Array], device: torch.device) -> None:
        self.matrices, self.device = list(matrices), device
        self.axes = [_AxisFilter(matrix, device) for matrix in self.matrices]

    def __call__(self, volume: Tensor) -> Tensor:
        volume = as_float(volume)
        shrinks = prod(len(matrix) for matrix in self.matrices) < prod(volume.shape[-3:])
        for axis in (
            (-3, -1, -2) if shrinks else (-2, -1, -3)
        ):  # the y product is the slowest, so it gets the least data
            volume = self.axes[axis](volume, axis)
        return volume

    def pooling(self) -> Filter:
        """The adjoint, scaled to give weighted means."""
        return Filter(((matrix / matrix.sum(0).clip(1e-6)).T for matrix in self.matrices), self.device)


def as_float(volume: Tensor) -> Tensor:
    """Masks convert several times faster as bytes than as booleans."""
    return (volume.view(torch.uint8) if volume.dtype == torch.bool else volume).float()


def linear(offset: Array) -> Array:
    return np.maximum(0, 1 - np.abs(offset))


def b_spline(offset: Array) -> Array:
    """The cubic B-spline: smooth, and passes near its coefficients rather than through them."""
    return (np.maximum(0, 2 - np.abs(offset)) ** 3 - 4 * np.maximum(0, 1 - np.abs(offset)) ** 3) / 6


def lanczos(offset: Array) -> Array:
    return np.sinc(offset) * np.sinc(offset / 3) * (np.abs(offset) < 3)


def _positions(source: Grid, target: Grid) -> list[Array]:
    """For each axis, the target's voxel centres as source indices."""
    steps, starts = target.spacing / source.spacing, source.to_index(target.origin)
    return [start + step * np.arange(count) for start, step, count in zip(starts, steps, target.shape, strict=True)]


def _normalised(weights: Array) -> Array:
    weights[np.abs(weights) < 1e-4] = 0  # denormal products are very slow
    return weights / weights.sum(1, keepdims=True)


def interpolation(source: Grid, target: Grid, device: torch.device, kernel: Kernel = linear) -> Filter:
    """Beyond the source's edge, its edge values go on."""
    matrices = []
    for positions, count in zip(_positions(source, target), source.shape, strict=True):
        taps = np.floor(positions).astype(int)[:, None] + np.arange(-2, 4)
        matrix = np.zeros((len(positions), count))
        rows = np.arange(len(positions))[:, None]
        np.add.at(matrix, (rows, taps.clip(0, count - 1)), kernel(positions[:, None] - taps))
        matrices.append(_normalised(matrix))
    return Filter(matrices, device)


def gaussian(source: Grid, target: Grid, sigma_mm: ArrayLike, device: torch.device) -> Filter:
    sigmas = np.maximum(np.asarray(sigma_mm) / source.spacing, 0.2)
    matrices = [
        _normalised(np.exp(-0.5 * ((positions.clip(0, count - 1)[:, None] - np.arange(count)) / sigma) ** 2))
        for positions, count, sigma in zip(_positions(source, target), source.shape, sigmas, strict=True)
    ]
    return Filter(matrices, device)


def _resampling(source: Grid, target: Grid, device: torch.device) -> Filter:
    """Averages along the axes that get coarser, and interpolates sharply along the others."""
    coarser = gaussian(source, target, 0.45 * target.spacing, device).matrices
    finer = interpolation(source, target, device, lanczos).matrices
    shrinks = target.spacing > 1.15 * source.spacing
    return Filter((a if shrink else b for a, b, shrink in zip(coarser, finer, shrinks, strict=True)), device)


def blur(volume: Tensor, grid: Grid, sigma_mm: ArrayLike) -> Tensor:
    return gaussian(grid, grid, sigma_mm, volume.device)(volume)


def interpolate(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    return interpolation(source, target, volume.device)(volume)


def shrink(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    return gaussian(source, target, 0.45 * np.maximum(target.spacing, source.spacing), volume.device)(volume)


def resample_volume(volume: Volume, target: Grid, device: torch.device, limits: tuple[float, float]) -> Tensor:
    """Clamp and resample a slab at a time, so that memory follows the target and not the input."""
    along_x, along_y, along_z = _resampling(volume.grid, target, device).axes
    slices = volume.array.T
    planes = torch.empty(len(slices), *target.shape[1::-1], device=device)
    step = max(1, _SLAB_VOXELS // slices[0].size)
    for start in range(0, len(slices), step):
        slab = torch.from_numpy(slices[start : start + step].astype(np.float32, order="C")).to(device)
        planes[start : start + step] = along_y(along_x(slab.clamp_(*limits), -1), -2)
    return along_z(planes, -3).permute(2, 1, 0).contiguous()
