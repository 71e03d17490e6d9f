"""A planning system's own dose, read back by outside programs."""

import csv
import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from doses import lungdir
from rt import dicom_errors, known_result, plastimatch

from LungDIRLib.core import Transform, rigid_matrix
from LungDIRLib.io.doses import open_dose
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.itk import transform_to_itk

MATRIX = rigid_matrix((0.03, 0.02, 0.08), (4.3, -7.6, 5.0), (0, 0, -150))


@pytest.fixture(scope="module")
def warped(lung1, tmp_path_factory):
    folder, ct = tmp_path_factory.mktemp("dose"), read_volume(lung1["CT"])
    for name, matrix in (("still", np.eye(4)), ("turned", MATRIX)):
        result = known_result(folder / name, ct, ct, matrix)
        assert lungdir("propagate", result, lung1["RTDOSE"], "-o", folder / f"{name}.dcm", "--from", "fixed") == 0
    return folder


def by_plastimatch(path, folder):
    plastimatch("convert", "--input", path, "--output-dose-img", folder / "read.mha")
    return sitk.ReadImage(folder / "read.mha")


def test_identity_gives_the_dose_back_with_its_scaling_units_and_plan(lung1, warped):
    old, new = pydicom.dcmread(lung1["RTDOSE"]), pydicom.dcmread(warped / "still.dcm")
    assert np.array_equal(new.pixel_array, old.pixel_array)
    kept = "DoseGridScaling DoseUnits DoseType DoseSummationType ImagePositionPatient PixelSpacing PatientID"
    for keyword in (*kept.split(), "GridFrameOffsetVector", "ReferencedRTPlanSequence", "FrameOfReferenceUID"):
        assert new[keyword].value == old[keyword].value, keyword
    assert new.SOPInstanceUID != old.SOPInstanceUID and new.SeriesInstanceUID != old.SeriesInstanceUID


def test_a_shift_and_rotation_land_where_itk_puts_them_as_plastimatch_reads_both(lung1, warped, tmp_path):
    old, new = (by_plastimatch(path, tmp_path) for path in (lung1["RTDOSE"], warped / "turned.dcm"))
    back = transform_to_itk(Transform.from_matrix(np.linalg.inv(MATRIX)))
    expected, values = (sitk.GetArrayFromImage(image).T for image in (sitk.Resample(old, new, back), new))
    ours = open_dose(warped / "turned.dcm")
    assert np.abs(values - ours.volume.array).max() < 1e-4
    reached = sitk.GetArrayFromImage(sitk.Resample(old * 0 + 1, new, back)).T > 0
    assert np.mean(reached != (ours.coverage > 0)) < 1e-4
    assert np.abs(values - expected)[reached].max() < 0.001 * expected.max()
    assert dicom_errors(warped / "turned.dcm") == []


def test_plastimatch_finds_the_same_dvh(lung1, warped, tmp_path):
    options = "--scan", lung1["CT"], "--structure", "Lung L + Lung R - GTV-1"
    assert lungdir("dvh", warped / "turned.dcm", lung1["RTSTRUCT"], "-o", tmp_path, *options) == 0
    masks, names, table = tmp_path / "ss.nrrd", tmp_path / "ss.txt", tmp_path / "theirs.csv"
    source = "--input", lung1["RTSTRUCT"], "--referenced-ct", lung1["CT"]
    plastimatch("convert", *source, "--output-ss-img", masks, "--output-ss-list", names)
    by_plastimatch(warped / "turned.dcm", tmp_path)
    given = "--input-ss-img", masks, "--input-ss-list", names, "--input-dose", tmp_path / "read.mha"
    plastimatch("dvh", *given, "--output-csv", table, "--num-bins", 700, "--bin-width", 0.1, "--cumulative")
    theirs, ours = (
        list(csv.DictReader(path.read_text().splitlines())) for path in (table, tmp_path / "dvh-curves.csv")
    )
    rows = {row["name"]: row for row in json.loads((tmp_path / "dvh.json").read_bytes())["dvh"]}
    whole = [name for name, row in rows.items() if name in theirs[0] and not row["outside_dose_grid_percent"]]
    assert len(whole) >= 10
    for name in whole:
        # Its bins are centred on the doses that it prints.
        doses = np.array([float(row["Dose (Gy)"]) for row in theirs]) - 0.05
        other = np.array([100 * float(row[name]) for row in theirs])
        curve = np.array([[float(row["dose, Gy"]), float(row[f"% of {name}"])] for row in ours]).T
        # Where a curve is steep only its dose can be compared, and where it is flat only its volume.
        least, most = (np.interp(doses * factor, *curve) for factor in (1.01, 0.99))
        assert ((other > least - 1) & (other < most + 1)).all(), name
        assert other[1:].sum() / 1000 == pytest.approx(rows[name]["mean_gy"], rel=0.01), name
    lungs = rows["Lung L"]["volume_ml"] + rows["Lung R"]["volume_ml"]
    assert lungs - rows["GTV-1"]["volume_ml"] <= rows["Lung L + Lung R - GTV-1"]["volume_ml"] < lungs
