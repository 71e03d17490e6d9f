import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from doses import DOSE_GRID, SCAN_GRID, dose_of, lungdir, ramp, value_at
from helpers import voxel_points
from numpy.testing import assert_allclose
from pydicom.uid import RTPlanStorage, RTStructureSetStorage
from rt import centroid, dicom_errors, known_result, sphere

from LungDIRLib import Contours, DoseEntry, InputError, sum_doses
from LungDIRLib.core import Grid, ImageInfo, ImageReference, Volume, rigid_matrix
from LungDIRLib.io.contours import open_contours, write_contours
from LungDIRLib.io.dicom.derived import identified, item, new_object, save
from LungDIRLib.io.dicom.export import derived_scan, write_ct
from LungDIRLib.io.dicom.rtdose import write_rtdose
from LungDIRLib.io.doses import open_dose
from LungDIRLib.io.images import read_volume, write_volume
from LungDIRLib.io.tables import write_json
from LungDIRLib.quality.error_map import FLOOR_MM
from LungDIRLib.radiotherapy import SpatialRegistration
from LungDIRLib.radiotherapy.contours.structures import fine_slices
from LungDIRLib.radiotherapy.dose.dose import COVERED, UNKNOWN

GRID = SCAN_GRID.resized((3, 3, 10))
CENTRE = np.full(3, 1.25)


def up(mm):
    return rigid_matrix((0, 0, 0), (0, 0, mm))


def series(folder, seed, like=None, grid=GRID, scanner=None):
    volume = Volume(np.random.default_rng(seed).integers(-900, 500, grid.shape).astype(np.int16), grid)
    scan = derived_scan(volume, ImageInfo.of(like)) if like else identified(ImageInfo.of(volume))
    write_ct(folder, volume, replace(scan, dicom=scan.dicom | {"PatientID": "P"}), folder.name, scanner=scanner or {})
    return read_volume(folder)


def planned(folder, ct, gy, fractions=30):
    """An RTDOSE that leads by way of its plan and structure set to its scan, as a planning system's does."""
    folder.mkdir()
    scan = ImageInfo.of(ct)
    gtv = sphere(fine_slices(ct.grid), 0, 14, "=$GTV^$")
    write_contours(folder / "RS.dcm", [gtv], scan, "RS")
    plan = new_object(RTPlanStorage, "RTPLAN", scan, "plan")
    plan.FractionGroupSequence = [item(FractionGroupNumber=1, NumberOfFractionsPlanned=fractions)]
    uid = pydicom.dcmread(folder / "RS.dcm").SOPInstanceUID
    plan.ReferencedStructureSetSequence = [
        item(ReferencedSOPClassUID=RTStructureSetStorage, ReferencedSOPInstanceUID=uid)
    ]
    save(plan, folder / "RP.dcm")
    dose = dose_of(gy, parts=frozenset({(str(plan.SOPInstanceUID),)}))
    write_rtdose(folder / "RD.dcm", dose, replace(scan, dicom=scan.dicom | {"SOPInstanceUIDs": []}))
    return folder / "RD.dcm"


