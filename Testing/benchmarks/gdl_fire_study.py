"""The study of Sentker et al. (2018), small: three outside teachers, a student of each, and what dropout shows.

From Testing/: python -m benchmarks.gdl_fire_study OUTPUT. LUNGDIR_TEST_DATA names the data, and plastimatch and reg_f3d
must be on the PATH. Fields and students in OUTPUT are used again. Times are CPU seconds, with those of child processes.
"""

import os
import sys
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from helpers import distances
from scipy import ndimage, stats

from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Grid, Volume
from LungDIRLib.fields.jacobian import jacobian_map
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.networks.weights import load_autoencoder
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.tools.simulation.breathing import Anatomy, Breather
from LungDIRLib.tools.simulation.motion import read_motion
from LungDIRLib.tools.simulation.scanner import with_sorting_artefact
from LungDIRLib.training.autoencoder import train_autoencoder
from LungDIRLib.training.gdl_fire import train_gdl_fire
from LungDIRLib.training.outside_teachers import OUTSIDE_TEACHERS
from LungDIRLib.training.patients import read_single_scans
from LungDIRLib.training.slab_recipes import SLAB_PRESETS
from LungDIRLib.training.teacher import outside_transform, write_teacher_fields
from LungDIRLib.training.teacher_dataset import DatasetConfig

from .cases import Case
from .compare import CASES, heading, row

CPU = torch.device("cpu")
NAMES = ("breathing-small", "breathing-medium", "breathing-large", "popi-10-60")
PATIENTS, TEACHER_VOXEL_MM = 9, 4
RECIPE = replace(SLAB_PRESETS["lungdir"], reference="20", epochs=1, epoch_size=1500)
ARTEFACT_CASE, ARTEFACT_MM = "breathing-medium", 20


@torch.no_grad()
def simulate_patients(folder):
    """Each training anatomy takes one breath of 15 to 40 mm, in or out."""
    patterns = read_motion(CASES.parent / "measured_motion.npz")
    breather = Breather(patterns, lambda low, high: Grid.filling(low - 35, high + 35, 2), CPU)
    for number, scan in enumerate(islice(read_single_scans(CASES.parent / "anatomy"), PATIENTS)):
        rng, patient = np.random.default_rng([5, number]), folder / f"patient-{number:02}"
        pair = breather(Anatomy.of(find_thorax(scan, CPU)), rng, rng.uniform(15, 40) * (-0.7 if number % 3 == 2 else 1))
        patient.mkdir(parents=True)
        for name, hu in zip(("phase20", "other"), pair.hu, strict=True):
            sitk.WriteImage(volume_to_itk(Volume(hu.short().numpy(), pair.grid)), patient / f"{name}.nrrd")


def train_students(folder):
    patients, options = folder / "patients", {"device": "cpu", "mixed_precision": True}
    if not patients.exists():
        simulate_patients(patients)
    for teacher in OUTSIDE_TEACHERS:
        write_teacher_fields(patients, folder / teacher / "fields", teacher, reference="20", voxel_mm=TEACHER_VOXEL_MM)
    if not (shared := folder / "autoencoder" / "autoencoder.safetensors").exists():
        train_autoencoder(DatasetConfig(patients), shared.parent, replace(RECIPE, epoch_size=250), **options)
    students = {teacher: folder / teacher / "gdl-fire.safetensors" for teacher in OUTSIDE_TEACHERS}
    for weights in students.values():
        if not weights.exists():
            lessons = DatasetConfig(patients, weights.with_name("fields"))
            train_gdl_fire(lessons, weights.parent, RECIPE, start=load_autoencoder(shared, CPU), **options)
    return students


def cpu_timed(work, *arguments, **options):
    began = sum(os.times()[:4])
    return work(*arguments, **options), sum(os.times()[:4]) - began


@torch.no_grad()
def taught(teacher, scans):
    with tempfile.TemporaryDirectory() as scratch:
        return outside_transform(teacher, *(find_thorax(scan, CPU) for scan in scans), TEACHER_VOXEL_MM, Path(scratch))


