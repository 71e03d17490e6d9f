"""Doses as other programs write them, and ours as another program reads them."""

import csv

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from doses import SCAN_GRID, dose_of, lungdir
from helpers import distances
from numpy.testing import assert_allclose
from pydicom.uid import RTPlanStorage, generate_uid
from rt import dicom_errors, plastimatch, sphere

from LungDIRLib import DoseEntry, InputError, accumulate, read_dose, sum_doses
from LungDIRLib.core import Grid, ImageInfo, Volume
from LungDIRLib.io.contours import write_contours
from LungDIRLib.io.dicom import is_dicom
from LungDIRLib.io.dicom.derived import identified, item, new_object, save
from LungDIRLib.io.dicom.rtdose import write_rtdose
from LungDIRLib.io.images import read_volume, write_volume

SCAN = identified(ImageInfo("CT", SCAN_GRID, digest="CT"))
GRID = Grid.filling(np.full(3, -10.0), np.full(3, 10.0), 2.5)
CODE = item(CodeValue="121377", CodingSchemeDesignator="DCM", CodeMeaning="Composed with radiobiological effects")
CODED = {"DoseType": "EFFECTIVE", "DerivationCodeSequence": [CODE]}


@pytest.fixture
def rtdose(tmp_path):
    def write(gy, plan=None, grid=GRID, **attributes):
        path = tmp_path / f"RD{len(list(tmp_path.iterdir()))}.dcm"
        write_rtdose(path, dose_of(gy, grid, parts=frozenset({(plan or generate_uid(),)}), scaling=0.002), SCAN)
        dataset = pydicom.dcmread(path)
        del dataset.ImageComments, dataset.DoseComment, dataset.SeriesDescription
        dataset.update(item(**attributes))
        dataset.save_as(path)
        return path

    return write


def total(*entries, **options):
    dose = sum_doses(entries, **options).dose
    return pytest.approx(float(dose.volume.array.max()), abs=0.01), dose.unit_label


@pytest.mark.parametrize("first", [0x00080005, 0x00080013, 0x00080016, 0x00080020])
@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_a_dose_without_a_preamble_is_scaled_whatever_it_begins_with(rtdose, first, implicit, little):
    dataset = pydicom.dcmread(path := rtdose(1.8, SpecificCharacterSet="ISO_IR 100"))
    bare = pydicom.Dataset({each.tag: each for each in dataset if each.tag >= first})
    bare.PixelData = dataset.pixel_array.astype("<u2" if little else ">u2").tobytes()
    pydicom.dcmwrite(path, bare, implicit_vr=implicit, little_endian=little)
    assert is_dicom(path)
    assert_allclose(read_dose(path).volume.array, 1.8, rtol=1e-6)


def test_what_itk_makes_of_an_rtdose_is_not_taken(rtdose, tmp_path):
    with pytest.raises(InputError, match="read only as a dose"):
        read_volume(rtdose(1.8), is_scan=False)
    image = sitk.GetImageFromArray(np.full((4, 4, 4), 900, np.uint16))
    image.SetMetaData("3004|000e", "0.002")
    sitk.WriteImage(image, tmp_path / "converted.nrrd")
    for given in (image, tmp_path / "converted.nrrd"):
        with pytest.raises(InputError, match="without their Dose Grid Scaling"):
            read_dose(given)
    (tmp_path / "zeros.img").write_bytes(bytes(5000))
    assert not is_dicom(tmp_path / "zeros.img") and not is_dicom(tmp_path / "converted.nrrd")


@pytest.mark.parametrize(
    ("attributes", "label"),
    [
        (CODED | {"DoseComment": "a/b=3 EQD2"}, "EQD2, alpha/beta 3 Gy"),
        (CODED | {"DoseType": "PHYSICAL", "SeriesDescription": "Sum EQD2Gy"}, "EQD2"),
        (CODED | {"DerivationDescription": "BED (alpha/beta 2,5)"}, "BED, alpha/beta 2.5 Gy"),
        (CODED, "EQD2 or BED"),
        ({"DoseType": "EFFECTIVE", "SeriesDescription": "TUMOUR BED"}, "effective"),
    ],
)
def test_another_programs_conversion_is_recognised(rtdose, attributes, label):
    assert read_dose(rtdose(20, **attributes)).quantity_label == label


def test_a_converted_dose_adds_only_to_its_like(rtdose):
    eqd2, unnamed = rtdose(20, DoseComment="a/b=3 EQD2", **CODED), rtdose(30, **CODED)
    protons = DoseEntry(rtdose(21, DoseType="EFFECTIVE"), fractions=5, dose_type="RBE-weighted")
    assert total(eqd2, DoseEntry(unnamed, dose_type="EQD2")) == (50, "Gy (EQD2)")
    for cause, entries in {
        "cannot be added": [eqd2, protons],
        "does not say which": [eqd2, unnamed],
        "cannot be RBE-weighted": [DoseEntry(unnamed, dose_type="RBE-weighted")],
        "same alpha/beta": [eqd2, rtdose(9, DoseComment="EQD2 a/b 10", **CODED)],
        "description says EQD2": [rtdose(9, SeriesDescription="EQD2 of course 1")],
    }.items():
        with pytest.raises(InputError, match=cause):
            sum_doses(entries, quantity="physical")


