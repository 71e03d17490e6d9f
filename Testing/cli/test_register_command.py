import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import bump_transform, distances, through_itk

import LungDIRLib
from LungDIRLib.cli.main import main
from LungDIRLib.io.itk import transform_to_itk, volume_to_itk
from LungDIRLib.workflows.register import RegistrationRun


def lungdir(*arguments):
    return main([str(argument) for argument in arguments])


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run = subprocess.run([sys.executable, "-m", "LungDIRLib", "demo", "-o", folder], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Passed" in run.stdout and "Matching the lungs" in run.stderr
    return folder


def test_the_demo_reports_a_small_error(demo):
    summary = summary_of(demo)
    assert summary["format_version"] == 2 and summary["verdict"]["passed"]
    assert summary["tre"]["mean_mm"] < 0.5 < 5 < summary["tre"]["before"]["mean_mm"]


def test_the_demo_is_a_result_that_other_commands_take(demo, tmp_path):
    assert lungdir("ventilation", demo, "-o", tmp_path) == 0
    assert json.loads((tmp_path / "ventilation.json").read_text())["exhale"] == "fixed"


def test_the_outputs_agree_with_each_other_in_itk(demo):
    fixed, moving = (sitk.ReadImage(demo / f"phantom-{phase}.nrrd") for phase in ("exhale", "inhale"))
    transform, inverse = (sitk.ReadTransform(demo / name) for name in ("transform.h5", "inverse.h5"))
    resampled = sitk.Resample(moving, fixed, transform, defaultPixelValue=-1000)
    assert np.percentile(np.abs(sitk.GetArrayFromImage(resampled - sitk.ReadImage(demo / "warped.nrrd"))), 99.99) <= 1
    assert sitk.ReadImage(demo / "jacobian.nrrd").GetSize() == fixed.GetSize()
    table = np.genfromtxt(demo / "tre.csv", delimiter=",", names=True)
    start, end = (np.column_stack([table[f"{side}_{axis}_mm"] for axis in "xyz"]) for side in ("fixed", "moving"))
    assert distances(through_itk(transform, start), end) == pytest.approx(table["after_mm"], abs=0.01)
    assert distances(through_itk(inverse, through_itk(transform, start)), start).mean() < 0.1


def test_landmarks_measure_without_steering_and_their_labels_stay_text(scan_files, registration, tmp_path):
    points = tmp_path / "points.csv"
    points.write_text('label,x,y,z\n"=1+1, ü",-70,0,-30\n', encoding="utf-8")
    options = "--fixed-landmarks", points, "--moving-landmarks", points, "--device", "cpu"
    assert lungdir("register", *scan_files, "-o", tmp_path, *options) == 0
    [row] = csv.DictReader((tmp_path / "tre.csv").read_text(encoding="utf-8-sig").splitlines())
    moved = distances(registration.fixed_to_moving.map_points([-70, 0, -30]), [-70, 0, -30])
    assert row["label"] == "'=1+1, ü" and float(row["after_mm"]) == pytest.approx(moved, abs=0.05)
    assert lungdir("register", *scan_files, "-o", tmp_path, "--method", "rigid") == 0
    assert points.exists() and not (tmp_path / "tre.csv").exists()


@pytest.mark.parametrize("fault", ["other patient", "wrong initial", "spoiled field"])
def test_a_failed_verdict_is_written_and_exits_with_3(fault, phantom, scans, scan_files, tmp_path, capsys):
    arguments = [*scan_files, "--initial", tmp_path / "initial.h5"]
    if fault == "other patient":
        arguments = [scan_files[0], tmp_path / "other.mha"]
        sitk.WriteImage(volume_to_itk(replace(phantom, seed=1).inhale()), arguments[1])
    elif fault == "wrong initial":
        sitk.WriteTransform(sitk.TranslationTransform(3, (0, 0, 60)), tmp_path / "initial.h5")
    else:
        sitk.WriteTransform(transform_to_itk(bump_transform(scans[0].grid, 0, 15)), tmp_path / "initial.h5")
        arguments += ["--method", "rigid"]
    assert lungdir("register", *arguments, "-o", tmp_path / "out") == 3
    assert "FAILED" in capsys.readouterr().out
    assert summary_of(tmp_path / "out")["verdict"]["failures"]


def changed(image, change):
    result = sitk.GetImageFromArray(change(sitk.GetArrayFromImage(image)))
    result.CopyInformation(image)
    return result


def moved_away(image):
    image.SetOrigin((0, 0, 2000))
    return image


BAD_IMAGES = {
    "2D": lambda image: image[:, :, 50],
    "4D": lambda image: sitk.JoinSeries([image, image]),
    "empty": lambda image: image * 0,
    "NaN": lambda image: changed(image, lambda hu: np.where(hu > 500, np.nan, hu).astype(np.float32)),
    "offset of 1000 or 1024": lambda image: image + 1024,
    "not the Hounsfield units": lambda image: sitk.RescaleIntensity(image, 0, 255),
    "no lungs": lambda image: image[:, :, :10],
    "do not overlap": moved_away,
}


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
@pytest.mark.parametrize("cause", [*BAD_IMAGES, "cannot be read", "no such file"])
def test_bad_input_exits_with_2_and_one_message(cause, suffix, scans, scan_files, tmp_path, capsys):
    bad = tmp_path / f"bad{suffix}"
    if cause in BAD_IMAGES:
        sitk.WriteImage(BAD_IMAGES[cause](volume_to_itk(scans[1])), bad)
    elif cause == "cannot be read":
        bad.write_text("no image")
    assert lungdir("register", scan_files[0], bad, "-o", tmp_path / "out", "--initial", "none") == 2
    [message] = [line for line in capsys.readouterr().err.splitlines() if "% " not in line[:6]]
    assert str(bad) in message and cause in message.replace(str(bad), "")
    assert not (tmp_path / "out").exists()


def test_neither_an_input_nor_a_strangers_file_is_overwritten(demo, scan_files, tmp_path, capsys):
    assert lungdir("register", scan_files[0], demo / "warped.nrrd", "-o", demo) == 2
    assert "this input would be overwritten" in capsys.readouterr().err
    shutil.copy(scan_files[0], tmp_path / "jacobian.nrrd")
    assert lungdir("register", *scan_files, "-o", tmp_path) == 2
    assert (tmp_path / "jacobian.nrrd").read_bytes() == scan_files[0].read_bytes()


def test_python_takes_images_and_points(phantom, scans):
    points = phantom.landmarks()["vessel"]
    images, truth = map(volume_to_itk, scans), phantom.exhale_to_inhale(points)
    result = LungDIRLib.register(*images, fixed_landmarks=points, moving_landmarks=truth)
    error = distances(through_itk(result.transform, points), truth).mean()
    assert error < 0.4 and result.summary["tre"]["mean_mm"] == pytest.approx(error, abs=1e-4)
    assert result.warped.GetSize() == result.jacobian.GetSize() == scans[0].grid.shape


def test_importing_the_package_and_the_command_loads_nothing_heavy():
    code = "import sys, LungDIRLib.cli.main; sys.exit(bool({'torch', 'SimpleITK'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
def test_a_stored_offset_is_subtracted_from_the_scan_that_has_it(kind, scans, scan_files, tmp_path, capsys):
    stored = tmp_path / "stored.nrrd"
    sitk.WriteImage(volume_to_itk(replace(scans[1], array=(scans[1].array + 1024).astype(kind))), stored)
    arguments = "register", scan_files[0], stored, "-o", tmp_path / "out", "--method", "rigid", "--initial", "none"
    for options, cause in (((), "--hu-offset"), (("--hu-offset", 1024), "--moving-hu-offset")):
        assert lungdir(*arguments, *options) == 2
        assert cause in capsys.readouterr().err
    assert lungdir(*arguments, "--moving-hu-offset", 1024) == 0
    warped = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out" / "warped.nrrd"))
    assert np.abs(warped.T - scans[1].array).max() < 0.1
    assert summary_of(tmp_path / "out")["settings"]["moving_hu_offset"] == 1024


def test_a_spread_is_written_and_not_called_an_error(registration, tmp_path):
    spread = replace(registration.fixed, array=np.full(registration.fixed.grid.shape, 0.5, np.float32))
    result = LungDIRLib.Result(RegistrationRun(replace(registration, spread=spread), None, {}))
    result.save(tmp_path)
    image = sitk.ReadImage(tmp_path / "spread.nrrd")
    assert image[3, 4, 5] == result.spread[3, 4, 5] == 0.5 and "not an error" in image.GetMetaData("LungDIR_content")
    assert result.error is None and not (tmp_path / "error.nrrd").exists()
