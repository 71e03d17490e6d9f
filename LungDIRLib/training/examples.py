"""Pairs as a network sees them, and the dataset of real pairs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..anatomy.thorax import find_thorax
from ..core import Array, Grid, InputError, apply_matrix
from ..fields.separable import interpolate
from ..networks.preprocessing import LungScan, Preprocessing
from ..quality.landmarks import pair_landmarks
from ..registration.rigid import align_rigidly
from .patients import TrainingScan, patient_folders, read_scans

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Example:
    """One pair as a network sees it, with the true field or landmarks where they are known."""

    grid: Grid
    target: Tensor
    source: Tensor
    lungs: Tensor
    """A weight on the target, 1 in the lungs."""
    truth: Tensor | None = None
    """The true field in voxels, for simulated pairs."""
    landmarks: tuple[Array, Array] | None = None
    """Points of the target and their partners in the source, in millimetres."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """A source of training pairs, with fixed pairs for validation."""

    draw: Callable[[int], Example]
    """From a running number alone, so that a resumed run sees what the first would have."""
    epoch_size: int
    validation: Sequence[Example]
    description: str
    finite: bool = True
    """Whether each epoch has the same pairs."""


def split(patients: list[_Item], held_out: int | None, where: Path) -> tuple[list[_Item], list[_Item]]:
    """Split patients into training and validation. The last are for validation, and never trained on."""
    held_out = max(1, round(len(patients) / 7)) if held_out is None else held_out
    if not 0 < held_out < len(patients):
        raise InputError(f"{where}: with {len(patients)} patient(s), {held_out} cannot be kept apart for validation.")
    return patients[:-held_out], patients[-held_out:]


def scattered_points(mask: Tensor, field: Tensor, grid: Grid, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw points within a mask, and give them with where a field in millimetres takes them."""
    voxels = rng.choice(mask.nonzero().cpu().numpy(), 500)
    points = grid.to_patient(voxels)
    return points, points + field.cpu().numpy()[(slice(None), *voxels.T)].T


def shuffled(pairs: Sequence[_Item], example: Callable[[_Item], Example], seed: int) -> Callable[[int], Example]:
    """Make a `Dataset.draw` that goes through all pairs in each epoch, in a new order."""

    def draw(number: int) -> Example:
        epoch, place = divmod(number, len(pairs))
        return example(pairs[np.random.default_rng([seed, epoch]).permutation(len(pairs))[place]])

    return draw


@dataclass(frozen=True, eq=False)
class AlignedScan:
    """One of a patient's scans, with its rigid alignment to the first."""

    scan: LungScan
    from_first: Array
    """The rigid matrix from the patient's first scan."""


_RealPair = tuple[AlignedScan, AlignedScan, tuple[Array, Array] | None]


def aligned_scans(scans: Iterable[TrainingScan], preprocessing: Preprocessing) -> list[AlignedScan]:
    """Align one patient's scans rigidly to the first, and make them small enough to keep."""
    phases, first = [], None
    for scan in scans:
        thorax = find_thorax(scan.volume, torch.device("cpu"))
        first, lung = first or thorax, preprocessing.scan(thorax)
        compact = LungScan(lung.grid, lung.hu.short(), lung.lungs.clone(), lung.field_of_view.clone())
        phases.append(AlignedScan(compact, np.eye(4) if thorax is first else align_rigidly(first, thorax)))
    return phases


def pair_example(
    fixed: AlignedScan, moving: AlignedScan, preprocessing: Preprocessing, device: torch.device
) -> tuple[Example, Array]:
    """Make an example of two scans. Also gives the rigid matrix from fixed to moving, which aligned the source."""
    here, there = (
        LungScan(p.scan.grid, *(t.to(device) for t in (p.scan.hu, p.scan.lungs, p.scan.field_of_view)))
        for p in (fixed, moving)
    )
    rigid = moving.from_first @ np.linalg.inv(fixed.from_first)
    target, source, grid = preprocessing.pair(here, there, rigid)
    return Example(grid, target, source, interpolate(here.lungs, here.grid, grid)), rigid


def real_dataset(
    folder: Path,
    preprocessing: Preprocessing,
    held_out: int | None,
    device: torch.device,
    *,
    extremes_only: bool,
    seed: int,
) -> Dataset:
    """Make a dataset of real pairs from a folder of patients.

    Every ordered pair of a patient's scans, or with `extremes_only` just the fullest and the emptiest, both ways.
    """
    patients = [_pairs_of(patient, preprocessing, extremes_only) for patient in patient_folders(folder)]
    patients.sort(key=lambda pairs: any(landmarks is not None for *_, landmarks in pairs))
    training, validation = ([pair for pairs in part for pair in pairs] for part in split(patients, held_out, folder))
    validation = [pair for pair in validation if pair[2] is not None] or validation

    def example(pair: _RealPair) -> Example:
        shown, rigid = pair_example(pair[0], pair[1], preprocessing, device)
        return replace(shown, landmarks=pair[2] and (pair[2][0], apply_matrix(np.linalg.inv(rigid), pair[2][1])))

    description = f"{len(training)} real pairs, with {len(validation)} from other patients for validation"
    return Dataset(
        shuffled(training, example, seed),
        len(training),
        [example(pair) for pair in validation[:: -(-len(validation) // 20)]],
        description,
    )


def _pairs_of(patient: Path, preprocessing: Preprocessing, extremes_only: bool) -> list[_RealPair]:
    if len(scans := list(read_scans(patient))) < 2:
        raise InputError(f"{patient}: each patient's folder needs two or more scans.")
    phases = aligned_scans(scans, preprocessing)
    order = sorted(range(len(scans)), key=lambda n: float(phases[n].scan.lungs.sum()) * phases[n].scan.grid.voxel_ml)
    pairs: list[_RealPair] = []
    for a, b in permutations((order[0], order[-1]) if extremes_only else order, 2):
        both = scans[a].landmarks and scans[b].landmarks
        paired = (
            pair_landmarks(scans[a].landmarks, scans[b].landmarks, (scans[a].volume, scans[b].volume)) if both else None
        )
        pairs.append((phases[a], phases[b], (paired.fixed, paired.moving) if paired else None))
    return pairs