def edited(path, target, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(item(**attributes))
    dataset.save_as(target)
    return target


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Three phases in one frame, 5 mm apart, each with a plan; and an earlier course in another frame."""
    folder = tmp_path_factory.mktemp("clinic")
    reference, old = (
        series(folder / "ct0", 0, scanner={"Manufacturer": "Acme", "KVP": "120"}),
        series(folder / "old", 9),
    )
    phases = [reference, *(series(folder / f"ct{n}", n, reference) for n in (1, 2))]
    for n, phase in enumerate(phases):
        known_result(folder / "4d" / "phases" / f"{30 * n}%", reference, phase, up(5 * n))
        planned(folder / f"plan{n}", phase, lambda points, n=n: ramp(points) + 3 * n, 5)
    names = [{"name": f"{30 * n}%"} for n in range(3)]
    write_json(
        folder / "4d" / "summary.json",
        {"format": "lungdir-4d", "format_version": 1, "reference": "0%", "phases": names},
    )
    known_result(folder / "earlier", reference, old, up(-10))
    planned(folder / "plan-old", old, lambda points: 2 * ramp(points))
    return folder


@pytest.fixture
def here(clinic, monkeypatch):
    monkeypatch.chdir(clinic)
    return clinic


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("steps", [[2.5] * 31, [-2.5] * 31, [2, 3, 3, 1] * 7 + [2] * 3, [-2.37, -1.11] * 15 + [-3]])
def test_planes_lie_where_their_offsets_say(clinic, tmp_path, steps, absolute):
    offsets, corner = np.r_[0, np.cumsum(steps)].round(2), [-38.75, -20, -12.5]
    points = voxel_points(Grid.create((32, 32, 32), spacing=(2, 1.5, 1), origin=corner))
    points[..., 2] = corner[2] + offsets
    path = edited(
        clinic / "plan0" / "RD.dcm",
        tmp_path / "RD.dcm",
        ImagePositionPatient=corner,
        PixelSpacing=[1.5, 2],
        GridFrameOffsetVector=(offsets + absolute * corner[2]).round(2).tolist(),
        DoseGridScaling="1e-6",
        BitsAllocated=32,
        BitsStored=32,
        HighBit=31,
        PixelData=np.rint((ramp(points).T + 20) * 1e6).astype("<u4").tobytes(),
    )
    dose = open_dose(path)
    assert_allclose(dose.volume.array, ramp(voxel_points(dose.grid)) + 20, atol=1e-3)
    assert dose.grid.spacing[2] * (dose.grid.shape[2] - 1) == pytest.approx(np.ptp(offsets))


@pytest.mark.parametrize(
    ("cause", "attributes"),
    [
        ("cannot be placed", {"GridFrameOffsetVector": list(range(7, 39))}),
        ("neither rise nor fall", {"GridFrameOffsetVector": [0, 2, 1, *range(3, 32)]}),
        ("grid frame offsets", {"GridFrameOffsetVector": [0, 1]}),
        ("one plane", {"NumberOfFrames": 1}),
        ("Scaling is 0", {"DoseGridScaling": 0}),
        ("Dose Type", {"DoseType": "CODED"}),
        ("damaged", {"PixelData": b"1234"}),
    ],
)
def test_a_dose_that_cannot_be_understood_is_refused(clinic, tmp_path, cause, attributes):
    with pytest.raises(InputError, match=cause):
        open_dose(edited(clinic / "plan0" / "RD.dcm", tmp_path / "RD.dcm", **attributes))


def test_the_plan_tells_phases_apart_and_a_warped_dose_names_its_own_scan(here, tmp_path, capsys):
    assert open_dose(here / "plan1" / "RD.dcm").fractions == 5
    shutil.copytree("plan1", tmp_path / "plan")
    assert lungdir("propagate", "4d/phases/30%", "plan1/RD.dcm", "-o", tmp_path / "plan" / "out.dcm") == 0
    assert "ct1 to " in capsys.readouterr().out
    assert value_at(open_dose(tmp_path / "plan" / "out.dcm"), CENTRE) == pytest.approx(ramp(CENTRE) + 4, abs=0.002)
    (tmp_path / "plan" / "out.dcm.coverage.nrrd").unlink()
    assert lungdir("propagate", "4d/phases/30%", tmp_path / "plan" / "out.dcm", "-o", tmp_path / "back.nrrd") == 0
    assert value_at(open_dose(tmp_path / "back.nrrd"), CENTRE) == pytest.approx(ramp(CENTRE) + 3, abs=0.002)
    shutil.copy("plan1/RD.dcm", tmp_path)
    assert lungdir("propagate", "4d/phases/30%", tmp_path / "RD.dcm", "-o", tmp_path / "x.dcm") == 2
    assert lungdir("propagate", "4d/phases/30%", "plan1/RD.dcm", "-o", tmp_path / "x.dcm", "--from", "fixed") == 2
    assert not list(tmp_path.glob("x.*"))


def test_a_volume_becomes_a_valid_rtdose_with_the_ct_that_it_lies_on(tmp_path):
    for seed in (1, 2):
        write_volume(tmp_path / f"{seed}.nrrd", Volume(np.full(GRID.shape, -500 * seed, np.int16), GRID))
    scans = [read_volume(tmp_path / f"{seed}.nrrd") for seed in (1, 2)]
    result = known_result(tmp_path / "result", *scans, rigid_matrix((0, 0, 0.3)))
    write_volume(tmp_path / "dose.nii.gz", dose_of(20).volume)
    arguments = "propagate", result, tmp_path / "dose.nii.gz", "--as", "dose", "--from", "fixed", "-o", tmp_path / "out"
    assert lungdir(*arguments) == 0
    dose = open_dose(tmp_path / "out" / "RTDOSE.dcm")
    assert dose.image_reference.refers_to(ImageInfo.of(read_volume(tmp_path / "out" / "RTDOSE-CT")))
    assert (value_at(dose, CENTRE, dose.coverage), dose.coverage[0, 0, 0]) == (COVERED, UNKNOWN)
    assert dicom_errors(tmp_path / "out" / "RTDOSE.dcm") == []
    edited(tmp_path / "out" / "RTDOSE.dcm", tmp_path / "out" / "RTDOSE.dcm", DoseGridScaling=1)
    with pytest.raises(InputError, match="has changed"):
        open_dose(tmp_path / "out" / "RTDOSE.dcm")
    with pytest.raises(InputError, match="must be in Gy"):
        open_dose(tmp_path / "1.nrrd")


def summed(folder, *arguments):
    assert lungdir("accumulate", *arguments, "-o", folder) == 0
    volume, rtdose = (open_dose(folder / name) for name in ("dose.nrrd", "RTDOSE.dcm"))
    assert_allclose(rtdose.volume.array, volume.volume.array, atol=0.005)
    assert rtdose.quantity == volume.quantity
    return float(value_at(volume, CENTRE)), json.loads((folder / "summary.json").read_bytes())


def test_a_4d_result_takes_a_static_dose_or_one_for_each_phase(here, tmp_path, capsys):
    gy, summary = summed(tmp_path, "--dose", "plan0/RD.dcm", "--result", "4d", "--weights", 0.5, 0.25, 0.25)
    assert gy == pytest.approx(ramp(CENTRE) + 0.75, abs=0.002)
    assert "no recalculation, no interplay" in summary["dose"]["notes"]
    assert "no recalculation, no interplay" in capsys.readouterr().out
    assert "no interplay" in pydicom.dcmread(tmp_path / "RTDOSE.dcm").DoseComment
    doses = [f"plan{n}/RD.dcm" for n in (2, 0, 1)]
    gy, summary = summed(tmp_path, "--dose", *doses, "--result", "4d", "--delivered", 2, "--energy")
    assert gy == pytest.approx(0.4 * (ramp(CENTRE) + 4), abs=0.05)
    assert summary["dose"]["notes"] == ["2 of 5 fractions", "energy and mass transfer"]
    assert lungdir("accumulate", "--dose", *doses[:2], "--result", "4d", "-o", tmp_path) == 2
    assert "must sum to 1" in capsys.readouterr().err


def test_two_courses_from_a_spreadsheet_are_summed_as_eqd2_with_a_dvh(here, tmp_path):
    rows = [
        "Dose;Registration;Delivered fractions;Note",
        "plan0/RD.dcm;;;SBRT",
        "plan-old/RD.dcm;earlier;25;2019",
        ";;;",
    ]
    (here / "doses.csv").write_text("\r\n".join(rows), "utf-8-sig")
    options = "--contours", "plan0/RS.dcm", "--alpha-beta", "=$GTV^$=10", "--metric", "V90Gy:cc"
    gy, summary = summed(tmp_path, "doses.csv", *options)
    new, old = ramp(CENTRE) / 5, 2 * (ramp(CENTRE) - 2) / 30
    assert gy == pytest.approx((5 * new * (new + 3) + 25 * old * (old + 3)) / 5, abs=0.005)
    gy = value_at(open_dose(tmp_path / "RTDOSE-alpha-beta-10.dcm"), CENTRE)
    assert gy == pytest.approx((5 * new * (new + 10) + 25 * old * (old + 10)) / 12, abs=0.005)
    assert summary["doses"][1]["files"] == ["dose-alpha-beta-10.nrrd", "RTDOSE-alpha-beta-10.dcm"]
    labelled = pydicom.dcmread(tmp_path / "RTDOSE-alpha-beta-10.dcm")
    assert "EQD2, alpha/beta 10 Gy" in labelled.SeriesDescription and "EQD2, alpha/beta 10 Gy" in labelled.DoseComment
    (row,) = csv.DictReader((tmp_path / "dvh.csv").read_text().splitlines())
    assert (row["name"], row["unit"], row["alpha_beta_gy"]) == ("'=$GTV^$", "Gy (EQD2)", "10.0")
    assert 0 < float(row["V90Gy_ml"]) < float(row["volume_ml"]) and "dvh.png" in summary["files"]
    written = pydicom.dcmread(tmp_path / "RTDOSE.dcm")
    assert (written.DoseType, written.DoseSummationType) == ("EFFECTIVE", "MULTI_PLAN")
    (tmp_path / "RTDOSE.dcm.coverage.nrrd").unlink()
    assert open_dose(tmp_path / "RTDOSE.dcm").quantity_label == "EQD2, alpha/beta 3 Gy"
    assert dicom_errors(tmp_path / "RTDOSE.dcm") == []


def test_the_reirradiation_report_with_recovery_named_in_every_file(here, tmp_path, capsys):
    shutil.copytree("earlier", result := tmp_path / "earlier")
    write_volume(result / "error.nrrd", Volume(np.full(GRID.shape, 2, np.float32), GRID))
    shutil.copytree("plan-old", plan := tmp_path / "first")
    edited(plan / "RP.dcm", plan / "RP.dcm", RTPlanDate="20240131")
    (limits := tmp_path / "limits.csv").write_text("structure,metric,limit\n=$gtv^$,D50%,9600 cGy\n")
    doses = "--dose", "plan0/RD.dcm", "--dose", plan / "RD.dcm", "--result", result, "--recovery", 0.25
    options = "--contours", "plan0/RS.dcm", "--constraints", limits, "--report", "-o", tmp_path / "sum"
    assert lungdir("accumulate", *doses, *options) == 0
    assert "met, but the range exceeds the limit" in capsys.readouterr().out

    # 30 Gy in 5 is 54 Gy EQD2. The earlier dose is 56 Gy in 30 there, and rises by 0.748 Gy a millimetre.
    low, middle, high = (54 + 0.75 * gy * (gy / 30 + 3) / 5 for gy in (56 - 1.497, 56, 56 + 1.497))
    (row,) = csv.DictReader((tmp_path / "sum" / "constraints.csv").read_text().splitlines())
    assert [float(row[key]) for key in ("range_low", "value", "range_high")] == pytest.approx(
        [low, middle, high], abs=0.1
    )
    assert (row["structure"], row["new_course"], row["met"]) == ("'=$GTV^$", "plan0/RD.dcm", "True")
    assert "2024-01-31 (plan)" in (tmp_path / "sum" / "report.html").read_text()
    assert "2024-01" not in (tmp_path / "sum" / "summary.json").read_text()

    label = "Gy (EQD2, with recovery)"
    for name in ("constraints.csv", "dvh.csv", "dvh-curves.csv", "summary.json", "report.html"):
        assert label in (tmp_path / "sum" / name).read_text(), name
    stored = pydicom.dcmread(tmp_path / "sum" / "RTDOSE.dcm")
    assert "with recovery" in stored.SeriesDescription and "with recovery" in stored.DoseComment
    assert dicom_errors(tmp_path / "sum" / "RTDOSE.dcm") == []
    for name in ("RTDOSE.dcm", "dose.nrrd"):  # also without the coverage mask
        alone = open_dose(shutil.copy(tmp_path / "sum" / name, tmp_path / name))
        assert (open_dose(tmp_path / "sum" / name).unit_label, alone.unit_label, alone.alpha_beta) == (label, label, 3)
        assert alone.recovery_notes == ("with recovery: first/RD.dcm counts as 75 % of its EQD2",)

    limits.write_text("structure,metric,limit\nCord,Dmax,50\n")
    assert lungdir("accumulate", *doses, *options[:-1], tmp_path / "none") == 2 and not (tmp_path / "none").exists()
    assert "Cord: this is no structure" in capsys.readouterr().err


def test_the_phases_of_a_4d_result_are_moved_by_their_own_errors(here, tmp_path):
    shutil.copytree("4d", tmp_path / "4d")
    for name, mm in (("30%", 3), ("60%", 6)):
        write_volume(tmp_path / "4d" / "phases" / name / "error.nrrd", Volume(np.full(GRID.shape, mm, "f4"), GRID))
    options = {"contours": "plan0/RS.dcm", "constraints": [("=$GTV^$", "Dmean", 50)], "quantity": "physical"}
    (row,) = sum_doses([DoseEntry("plan0/RD.dcm", tmp_path / "4d")], **options).constraints
    assert (row["value"], row["range_high"]) == pytest.approx((31, 31 + 0.374 * (0 + 3 + 6) / 3), abs=0.01)


def test_an_error_map_is_made_for_a_result_that_has_none(registration, scans, phantom):
    def towards_the_head(points):
        return 50 + 0.25 * points[..., 2]

    around = Grid.filling(np.subtract(phantom.tumour_centre_mm, 60), np.add(phantom.tumour_centre_mm, 60), 4)
    entry = DoseEntry(dose_of(towards_the_head, around), SpatialRegistration.of(registration), "moving")
    contours = Contours((sphere(scans[0].grid, phantom.tumour_centre_mm, 10),), ImageReference("contours"))
    (row,) = sum_doses([entry], contours=contours, constraints=[("GTV", "Dmean", 50)], quantity="physical").constraints
    assert FLOOR_MM - 0.05 < (row["range_high"] - row["value"]) / 0.25 < 4
    assert row["value"] - row["range_low"] == pytest.approx(row["range_high"] - row["value"], abs=0.01)


def test_beams_are_read_and_written_as_beams(here, tmp_path, capsys):
    plan = pydicom.dcmread("plan0/RD.dcm").ReferencedRTPlanSequence[0]
    for beam in (1, 2):
        beams = [item(ReferencedBeamNumber=beam)]
        plan.ReferencedFractionGroupSequence = [item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=beams)]
        changes = {"SOPInstanceUID": f"1.2.{beam}", "DoseGridScaling": beam * 1e-4, "ReferencedRTPlanSequence": [plan]}
        edited("plan0/RD.dcm", tmp_path / f"{beam}.dcm", DoseSummationType="BEAM", **changes)
    gy, _ = summed(tmp_path / "sum", "--dose", tmp_path / "1.dcm", tmp_path / "2.dcm")
    assert gy == pytest.approx(3 * value_at(open_dose(tmp_path / "1.dcm"), CENTRE), rel=1e-5)
    assert lungdir("propagate", "earlier", tmp_path / "1.dcm", "-o", tmp_path / "moved.dcm") == 0
    assert pydicom.dcmread(tmp_path / "moved.dcm").ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence
    assert lungdir("accumulate", "--dose", tmp_path / "1.dcm", "plan0/RD.dcm", "-o", tmp_path / "no") == 2
    assert "or its beams'" in capsys.readouterr().err
    assert dicom_errors(tmp_path / "moved.dcm") == []


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("same dose", "accumulate --dose plan0/RD.dcm plan0/RD.dcm"),
        ("different scans", "accumulate --dose plan0/RD.dcm plan1/RD.dcm"),
        ("refers to", "accumulate --dose plan1/RD.dcm --dose plan2/RD.dcm --result 4d/phases/60%"),
        ("refers to", "accumulate --dose plan0/RD.dcm --result 4d --contours plan1/RS.dcm"),
        ("another frame", "accumulate --dose plan-old/RD.dcm --result 4d"),
        ("one 4D CT", "accumulate --dose plan-old/RD.dcm --result earlier --energy"),
        ("no column 'deliverd'", "accumulate misspelt.csv"),
        ("different scans", "dvh plan0/RD.dcm plan1/RS.dcm"),
        ("no dose", "dvh plan0/RS.dcm plan0/RS.dcm"),
        ("--from", "adapt earlier"),
    ],
)
def test_mismatched_input_is_refused_and_leaves_nothing(here, tmp_path, capsys, cause, arguments):
    (here / "misspelt.csv").write_text("dose,deliverd\nplan0/RD.dcm,3")
    assert lungdir(*arguments.split(), "-o", tmp_path / "out") == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_adaptive_ct_has_the_planning_scanner_and_the_cone_beam_frame(here, tmp_path):
    planning, view = read_volume(here / "ct0"), DOSE_GRID.moved(up(200))
    cone_beam = series(tmp_path / "cbct", 5, grid=view, scanner={"Manufacturer": "Linac", "KVP": "100"})
    result = known_result(tmp_path / "result", cone_beam, planning, up(-200))
    assert lungdir("adapt", result, "--contours", "plan0/RS.dcm", "-o", tmp_path / "out") == 0
    ct = read_volume(tmp_path / "out" / "CT")
    assert np.array_equal(ct.array, planning.array) and ct.grid.same_as(planning.grid.moved(up(200)))
    assert (ct.dicom["Manufacturer"], ct.dicom["KVP"]) == ("Acme", "120")
    assert ct.dicom["FrameOfReferenceUID"] == cone_beam.dicom["FrameOfReferenceUID"]
    opened = open_contours(tmp_path / "out" / "RTSTRUCT.dcm")
    unseen, gtv = opened.on(ImageInfo.of(ct)).structures
    assert opened.image_reference.refers_to(ImageInfo.of(ct))
    assert unseen.volume_ml == pytest.approx(12**3 - 8**3, rel=0.03)
    assert_allclose(centroid(gtv), (0, 0, 200), atol=0.3)
    assert dicom_errors(tmp_path / "out" / "RTSTRUCT.dcm") == dicom_errors(tmp_path / "out" / "CT" / "CT0001.dcm") == []


def test_a_dvh_of_structures_that_have_no_dose_says_so(tmp_path):
    write_volume(tmp_path / "dose.nrrd", dose_of(ramp).volume)
    write_contours(tmp_path / "far.seg.nrrd", [sphere(GRID, (0, 52, 0), 6, "Rückenmark")], ImageInfo("CT", GRID))
    assert lungdir("dvh", tmp_path / "dose.nrrd", tmp_path / "far.seg.nrrd", "-o", tmp_path / "out") == 0
    (row,) = csv.DictReader((tmp_path / "out/dvh.csv").read_text("utf-8-sig").splitlines())
    assert (row["name"], row["mean_gy"], row["flags"]) == ("Rückenmark", "", "100 % has no dose and is left out")
