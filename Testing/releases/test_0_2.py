"""What release 0.2 stored opens whole. write_0_2.py wrote the archive, with that release's answers in it."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from numpy.testing import assert_allclose
from standins.nodes import segment_mask

import LungDIRLib
from LungDIRLib import DoseEntry, InputError
from LungDIRLib.slicer.mrml.cycles import CycleNodes
from LungDIRLib.slicer.mrml.provenance import provenance_of
from LungDIRLib.slicer.mrml.results import ResultNodes

CENTRES = [(-70, 20, -15), (60, 0, 20)]
FIGURES = ("volume_after_ml", "shift_x_mm", "shift_y_mm", "shift_z_mm")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name("0.2.tar.xz")) as archive:
        archive.extractall(folder, filter="data") if hasattr(tarfile, "data_filter") else archive.extractall(folder)
    return folder


@pytest.fixture
def expected(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    return json.loads(Path("expected.json").read_text())


def figures(rows, keys):
    return [[row[key] for key in keys] for row in rows]


def test_a_result_folder(expected, tmp_path):
    result = LungDIRLib.load("result", fixed_image="exhale.nrrd", moving_image="inhale.nrrd")
    assert str(result.verdict) == expected["verdict"] and result.findings == ()
    assert_allclose(result.map_points(CENTRES), expected["mapped"], atol=0.01)
    table = LungDIRLib.propagate_contours(result, "drawn.seg.nrrd", side="fixed").table
    assert_allclose(figures(table, FIGURES), figures(expected["table"], FIGURES), atol=0.02)
    assert sitk.GetArrayFromImage(result.jacobian).mean() == pytest.approx(1, abs=0.1)
    assert "REG.dcm" in json.loads(export(result, tmp_path).read_text())["files"]
    failed = LungDIRLib.load("failed")
    assert list(map(str, failed.verdict.failures)) == failed.summary["verdict"]["failures"] != []
    with pytest.raises(InputError, match="failed its quality checks"):
        export(failed, tmp_path / "failed")


def export(result, folder):
    LungDIRLib.export_dicom(result, folder)
    return folder / "export.json"


def test_a_4d_folder(expected, tmp_path):
    rebuilt = LungDIRLib.rebuild_itv("4d", tmp_path / "itv.seg.nrrd")["itvs"]
    assert [row["name"] for row in rebuilt] == ["ITV Node"]
    assert rebuilt[0]["volume_ml"] == pytest.approx(LungDIRLib.read_contours("4d/itv.seg.nrrd")["ITV Node"].volume_ml)
    total = LungDIRLib.sum_doses([DoseEntry("dose.nrrd", "4d")], contours="drawn.seg.nrrd")
    assert len(total.table) == 2 and total.dvh.table[1]["mean_gy"] == pytest.approx(50 + 18 + 4, abs=1.5)


def test_a_warped_dose_and_propagated_contours_keep_their_figures_and_their_override(expected, tmp_path):
    keys = ("volume_ml", "mean_gy", "D95%_gy", "outside_percent")
    table = LungDIRLib.dose_volume_histograms("warped.nrrd", "contours.seg.nrrd").table
    assert_allclose(figures(table, keys), figures(expected["dvh"], keys), atol=1e-4)
    assert table[0]["notes"] == expected["dvh"][0]["notes"]
    override = json.loads(Path("warped.nrrd.json").read_text())["override"]
    scan = LungDIRLib.load("result").spatial_registration.destination
    for name in ("contours.seg.nrrd", "contours.dcm"):  # without the record beside them
        (tmp_path / name).write_bytes(Path(name).read_bytes())
    for path in (*tmp_path.iterdir(), "contours.nii.gz"):
        assert LungDIRLib.read_contours(path).on(scan).provenance.override == override
    assert not LungDIRLib.read_contours("passed.seg.nrrd").provenance.failed
    (tmp_path / "alone.dcm").write_bytes(Path("warped.dcm").read_bytes())
    for path in ("warped.nrrd", "warped.dcm", tmp_path / "alone.dcm"):
        assert LungDIRLib.read_dose(path).provenance.override == override


def test_a_scene(expected, logic, scene):
    assert scene.ReadFromMRB(str(Path("scene.mrb").absolute()), True)
    (result, failed), (cycle,) = ResultNodes.all_in(scene), CycleNodes.all_in(scene)
    assert str(result.verdict) == expected["verdict"] and not failed.verdict.passed
    assert not result.stale and not failed.stale
    drawn, dose = slicer.util.getNode("contours"), slicer.util.getNode("FAILED dose on inhale")
    rows = logic.propagate(result, drawn, side="fixed").rows
    assert_allclose(figures(rows, FIGURES), figures(expected["table"], FIGURES), atol=0.02)
    contours = slicer.util.getNode("FAILED contours on inhale")
    assert provenance_of(contours).failed and provenance_of(dose).failed
    rows, keys = logic.dvh(dose, contours).rows, ("volume_ml", "mean_gy", "D95%_gy")
    assert_allclose(figures(rows, keys), figures(expected["dvh"], keys), atol=1e-3)
    assert rows[0]["notes"] == expected["dvh"][0]["notes"]
    stored = segment_mask(cycle.itv, "ITV Node", cycle.reference)
    assert stored.any() and np.array_equal(segment_mask(logic.rebuildItv(cycle), "ITV Node", cycle.reference), stored)

    # Its transforms were not faded outside what both scans saw, and a folder's are faded on opening.
    plan = slicer.util.getNode("dose")
    from_file = LungDIRLib.warp_dose("result", "dose.nrrd", side="fixed").volume.array
    assert_allclose(slicer.util.arrayFromVolume(logic.warpDose(result, plan, side="fixed")).T, from_file, atol=0.01)
    assert len(logic.accumulate([DoseEntry(plan, cycle)]).rows) == 2
