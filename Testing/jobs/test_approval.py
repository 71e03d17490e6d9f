import json
import shutil
from dataclasses import replace
from datetime import datetime

import pydicom
import pytest
from helpers import random_rigid
from rt import dicom_errors, sphere

import LungDIRLib
from LungDIRLib import Contours, InputError, Result
from LungDIRLib.cli.main import main
from LungDIRLib.core import ImageReference, Overrides, Provenance, Transform
from LungDIRLib.core.approval import transform_digest
from LungDIRLib.core.provenance import UNREVIEWED
from LungDIRLib.io.contours import open_contours
from LungDIRLib.io.images import read_transform, read_volume
from LungDIRLib.io.itk import own_transform_from_itk, write_transform
from LungDIRLib.io.outputs import Output
from LungDIRLib.report.options import Report
from LungDIRLib.report.stamp import ANONYMOUS_NOTE, stamped
from LungDIRLib.tools.cohorts.rows import ERROR, LOCKS, Task, run_row
from LungDIRLib.tools.simulation.faults import with_bump
from LungDIRLib.workflows.register import RegistrationRun

BY, COMMENT = "Physicist Ü <b>", "Right lung \\ only, </div><script>"


@pytest.fixture(scope="module")
def run(registration, scan_files):
    fixed, moving = map(read_volume, scan_files)
    run = RegistrationRun(replace(registration, fixed=fixed, moving=moving), None, {"patient": "the IDs agree"})
    head = f'<meta name="transform-sha256" content="{transform_digest(registration.fixed_to_moving)}">'
    return replace(run, report=Report(stamped(f"{head}<h1>Title</h1><div>Body</div>", None), run.summary, None, None))


@pytest.fixture(scope="module")
def saved(run, tmp_path_factory):
    Result(run).save(folder := tmp_path_factory.mktemp("approval"))
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "result")


def approve(folder, level, by=BY):
    return main(["approve", str(folder), "--by", by, "--level", str(level), "--comment", COMMENT])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_result_its_report_and_its_reg_show_the_latest_review(folder, tmp_path, capsys):
    assert LungDIRLib.load(folder).approval is None and "Not reviewed" in (folder / "report.html").read_text()
    assert approve(folder, 4, "First") == approve(folder, 1) == 0
    assert "no electronic signature" in capsys.readouterr().out
    approval, page = LungDIRLib.load(folder).approval, (folder / "report.html").read_text(encoding="utf-8")
    assert (approval.by, approval.level, approval.comment) == (BY, 1, COMMENT)
    assert abs(datetime.fromisoformat(approval.when).timestamp() - datetime.now().timestamp()) < 600
    assert [each["level"] for each in json.loads((folder / "approval.json").read_text())["reviews"]] == [4, 1]
    assert "Approved by Physicist Ü &lt;b&gt;" in page and "&lt;script&gt;" in page and "no electronic sig" in page
    assert not any(words in page for words in ("Not reviewed", "First", "<script")) and page.endswith("Body</div>")
    assert "script" not in stamped(f"<h1></h1>{ANONYMOUS_NOTE}", approval)

    assert LungDIRLib.export_dicom(folder, tmp_path / "dicom")["approval"] == str(approval)
    reg = pydicom.dcmread(tmp_path / "dicom/REG.dcm")
    assert reg.ContentDescription == f"Approved, TG-132 level 1, by {BY}" and reg.SOPInstanceStatus == "AO"
    assert reg.SOPAuthorizationDateTime[:8] == approval.when[:10].replace("-", "")
    assert "Right lung" in reg.SOPAuthorizationComment and dicom_errors(tmp_path / "dicom/REG.dcm") == []


def test_level_4_is_refused_like_a_failed_result(folder, tmp_path, capsys):
    export = ["export", str(folder), "-o", str(tmp_path / "dicom")]
    assert approve(folder, 4) == 0 and main(export) == 2 and not (tmp_path / "dicom").exists()
    assert "level 4, not acceptable. To use it all the same, override that (--allow-failed)" in capsys.readouterr().err
    assert main([*export, "--allow-failed"]) == 0
    reg = pydicom.dcmread(tmp_path / "dicom/REG.dcm")
    assert reg.SeriesDescription.startswith("FAILED") and "level 4" in reg.ContentDescription
    assert "SOPInstanceStatus" not in reg and BY in reg.DerivationDescription
    assert dicom_errors(tmp_path / "dicom/REG.dcm") == []


