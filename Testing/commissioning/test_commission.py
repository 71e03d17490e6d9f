import json
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import distances, through_itk

from LungDIRLib.cli.main import main
from LungDIRLib.core import ImageInfo
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import write_ct


def commission(*arguments):
    return main(["commission", *map(str, arguments)])


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def read_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


@pytest.fixture(scope="module")
def ct(phantom, tmp_path_factory):
    folder, scan = tmp_path_factory.mktemp("own") / "CT", replace(phantom, spacing_mm=(3, 3, 4)).inhale()
    patient = replace(ImageInfo.of(scan), dicom={"PatientID": "ID-4711", "PatientName": "Probe^Phantom"})
    write_ct(folder, scan, identified(patient), "own", scanner={})
    return folder


@pytest.fixture(scope="module")
def run(ct, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert commission("-o", folder, "--ct", ct, "--tests", "rotation", "deformation") == 0
    return folder


@pytest.mark.parametrize("test", ["rotation", "deformation"])
def test_the_exported_answer_brings_the_exported_scans_together_in_itk(run, test):
    moving, fixed = read_series(run / "original"), read_series(run / test / "CT")
    answer = sitk.ReadTransform(run / test / "answer.h5")
    warped = sitk.Resample(moving, fixed, answer, defaultPixelValue=-1000)
    after, before = (np.abs(sitk.GetArrayFromImage(image - fixed)).mean() for image in (warped, moving))
    assert after < 8 < 15 < before
    assert distances(through_itk(answer, [[-60, 10, -30]]), [-60, 10, -30]) > 5
    assert all(0 < row["mean_mm"] < 1 for row in summary_of(run)["results"] if row["test"] == test)


def test_no_export_carries_the_patient(run):
    assert pydicom.dcmread(run / "rotation" / "answer.dcm").PatientID.startswith("LungDIR-")
    assert not any(b"ID-4711" in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_another_system_is_scored_and_held_to_its_last_run(run, ct, tmp_path):
    theirs, out = tmp_path / "theirs", tmp_path / "out"
    theirs.mkdir()
    (theirs / "rotation.dcm").write_bytes((run / "rotation" / "answer.dcm").read_bytes())
    assert commission("-o", out, "--ct", ct, "--transforms", theirs) == 0
    assert summary_of(out)["results"][0]["max_mm"] < 0.01 and summary_of(out)["last_run"] is None

    (theirs / "rotation.dcm").unlink()
    shifted = [sitk.TranslationTransform(3, (0.3, 0.4, 0)), sitk.ReadTransform(run / "rotation" / "answer.h5")]
    sitk.WriteTransform(sitk.CompositeTransform(shifted), theirs / "rotation.h5")
    assert commission("-o", out, "--ct", ct, "--transforms", theirs) == 3  # within tolerance, but it has drifted
    [lungs, _] = summary_of(out)["results"]
    assert (lungs["mean_mm"], lungs["drift_mm"]) == pytest.approx((0.5, 0.5), abs=0.01)
    assert "FAILED" in (out / "report.html").read_text(encoding="utf-8") and len(summary_of(out)["earlier_runs"]) == 1
    assert commission("-o", tmp_path / "new", "--ct", ct, "--transforms", theirs, "--tolerance", "mean_mm=0.4") == 3


def test_bad_requests_are_refused_and_leave_nothing(run, ct, tmp_path, capsys):
    for options, cause in (
        (["--ct", ct, "--tests", "breath"], "no test 'breath'"),
        (["--transforms", tmp_path], "one transform named after the test"),
        (["--last-run", tmp_path], "holds no run"),
        (["--ct", ct, "--method", "mjcnn", "--last-run", run], "do not compare"),
    ):
        assert commission("-o", tmp_path / "out", *options) == 2
        assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()