def test_an_effective_dose_is_summed_once_it_is_declared_rbe_weighted(rtdose, tmp_path, capsys):
    protons, photons = rtdose(20, DoseType="EFFECTIVE"), DoseEntry(rtdose(60), fractions=30)
    line = "accumulate", "-o", tmp_path / "sum", "--dose", photons.dose, "--fractions", 30, "--dose", protons
    assert lungdir(*line, "--fractions", 5) == 2 and "--dose-type" in capsys.readouterr().err
    assert lungdir(*line, "--fractions", 5, "--dose-type", "RBE-weighted") == 0
    assert_allclose(read_dose(tmp_path / "sum" / "RTDOSE.dcm").volume.array, 88, atol=0.01)
    assert lungdir(*line, "--fractions", 5, "--dose-type", "rbe weighted", "--sum", "physical") == 0
    (tmp_path / "sum" / "RTDOSE.dcm.coverage.nrrd").unlink()
    assert total(tmp_path / "sum" / "RTDOSE.dcm") == (80, "Gy (RBE-weighted)")
    with pytest.raises(InputError, match="dose_type="):
        sum_doses([DoseEntry(each, fractions=5) for each in (protons, rtdose(21, DoseType="EFFECTIVE"))])


def test_an_evaluation_dose_is_summed_as_it_is_declared(rtdose, tmp_path):
    path = rtdose(4, DoseSummationType="EVALUATION")
    assert total(DoseEntry(path, fractions=5, delivered=3, summation_type="PLAN")) == (2.4, "Gy")
    (tmp_path / "doses.csv").write_text(f"dose,delivered,Summation type\n{path.name},3,fraction session\n")
    assert accumulate(tmp_path / "doses.csv")["dose"]["maximum"] == pytest.approx(12)
    warped_volume = dose_of(4, GRID, origins=dose_of(4).identities)
    assert total(DoseEntry(warped_volume, delivered=3, summation_type="FRACTION_SESSION")) == (12, "Gy")
    for cause, entry in {
        "summation_type=": DoseEntry(path, fractions=5),
        "FRACTION_SESSION for one fraction": DoseEntry(path, summation_type="fraction"),
        "is PLAN, and so it cannot be": DoseEntry(rtdose(5), delivered=3, summation_type="FRACTION_SESSION"),
    }.items():
        with pytest.raises(InputError, match=cause):
            sum_doses([entry])


def test_the_fraction_groups_of_a_plan_are_listed(rtdose, tmp_path):
    plan = new_object(RTPlanStorage, "RTPLAN", SCAN, "plan")
    plan.FractionGroupSequence = [item(FractionGroupNumber=n, NumberOfFractionsPlanned=f) for n, f in ((1, 25), (2, 5))]
    save(plan, tmp_path / "RP.dcm")
    listed = r"2 fraction groups \(group 1 of 25 fractions, group 2 of 5 fractions\)"
    for summation in ("PLAN", "EVALUATION"):
        whole = rtdose(70, plan.SOPInstanceUID, DoseSummationType=summation)
        with pytest.raises(InputError, match=listed):
            sum_doses([DoseEntry(whole, summation_type="PLAN")], quantity="EQD2")
    groups = []
    for number, gy in ((1, 50), (2, 20)):
        cited = item(ReferencedSOPInstanceUID=plan.SOPInstanceUID)
        cited.ReferencedFractionGroupSequence = [item(ReferencedFractionGroupNumber=number)]
        groups.append(rtdose(gy, DoseSummationType="FRACTION", ReferencedRTPlanSequence=[cited]))
    assert total(*groups) == (50 + 28, "Gy (EQD2)")


@pytest.mark.parametrize("quantity", ["EQD2", "BED"])
def test_plastimatch_finds_the_tables_dvh_in_the_dose_of_each_alpha_beta(rtdose, tmp_path, quantity):
    grid = Grid.filling(np.full(3, -30.0), np.full(3, 30.0), 2.5)
    path = rtdose(lambda points: 60 / (1 + (distances(points, 0) / 22) ** 4), grid=grid)
    fine = grid.resized(0.5)
    structures = {10: sphere(fine, 0, 12, "GTV"), 3: sphere(fine, (14, 0, 0), 10, "Rib")}
    write_contours(tmp_path / "drawn.seg.nrrd", list(structures.values()), ImageInfo("CT", fine))
    options = {"contours": tmp_path / "drawn.seg.nrrd", "quantity": quantity, "alpha_beta": {"GTV": 10}}
    summary = accumulate([DoseEntry(path, fractions=3)], tmp_path / "sum", **options)
    files = {dose["alpha_beta_gy"]: tmp_path / "sum" / dose["files"][1] for dose in summary["doses"]}
    for row, (ratio, structure) in zip(summary["dvh"], structures.items(), strict=True):
        assert row["alpha_beta_gy"] == ratio and dicom_errors(files[ratio]) == []
        mask, names, read, table = (tmp_path / name for name in ("mask.nrrd", "names.txt", "read.mha", "theirs.csv"))
        write_volume(mask, Volume(structure.mask_on(fine).astype(np.uint32), fine))
        names.write_text("0|255 0 0|structure\n")
        plastimatch("convert", "--input", files[ratio], "--output-dose-img", read)
        plastimatch("resample", "--input", read, "--fixed", mask, "--output", read)
        given = "--input-ss-img", mask, "--input-ss-list", names, "--input-dose", read, "--output-csv", table
        plastimatch("dvh", *given, "--num-bins", 1000, "--bin-width", 0.5, "--cumulative")
        doses, shares = np.array(list(csv.reader(table.read_text().splitlines()))[1:], float).T
        for key, share in {"D0.03cc_gy": 0.03 / row["volume_ml"], "D50%_gy": 0.5, "D95%_gy": 0.95}.items():
            assert doses[shares >= share][-1] == pytest.approx(row[key], rel=0.02), key
