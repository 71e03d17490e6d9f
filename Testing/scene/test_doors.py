"""Each workflow gives the same numbers, flags and refusals from the command line, from Python and from Slicer."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from doses import dose_of, lungdir, ramp
from numpy.testing import assert_allclose
from rt import sphere
from standins.fixtures import SHIFT
from standins.nodes import add_transform, column, fiducials, put_under, read_by_slicer, save_and_reopen

import LungDIRLib
from LungDIRLib import DoseEntry, InputError
from LungDIRLib.core import Grid, ImageInfo, PatientCheck, rigid_matrix
from LungDIRLib.core.provenance import FAILED_FLAG
from LungDIRLib.io.contours import contour_grid, write_contours
from LungDIRLib.io.images import read_volume, write_volume
from LungDIRLib.slicer.mrml.cycles import frames_of, proxy_of
from LungDIRLib.slicer.mrml.places import row_places
from LungDIRLib.slicer.mrml.provenance import provenance_of
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.tools.simulation.phantom import Phantom

PHANTOM = Phantom(spacing_mm=(6, 6, 7.5), breath_mm=14)
WRONG = tuple(np.add(SHIFT, 30).tolist())
FAILED = "failed its quality checks", "--allow-failed", "allow_failed=True", "allowFailed=True"
NO_SIDE = "does not say which image", "--from fixed", "side='fixed'", "side='fixed'"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An exhale scan with contours and a dose; that scan shifted, with a right and a wrong result; and an inhale."""
    folder, exhale = tmp_path_factory.mktemp("doors"), PHANTOM.exhale()
    today = replace(replace(PHANTOM, noise_hu=11).exhale(), grid=exhale.grid.moved(rigid_matrix((0, 0, 0), SHIFT)))
    dose = dose_of(lambda points: ramp(points) + 30, Grid.filling(np.full(3, -80.0), np.full(3, 80.0), 5)).volume
    for name, volume in {"50.0%": exhale, "0.0%": PHANTOM.inhale(), "today": today, "dose": dose}.items():
        write_volume(folder / f"{name}.nrrd", volume)
    places = {"GTV": ((-70, 20, -15), 14), "Node": ((60, 0, 20), 12), "Cord": ((0, 62, -145), 25)}
    drawn = [sphere(exhale.grid, *place, name, number=n) for n, (name, place) in enumerate(places.items(), 1)]
    drawn.append(sphere(exhale.grid, (160, -120, 140), 12, "Couch", number=4))  # in the air, and so flagged
    write_contours(folder / "drawn.seg.nrrd", drawn, ImageInfo.of(exhale))
    for name, shift in (("right", SHIFT), ("wrong", WRONG)):
        start = sitk.TranslationTransform(3, shift)
        sitk.WriteTransform(start, folder / f"{name}.tfm")
        LungDIRLib.register(folder / "50.0%.nrrd", folder / "today.nrrd", method="rigid", initial=start).save(
            folder / name
        )
    return folder


class Doors:
    def __init__(self, scene, known, output, capsys):
        self.scene, self.known, self.output, self.capsys, self.nodes = scene, known, output, capsys, {}

    def node(self, name):
        """A file of the folder, as Slicer reads it, or the result of that name."""
        if name in ("right", "wrong") and name not in self.nodes:
            self.nodes[name] = self.known(
                self.node("50.0%.nrrd"), self.node("today.nrrd"), SHIFT if name == "right" else WRONG
            )
        elif name not in self.nodes:
            kind = "vtkMRMLSegmentationNode" if ".seg." in str(name) else "vtkMRMLScalarVolumeNode"
            self.nodes[name] = read_by_slicer(self.scene, kind, Path(name).absolute())
        return self.nodes[name]

    def command(self, line, record, output="cli", status=0):
        """Runs it, and gives the JSON record that it leaves."""
        assert lungdir(*line.split(), "-o", self.output / output) == status, self.capsys.readouterr().err
        return json.loads((self.output / record).read_text())

    def refuse(self, words, line, python, script):
        """All three give the cause, and name the option in their own way."""
        self.capsys.readouterr()
        assert lungdir(*line.split(), "-o", self.output / "refused.seg.nrrd") == 2
        messages = [self.capsys.readouterr().err]
        for door in (python, script):
            with pytest.raises(InputError) as refusal:
                door()
            messages.append(str(refusal.value))
        for number, message in enumerate(messages):
            assert words[0] in message and (len(words) == 1 or f"({words[1 + number]})" in message), message
        assert "--" not in messages[1] + messages[2] and not list(self.output.glob("refused*"))


