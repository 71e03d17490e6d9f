"""A real planning CT and structure set, read back by outside programs."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import distances
from rt import centroid, dice, dicom_errors, known_result, plastimatch

from LungDIRLib.cli.main import main
from LungDIRLib.core import ImageInfo, Marker, rigid_matrix
from LungDIRLib.io.contours import open_contours
from LungDIRLib.io.images import read_volume

SHIFT = np.array([4.3, -7.6, 4.0])


@pytest.fixture(scope="module")
def ct(lung1):
    return read_volume(lung1["CT"])


def carried(ct, lung1, folder, matrix):
    known_result(folder / "result", ct, ct, matrix)
    arguments = [folder / "result", lung1["RTSTRUCT"], "-o", folder / "out.dcm", "--from", "fixed"]
    assert main(["propagate", *map(str, arguments)]) == 0
    return folder / "out.dcm"


@pytest.fixture(scope="module")
def unmoved(ct, lung1, tmp_path_factory):
    return carried(ct, lung1, tmp_path_factory.mktemp("identity"), np.eye(4))


def contours(path, ct):
    return open_contours(path).on(ImageInfo.of(ct))


def test_volumes_are_those_that_the_planning_system_stated(ct, lung1):
    stated = {roi.ROIName: roi.get("ROIVolume") for roi in pydicom.dcmread(lung1["RTSTRUCT"]).StructureSetROISequence}
    for structure in contours(lung1["RTSTRUCT"], ct).structures:
        assert structure.volume_ml == pytest.approx(stated[structure.name], rel=0.01), structure.name


def test_identity_gives_every_structure_back(ct, lung1, unmoved):
    before, after = contours(lung1["RTSTRUCT"], ct), contours(unmoved, ct)
    assert [item.label for item in after.items] == [item.label for item in before.items]
    for old, new in zip(before.structures, after.structures, strict=True):
        assert dice(old.mask_on(old.grid), new.mask_on(old.grid)) >= 0.98
        assert new.volume_ml == pytest.approx(old.volume_ml, rel=0.02)


def test_plastimatch_reads_the_same_masks(ct, lung1, unmoved, tmp_path):
    plastimatch("convert", "--input", unmoved, "--referenced-ct", lung1["CT"], "--output-prefix", tmp_path / "masks")
    for structure in contours(unmoved, ct).structures:
        theirs = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "masks" / f"{structure.name}.mha")).T > 0
        assert dice(theirs, structure.mask_on(ct.grid)) > 0.999, structure.name


def test_the_structure_set_is_valid_unapproved_and_new(ct, lung1, unmoved):
    old, new = pydicom.dcmread(lung1["RTSTRUCT"]), pydicom.dcmread(unmoved)
    assert dicom_errors(unmoved) == []
    assert new.ApprovalStatus == "UNAPPROVED"
    assert all(new[key].value == old[key].value for key in ("PatientID", "PatientName", "StudyInstanceUID"))
    assert all(new[key].value != old[key].value for key in ("SOPInstanceUID", "SeriesInstanceUID"))
    heights = dict(zip(ct.dicom["SOPInstanceUIDs"], ct.grid.origin[2] + 3 * np.arange(107), strict=True))
    for contour in new.ROIContourSequence[1].ContourSequence:
        height = heights[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        assert np.allclose(np.array(contour.ContourData[2::3], float), height, atol=0.001)


def test_a_known_shift_is_followed_and_what_leaves_is_flagged(ct, lung1, tmp_path, capsys):
    before, after = (
        contours(lung1["RTSTRUCT"], ct),
        contours(carried(ct, lung1, tmp_path, rigid_matrix((0, 0, 0), SHIFT)), ct),
    )
    cut = [line.split("  ")[0] for line in capsys.readouterr().out.splitlines() if "leaves the field of view" in line]
    assert cut == ["Patient", "Spinal cord"]
    for old, new in zip(before.items, after.items, strict=True):
        if isinstance(old, Marker):
            assert distances(new.points, old.points + SHIFT).max() < 0.002
        elif old.name not in cut:
            assert distances(centroid(new), centroid(old) + SHIFT) < 0.4, old.name
            assert new.volume_ml == pytest.approx(old.volume_ml, rel=0.02), old.name
