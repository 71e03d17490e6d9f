"""Warping a dose and making its DVH, against one registration. From Testing/: python -m benchmarks.dose"""

import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from helpers import bump_transform, distances, voxel_points

from LungDIRLib.core import AIR_HU, ImageInfo, Label, Overrides, Structure, Volume, rigid_matrix
from LungDIRLib.fields.sampling import warp
from LungDIRLib.io.contours import open_contours
from LungDIRLib.io.doses import open_dose
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.dose.dose import Dose
from LungDIRLib.radiotherapy.dose.dvh import measure_histograms
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.workflows.propagate import warp_dose

from .cases import Case
from .compare import CASES, heading, row
from .peers import timed


def compare(name, fixed, moving, dose, structures):
    """The dose lies on the moving scan, and the structures on the fixed one. Each time is the better of two."""

    def best(work):
        return min((timed(work) for _ in range(2)), key=lambda outcome: outcome[1])

    registration, registering = best(lambda: register_volumes(fixed, moving, device="cpu"))
    spatial, overrides = SpatialRegistration.of(registration), Overrides(allow_failed=True)
    carried, warping = best(lambda: warp_dose(dose, spatial, side="moving", overrides=overrides))
    _, measuring = best(lambda: [each.row() for each in measure_histograms(carried, structures)])
    figures = registering, warping, measuring, (warping + measuring) / registering
    row(name, len(structures), *(f"{figure:.2f}" for figure in figures))


def planned():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        zipfile.ZipFile(CASES.parent / "dicom" / "lung1-003.zip").extractall(folder)
        ct, dose = read_volume(folder), open_dose(folder)
        structures = open_contours(folder).on(ImageInfo.of(ct)).structures
    bump = bump_transform(ct.grid.resized(5), 0, 8, rigid_matrix((0, 0, 0.03), 3))
    deformed = replace(warp(ct, bump, ct.grid, torch.device("cpu"), fill=AIR_HU), dicom=ct.dicom)
    compare("lung1-003, against a deformed copy", ct, deformed, dose, structures)


def synthetic(case):
    fixed, moving, lungs = map(read_volume, (*case.paths(), case.paths("_lungs")[0]))
    grid = moving.grid.resized(2.5)
    values = 60 * np.exp(-((distances(voxel_points(grid), grid.corners.mean(0)) / 60) ** 2))
    masks = {"lungs": lungs.array > 0, "tissue": fixed.array > -400, "bone": fixed.array > 200}
    structures = [Structure.from_mask(Label(name), mask, fixed.grid) for name, mask in masks.items()]
    compare(f"{case.folder.name}, a made-up 2.5 mm dose", fixed, moving, Dose.of(Volume(values, grid)), structures)


if __name__ == "__main__":
    heading("Case", "Structures", "Registration, s", "Warp, s", "DVH, s", "Ratio")
    planned()
    synthetic(Case(CASES / "conebeam"))
