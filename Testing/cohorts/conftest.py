from dataclasses import replace

import pytest
import SimpleITK as sitk

from LungDIRLib.core import Landmarks, rigid_matrix
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.io.landmarks import write_landmarks


@pytest.fixture(scope="package")
def study(phantom, tmp_path_factory):
    """Coarse scans: a.nrrd and b.nrrd breathe, with landmarks; far.nrrd is b.nrrd 30 mm to the left."""
    folder, coarse = tmp_path_factory.mktemp("Studie ü"), replace(phantom, spacing_mm=(4, 4, 4))
    inhale, points = coarse.inhale(), coarse.landmarks()["vessel"]
    far = replace(inhale, grid=inhale.grid.moved(rigid_matrix((0, 0, 0), (30, 0, 0))))
    for name, scan in {"a": coarse.exhale(), "b": inhale, "far": far}.items():
        sitk.WriteImage(volume_to_itk(scan), str(folder / f"{name}.nrrd"))
    for name, each in {"a": points, "b": coarse.exhale_to_inhale(points)}.items():
        write_landmarks(folder / f"{name}.csv", Landmarks(each, ("",) * len(each)))
    return folder


@pytest.fixture
def rigid_table(study, tmp_path):
    def write(*names):
        rows = "".join(f"{name},{study / 'a.nrrd'},{study / 'far.nrrd'},rigid\n" for name in names)
        (tmp_path / "pairs.csv").write_text(f"name,fixed,moving,method\n{rows}", encoding="utf-8")
        return tmp_path / "pairs.csv"

    return write