@pytest.mark.parametrize(
    ("name", "level", "holds"), [("transform", 0, False), ("inverse", 0, False), ("inverse", 4, True)]
)
def test_a_changed_transform_is_unapproved(folder, name, level, holds):
    opened = LungDIRLib.load(folder)
    LungDIRLib.approve(opened, by=BY, level=level)
    transform = opened.spatial_registration.forward if name == "transform" else opened.spatial_registration.backward
    write_transform(folder / f"{name}.h5", with_bump(transform, (-70, 10, 30), (0.05, 0, 0), 10))
    assert (LungDIRLib.load(folder).approval is not None) == holds
    if name == "transform":
        with pytest.raises(InputError, match="replaced since it was opened"):
            LungDIRLib.approve(opened, by=BY, level=0)
        LungDIRLib.approve(folder, by=BY, level=0)
        assert "Out of date" in (folder / "report.html").read_text()
        LungDIRLib.load(folder).save(folder.parent / "copy")
        made = LungDIRLib.load(folder.parent / "copy").spatial_registration.authorize(Overrides())
        assert made.corrected == "Edited transform"


def test_an_approval_of_a_new_result_is_saved_and_copied_with_it(run, tmp_path):
    approval = LungDIRLib.approve(result := Result(run), by=BY, level=2)
    assert "level 2" in result.report.html
    result.save(tmp_path / "first")
    LungDIRLib.load(tmp_path / "first").save(tmp_path / "copy")
    assert LungDIRLib.load(tmp_path / "copy").approval == approval == result.approval


def test_a_rigid_transform_keeps_its_digest_in_a_file(scans, tmp_path):
    for seed in range(5):
        write_transform(tmp_path / "rigid.h5", rigid := Transform.from_matrix(random_rigid(seed)))
        read = own_transform_from_itk(read_transform(tmp_path / "rigid.h5"), scans[0].grid, "")
        assert (
            transform_digest(read)
            == transform_digest(rigid)
            != transform_digest(Transform.from_matrix(random_rigid(9)))
        )


def test_no_command_replaces_a_reviewed_result(run, folder, scan_files, tmp_path, capsys):
    late = Output.at(tmp_path / "cycle/summary.json", "lungdir-4d")
    with late.writing({}) as unfinished:
        shutil.copytree(folder, unfinished / "phases/a")
    assert approve(folder, 0) == approve(tmp_path / "cycle/phases/a", 0) == 0
    before = contents(tmp_path)
    for command, output in (("register", folder), ("4d", tmp_path / "cycle")):
        assert main([command, *map(str, scan_files), "-o", str(output)]) == 2
        assert "is never replaced" in capsys.readouterr().err
    with pytest.raises(InputError, match="never replaced"):
        Result(run).save(folder)
    with pytest.raises(InputError, match="never replaced"), late.writing({}):  # a run that began before the review
        pass
    assert contents(tmp_path) == before


def test_a_cohort_keeps_a_reviewed_row(folder, scan_files, tmp_path):
    (tmp_path / LOCKS).mkdir()
    task = Task(tmp_path / "row", {"fixed": scan_files[0], "moving": scan_files[1], "method": "rigid"})
    assert not run_row(task).reused and approve(task.folder, 1) == 0 and run_row(task).reused
    outcome = run_row(replace(task, options=task.options | {"method": "auto"}))
    assert outcome.status == ERROR and "never replaced" in outcome.message
    output = Output(folder / "summary.json", "lungdir-result", names=["checksums.json"])
    assert approve(folder, 1) == 0 and output.is_untouched("report.html")


def test_what_is_made_from_a_result_says_how_it_was_reviewed(folder, scans, tmp_path, caplog):
    approval = LungDIRLib.approve(folder, by=BY, level=3, comment=COMMENT)
    drawn = Contours((sphere(scans[0].grid, (-70, 10, 30), 12, "GTV"),), ImageReference("the contours"))
    LungDIRLib.propagate(folder, drawn, tmp_path / "out.seg.nrrd", side="fixed")
    made = open_contours(tmp_path / "out.seg.nrrd").provenance
    assert made.statements == [f"Registration: {approval}"] and "not approved for radiotherapy" in caplog.text
    assert Provenance(source="another scan").including(made).statements == [*made.statements, UNREVIEWED]


@pytest.mark.parametrize(("level", "by", "cause"), [(5, BY, "no accuracy level 5"), (0, " \n", "reviewer's name")])
def test_a_bad_review_is_refused_and_nothing_is_written(folder, level, by, cause, capsys):
    before = contents(folder)
    assert approve(folder, level, by) == 2 and cause in capsys.readouterr().err and contents(folder) == before


@pytest.mark.parametrize("text", ["{", "[]", '{"format_version": 2, "reviews": []}'])
def test_a_record_that_cannot_be_read_is_not_taken_for_no_review(folder, text):
    (folder / "approval.json").write_text(text)
    with pytest.raises(InputError, match="record of reviews cannot be read"):
        LungDIRLib.load(folder)
