"""Simulated training pairs: worker processes fill a bank, and each draw from it is augmented anew."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.utils.data

from ..anatomy.thorax import find_thorax
from ..core import Array, Grid, InputError
from ..fields.sampling import as_tensor
from ..fields.separable import as_float
from ..networks.preprocessing import Preprocessing
from ..tools.simulation import augmentation
from ..tools.simulation.breathing import Anatomy, Breather, SimulatedPair, deep_amplitude_mm
from ..tools.simulation.motion import read_motion
from .examples import Dataset, Example, scattered_points, split
from .patients import read_single_scans

_CPU = torch.device("cpu")
_TRAINING, _VALIDATION, _AUGMENTATION = 1, 2, 6  # each has random numbers of its own


@dataclass(frozen=True)
class Simulation:
    """How pairs are simulated. With its defaults, each is an ordinary breath that is shown once, as it was made."""

    deep_share: float = 0
    """The share of the breaths that are deep ones."""
    alignment_errors: bool = False
    """Shift the moving scan, as a wrong rigid alignment would."""
    repaint: bool = False
    """Mirror half of the pairs, add fine motion, and give each scan a look of its own."""
    bank: int = 1
    """How many of the latest pairs are kept to draw from."""
    draws_per_pair: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.deep_share <= 1:
            raise InputError(f"The share of deep breaths is {self.deep_share}, and must be from 0 to 1.")


AUGMENTED = Simulation(deep_share=0.4, alignment_errors=True, repaint=True)


@dataclass(frozen=True, eq=False)
class Sources:
    """The scans and the breathing patterns that pairs are simulated from."""

    anatomies: Sequence[Anatomy]
    patterns: Sequence[Array]


def read_sources(scans: Path, motion: Path, held_out: int | None) -> tuple[Sources, Sources]:
    """Read the sources for training and for validation, which gets the last scans and every seventh pattern."""
    patterns = read_motion(motion)
    anatomies = [Anatomy.of(find_thorax(volume, _CPU)) for volume in read_single_scans(scans)]
    training, validation = split(anatomies, held_out, scans)
    return Sources(training, [p for n, p in enumerate(patterns, 1) if n % 7]), Sources(
        validation, patterns[6::7] or patterns
    )


class Simulator(torch.utils.data.Dataset[SimulatedPair]):
    """Endless pairs, each of which follows from `seed` and its number alone. They are made on the CPU, as float16."""

    def __init__(self, anatomies: Sequence[Anatomy], breather: Breather, deep_share: float, seed: list[int]) -> None:
        self._anatomies, self._breather, self._deep_share, self._seed = anatomies, breather, deep_share, seed

    def __getitem__(self, number: int) -> SimulatedPair:
        rng = np.random.default_rng([*self._seed, number])
        anatomy = self._anatomies[int(rng.integers(len(self._anatomies)))]
        deep = self._deep_share > 0 and rng.random() < self._deep_share
        pair = self._breather(anatomy, rng, deep_amplitude_mm(rng) if deep else None)
        return replace(pair, hu=pair.hu.half(), field=pair.field.half())


class PairBank:
    """The simulator's latest pairs, on the training device. Neither `workers` nor a restart changes what is drawn.

    Of several training `processes`, each makes every so-manyth draw, from pairs that it alone simulates.
    """

    def __init__(
        self, simulator: Simulator, simulation: Simulation, device: torch.device, workers: int, processes: int = 1
    ) -> None:
        self._simulator, self._device, self._workers, self._processes = simulator, device, workers, processes
        self._size, self._draws = simulation.bank, simulation.draws_per_pair
        self._pairs: deque[SimulatedPair] = deque(maxlen=self._size)
        self._stream: Iterator[SimulatedPair] | None = None
        self._next = 0

    def draw(self, number: int) -> SimulatedPair:
        """Give the pair for a running number. Each is drawn as it enters the bank, and then at even intervals."""
        own, process = divmod(number, self._processes)
        newest, turn = divmod(own, self._draws)
        oldest = max(0, newest - self._size + 1)
        if self._stream is None or not oldest <= self._next <= newest + 1:
            self._pairs.clear()
            self._stream, self._next = self._simulate_from(oldest * self._processes + process), oldest
        while self._next <= newest:
            pair = next(self._stream)
            # Copied, because each tensor that a worker has shared holds a file open.
            parts = (part.to(self._device, copy=True) for part in (pair.hu, pair.lungs, pair.cavity, pair.field))
            self._pairs.append(SimulatedPair(pair.grid, *parts))
            self._next += 1
        return self._pairs[-1 - turn * len(self._pairs) // self._draws]

    def _simulate_from(self, first: int) -> Iterator[SimulatedPair]:
        loader = torch.utils.data.DataLoader(
            self._simulator,
            batch_size=None,
            sampler=count(first, self._processes),
            num_workers=self._workers,
            multiprocessing_context="spawn" if self._workers else None,  # a fork is unsafe beside CUDA and threads
        )
        return iter(loader)


def default_workers(device: torch.device) -> int:
    """Choose how many processes simulate pairs.

    With a GPU, this process's share of the cores less one. On a CPU, training needs all of them itself.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1) if device.type == "cuda" else 0


