"""Contours, ventilation and 4D CT: the tables of docs/results.md.

From Testing/: python -m benchmarks.contours [lungs] [structures] [phases]. LUNGDIR_TEST_DATA names the data.
"""

import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from helpers import distances
from rt import dice

from LungDIRLib.core import AIR_HU, Grid, Label, Structure, Transform, rigid_matrix
from LungDIRLib.fields.sampling import warp
from LungDIRLib.io.contours import open_contours
from LungDIRLib.io.images import read_volume, write_volume
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.io.results import open_result
from LungDIRLib.radiotherapy.contours.propagation import propagate_structures
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.registration.series import SeriesRegistrar
from LungDIRLib.workflows.ventilation import estimate_ventilation

from .cases import Case
from .compare import CASES, command, heading, measured, row
from .peers import timed


def lungs():
    heading("Case", "Lung Dice", "Lung volume change, mL", "Sum by Jacobian", "Sum by HU change")
    for case in (Case(folder, swapped) for folder in sorted(CASES.glob("breathing-*")) for swapped in (False, True)):
        scans, masks = (list(map(read_volume, case.paths(suffix))) for suffix in ("", "_lungs"))
        spatial = SpatialRegistration.of(register_volumes(*scans, device="cpu"))
        drawn, grid = Structure.from_mask(Label("lungs"), masks[0].array, masks[0].grid), masks[1].grid
        overlap = dice(propagate_structures([drawn], spatial, grid)[0].result.mask_on(grid), masks[1].array > 0)
        found = estimate_ventilation(spatial, device="cpu")
        change = np.ptp([np.count_nonzero(mask.array) * mask.grid.voxel_ml for mask in masks])
        sums = (
            f"{100 * each.array.sum() * each.grid.voxel_ml / change:.1f} %" for each in (found.by_jacobian, found.by_hu)
        )
        row(case.folder.name + ", swapped" * case.swapped, f"{overlap:.3f}", f"{change:.0f}", *sums)


def structures():
    """The real planning CT and its 13 volumes, with the 7 smaller ones twice, against a turned copy of itself."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        zipfile.ZipFile(CASES.parent / "dicom/lung1-003.zip").extractall(folder / "ct")
        fixed, opened = read_volume(folder / "ct"), open_contours(folder / "ct")
        moving = replace(fixed, grid=fixed.grid.moved(rigid_matrix((0.03, 0, 0.04), (5, 8, 4))), dicom={})
        register_volumes(fixed, moving, device="cpu")
        registration, registering = timed(lambda: register_volumes(fixed, moving, device="cpu"))
        spatial = SpatialRegistration.of(registration)
        drawn = sorted(opened.on(spatial.source).structures, key=lambda each: each.volume_ml)
        _, carrying = timed(lambda: propagate_structures(drawn + drawn[:7], spatial, moving.grid))
        whole, _ = command([folder / "ct"] * 2, folder / "result")
        files, _ = measured(
            "propagate",
            folder / "result",
            folder / "ct",
            "--as",
            "contours",
            "--from",
            "fixed",
            "-o",
            folder / "out.dcm",
        )
    heading("Work", "Seconds", "Times one registration")
    row("20 structures, in memory", f"{carrying:.2f}", f"{carrying / registering:.2f}")
    row("`lungdir propagate`, RTSTRUCT of 25 to RTSTRUCT", f"{files:.2f}", f"{files / whole:.2f}")


def phases():
    """POPI as it is, and interpolated to the size that scanners give."""
    paths = sorted((CASES.parent / "popi").glob("*.nii.gz"))
    heading("Ten phases", "Seconds", "Times one pair", "Peak memory, GB", "Times one pair", "Mean landmark error, mm")
    scans = list(map(read_volume, paths))
    register_volumes(scans[1], scans[6], device="cpu")
    pair = np.median([timed(lambda: register_volumes(scans[1], scans[6], device="cpu"))[1] for _ in range(3)])

    def in_memory():
        registrar = SeriesRegistrar(scans[1], "auto", None, "cpu")
        for scan in scans:
            registrar.register(scan, lambda *_: None)

    _, seconds = timed(in_memory)
    row("registration alone, in memory", f"{seconds:.1f}", f"{seconds / pair:.1f}", "", "", "")
    for grid in (scans[0].grid, Grid.filling(*scans[0].grid.bounds, (0.984, 0.984, 2.5))):
        with tempfile.TemporaryDirectory() as name:
            files = [Path(name, path.name.replace(".nii.gz", ".nrrd")) for path in paths]
            for scan, file in zip(scans, files, strict=True):
                write_volume(file, warp(scan, Transform.from_matrix(np.eye(4)), grid, torch.device("cpu"), fill=AIR_HU))
            runs = [command([files[1], files[6]], Path(name, f"pair{number}")) for number in range(3)]
            pair, pair_gigabytes = np.median(runs, axis=0)
            seconds, gigabytes = measured(
                "4d", *files, "--reference", files[1], "-o", Path(name, "out"), "--device", "cpu"
            )
            points = [read_landmarks(path.with_name(path.name.replace(".nii.gz", ".csv"))).points for path in paths]
            errors = [
                distances(open_result(Path(name, "out/phases", file.stem)).forward.map_points(points[1]), there).mean()
                for file, there in zip(files, points, strict=True)
                if file != files[1]
            ]
        figures = f"{seconds:.1f}", f"{seconds / pair:.1f}", f"{gigabytes:.2f}", f"{gigabytes / pair_gigabytes:.2f}"
        row(f"`lungdir 4d`, {' x '.join(map(str, grid.shape))}", *figures, f"{np.mean(errors):.2f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (lungs, structures, phases)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
