"""Findings through the commands and their files."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from doses import SCAN_GRID, dose_of, lungdir
from helpers import ball, distances, painted
from rt import finding_at, known_result, sphere

import LungDIRLib
from LungDIRLib import InputError
from LungDIRLib.core import ImageInfo, Volume, rigid_matrix
from LungDIRLib.io.contours import write_contours
from LungDIRLib.io.doses import coverage_path, open_dose
from LungDIRLib.io.images import read_volume, write_volume
from LungDIRLib.io.results import open_result
from LungDIRLib.quality.verdict import Check
from LungDIRLib.registration.series import SeriesRegistrar
from LungDIRLib.tools.cohorts.rows import Task, run_row
from LungDIRLib.tools.simulation.faults import with_bump
from LungDIRLib.workflows import register as workflow

PLACE, SHIFT = np.array([10.0, 0, -10]), np.array([-24.0, 0, 20])
MESSAGE = "a <b>mass</b> grew"
GREW = finding_at(PLACE, 8, MESSAGE, "lesion_size_changed", fixed_volume_ml=2.0, moving_volume_ml=np.float32(1))
FLAG = f"lies in a finding: {MESSAGE}"


def with_findings(registration, *findings, **fields):
    return replace(registration, verdict=replace(registration.verdict, findings=findings, **fields))


def flagged(rows):
    return [row["name"] for row in rows if FLAG in row["flags"]]


@pytest.fixture
def result(tmp_path):
    """With a contour at the finding's place in each scan, and a dose."""
    for seed, side in enumerate(("fixed", "moving")):
        hu = np.random.default_rng(seed).integers(-1000, 500, SCAN_GRID.shape).astype(np.int16)
        write_volume(tmp_path / f"{side}.nrrd", Volume(hu, SCAN_GRID))
    scans = [read_volume(tmp_path / f"{side}.nrrd") for side in ("fixed", "moving")]
    drawn = [sphere(SCAN_GRID, PLACE, 4, "fixed"), sphere(SCAN_GRID, PLACE + SHIFT, 4, "moving", number=2)]
    write_contours(tmp_path / "in.seg.nrrd", drawn, ImageInfo.of(scans[0]))
    write_volume(tmp_path / "dose.nrrd", dose_of(2).volume)
    return known_result(tmp_path / "result", *scans, rigid_matrix((0, 0, 0), SHIFT), findings=[GREW])


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_contours_points_and_the_adaptive_ct_are_flagged(result, tmp_path, side, capsys):
    assert lungdir("propagate", result, tmp_path / "in.seg.nrrd", "--from", side, "-o", tmp_path / "out.nrrd") == 0
    assert flagged(csv.DictReader((tmp_path / "out.nrrd.csv").open())) == [side]
    assert f"Finding: {MESSAGE}, at LPS (10, 0, -10) mm" in capsys.readouterr().out
    (tmp_path / "in.csv").write_text("label,x,y,z\nfixed,10,0,-10\nmoving,-14,0,10\n")
    assert flagged(LungDIRLib.propagate(result, tmp_path / "in.csv", tmp_path / "out.csv", side=side)["table"]) == [
        side
    ]
    adapted = LungDIRLib.adapt(result, tmp_path / "adapted", side=side, contours=tmp_path / "in.seg.nrrd")
    assert (tmp_path / "adapted/adaptive.png").read_bytes().startswith(b"\x89PNG")
    assert flagged(adapted["table"]) == [side] and adapted["findings"] == [GREW.summary()]


@pytest.mark.parametrize(("side", "to", "name"), [("fixed", "moving", "out.dcm"), ("moving", "fixed", "out.nrrd")])
def test_a_later_dvh_of_a_warped_or_summed_dose_is_flagged(result, tmp_path, side, to, name):
    dose, contours = tmp_path / "dose.nrrd", tmp_path / "in.seg.nrrd"
    LungDIRLib.propagate(result, dose, tmp_path / name, side=side, kind="dose")
    assert flagged(LungDIRLib.dvh(tmp_path / name, contours, tmp_path / "dvh")["dvh"]) == [to]
    options = "--result", result, "--from", side, "--contours", contours
    assert lungdir("accumulate", "--dose", dose, *options, "-o", tmp_path / "sum") == 0
    assert flagged(csv.DictReader((tmp_path / "sum/dvh.csv").open())) == [to]
    assert flagged(LungDIRLib.dvh(tmp_path / "sum/dose.nrrd", contours, tmp_path / "later")["dvh"]) == [to]
    if name.endswith(".dcm"):
        coverage_path(tmp_path / name).unlink()
        assert "a registration has findings" in open_dose(tmp_path / name).notes