def learnt(weights, scans):
    return register_volumes(*scans, method="gdl-fire", weights=weights, device="cpu")


def lung_points(case):
    table = np.genfromtxt(case.folder / "points.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")
    table = table[np.isin(table["group"], ("vessel", "expert"))]
    return [np.column_stack([table[f"{side}_{axis}"] for axis in "xyz"]) for side in case.sides]


def at_points(results, start, end):
    """For each student: its spread, its mean distance from the other students, and its true error."""
    landed = {name: result.fixed_to_moving.map_points(start) for name, result in results.items()}
    return {
        name: (
            ndimage.map_coordinates(result.spread.array, result.spread.grid.to_index(start).T, order=1),
            np.mean([distances(landed[name], landed[other]) for other in results if other != name], 0),
            distances(landed[name], end),
        )
        for name, result in results.items()
    }


def teachers_beside_students(students):
    heading("Case", "Teacher", "Error, mm: teacher", "student", "Jacobian SD: teacher", "student", "Seconds", "student")
    figures = {}
    for name in NAMES:
        case, results = Case(CASES / name), {}
        scans, (start, end) = [read_volume(path) for path in case.paths()], lung_points(case)
        lungs = read_volume(case.paths("_lungs")[0]).cropped((slice(None, None, 2),) * 3)
        for teacher, weights in students.items():
            transform, seconds = cpu_timed(taught, teacher, scans)
            results[teacher], student_seconds = cpu_timed(learnt, weights, scans)
            both = transform, results[teacher].fixed_to_moving
            errors = (f"{distances(t.map_points(start), end).mean():.2f}" for t in both)
            spreads = (f"{jacobian_map(t, lungs.grid, CPU).array[lungs.array > 0].std():.2f}" for t in both)
            row(name, teacher, *errors, *spreads, f"{seconds:.1f}", f"{student_seconds:.1f}")
        figures[name] = at_points(results, start, end), distances(start, end)
    return figures


def what_the_spread_follows(figures):
    heading("Case", "Student of", "Spread, mm", "Disagreement", "Error", "Spearman: disagreement", "error", "motion")
    for name, (students, motion) in figures.items():
        for teacher, (spread, *others) in students.items():
            ranks = (f"{stats.spearmanr(spread, other).statistic:.2f}" for other in (*others, motion))
            row(name, teacher, *(f"{values.mean():.2f}" for values in (spread, *others)), *ranks)


def at_a_sorting_artefact(students, clean):
    """One couch position of the fixed scan, low in the lungs, shows the other phase. The truth is still the breath."""
    case = Case(CASES / ARTEFACT_CASE)
    (fixed, moving), (start, end) = map(read_volume, case.paths()), lung_points(case)
    low = np.percentile(start[:, 2], 10)
    scans = with_sorting_artefact(fixed, moving, low, low + ARTEFACT_MM), moving
    results = {teacher: learnt(weights, scans) for teacher, weights in students.items()}
    inside = (start[:, 2] >= low) & (start[:, 2] < low + ARTEFACT_MM)
    columns = ("Spread, mm", "Disagreement", "Error", "Spearman, whole lung: disagreement", "error", "Verdict")
    heading(f"Student of ({inside.sum()} points in the artefact, without and with it)", *columns)
    for teacher, planted in at_points(results, start, end).items():
        means = (
            f"{a[inside].mean():.2f}, {b[inside].mean():.2f}" for a, b in zip(clean[teacher], planted, strict=True)
        )
        ranks = (f"{stats.spearmanr(planted[0], other).statistic:.2f}" for other in planted[1:])
        row(teacher, *means, *ranks, "passed" if results[teacher].verdict.passed else "failed")


if __name__ == "__main__":
    trained = train_students(Path(sys.argv[1]))
    measured = teachers_beside_students(trained)
    what_the_spread_follows(measured)
    at_a_sorting_artefact(trained, measured[ARTEFACT_CASE][0])
