"""The tutorials' commands run as printed, and do what their text says. The answers are the simulator's."""

import csv
import json

import numpy as np
import pydicom
import pytest
from docs.tutorials import run_tutorial
from doses import lungdir
from rt import dicom_errors

import LungDIRLib
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.tools import tutorials
from LungDIRLib.tools.simulation.patient import Visit
from LungDIRLib.tools.simulation.phantom import Phantom

SMALL = Phantom(spacing_mm=(3.5, 3.5, 4.5))


@pytest.fixture(autouse=True)
def small_patient(monkeypatch):
    monkeypatch.setattr(tutorials, "PHANTOM", SMALL)
    monkeypatch.setattr(tutorials, "PHASES", {percent: tutorials.PHASES[percent] for percent in (0, 40, 50, 60)})


def rows(path, key):
    with path.open(encoding="utf-8-sig") as file:
        return {row[key]: row for row in csv.DictReader(file)}


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_contours_reach_the_cone_beam_ct(tmp_path):
    run_tutorial("cbct", tmp_path)
    table = rows(tmp_path / "on-cbct.dcm.csv", "name")
    assert table["GTV"]["flags"] == ""
    assert min(float(table[name]["dice"]) for name in ("GTV", "Heart")) > 0.9
    assert float(table["GTV"]["shift_from_bone_mm"]) > 3
    assert "cut off" in table["Spinal cord"]["flags"]
    assert {"CT", "RTSTRUCT.dcm", "adaptive.png"} <= {path.name for path in (tmp_path / "adaptive").iterdir()}


def test_the_itv_holds_the_breath_and_gating_shrinks_it(tmp_path):
    run_tutorial("4d", tmp_path)
    at_inhale = np.array([SMALL.tumour_centre_mm])
    amplitude = np.linalg.norm(Visit(SMALL, 1).from_inhale(at_inhale) - at_inhale)
    assert summary(tmp_path / "cycle")["amplitudes"][0]["amplitude_mm"] == pytest.approx(amplitude, abs=0.5)
    drawn = [LungDIRLib.read_contours(tmp_path / name) for name in ("gated-itv.dcm", "cycle/itv.dcm")]
    gated, whole = (each.on(None).structures[0].volume_ml for each in drawn)
    radius = SMALL.tumour_radius_mm
    assert whole == pytest.approx(np.pi * radius**2 * (4 / 3 * radius + amplitude) / 1000, rel=0.1)
    assert gated < 0.75 * whole


def test_one_marker_corrects_the_scar_before_the_courses_are_summed(tmp_path):
    run_tutorial("reirradiation", tmp_path)
    automatic, corrected = (LungDIRLib.load(tmp_path / name) for name in ("automatic", "corrected"))
    new, earlier = (read_landmarks(tmp_path / "demo" / name / "marker.csv").points for name in ("new", "earlier"))
    assert any(finding.touches(new).all() for finding in automatic.findings)
    assert automatic.summary["tre"]["mean_mm"] > 5 > 4 > corrected.summary["tre"]["mean_mm"]
    assert np.linalg.norm(corrected.map_points(new) - earlier) < 0.5
    constraints = rows(tmp_path / "sum" / "constraints.csv", "structure")
    assert [(row["new_fractions"], "EQD2" in row["dose_unit"]) for row in constraints.values()] == [("5", True)] * 3
    assert "2023" in (tmp_path / "sum" / "report.html").read_text(encoding="utf-8")

    for name in ("CT/CT0001.dcm", "RS.dcm", "RP.dcm", "RD.dcm"):
        assert pydicom.dcmread(path := tmp_path / "demo" / "new" / name).SeriesDescription.startswith("Simulated")
        assert dicom_errors(path) == []


def test_a_tutorials_data_comes_without_a_report(tmp_path, capsys):
    assert lungdir("demo", "cbct", "--report", "-o", tmp_path / "demo") == 2
    assert "registers nothing" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
