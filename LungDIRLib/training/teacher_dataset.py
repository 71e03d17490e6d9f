"""Pairs of real scans with a teacher's field, and the pairs that GDL-FIRE4D learns from."""

import re
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import torch

from ..core import InputError
from ..fields.sampling import apply_affine, grid_points, mapped_points
from .examples import (
    Dataset,
    Example,
    aligned_scans,
    pair_example,
    scattered_points,
    shuffled,
    split,
)
from .patients import patient_folders, read_scans, scan_paths
from .simulated import simulated_dataset
from .slab_recipes import SlabRecipe

FIELD_SUFFIXES = (".nrrd", ".nii.gz", ".nii", ".mha", ".mhd", ".h5", ".tfm")


@dataclass(frozen=True)
class DatasetConfig:
    """Where the pairs come from: patients' folders with a teacher's `fields`, or single scans with `motion`."""

    data: Path
    fields: Path | None = None
    motion: Path | None = None
    held_out: int | None = None
    """How many patients are for validation, in place of the recipe's share."""
    workers: int | None = None
    """How many processes simulate pairs; by default, some only for a GPU."""


def chosen_pairs(patient: Path, reference: str | None) -> list[tuple[str, str]]:
    """List a patient's pairs by the names of the fixed and the moving scan.

    A `reference` of "20" finds 20, phase20 and T20.0%.
    """
    names = list(scan_paths(patient))
    if len(names) < 2:
        raise InputError(f"{patient}: each patient's folder needs two or more scans.")
    if reference is None:
        return list(permutations(names, 2))
    ending = rf"(.*[^\d.])?0*{re.escape(reference)}(\.0+)?\D*" if reference.isdecimal() else re.escape(reference)
    found = [reference] if reference in names else [name for name in names if re.fullmatch(ending, name)]
    if len(found) != 1:
        raise InputError(
            f"{patient}: one scan must be the reference phase, {reference}, and {len(found)} are so named."
        )
    return [(found[0], name) for name in names if name != found[0]]


def field_name(patient: Path, fixed: str, moving: str) -> str:
    """The name of a pair's field within a folder of fields, without a suffix."""
    return f"{patient.name}/{fixed}_to_{moving}"


def slab_dataset(config: DatasetConfig, recipe: SlabRecipe, seed: int, device: torch.device) -> Dataset:
    """Make the dataset that GDL-FIRE4D learns from: real pairs with a teacher's fields, or simulated pairs.

    With neither fields nor motion the pairs have no answers, which is enough for the autoencoder.
    """
    if config.motion is None:
        return _teacher_dataset(config, recipe, seed, device)
    if not recipe.preprocessing.lungs_only:
        raise InputError(f"{config.motion}: simulated pairs teach only the lungs, and this preset learns the body.")
    return simulated_dataset(
        config.data,
        config.motion,
        recipe.preprocessing,
        recipe.simulation,
        patch_mm=recipe.sampling.patch_mm,
        epoch_size=recipe.epoch_size,
        validation_pairs=recipe.validation_pairs,
        held_out=config.held_out,
        seed=seed,
        device=device,
        workers=config.workers,
    )


def _files(patient: Path, fields: Path | None, reference: str | None) -> dict[tuple[str, str], Path | None]:
    pairs = chosen_pairs(patient, reference)
    if fields is None:
        return dict.fromkeys(pairs)
    paths = ((pair, fields / f"{field_name(patient, *pair)}{end}") for pair in pairs for end in FIELD_SUFFIXES[::-1])
    if found := {pair: path for pair, path in paths if path.is_file()}:
        return dict(found)
    raise InputError(f"{fields}: it has no field for {patient.name}, such as {field_name(patient, *pairs[0])}.nrrd.")


def _teacher_dataset(config: DatasetConfig, recipe: SlabRecipe, seed: int, device: torch.device) -> Dataset:
    from ..io.images import read_transform  # SimpleITK, which training from a pack does without
    from ..io.itk import transform_from_itk

    patients = patient_folders(config.data)
    held_out = config.held_out or max(1, round(recipe.validation_share * len(patients)))
    parts = split(patients, held_out, config.data)
    files = {patient: _files(patient, config.fields, recipe.reference) for patient in patients}
    scans = {
        patient: dict(zip(scan_paths(patient), aligned_scans(read_scans(patient), recipe.preprocessing), strict=True))
        for patient in patients
    }
    training, validation = ([(patient, pair) for patient in part for pair in files[patient]] for part in parts)

    def example(place: tuple[Path, tuple[str, str]]) -> Example:
        patient, names = place
        fixed, moving = (scans[patient][name] for name in names)
        pair, rigid = pair_example(fixed, moving, recipe.preprocessing, device)
        if (path := files[patient][names]) is None:
            return pair
        transform = transform_from_itk(read_transform(path), pair.grid, str(path))
        if transform.is_rigid and np.allclose(transform.rigid, np.eye(4)):  # as ITK reads a field beyond its edge
            raise InputError(f"{path}: this field moves nothing in {names[0]}. It must lie on that scan.")
        landed = mapped_points(transform, pair.grid, device)
        field = apply_affine(np.linalg.inv(rigid), landed) - grid_points(pair.grid, device)
        points = scattered_points(pair.lungs > 0.5, field, pair.grid, np.random.default_rng(0))
        return replace(pair, truth=field / float(pair.grid.spacing[0]), landmarks=points)

    return Dataset(
        shuffled(training, example, seed),
        len(training),
        [example(place) for place in validation[:: -(-len(validation) // recipe.validation_pairs)]],
        f"{len(training)} pairs of {len(parts[0])} patients, with {len(parts[1])} more for validation",
    )