def simulated_dataset(
    scans: Path,
    motion: Path,
    preprocessing: Preprocessing,
    simulation: Simulation,
    *,
    patch_mm: Sequence[int],
    epoch_size: int,
    validation_pairs: int,
    held_out: int | None,
    seed: int,
    device: torch.device,
    workers: int | None = None,
    processes: int = 1,
) -> Dataset:
    """Make a dataset of endless pairs, simulated from single scans and measured motion.

    With voxels of a set size, training sees patches of `patch_mm`. Validation sees whole lungs.
    """
    training, validation = read_sources(scans, motion, held_out)
    breather = Breather(training.patterns, partial(_patch_around, preprocessing, patch_mm), _CPU)
    simulator = Simulator(training.anatomies, breather, simulation.deep_share, [_TRAINING, seed])
    bank = PairBank(simulator, simulation, device, default_workers(device) if workers is None else workers, processes)

    def draw(number: int) -> Example:
        rng = np.random.default_rng([_AUGMENTATION, _TRAINING, seed, number])
        return _example(bank.draw(number), preprocessing, simulation, rng, measured=False)

    patterns = {
        id(pattern) for sources in (training, validation) for pattern in sources.patterns
    }  # with few, both have all
    return Dataset(
        draw,
        epoch_size,
        list(validation_examples(validation, preprocessing, simulation, range(validation_pairs), device)),
        f"simulated pairs from {len(training.anatomies)} scans, with {len(validation.anatomies)} more for validation, "
        f"and {len(patterns)} measured breathing patterns",
        finite=False,
    )


def validation_examples(
    sources: Sources, preprocessing: Preprocessing, simulation: Simulation, numbers: range, device: torch.device
) -> Iterator[Example]:
    """Simulate pairs of whole lungs with landmarks. Each follows from its number, whatever the run's seed."""
    breather = Breather(sources.patterns, preprocessing.grid, _CPU)
    bank = PairBank(
        Simulator(sources.anatomies, breather, simulation.deep_share, [_VALIDATION]), Simulation(), device, 0
    )
    for number in numbers:
        rng = np.random.default_rng([_AUGMENTATION, _VALIDATION, number])
        yield _example(bank.draw(number), preprocessing, simulation, rng, measured=True)


def _patch_around(preprocessing: Preprocessing, patch_mm: Sequence[int], low: Array, high: Array) -> Grid:
    if preprocessing.voxel_mm is None:
        return preprocessing.grid(low, high)
    return preprocessing.grid((low + high - patch_mm) / 2, (low + high + patch_mm) / 2)


def _example(
    pair: SimulatedPair,
    preprocessing: Preprocessing,
    simulation: Simulation,
    rng: np.random.Generator,
    *,
    measured: bool,
) -> Example:
    pair = replace(pair, hu=pair.hu.float(), field=pair.field.float())
    if simulation.alignment_errors:
        pair = augmentation.misaligned(pair, rng)
    shown = pair.hu, pair.lungs
    if simulation.repaint:
        pair = augmentation.roughened(augmentation.mirrored(pair) if rng.random() < 0.5 else pair, rng)
        shown = augmentation.repainted(pair, rng)
    target, source = map(preprocessing.scaled, *shown)
    weight = as_float(pair.lungs[0]).add_(as_float(pair.cavity), alpha=0.1).clamp_(max=1)
    truth = pair.field / as_tensor(pair.grid.spacing, pair.field.device).view(3, 1, 1, 1)
    landmarks = scattered_points(pair.lungs[0], pair.field, pair.grid, rng) if measured else None
    return Example(pair.grid, target, source, weight, truth, landmarks)
