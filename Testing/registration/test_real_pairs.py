import zipfile

import numpy as np
import pytest
from benchmarks.cases import Case

import LungDIRLib

BREATHING = {"vessel": 0.4, "subpleural": 0.8, "soft": 1.0, "bone": 0.4}


def errors_of_sound_result(case):
    result = LungDIRLib.register(*case.paths(), **case.given_masks())
    folded_lung, folded_tissue, round_trip = case.soundness(result.transform, result.inverse)
    assert result.verdict.passed, result.verdict
    assert case.given_masks() or not (result.summary["coarse_search"] or result.findings), result.verdict
    assert folded_lung == 0 and folded_tissue <= 0.1 and round_trip <= 0.1
    assert 24 * np.prod(result.registration.fixed_to_moving.grid.shape) < 63.9e6
    return case.errors(result.transform)


@pytest.mark.parametrize(
    ("name", "swapped", "limits"),
    [
        ("popi-10-60", False, {"expert": 1.45}),
        ("conebeam", False, {"vessel": 0.7, "subpleural": 1.2, "bone": 1.2}),
        *(
            (f"breathing-{size}", swapped, BREATHING)
            for size in ("small", "medium", "large")
            for swapped in (False, True)
        ),
    ],
)
def test_known_answers_are_met(name, swapped, limits, data):
    errors = errors_of_sound_result(Case(data / "cases" / name, swapped))
    assert all(errors[group] <= limit for group, limit in limits.items()), errors


@pytest.mark.parametrize("method", ["mjcnn", "gdl-fire"])
def test_no_network_moves_the_bones(method, data):
    case = Case(data / "cases" / "breathing-medium")
    assert case.errors(LungDIRLib.register(*case.paths(), method=method).transform)["bone"] < 0.4


@pytest.mark.slow
def test_deep_breaths_of_real_vessel_trees_are_followed(data):
    cases = [Case(data / "cases" / f"trees-{number}") for number in ("094", "097", "114")]
    assert np.mean([errors_of_sound_result(case)["expert"] for case in cases]) <= 2.4


@pytest.mark.parametrize(("fixed", "moving"), [("cbct/a", "cbct/b"), ("tumour-4d/phase00", "tumour-4d/phase50")])
def test_streaky_and_cropped_real_pairs_pass(fixed, moving, data):
    assert LungDIRLib.register(data / f"{fixed}.nii.gz", data / f"{moving}.nii.gz").verdict.passed


def test_two_real_patients_fail(data):
    result = LungDIRLib.register(*sorted((data / "anatomy").iterdir())[6:8])
    assert "lung_match" in [check.name for check in result.verdict.failures]


def test_a_planning_folder_with_its_plan_and_dose_registers_to_itself(data, tmp_path):
    zipfile.ZipFile(data / "dicom" / "lung1-003.zip").extractall(tmp_path)
    result = LungDIRLib.register(tmp_path, tmp_path)
    fixed = result.summary["fixed"]
    assert result.verdict.passed and np.abs(result.registration.fixed_to_moving.displacement).max() < 0.05
    assert len(fixed["dicom"]["SOPInstanceUIDs"]) == fixed["grid"]["size"][2]
