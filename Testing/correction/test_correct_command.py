"""`lungdir correct`, and what its result folder records."""

import csv
import json

import numpy as np
import pytest
from helpers import distances

import LungDIRLib
from LungDIRLib.cli.main import main
from LungDIRLib.core import InputError

PLACE = np.array([65.0, -15, 20])


def lungdir(*arguments):
    return main([str(argument) for argument in arguments])


def write_points(folder, name, here, there):
    paths = folder / f"{name}-fixed.csv", folder / f"{name}-moving.csv"
    for path, points in zip(paths, (here, there), strict=True):
        np.savetxt(path, np.atleast_2d(points), delimiter=",", header="x,y,z", comments="")
    return paths


@pytest.fixture(scope="module")
def folder(phantom, scan_files, tmp_path_factory):
    """With a result that a first point guided, and its correction by a second. Both are among the landmarks."""
    folder = tmp_path_factory.mktemp("correct")
    here = np.vstack([PLACE, -PLACE, phantom.landmarks(10)["vessel"]])
    there = phantom.exhale_to_inhale(here)
    there[:2] += [0, 0, 3]
    landmarks = write_points(folder, "all", here, there)
    options = "--fixed-landmarks", landmarks[0], "--moving-landmarks", landmarks[1], "--stiffness", 2
    first, second = (write_points(folder, str(index), here[index], there[index]) for index in (0, 1))
    assert lungdir("register", *scan_files, "-o", folder / "first", "--guide-points", *first, *options) == 0
    before = (folder / "first/transform.h5").read_bytes()
    assert lungdir("correct", folder / "first", "-o", folder / "second", "--guide-points", *second) == 0
    assert (folder / "first/transform.h5").read_bytes() == before
    return folder


def test_a_corrected_folder_records_its_guides_and_where_it_came_from(phantom, folder):
    first, second = (LungDIRLib.load(folder / name) for name in ("first", "second"))
    targets = phantom.exhale_to_inhale(np.array([PLACE, -PLACE])) + np.array([0, 0, 3])
    assert distances(second.map_points([PLACE, -PLACE]), targets).max() < 0.3
    assert (first.map_points(PLACE) == second.map_points(PLACE)).all()
    summary = second.summary
    assert len(summary["guides"]["points"]) == 2 and len(summary["corrected_from"]["new_guides"]["points"]) == 1
    assert summary["corrected_from"]["path"] == str(folder / "first") and "corrected_from" not in first.summary
    assert summary["solver"]["stiffness"] == summary["settings"]["stiffness"] == 2
    assert [summary[side] for side in ("fixed", "moving")] == [first.summary[side] for side in ("fixed", "moving")]


def test_landmarks_that_steered_are_labelled_and_left_out(folder):
    with (folder / "second/tre.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["used_as_guide"] for row in rows] == ["yes"] * 2 + ["no"] * 10
    tre = json.loads((folder / "second/summary.json").read_text())["tre"]
    assert tre["count"] == 10
    assert tre["mean_mm"] == pytest.approx(np.mean([float(row["after_mm"]) for row in rows[2:]]), abs=0.002)


def test_a_result_is_not_corrected_over_itself(folder, capsys):
    guides = "--guide-points", folder / "1-fixed.csv", folder / "1-moving.csv"
    assert lungdir("correct", folder / "first", "-o", folder / "first", *guides) == 2
    assert "would be overwritten" in capsys.readouterr().err


def test_a_folder_that_has_lost_its_guides_is_refused(folder, tmp_path):
    LungDIRLib.load(folder / "second").save(tmp_path)
    assert len(LungDIRLib.load(tmp_path).spatial_registration.guides.points) == 2
    (tmp_path / "guides.json").unlink()
    with pytest.raises(InputError, match="follows guides"):
        LungDIRLib.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--method", "rigid", "--stiffness", "2"), "steer a deformable registration (--method auto)"),
        (("--method", "mjcnn", "--no-lesion-search"), "A network alone"),
        (("--focus", "GTV"), "give the fixed scan's contours (--fixed-contours)"),
    ],
)
def test_options_that_would_do_nothing_are_refused(scan_files, tmp_path, capsys, options, words):
    assert lungdir("register", *scan_files, "-o", tmp_path / "out", *options) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()
