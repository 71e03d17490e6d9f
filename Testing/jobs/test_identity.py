"""Only DICOM names the patient, and a result finds its own scans, and no others, after a move."""

import json
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from rt import known_result, sphere
from scanners import write_slices

import LungDIRLib
from LungDIRLib.cli.main import main
from LungDIRLib.core import Grid, ImageInfo, ImageReference, InputError, Overrides, PatientCheck, Volume
from LungDIRLib.core.identity import require_one_patient
from LungDIRLib.core.privacy import hashed_id
from LungDIRLib.io.contours import RTSTRUCT, contour_grid, write_contours
from LungDIRLib.io.doses import write_dose
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy import Dose

GRID = Grid.create((30, 30, 12), spacing=(2, 2, 4), origin=(-30, -30, -24))
PATIENT = {"PatientName": "Probe^Erika", "PatientID": "MRN-4711", "PatientBirthDate": "19470811"}
PATIENT |= {"AccessionNumber": "ACC-0815", "StudyID": "STUDY-77", "ReferringPhysicianName": "Doctor^Who"}


def lungdir(line):
    return main(line.split())


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Three phases under `a`, a result of the first two, and contours and a dose on the first."""
    (folder := tmp_path / "site" / "a").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    scans = []
    for number in range(3):
        values = np.random.default_rng(number).integers(-1000, 500, GRID.shape).astype(np.int16)
        scans.append(read_volume(write_slices(folder / f"p{number}", Volume(values, GRID), **PATIENT)))
    known_result(folder / "result", *scans[:2], np.eye(4))
    first = ImageInfo.of(scans[0])
    write_contours(folder / "RS.dcm", [sphere(contour_grid(RTSTRUCT, first), (0, 0, 0), 10)], first)
    write_dose(folder / "RD.dcm", Dose.of(Volume(np.full(GRID.shape, 2.0), GRID, dicom=first.dicom)), first)
    return folder


def leaks(folder):
    others = (path for path in folder.rglob("*") if path.is_file() and path.read_bytes()[128:132] != b"DICM")
    return [(path.name, text) for path in others for text in PATIENT.values() if text.encode() in path.read_bytes()]


def patient_in(path):
    return {key: str(pydicom.dcmread(path).get(key)) for key in PATIENT}


def as_release_0_2(project):
    summary = json.loads((file := project / "result/summary.json").read_text())
    for side, name in (("fixed", "p0"), ("moving", "p1")):
        summary[side]["dicom"] = read_volume(project / name).dicom
    file.write_text(json.dumps(summary | {"format_version": 1}))
    file.with_name("checksums.json").unlink(missing_ok=True)
    return file, summary


def test_only_dicom_names_the_patient(project, monkeypatch):
    monkeypatch.chdir(project)
    for line in (
        "propagate result RS.dcm -o out.dcm",
        "propagate result RD.dcm -o dose.dcm",
        "propagate result RD.dcm -o dose.nrrd",
        "accumulate --dose RD.dcm --result result -o sum",
        "dvh dose.nrrd out.dcm -o dvh",
    ):
        assert lungdir(line) == 0
    assert leaks(project) == []
    assert patient_in("out.dcm") == patient_in("dose.dcm") == patient_in("sum/RTDOSE.dcm") == PATIENT
    stranger = pydicom.dcmread("out.dcm")
    stranger.PatientID = "other"
    stranger.save_as("stranger.dcm")
    with pytest.raises(InputError, match="same_patient"):
        LungDIRLib.dose_volume_histograms("dose.nrrd", "stranger.dcm")


def test_folders_that_are_named_after_the_patient_are_withheld_and_found_again(project):
    named = project.rename(project.with_name("PROBE_Erika MRN-4711"))
    LungDIRLib.load(named / "result", fixed_image=named / "p0", moving_image=named / "p1").save("shared")
    LungDIRLib.propagate("shared", named / "RD.dcm", "shared/dose.nrrd")
    LungDIRLib.accumulate([LungDIRLib.DoseEntry(named / "RD.dcm", "shared")], "shared/sum", energy=True)
    LungDIRLib.dvh(named / "RD.dcm", named / "RS.dcm", "shared/dvh")
    assert leaks(Path("shared")) == [] and "Erika" not in Path("shared/summary.json").read_text()
    assert patient_in("shared/sum/RTDOSE.dcm") == PATIENT
    Path("site").rename("moved")
    Path("shared").rename("moved/shared")
    assert lungdir("propagate moved/shared moved/shared/dose.nrrd --from moving -o back.dcm") == 0
    assert patient_in("back.dcm") == PATIENT


def test_hashed_ids_are_compared_where_they_can_be():
    def check(*ids):
        return require_one_patient([ImageReference("data", each) for each in ids], Overrides(same_patient=True))

    here, there, other = hashed_id("A", "1.2"), hashed_id("A", "1.3"), hashed_id("B", "1.2")
    assert check(here, "A ") is check(here, here) is check(here, there, "A") is PatientCheck.AGREE
    assert check(here, "B") is check(here, other) is PatientCheck.CONFIRMED
    assert check(here, there) is PatientCheck.MISSING


def test_a_stored_refusal_names_no_patient():
    with pytest.raises(InputError, match="MRN-1") as refusal:
        require_one_patient([ImageReference("a", "MRN-1"), ImageReference("b", "MRN-2")], Overrides())
    assert "MRN" not in refusal.value.for_storing() and "same_patient" in refusal.value.for_storing()


def test_an_old_result_exports_without_its_scans_and_is_saved_without_its_patient(project):
    as_release_0_2(project)
    shutil.rmtree(project / "p1")
    LungDIRLib.propagate(project / "result", project / "RS.dcm", project / "out.dcm")
    assert patient_in(project / "out.dcm") == PATIENT and leaks(project)
    LungDIRLib.load(project / "result").save(project / "result")
    assert leaks(project) == [] and not list(project.glob("result/kept*"))


@pytest.mark.parametrize("given", [("p1", "p0"), ("p2", "p1")])
def test_a_result_without_digests_checks_the_uids_of_its_scans(given, project):
    file, summary = as_release_0_2(project)
    del summary["fixed"]["digest"], summary["moving"]["digest"]
    file.write_text(json.dumps(summary))
    with pytest.raises(InputError, match="not the scan that was registered"):
        LungDIRLib.load(file.parent, fixed_image=project / given[0], moving_image=project / given[1])


def test_a_moved_project_finds_its_scans_though_others_lie_in_their_place(project):
    moved = project.rename("b")
    shutil.copytree(moved / "p2", project / "p1")
    assert lungdir("propagate b/result b/RS.dcm -o out.dcm") == 0
    (frame,) = pydicom.dcmread("out.dcm").ReferencedFrameOfReferenceSequence
    cited = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence[0].SeriesInstanceUID
    assert cited == read_volume(moved / "p1").dicom["SeriesInstanceUID"] and patient_in("out.dcm") == PATIENT


def test_the_advice_of_accumulate_works_for_scans_that_moved_alone(project, capsys):
    Path("archive").mkdir()
    for name in ("p0", "p1"):
        (project / name).rename(Path("archive", name))
    line = "accumulate --dose site/a/RD.dcm --result site/a/result --energy -o sum"
    assert lungdir(line) == 2 and "--fixed-image" in capsys.readouterr().err
    assert lungdir(f"{line} --fixed-image archive") == 0 and patient_in("sum/RTDOSE.dcm") == PATIENT