def test_a_large_ragged_region_survives_in_a_doses_header(result, tmp_path):
    ragged = replace(GREW, region=Volume(np.random.default_rng(0).random(SCAN_GRID.shape) < 0.5, SCAN_GRID))
    known_result(result, *(read_volume(tmp_path / f"{side}.nrrd") for side in ("fixed", "moving")), findings=[ragged])
    LungDIRLib.propagate(result, tmp_path / "dose.nrrd", tmp_path / "out.nrrd", side="moving", kind="dose")
    (kept,) = open_dose(tmp_path / "out.nrrd").findings
    assert (kept.region.array == ragged.region.array).all() and kept.region.grid.same_as(SCAN_GRID)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: None, "their regions cannot be read"),
        (lambda stored: stored | {"findings": []}, "does not hold the findings"),
        (lambda stored: stored | {"format_version": 2}, "A later LungDIR"),
        (lambda stored: stored | {"findings": [{"kind": "x"}]}, "cannot be read"),
    ],
)
def test_a_result_that_has_lost_its_regions_is_refused(result, damage, message):
    path = result / "findings.json"
    damaged = damage(json.loads(path.read_text()))
    path.unlink() if damaged is None else path.write_text(json.dumps(damaged))
    with pytest.raises(InputError, match=message):
        open_result(result)


def test_register_and_batch_print_and_store_findings(registration, scan_files, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(workflow, "register_volumes", lambda *_, **__: with_findings(registration, GREW))
    assert lungdir("register", *scan_files, "-o", tmp_path / "out") == 0
    assert f"Finding: {MESSAGE}, at LPS (10, 0, -10) mm" in capsys.readouterr().out
    (listed,) = json.loads((tmp_path / "out/summary.json").read_text())["findings"]
    assert listed == {
        "kind": "lesion_size_changed",
        "message": MESSAGE,
        "centre_mm": [10, 0, -10],
        "volume_ml": pytest.approx(2.14, abs=0.05),
        "figures": {"fixed_volume_ml": 2, "moving_volume_ml": 1},
    }
    assert (open_result(tmp_path / "out").findings[0].points == GREW.points).all()
    assert LungDIRLib.register(*scan_files).findings == (GREW,)
    scans = "--fixed-image", scan_files[0], "--moving-image", scan_files[1]
    for command in ("export", "ventilation"):
        assert lungdir(command, tmp_path / "out", *scans, "-o", tmp_path / command) == 0
        assert f"Finding: {MESSAGE}" in capsys.readouterr().out

    (tmp_path / ".locks").mkdir()
    outcome = run_row(Task(tmp_path / "row", dict(zip(("fixed", "moving"), scan_files, strict=True))))
    assert (outcome.status, outcome.figures["findings"]) == ("passed", 1) and MESSAGE in outcome.message

    monkeypatch.setattr(workflow, "register_volumes", lambda *_, **__: with_findings(registration))
    assert lungdir("register", *scan_files, "-o", tmp_path / "out") == 0
    assert not (tmp_path / "out/findings.json").exists() and open_result(tmp_path / "out").findings == ()


def test_alarms_become_findings_and_a_report_keeps_both(registration, scan_files, tmp_path, monkeypatch, capsys):
    fault = np.array([-70, 10, 30])
    spoilt = replace(registration, fixed_to_moving=with_bump(registration.fixed_to_moving, fault, (3, 0, 4), 10))
    monkeypatch.setattr(workflow, "register_volumes", lambda *_, **__: with_findings(spoilt, GREW))
    result = LungDIRLib.register(*scan_files, error_map=True)
    grew, alarm = result.findings
    assert grew is GREW and alarm.touches(fault[None]) and alarm.volume_ml == result.error_map.alarms[0].volume_ml
    assert alarm.kind == "registrations_disagree" and "right" in alarm.message
    assert result.summary["error_map"]["alarms"][0].keys() == {"centre_mm", "volume_ml", "mean_mm", "max_mm", "signs"}
    result.save(tmp_path / "result")

    write_contours(tmp_path / "gtv.seg.nrrd", [sphere(spoilt.fixed.grid, PLACE, 4)], ImageInfo.of(spoilt.fixed))
    options = "--fixed-contours", tmp_path / "gtv.seg.nrrd", "-o", tmp_path / "review"
    lungdir("report", *scan_files, tmp_path / "result", *options)
    summary, page = json.loads((tmp_path / "review/summary.json").read_text()), tmp_path / "review/report.html"
    assert summary["findings"][:2] == result.summary["findings"] and MESSAGE in capsys.readouterr().out
    assert [each["kind"] for each in summary["findings"]].count("registrations_disagree") == 1
    assert FLAG in summary["report"]["structures"][-1]["flags"][0] and not summary["report"]["within_tolerances"]
    assert 0 < page.read_text("utf-8").find("a &lt;b&gt;mass&lt;/b&gt; grew") < page.read_text("utf-8").find("Measures")


def test_nothing_gives_an_all_clear_beside_a_failure(registration, scan_files, tmp_path, monkeypatch, capsys):
    failed = with_findings(registration, checks=(Check("wall_match", 0.1, "The walls differ", at_least=0.45),))
    monkeypatch.setattr(workflow, "register_volumes", lambda *_, **__: failed)
    assert lungdir("register", *scan_files, "--report", "-o", tmp_path) == 3
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["findings"] == summary["error_map"]["alarms"] == [] and summary["report"]["within_tolerances"]
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text("utf-8")):
        assert "FAILED" in text
        assert not any(words in text for words in ("signs of a fault", "Findings", "are within tolerance"))


