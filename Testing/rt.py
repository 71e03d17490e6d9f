"""What the tests of contours, dose and DICOM share."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import distances, voxel_points

from LungDIRLib.core import Grid, Label, Structure, Transform, Volume
from LungDIRLib.io.itk import transform_to_itk
from LungDIRLib.io.records import write_findings
from LungDIRLib.io.tables import write_json
from LungDIRLib.quality.findings import Finding
from LungDIRLib.report.summary import RESULT_FORMAT, RESULT_VERSION, describe_scan


def known_result(folder, fixed, moving, matrix=None, failures=(), method="auto", findings=()):
    """A result folder whose transform, from fixed to moving, is a given rigid matrix."""
    matrix = np.eye(4) if matrix is None else matrix
    folder.mkdir(parents=True, exist_ok=True)
    for name, each in (("transform", matrix), ("inverse", np.linalg.inv(matrix))):
        sitk.WriteTransform(transform_to_itk(Transform.from_matrix(each)), str(folder / f"{name}.h5"))
    summary = {"format": RESULT_FORMAT, "format_version": RESULT_VERSION, "settings": {"method": method}}
    summary |= {"fixed": describe_scan(fixed), "moving": describe_scan(moving)}
    if findings:  # without the key, it is a folder of release 0.2
        summary["findings"] = [each.summary() for each in findings]
        write_findings(folder, findings)
    write_json(folder / "summary.json", summary | {"verdict": {"passed": not failures, "failures": list(failures)}})
    return folder


def sphere(grid, centre, radius, name="GTV", **label):
    return Structure.from_mask(Label(name, **label), distances(voxel_points(grid), centre) < radius, grid)


def finding_at(centre, radius, message="a mass does not match", kind="lesion_mismatch", voxel_mm=1, **figures):
    """With a ball as its region."""
    grid = Grid.filling(np.subtract(centre, radius + voxel_mm), np.add(centre, radius + voxel_mm), voxel_mm)
    mask = distances(voxel_points(grid), centre) < radius
    return Finding(kind, message, tuple(centre), mask.sum() * grid.voxel_ml, Volume(mask, grid), figures)


def centroid(structure):
    points, weights = structure.samples(10**9)
    return weights @ points


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def dicom_errors(path):
    """What dciodvfy calls an error."""
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy, of dicom3tools, is not installed")
    report = subprocess.run(["dciodvfy", str(path)], capture_output=True, text=True, errors="replace").stderr
    assert re.search(r"^(CTImage|RTStructureSet|RTPlan|RTDose|\w*SpatialRegistration)$", report, re.MULTILINE), report
    return [line for line in report.splitlines() if "Error" in line]


def plastimatch(*arguments):
    program = shutil.which("plastimatch", path=Path(sys.executable).parent)
    if not program:
        pytest.skip("plastimatch is not installed")
    return subprocess.run([program, *map(str, arguments)], check=True, capture_output=True, text=True).stdout