@pytest.fixture
def doors(folder, scene, known, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    return Doors(scene, known, tmp_path, capsys)


def assert_same(first, *others, leaving_out=()):
    """Tables agree in every cell."""
    assert first
    for other in others:
        for row, twin in zip(first, other, strict=True):
            assert twin.keys() == row.keys()
            for key in row.keys() - set(leaving_out):
                assert twin[key] == (pytest.approx(row[key], abs=2e-3) if isinstance(row[key], float) else row[key]), (
                    key
                )


def test_register(doors, logic):
    line, files = "register 50.0%.nrrd today.nrrd --method rigid", ("50.0%.nrrd", "today.nrrd")
    summary = doors.command(f"{line} --initial wrong.tfm", "cli/summary.json", status=3)
    for verdict in (LungDIRLib.load("wrong").verdict, doors.node("wrong").verdict):
        assert verdict.figures == pytest.approx(summary["figures"], abs=1e-4)
        assert list(map(str, verdict.failures)) == summary["verdict"]["failures"]
    doors.refuse(
        ("Unknown device 'abacus'",),
        f"{line} --device abacus",
        lambda: LungDIRLib.register(*files, device="abacus"),
        lambda: logic.register(*map(doors.node, files), device="abacus"),
    )


def test_propagate_contours(doors, logic):
    line, drawn = "propagate right drawn.seg.nrrd", doors.node("drawn.seg.nrrd")
    table = doors.command(f"{line} --from fixed", "out.seg.nrrd.json", "out.seg.nrrd")["table"]
    python = LungDIRLib.propagate_contours("right", "drawn.seg.nrrd", side="fixed").table
    assert_same(table, python, logic.propagate(doors.node("right"), drawn, side="fixed").rows)
    assert table[0]["shift_z_mm"] == pytest.approx(SHIFT[2]) and "outside the region" in table[3]["flags"]
    for name, side, words in (("right", None, NO_SIDE), ("wrong", "fixed", FAILED)):
        doors.refuse(
            words,
            f"propagate {name} drawn.seg.nrrd" + " --from fixed" * bool(side),
            lambda name=name, side=side: LungDIRLib.propagate_contours(name, "drawn.seg.nrrd", side=side),
            lambda name=name, side=side: logic.propagate(doors.node(name), drawn, side=side),
        )


def test_chosen_structures_get_a_suffix(doors, logic):
    line, drawn = "propagate right drawn.seg.nrrd --from fixed", doors.node("drawn.seg.nrrd")

    def python(**options):
        return LungDIRLib.propagate_contours("right", "drawn.seg.nrrd", side="fixed", **options)

    def script(**options):
        return logic.propagate(doors.node("right"), drawn, side="fixed", **options)

    table = doors.command(f"{line} --structure cord --structure GTV --suffix _w3", "out.dcm.json", "out.dcm")["table"]
    options = {"structures": ["cord", "GTV"], "suffix": "_w3"}
    assert_same(python(**options).table, (made := script(**options)).rows)
    segments = made.contours.GetSegmentation()
    written = pydicom.dcmread(doors.output / "out.dcm").StructureSetROISequence
    assert [row["name"] for row in table] == [roi.ROIName for roi in written] == ["GTV_w3", "Cord_w3"]
    assert [segments.GetSegment(each).GetName() for each in segments.GetSegmentIDs()] == ["GTV_w3", "Cord_w3"]
    assert python(structures="Node", suffix="_w3", reference="drawn.seg.nrrd").table[0]["dice"] is not None
    for words, flags, options in (
        ("There is no structure 'Heart'. There are: GTV,", "--structure Heart", {"structures": "Heart"}),
        ("Choose a shorter suffix", f"--suffix {'x' * 61}", {"suffix": "x" * 61}),
    ):
        doors.refuse((words,), f"{line} {flags}", partial(python, **options), partial(script, **options))
    for source, output, words in (("dose.nrrd", "d.nrrd", "read as image"), ("drawn.seg.nrrd", "l.nii", "no names")):
        with pytest.raises(InputError, match=words):
            LungDIRLib.propagate("right", source, doors.output / output, side="fixed", suffix="_w3")


def test_an_hu_offset_and_the_name_of_the_transform(doors, logic, known):
    today = read_volume(Path("today.nrrd"))
    write_volume(raw := doors.output / "raw.nrrd", replace(today, array=today.array + 1024))
    line, nodes = (
        f"register 50.0%.nrrd {raw} --method rigid --initial right.tfm",
        [*map(doors.node, ("50.0%.nrrd", raw))],
    )
    doors.refuse(
        ("stored with an offset",),
        line,
        lambda: LungDIRLib.register("50.0%.nrrd", raw),
        lambda: logic.register(*nodes),
    )
    with pytest.raises(InputError, match=r"for that scan alone \(fixedHuOffset=, movingHuOffset=\)"):
        known(*nodes, huOffset=1024)
    summary, result = (
        doors.command(f"{line} --moving-hu-offset 1024", "cli/summary.json"),
        known(*nodes, movingHuOffset=1024),
    )
    assert result.verdict.passed and result.verdict.figures == pytest.approx(summary["figures"], abs=1e-4)
    printed = doors.capsys.readouterr().out.replace(f"{doors.output}/", "").replace(".nrrd", "")
    assert result.transform.GetName() in printed.splitlines()
    exported = (
        logic.exportRegistration(result, doors.output).folder,
        logic.exportDicom(nodes[1], doors.output, contours=doors.node("drawn.seg.nrrd")).folder,
    )
    for folder, name in zip(exported, ("warped", "CT"), strict=True):
        assert np.median(read_volume(folder / name).array) == pytest.approx(np.median(today.array), abs=3)
    assert slicer.util.arrayFromVolume(nodes[1]).min() == today.array.min() + 1024


@pytest.mark.parametrize("name", ["out.seg.nrrd", "out.nrrd", "out.nii.gz", "out.dcm"])
def test_contours_from_a_failed_result_stay_marked_in_every_file(doors, name):
    doors.command("propagate wrong drawn.seg.nrrd --from fixed --allow-failed", f"{name}.json", name)
    path = doors.output / name
    if not name.endswith(".nii.gz"):  # only NIfTI needs the record beside it
        path.with_name(f"{name}.json").unlink()
    again = LungDIRLib.propagate_contours("right", path, side="moving")
    assert again.provenance.failed and FAILED_FLAG in again.table[0]["flags"]
    measured = doors.command(f"dvh dose.nrrd {path} --scan today.nrrd", "cli/dvh.json")
    assert FAILED_FLAG in measured["override"] and FAILED_FLAG in measured["dvh"][0]["flags"]


def test_that_mark_goes_between_nodes_and_files(doors, logic):
    doors.command("propagate wrong drawn.seg.nrrd --from fixed --allow-failed", "out.seg.nrrd.json", "out.seg.nrrd")
    own = logic.propagate(doors.node("wrong"), doors.node("drawn.seg.nrrd"), side="fixed", allowFailed=True).contours
    expected = LungDIRLib.dose_volume_histograms("dose.nrrd", doors.output / "out.seg.nrrd").table
    for node in (own, doors.node(doors.output / "out.seg.nrrd")):
        assert_same(expected, logic.dvh(doors.node("dose.nrrd"), node).rows)
        assert logic.propagate(doors.node("right"), node, side="moving").contours.GetName().startswith("FAILED")
    assert slicer.util.getNode("FAILED DVH*").GetName() and FAILED_FLAG in expected[0]["flags"]
    own.AddDefaultStorageNode(str(doors.output / "saved.seg.nrrd"))
    assert (
        own.GetStorageNode().WriteData(own)
        and LungDIRLib.read_contours(doors.output / "saved.seg.nrrd").provenance.failed
    )


def test_a_confirmed_patient_stays_recorded(doors, logic, known, series, database):
    (planning, scan), (today, _) = series
    write_contours(rs := doors.output / "RS.dcm", [sphere(contour_grid(".dcm", scan), (-70, 20, 0), 14)], scan, "RS")
    nodes, start = [database.load(doors.scene, each) for each in (planning, today)], {"initial": "right.tfm"}
    line = f"register {planning} {today} --method rigid --initial right.tfm"
    doors.refuse(
        ("today has patient ID", "--same-patient", "same_patient=True", "samePatient=True"),
        line,
        lambda: LungDIRLib.register(planning, today, method="rigid", **start),
        lambda: known(*nodes),
    )
    doors.command(f"{line} --same-patient", "result/summary.json", "result")
    for name in ("out.dcm", "out.seg.nrrd"):
        assert (
            doors.command(f"propagate {doors.output / 'result'} {rs}", f"{name}.json", name)["patient"]
            == PatientCheck.CONFIRMED
        )
        (doors.output / f"{name}.json").unlink()
        assert LungDIRLib.dose_volume_histograms("dose.nrrd", doors.output / name, scan=today).provenance.confirmed
    contours = logic.propagate(known(*nodes, samePatient=True), rs).contours
    assert provenance_of(logic.dvh(doors.node("dose.nrrd"), contours).table).confirmed


def test_approve(doors, logic):
    shutil.copytree("right", reviewed := doors.output / "reviewed")
    result, drawn = doors.node("right"), doors.node("drawn.seg.nrrd")
    assert lungdir("approve", reviewed, "--by", "Reviewer", "--level", "4") in (0, 3)
    ours, theirs = logic.approve(result, by="Reviewer", level=4), LungDIRLib.load(reviewed).approval
    assert replace(ours, when="") == replace(theirs, when="") and result.approval == ours
    doors.refuse(
        ("failed its review: REJECTED by Reviewer", *FAILED[1:]),
        f"propagate {reviewed} drawn.seg.nrrd --from fixed",
        lambda: LungDIRLib.propagate_contours(reviewed, "drawn.seg.nrrd", side="fixed"),
        lambda: logic.propagate(result, drawn, side="fixed"),
    )
    put_under(result.inverse, drawn)
    with pytest.raises(InputError, match="it lies under Inverse transform"):
        logic.dvh(doors.node("dose.nrrd"), drawn)
    with pytest.raises(InputError, match=r"no accuracy level 5 \(level=\)"):
        logic.approve(result, by="Reviewer", level=5)

    approval = logic.approve(result, by="Second reviewer", level=1)
    header = pydicom.dcmread(logic.exportRegistration(result, doors.output).folder / "REG.dcm")
    assert "Second reviewer" in str(header)
    assert "has been reviewed" in doors.known(*result.scans.values(), replace=True).record["warnings"][-1]
    save_and_reopen(doors.scene, doors.output)
    result = ResultNodes.all_in(doors.scene)[0]
    assert result.approval == approval
    result.transform.Inverse()
    assert result.approval is None


def test_correct(doors, logic):
    files, here = ("50.0%.nrrd", "0.0%.nrrd"), np.array([[60.0, 0, 20]])
    (python := LungDIRLib.register(*files)).save(doors.output / "first")
    first = logic.register(*map(doors.node, files), outputs=["inverse"])
    drawn, stages = doors.node("drawn.seg.nrrd"), []
    there, probes = python.map_points(here) + np.array([0, 0, 4]), here + np.outer(range(0, 40, 8), (0, 1, 0))
    for name, points in (("here", here), ("there", there)):
        np.savetxt(doors.output / f"{name}.csv", points, delimiter=",", header="x,y,z", comments="")
    line = f"correct {doors.output / 'first'} --guide-points {doors.output / 'here.csv'} {doors.output / 'there.csv'}"
    summary, lists = doors.command(line, "cli/summary.json"), [fiducials(doors.scene, each) for each in (here, there)]
    before = logic.propagate(first, drawn, side="fixed").contours
    logic.applyTransform(first)
    first.set_landmarks(*(fiducials(doors.scene, each) for each in (probes, [*there, *python.map_points(probes[1:])])))

    second = logic.correct(
        first, guidePoints=lists, outputs=["inverse"], progress=lambda stage, _: stages.append(stage)
    )
    assert "Finding the lungs" not in stages
    assert_allclose(second.fixed_to_moving(probes), LungDIRLib.load(doors.output / "cli").map_points(probes), atol=0.05)
    assert_allclose(second.fixed_to_moving(here), there, atol=0.5)
    assert_allclose(first.fixed_to_moving(here), python.map_points(here), atol=0.05)
    assert second.guidance == "Corrected by hand: 1 guide point" and len(summary["guides"]["points"]) == 1
    assert column(second.tre_table, "note")[0] == "used as a guide" and second.landmark_errors().used.sum() == 1
    assert second.transform.GetName().endswith("(moving), correction 1")
    logic.addOutputs(second, "jacobian")
    assert_allclose(
        slicer.util.arrayFromVolume(second.jacobian).T, read_volume(doors.output / "cli/jacobian.nrrd").array, atol=0.02
    )

    # What was made from any result but the current one is stale, and the moving scan follows the current one.
    after, moving = logic.propagate(second, drawn, side="fixed"), first.settings.moving
    assert after.record["corrected"] == second.guidance
    for step, start, end in ((logic.undo, second, first), (logic.redo, first, second)):
        assert step(start) == end and moving.GetParentTransformNode() is end.transform
        marks = [node.GetName().startswith("STALE") for node in (before, after.contours)]
        assert marks == [end == second, end == first]
    with pytest.raises(InputError, match="has been corrected"):
        logic.propagate(second, before)

    # After reopening, the worker has lost its images. Earlier guides stay met, and guide contours are no evidence.
    logic.approve(second, by="Reviewer", level=1)
    save_and_reopen(doors.scene, doors.output)
    second = ResultNodes.all_in(doors.scene)[1]
    drawn, target = slicer.util.getNode("drawn.seg"), slicer.util.getNode("drawn.seg on 0.0%_1")
    contours = {"fixedContours": drawn, "movingContours": target, "progress": lambda stage, _: stages.append(stage)}
    third = logic.correct(second, guideContours=["GTV"], ignoreStructures="Cord", outputs=(), **contours)
    assert "Finding the lungs" in stages and third.earlier == second and second.approval and not third.approval
    assert_allclose(third.fixed_to_moving(here), there, atol=0.5)
    assert third.guidance == "Corrected by hand: 1 guide point; the guide contours of GTV; Cord ignored"
    target.SetName("checked")
    rows = logic.propagate(third, drawn, side="fixed", reference=target).rows
    assert rows[0]["dice"] is None and "used as a guide" in rows[0]["flags"] and rows[1]["dice"] > 0.8
    doors.refuse(
        ("Nothing says what to correct",),
        f"correct {doors.output / 'first'}",
        python.correct,
        lambda: logic.correct(third),
    )


def test_a_rigid_match_on_a_structure(doors, logic):
    line, files = "register 50.0%.nrrd 0.0%.nrrd --method rigid", ("50.0%.nrrd", "0.0%.nrrd")
    lungdir(*f"{line} --fixed-contours drawn.seg.nrrd --focus GTV -o".split(), doors.output / "cli")
    nodes, options = list(map(doors.node, files)), {"fixedContours": doors.node("drawn.seg.nrrd"), "outputs": ()}
    result, point = logic.register(*nodes, method="rigid", focus="GTV", **options), np.array([[-70.0, 20, -15]])
    assert_allclose(result.fixed_to_moving(point), LungDIRLib.load(doors.output / "cli").map_points(point), atol=0.01)
    assert (
        result.guidance == "Guided by hand: a rigid match on GTV"
        and abs(result.fixed_to_moving(point) - point).max() > 3
    )


def test_reirradiation(doors, logic):
    (limits := doors.output / "limits.csv").write_text("structure,metric,limit\nGTV,D0.03cc,50 Gy\nNode,mean,900 Gy\n")
    line = "accumulate --dose dose.nrrd --result right --from moving --fractions 5"
    line += " --recovery 0.5 --expected-error 2 --date 2020"
    summary = doors.command(
        f"{line} --contours drawn.seg.nrrd --constraints {limits} --new-fractions 5", "cli/summary.json"
    )
    entry = DoseEntry("dose.nrrd", "right", "moving", 5, recovery=0.5, expected_error=2, date="2020")
    python = LungDIRLib.sum_doses([entry], contours="drawn.seg.nrrd", constraints=limits, new_fractions=5)
    nodes = replace(entry, dose=doors.node("dose.nrrd"), result=doors.node("right"))
    options = {"contours": doors.node("drawn.seg.nrrd"), "constraints": limits, "newFractions": 5}
    script = logic.accumulate([nodes], reportFolder=doors.output, **options)
    assert_same(summary["constraints"], python.constraints, script.constraints, leaving_out=["new_course", "notes"])
    assert column(script.constraints_table, "outcome") == [row["outcome"] for row in python.constraints]
    assert "with recovery" in script.dose.GetName() and script.scan is doors.node("50.0%.nrrd")
    assert np.linalg.norm(row_places(script.constraints_table)[1] - (60, 0, 20)) < 8
    assert "D0.03cc" in script.page.read_text("utf-8") and script.page.with_name("constraints.csv").exists()


def test_warp_dose_and_dvh(doors, logic):
    doors.command("propagate wrong dose.nrrd --as dose --from moving --allow-failed", "out.nrrd.json", "out.nrrd")
    options = {"structures": ["GTV + Node"], "metrics": ["V60Gy:cc"]}
    table = doors.command(
        f"dvh {doors.output / 'out.nrrd'} drawn.seg.nrrd --structure GTV+Node --metric V60Gy:cc", "cli/dvh.json"
    )["dvh"]
    warped = LungDIRLib.warp_dose("wrong", sitk.ReadImage("dose.nrrd"), side="moving", allow_failed=True)
    node = logic.warpDose(doors.node("wrong"), doors.node("dose.nrrd"), side="moving", allowFailed=True)
    python, script = (
        LungDIRLib.dose_volume_histograms(warped, "drawn.seg.nrrd", **options),
        logic.dvh(node, doors.node("drawn.seg.nrrd"), **options),
    )
    assert_same(table, python.table, script.rows, leaving_out=["name"])
    assert table[0]["mean_gy"] and "has no dose" in table[2]["flags"] and FAILED_FLAG in table[0]["notes"]
    doors.refuse(
        ("no phases of one 4D CT",),
        "propagate right dose.nrrd --as dose --from fixed --energy",
        lambda: LungDIRLib.warp_dose("right", "dose.nrrd", side="fixed", energy=True),
        lambda: logic.warpDose(doors.node("right"), doors.node("dose.nrrd"), side="fixed", energy=True),
    )
    doors.refuse(
        ("no DVH figure",),
        "dvh dose.nrrd drawn.seg.nrrd --metric Dmax",
        lambda: LungDIRLib.dose_volume_histograms("dose.nrrd", "drawn.seg.nrrd", metrics="Dmax"),
        lambda: logic.dvh(doors.node("dose.nrrd"), doors.node("drawn.seg.nrrd"), metrics="Dmax"),
    )


def test_accumulate(doors, logic):
    line = "accumulate --dose dose.nrrd --result right --from moving"
    summary = doors.command(
        f"{line} --fractions 5 --delivered 3 --contours drawn.seg.nrrd --alpha-beta GTV=10 --alpha-beta 2",
        "cli/summary.json",
    )
    entry = DoseEntry("dose.nrrd", LungDIRLib.load("right"), "moving", 5, 3)
    python = LungDIRLib.sum_doses([entry], contours="drawn.seg.nrrd", alpha_beta={"GTV": 10, "": 2})
    nodes = replace(entry, dose=doors.node("dose.nrrd"), result=doors.node("right"))
    script = logic.accumulate([nodes], contours=doors.node("drawn.seg.nrrd"), alphaBeta=["GTV=10", "2"])
    assert_same(summary["dvh"], python.dvh.table, script.dvh.rows)
    assert_same(summary["table"], python.table, script.rows, leaving_out=["dose", "from"])
    assert summary["dvh"][0]["unit"] == "Gy (EQD2)" and summary["table"][0]["factor"] == 0.6
    doors.refuse(
        ("Say how many were planned", "--fractions", "fractions=", "fractions="),
        f"{line} --delivered 3",
        lambda: LungDIRLib.sum_doses([replace(entry, fractions=None)]),
        lambda: logic.accumulate([replace(nodes, fractions=None)]),
    )


def test_adapt(doors, logic):
    record = doors.command("adapt right --from fixed --contours drawn.seg.nrrd", "cli/adaptive.json")
    python = LungDIRLib.adaptive_ct("right", side="fixed", contours="drawn.seg.nrrd")
    script = logic.adaptiveCt(doors.node("right"), side="fixed", contours=doors.node("drawn.seg.nrrd"))
    assert_same(record["table"], python.table, script.rows)
    assert [python.not_seen.volume_ml, script.not_seen_ml] == pytest.approx([record["not_seen_ml"]] * 2, rel=1e-4)
    for array in (python.ct.array, slicer.util.arrayFromVolume(script.ct).T):
        assert np.abs(array - read_volume(doors.output / "cli/adaptive.nrrd").array).max() <= 1
    doors.refuse(
        NO_SIDE, "adapt right", lambda: LungDIRLib.adaptive_ct("right"), lambda: logic.adaptiveCt(doors.node("right"))
    )


def test_export(doors, logic):
    record = doors.command("export wrong --allow-failed", "cli/export.json")
    LungDIRLib.export_dicom(LungDIRLib.load("wrong"), doors.output / "python", allow_failed=True)
    script = logic.exportRegistration(doors.node("wrong"), doors.output, allowFailed=True).folder
    for other in (doors.output / "python", script):
        theirs = json.loads((other / "export.json").read_text())
        assert [theirs[key] for key in ("override", "findings")] == [record["override"], record["findings"]]
        ours, twin = (pydicom.dcmread(each / "REG.dcm") for each in (doors.output / "cli", other))
        assert "FAILED" in twin.ContentDescription and twin.FrameOfReferenceUID == ours.FrameOfReferenceUID
        assert np.abs(read_volume(other / "warped").array - read_volume(doors.output / "cli/warped").array).max() <= 1
    doors.refuse(
        FAILED,
        "export wrong",
        lambda: LungDIRLib.export_dicom("wrong", doors.output / "refused"),
        lambda: logic.exportRegistration(doors.node("wrong"), doors.output / "refused"),
    )


def test_report(doors, logic):
    line, files = "report 50.0%.nrrd today.nrrd right.tfm", ("50.0%.nrrd", "today.nrrd")
    summary = doors.command(f"{line} --fixed-contours drawn.seg.nrrd", "cli/summary.json")
    python = LungDIRLib.review(*files, sitk.TranslationTransform(3, SHIFT), fixed_contours="drawn.seg.nrrd").summary
    nodes = dict(zip(("fixedNode", "movingNode"), map(doors.node, files), strict=True))
    transform = add_transform(doors.scene, rigid_matrix((0, 0, 0), SHIFT))
    script = logic.report(transform, doors.output, fixedContours=doors.node("drawn.seg.nrrd"), **nodes).summary
    assert_same(*(each["report"]["tests"] for each in (summary, python, script)))
    assert summary.keys() - {"format", "format_version", "files", "checksums"} == python.keys() == script.keys()
    doors.refuse(
        ("Unknown tolerance 'dise'",),
        f"{line} --tolerance dise=1",
        lambda: LungDIRLib.review(*files, "right.tfm", tolerances={"dise": 1}),
        lambda: logic.report(transform, doors.output, tolerances={"dise": 1}, **nodes),
    )


def test_4d_and_its_itv_and_dose(doors, logic):
    line, files = "4d 0.0%.nrrd 50.0%.nrrd --contours drawn.seg.nrrd --reference 50", ["0.0%.nrrd", "50.0%.nrrd"]
    nodes, drawn = list(map(doors.node, files)), doors.node("drawn.seg.nrrd")

    def python(**options):
        return LungDIRLib.register_4d(
            files, doors.output / "python", contours="drawn.seg.nrrd", reference=50, **options
        )

    def script(**options):
        return logic.register4D(nodes, contours=drawn, reference="50", **options)

    words = "a rigid match does not follow the breath", "--method", "method=", "method="
    doors.refuse(words, f"{line} --method rigid", lambda: python(method="rigid"), lambda: script(method="rigid"))
    summary = doors.command(f"{line} --target Node", "cli/summary.json")
    again, cycle = python(targets="Node"), script(targets=["Node"])
    assert_same(summary["amplitudes"], again["amplitudes"], cycle.record["amplitudes"])
    flagged = [
        dict(zip(("name", "flags"), row, strict=True))
        for row in zip(column(cycle.flag_table, "name"), column(cycle.flag_table, "flags"), strict=True)
    ]
    assert_same(summary["flagged_contours"], again["flagged_contours"], flagged)
    assert "Couch" in [row["name"] for row in flagged] and summary["amplitudes"][0]["amplitude_mm"] > 1

    # The target that was followed is rebuilt, and not the GTV.
    rebuilt = doors.command(f"itv {doors.output / 'cli'} --phases 0 50", "itv.seg.nrrd.json", "itv.seg.nrrd")["itvs"]
    assert_same(
        rebuilt, LungDIRLib.rebuild_itv(doors.output / "python", doors.output / "b.seg.nrrd", phases=[0, 50])["itvs"]
    )
    node = logic.rebuildItv(cycle, phases=["0", "50"])
    (identifier,) = node.GetSegmentation().GetSegmentIDs()
    assert [node.GetSegmentation().GetSegment(identifier).GetName()] == [row["name"] for row in rebuilt] == ["ITV Node"]
    voxels = slicer.util.arrayFromSegmentBinaryLabelmap(node, identifier, cycle.reference).sum()
    assert voxels * PHANTOM.grid.voxel_ml == pytest.approx(rebuilt[0]["volume_ml"])
    doors.refuse(
        ("30: there is no such phase. There are: 0.0%, 50.0%.",),
        f"itv {doors.output / 'cli'} --phases 30",
        lambda: LungDIRLib.rebuild_itv(doors.output / "python", doors.output / "refused.seg.nrrd", phases=[30]),
        lambda: logic.rebuildItv(cycle, phases=["30"]),
    )

    total = doors.command(
        f"accumulate --dose dose.nrrd --result {doors.output / 'cli'} --weights 0.7 0.3 --contours drawn.seg.nrrd",
        "sum/summary.json",
        "sum",
    )
    in_scene = logic.accumulate([DoseEntry(doors.node("dose.nrrd"), cycle, weights=[0.7, 0.3])], contours=drawn)
    assert_same(total["dvh"], in_scene.dvh.rows)

    record, maps = (
        doors.command(f"ventilation {doors.output / 'cli'}", "v/ventilation.json", "v"),
        logic.ventilation(cycle),
    )
    assert maps.rows[0]["total_ml"] == pytest.approx(record["jacobian_total_ml"], rel=0.01)
    assert maps.exhale.GetName().endswith("exhale phase 50.0%")

    # Data under a phase's transform is refused once the phases have changed.
    put_under(proxy_of(cycle.transforms), dose := doors.node("dose.nrrd"))
    assert logic.dvh(dose, drawn).rows
    frames_of(cycle.phases)["0.0%"].SetOrigin(0, 0, 0)
    with pytest.raises(InputError, match=r"dose: it lies under .*, a failed or stale result"):
        logic.dvh(dose, drawn)


def test_ventilation(doors, logic):
    result = LungDIRLib.register("0.0%.nrrd", "50.0%.nrrd", method="mjcnn")
    result.save(doors.output / "result")
    record = doors.command(f"ventilation {doors.output / 'result'} --allow-failed", "cli/ventilation.json")
    python = LungDIRLib.ventilation(result, doors.output / "python", allow_failed=True)
    nodes = logic.register(doors.node("0.0%.nrrd"), doors.node("50.0%.nrrd"), method="mjcnn", outputs=["inverse"])
    for row, by in zip(logic.ventilation(nodes, allowFailed=True).rows, ("jacobian", "hu"), strict=True):
        for key in ("total_ml", "left_percent"):
            assert [row[key], python[f"{by}_{key}"]] == pytest.approx([record[f"{by}_{key}"]] * 2, rel=1e-3)
    assert record["exhale"] == "moving" and record["jacobian_total_ml"] > 100
    doors.refuse(
        ("no breath to measure",),
        "ventilation right",
        lambda: LungDIRLib.ventilation("right", doors.output / "refused"),
        lambda: logic.ventilation(doors.node("right")),
    )