def test_a_phases_finding_flags_its_trajectory_and_the_itvs_that_hold_it(phantom, tmp_path, monkeypatch, capsys):
    coarse, place, register = replace(phantom, spacing_mm=(4, 4, 5)), (-70, 10, 30), SeriesRegistrar.register

    def doubting(self, phase, progress):
        found = [finding_at(place, 8, MESSAGE)] * phase.name.endswith("b.nrrd")
        return with_findings(register(self, phase, progress), *found)

    monkeypatch.setattr(SeriesRegistrar, "register", doubting)
    for name, share in (("a", 0), ("b", 0.15)):
        write_volume(tmp_path / f"{name}.nrrd", coarse.phase(share))
    drawn = [sphere(coarse.grid, place, 6), sphere(coarse.grid, (70, 10, 30), 6, "GTV2")]
    drawn.append(sphere(coarse.grid, place, 20, "Lobe"))
    write_contours(tmp_path / "in.seg.nrrd", drawn, ImageInfo("", coarse.grid))
    options = "--reference", "a", "--contours", tmp_path / "in.seg.nrrd", "-o", tmp_path / "out"
    assert lungdir("4d", tmp_path / "a.nrrd", tmp_path / "b.nrrd", *options) == 0
    assert f"Phase b. Finding: {MESSAGE}" in capsys.readouterr().out
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [len(phase["findings"]) for phase in summary["phases"]] == [0, 1]
    assert flagged(summary["itvs"]) == ["ITV GTV"] and flagged(summary["flagged_contours"]) == ["GTV", "Lobe"]
    rows = csv.DictReader((tmp_path / "out/trajectory.csv").open())
    assert [(row["target"], row["phase"]) for row in rows if FLAG in row["flags"]] == [("GTV", "b")]
    assert summary["amplitudes"][0]["flags"].startswith("b: 100 % (")
    assert len(open_result(tmp_path / "out/phases/b").findings) == 1

    def rebuilt(*phases):
        return flagged(LungDIRLib.rebuild_itv(tmp_path / "out", tmp_path / "itv.seg.nrrd", phases=phases)["itvs"])

    assert (rebuilt(), rebuilt("a")) == (["ITV GTV"], [])
    for phase in summary["phases"]:  # as release 0.2 wrote it
        del phase["findings"], phase["flags"]
    (tmp_path / "out/summary.json").write_text(json.dumps(summary))
    assert rebuilt() == []


def test_a_tumour_that_shrank_is_found_and_flags_its_contour_and_dose(phantom, scans, tmp_path, capsys):
    here, clear = np.array([70.0, 10, 20]), np.array([-70.0, 10, 60])
    there, grid = phantom.exhale_to_inhale(here[None])[0], scans[0].grid
    for side, scan, lump in zip(("fixed", "moving"), scans, (ball(here, 9), ball(there, 12)), strict=True):
        write_volume(tmp_path / f"{side}.nrrd", painted(scan, lump, 30))
    result = tmp_path / "result"
    assert lungdir("register", tmp_path / "fixed.nrrd", tmp_path / "moving.nrrd", "-o", result) == 0
    findings = json.loads((result / "summary.json").read_text())["findings"]
    (found,) = (each for each in findings if distances(each["centre_mm"], here) < 40)
    assert found["kind"] == "lesion_size_changed" and distances(found["centre_mm"], here) < 2
    assert found["figures"] == pytest.approx({"fixed_volume_ml": 3.05, "moving_volume_ml": 7.24}, rel=0.15)
    assert found["message"] in capsys.readouterr().out

    def touched(rows):
        return [row["name"] for row in rows if found["message"] in row["flags"]]

    for side, centre, radius in (("fixed", here, 9), ("moving", there, 12)):
        drawn, path = [sphere(grid, centre, radius), sphere(grid, clear, 10, "Lung")], tmp_path / f"{side}.seg.nrrd"
        write_contours(path, drawn, ImageInfo("", grid))
        assert touched(LungDIRLib.propagate(result, path, tmp_path / "out.seg.nrrd", side=side)["table"]) == ["GTV"]
    write_volume(tmp_path / "dose.nrrd", dose_of(2, grid.resized(5)).volume)
    LungDIRLib.propagate(result, tmp_path / "dose.nrrd", tmp_path / "warped.nrrd", side="moving", kind="dose")
    rows = LungDIRLib.dvh(tmp_path / "warped.nrrd", tmp_path / "fixed.seg.nrrd", tmp_path / "dvh")["dvh"]
    assert touched(rows) == ["GTV"]
