import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from hypothesis import settings

from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.tools.simulation.phantom import Phantom

# A CUDA build of torch loads triton, whose LLVM crashes beside Mesa's. Only the tests draw and train in one process.
sys.modules["triton"] = None

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cpu():
    return torch.device("cpu")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("LUNGDIR_TEST_DATA"):
        pytest.skip("LUNGDIR_TEST_DATA does not name a folder of real scans")
    return Path(os.environ["LUNGDIR_TEST_DATA"])


@pytest.fixture(scope="session")
def phantom():
    return Phantom(spacing_mm=(2.5, 2.5, 2.5))


@pytest.fixture(scope="session")
def scans(phantom):
    """Fixed and moving."""
    return phantom.exhale(), phantom.inhale()


@pytest.fixture(scope="session")
def registration(scans):
    return register_volumes(*scans, device="cpu")


@pytest.fixture(scope="session")
def scan_files(scans, tmp_path_factory):
    folder = tmp_path_factory.mktemp("Lunge ü 肺")
    paths = folder / "fixed scan.nrrd", folder / "moving.nii.gz"
    for scan, path in zip(scans, paths, strict=True):
        sitk.WriteImage(volume_to_itk(scan), str(path))
    return paths


@pytest.fixture(scope="session")
def motion_file(phantom, tmp_path_factory):
    """The phantom's breathing as if it had been measured: both ways, shifted, and once facing backwards."""
    groups = phantom.landmarks(300)
    points = np.concatenate([groups["vessel"], groups["subpleural"]])
    inhaled, path = phantom.exhale_to_inhale(points), tmp_path_factory.mktemp("motion") / "motion.npz"
    np.savez(path, a=np.c_[points, inhaled + 30], b=np.c_[inhaled, points] * [1, -1, 1, 1, -1, 1])
    return path


@pytest.fixture(scope="session")
def lung1(data, tmp_path_factory):
    """A real planning CT with its RT objects: the folder under "CT", and each file under its modality."""
    folder = tmp_path_factory.mktemp("lung1")
    zipfile.ZipFile(data / "dicom" / "lung1-003.zip").extractall(folder)
    return {pydicom.dcmread(path, specific_tags=["Modality"]).Modality: path for path in folder.iterdir()} | {
        "CT": folder
    }
