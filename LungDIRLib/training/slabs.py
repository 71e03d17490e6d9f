"""Shuffled batches of sagittal slabs, cut from the pairs of a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Array, Grid
from ..fields.sampling import grid_points, sample
from ..fields.separable import shrink
from ..networks.cascade import warp_by
from ..networks.slab_network import SLICES, slabs_of
from ..networks.slab_preprocessing import SlabPreprocessing
from .examples import Dataset, Example

_OPEN_PAIRS = 24
_MIDDLE = np.s_[..., SLICES // 2 : -(SLICES // 2), :, :]


@dataclass(frozen=True)
class Sampling:
    """How the slabs of a batch are drawn from the pairs."""

    runs: int = 16
    """Runs of neighbouring slabs in a batch, each from a pair and a place of its own."""
    run_length: int = 1
    steps_per_pair: int = 12
    """After this many batches, the next pair replaces the oldest of those that slabs are drawn from."""
    patch_mm: tuple[int, ...] = (128, 192, 256)
    """Of a simulated pair; also the y and z of a slab, unless the preprocessing fixes those."""
    residual_share: float = 0
    """Of the slabs, those that are nearly aligned already, as later passes see them."""
    coarse_share: float = 0
    """Of the pairs, those whose voxels are twice as large, as coarse passes see them."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Target and source slabs, with the field and the region of their middle slices."""

    target: Tensor
    source: Tensor
    field: Tensor
    """(n, 3, y, z), in voxels; zero in the background."""
    region: Tensor
    """(n, 1, y, z)."""


@dataclass(frozen=True, eq=False)
class _Pair:
    target: Tensor
    source: Tensor
    aligned: Tensor
    """The source, warped by the whole field."""
    field: Tensor
    region: Tensor
    odds: Array
    """For each slice, the chance that a run starts there."""


class Slabs:
    """Cuts batches of slabs from a dataset's pairs.

    A batch follows from its running number alone, so that a resumed run sees what the first would have.
    """

    def __init__(self, data: Dataset, preprocessing: SlabPreprocessing, sampling: Sampling, seed: int) -> None:
        assert preprocessing.voxel_mm is not None
        self._preprocessing, self._sampling, self._seed = preprocessing, sampling, seed
        self._pixels = preprocessing.pixels or tuple(round(mm / preprocessing.voxel_mm) for mm in sampling.patch_mm[1:])
        self._thickness = sampling.run_length + SLICES - 1
        self._all_open = data.finite and data.epoch_size <= _OPEN_PAIRS
        # A few pairs are each opened several times, so that they are seen at both voxel sizes.
        rounds = min(6, _OPEN_PAIRS // data.epoch_size) if sampling.coarse_share else 1
        self._open = rounds * data.epoch_size if self._all_open else _OPEN_PAIRS
        self._data, self._pair = data, lru_cache(2 * _OPEN_PAIRS)(self._drawn)

    def batch(self, number: int) -> Batch:
        """Cut the training batch with this running number."""
        rng, sampling = np.random.default_rng([3, self._seed, number]), self._sampling
        oldest = 0 if self._all_open else number // sampling.steps_per_pair
        opened = [self._pair(oldest + place) for place in range(self._open)]  # in order, as a simulator makes them
        pairs = (opened[place] for place in rng.integers(self._open, size=sampling.runs))
        return _joined([self._run(pair, rng, residual=rng.random() < sampling.residual_share) for pair in pairs])

    def validation(self) -> Iterator[Batch]:
        """Yield the validation batches: the same slabs each time, of patients who are never trained on."""
        rng = np.random.default_rng(4)
        for pair in map(self._prepared, self._data.validation):
            yield _joined([self._run(pair, rng, residual=False) for _ in range(self._sampling.runs)])

    def _drawn(self, number: int) -> _Pair:
        example = self._data.draw(number)
        coarse = np.random.default_rng([5, self._seed, number]).random() < self._sampling.coarse_share
        return self._prepared(_halved(example) if coarse and len(example.target) >= 2 * self._thickness else example)

    def _prepared(self, example: Example) -> _Pair:
        target, source = (self._preprocessing.shown(image, example.grid) for image in (example.target, example.source))
        field = target.new_zeros(3, *target.shape) if example.truth is None else example.truth
        aligned = warp_by(source[None], field[None])[0] if self._sampling.residual_share else source
        y, z = (max(0, wanted - count) for wanted, count in zip(self._pixels, target.shape[1:], strict=True))
        parts = [F.pad(part, (0, z, 0, y)) for part in (target, source, aligned, field, example.lungs)]
        odds = example.lungs.sum((1, 2)).unfold(0, self._thickness, 1).sum(1).double().cpu().numpy() + 1e-6
        return _Pair(parts[0], parts[1], parts[2], parts[3], parts[4], odds / odds.sum())

    def _run(self, pair: _Pair, rng: np.random.Generator, *, residual: bool) -> Batch:
        shape = (self._thickness, *self._pixels)
        corner = rng.integers(np.subtract(pair.target.shape, shape) + 1)
        corner[0] = rng.choice(len(pair.odds), p=pair.odds)
        x, y, z = (slice(start, start + count) for start, count in zip(corner.tolist(), shape, strict=True))
        target, source, field, region = (v[..., x, y, z] for v in (pair.target, pair.source, pair.field, pair.region))
        if residual:  # the aligned images are pulled apart again, by a field that is therefore known
            field, source = _leftover(field, rng), pair.aligned[x, y, z]
            points = grid_points(Grid.create(shape, spacing=1, origin=corner), field.device).add_(field)
            voxels = Grid.create(pair.target.shape, spacing=1)
            target, region = sample(pair.target, voxels, points), sample(pair.region, voxels, points[_MIDDLE])
        else:
            region = region[_MIDDLE]
        field = (field[_MIDDLE] * (region > 0)).transpose(0, 1)
        return Batch(slabs_of(target), slabs_of(source), field, region[:, None])


def _halved(example: Example) -> Example:
    grid, coarse = example.grid, example.grid.resized(2 * example.grid.spacing)
    target, source, lungs = (shrink(part, grid, coarse) for part in (example.target, example.source, example.lungs))
    truth = None if example.truth is None else shrink(example.truth, grid, coarse) / 2
    return Example(coarse, target, source, lungs, truth)


def _leftover(field: Tensor, rng: np.random.Generator) -> Tensor:
    """What a pass might leave of `field`: a fraction of it, and smooth misses of a third of a voxel to three."""
    knots = rng.standard_normal((1, 3, *rng.integers(3, 9, 2))) * np.reshape([0.7, 0.8, 1.2], (3, 1, 1))
    misses = field.new_tensor(knots * np.exp(rng.uniform(-1.1, 1.1)))
    fraction = rng.uniform(0.2, 0.7) if rng.random() < 0.3 else rng.normal(0.05, 0.12)
    return F.interpolate(misses, field.shape[2:], mode="bicubic")[0, :, None] + fraction * field


def _joined(runs: list[Batch]) -> Batch:
    return Batch(*(torch.cat(parts) for parts in zip(*(vars(run).values() for run in runs), strict=True)))
