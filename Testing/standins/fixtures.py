"""Fixtures for the tests of the Slicer module. Importing this skips them where Qt cannot be loaded."""

import sys
from dataclasses import replace

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError, reason="Qt needs system libraries: see .ci/run")

import slicer

from LungDIRLib.core import ImageInfo, rigid_matrix
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import write_ct
from LungDIRLib.tools.simulation.phantom import Phantom

from . import application
from .nodes import DicomDatabase, add, add_transform

SHIFT = (12, -8, 20)
"""From fixed to moving in `shifted`: whole voxels."""


@pytest.fixture(scope="session")
def module():
    """LungDIR.py, loaded from the checkout."""
    application.install()
    module = application.load_module()
    yield module
    module.packages.shared_worker().stop()


@pytest.fixture
def scene(module, tmp_path, monkeypatch):
    escaped = []  # Qt and VTK hand exceptions from slots and observers to this hook
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: escaped.append(error))
    scene = application.new_scene(tmp_path)
    module.startUp()
    yield scene
    scene.Clear()
    if escaped:
        raise escaped[0]


@pytest.fixture
def logic(module, scene):
    return module.LungDIRLogic()


@pytest.fixture
def window(module, scene, monkeypatch):
    window = application.Window(module)
    yield window
    with monkeypatch.context() as patch:
        patch.setattr(module.packages.shared_worker(), "stop", lambda: None)  # warm for the next test
        window.widget.cleanup()
    window.frame.close()


@pytest.fixture(scope="session")
def coarse():
    """Quick to register."""
    return Phantom(spacing_mm=(4, 4, 5))


@pytest.fixture(scope="session")
def shifted_scans(coarse):
    """One chest in two places. The voxels differ by their noise."""
    fixed = replace(coarse.exhale(), name="planning")
    other = replace(coarse, noise_hu=11).exhale()
    return fixed, replace(other, name="today", grid=other.grid.moved(rigid_matrix((0, 0, 0), SHIFT)))


@pytest.fixture
def known(logic, scene):
    """Makes a result whose transform, from fixed to moving, is a given shift."""

    def known(fixed, moving, shift=SHIFT, **options):
        start = add_transform(scene, rigid_matrix((0, 0, 0), shift))
        return logic.register(fixed, moving, method="rigid", initial=start, **{"outputs": ["inverse"]} | options)

    return known


@pytest.fixture
def shifted(known, scene, shifted_scans):
    result = known(*(add(scene, scan) for scan in shifted_scans))
    assert result.verdict.passed
    return result


@pytest.fixture
def database(monkeypatch):
    monkeypatch.setattr(slicer, "dicomDatabase", DicomDatabase(), raising=False)
    return slicer.dicomDatabase


@pytest.fixture(scope="session")
def series(shifted_scans, tmp_path_factory):
    """`shifted_scans` as DICOM, with differing patient IDs: each one's folder and `ImageInfo`."""
    root, made = tmp_path_factory.mktemp("series"), []
    for volume, patient_id in zip(shifted_scans, ("A-1", "B-2"), strict=True):
        scan = identified(
            ImageInfo(
                volume.name, volume.grid, digest=patient_id, dicom={"PatientID": patient_id, "PatientName": "Phantom"}
            )
        )
        write_ct(root / volume.name, volume, scan, volume.name, scanner={"KVP": "120"})
        made.append((root / volume.name, scan))
    return made
