from dataclasses import replace

import numpy as np
import pytest
from helpers import distances, voxel_points

from LungDIRLib import InputError
from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Landmarks, Transform, rigid_matrix
from LungDIRLib.fields.inversion import invert
from LungDIRLib.quality.checks import check_transform
from LungDIRLib.quality.landmarks import landmark_errors, pair_landmarks, statistics
from LungDIRLib.quality.pair import Pair
from LungDIRLib.quality.verdict import Check
from LungDIRLib.registration.pipeline import register_volumes


def failures(verdict):
    return {check.name for check in verdict.failures}


@pytest.fixture(scope="module")
def pair(scans, cpu):
    return Pair(*(find_thorax(scan, cpu) for scan in scans))


def spoiled(transform, centre, radius_mm, change):
    points = voxel_points(transform.grid)
    bump = np.exp(-((distances(points, centre) / radius_mm) ** 4))
    extra = np.moveaxis(bump[..., None] * change(points - centre), -1, 0)
    return replace(transform, displacement=(transform.displacement + extra).astype(np.float32))


@pytest.mark.parametrize(
    ("centre", "radius_mm", "change", "check"),
    [
        ((70, 10, 20), 65, lambda offset: [0, 0, 8], "unmatched_lung_percent"),
        ((70, 10, 30), 12, lambda offset: [0, 0, 25], "folded_lung_percent"),
        ((0, 0, -115), 30, lambda offset: [0, 70, 0], "folded_body_percent"),
        ((70, 10, 30), 60, lambda offset: -0.5 * offset, "implausible_lung_percent"),
        ((0, 0, 0), 400, lambda offset: [0, 0, 12], "wall_match"),
        ((0, 0, 0), 400, lambda offset: [0, 40, 0], "lung_dice"),
    ],
)
def test_a_spoiled_field_fails(centre, radius_mm, change, check, pair, registration, cpu):
    transform = spoiled(registration.fixed_to_moving, centre, radius_mm, change)
    assert check in failures(check_transform(pair, transform, invert(transform, cpu)))


@pytest.mark.parametrize(
    ("centre", "radius_mm", "shift", "kind", "words"),
    [
        ((70, 10, 30), 30, [0, 0, 8], "lung_mismatch", "the vessels do not match in"),
        ((-70, 22, -14), 26, [0, 6, 0], "lesion_mismatch", "mass in the right mid lung lands 6 mm off"),
    ],
)
def test_a_local_fault_passes_with_a_finding_there(centre, radius_mm, shift, kind, words, pair, registration, cpu):
    assert not registration.verdict.findings
    transform = spoiled(registration.fixed_to_moving, centre, radius_mm, lambda offset: shift)
    verdict = check_transform(pair, transform, invert(transform, cpu))
    [finding] = [each for each in verdict.findings if each.kind == kind and each.touches(np.array([centre]))[0]]
    assert verdict.passed and words in finding.message
    assert all(distances(each.centre_mm, centre) < 1.3 * radius_mm for each in verdict.findings)


def test_a_fold_has_a_place(pair, registration, cpu):
    transform = spoiled(registration.fixed_to_moving, (70, 10, 30), 12, lambda offset: [0, 0, 25])
    [fold] = [
        each for each in check_transform(pair, transform, invert(transform, cpu)).findings if each.kind == "folding"
    ]
    assert distances(fold.centre_mm, (70, 10, 41)) < 5 and "left" in fold.message


def test_the_scope_says_when_the_scans_hold_part_of_the_thorax(scans, registration):
    assert registration.verdict.scope == "the whole thorax"
    assert "part of the thorax" in register_volumes(scans[0].cropped(np.s_[:, :, 50:]), scans[1]).verdict.scope


def test_a_negated_field_is_no_inverse(pair, registration):
    transform = registration.fixed_to_moving
    negated = replace(transform, displacement=-transform.displacement)
    assert failures(check_transform(pair, transform, negated)) == {"round_trip_mm"}


def test_another_patient_of_the_same_build_fails(phantom, scans):
    assert "lung_match" in failures(register_volumes(scans[0], replace(phantom, seed=1).inhale()).verdict)


@pytest.mark.parametrize(("method", "check"), [("auto", "spine_shift_mm"), ("rigid", "spine_match")])
def test_a_wrong_initial_alignment_fails(method, check, scans):
    wrong = Transform.from_matrix(rigid_matrix((0, 0, 0), (20, 0, 12)))
    assert check in failures(register_volumes(*scans, method=method, initial=wrong).verdict)


def test_scans_that_barely_share_any_lung_fail(scans):
    upper, lower = scans[0].cropped(np.s_[:, :, 62:]), scans[1].cropped(np.s_[:, :, :68])
    result = register_volumes(upper, lower, initial=Transform.from_matrix(np.eye(4)))
    assert "shared_lung_fraction" in failures(result.verdict)


def test_what_cannot_be_measured_fails():
    assert not Check("match", np.nan, "", at_least=0).passed and not Check("folds", np.nan, "", at_most=1).passed


def marks(labels, *heights):
    return Landmarks(np.array([[0, 0, height] for height in heights], float), tuple(labels), "a list")


def test_errors_are_given_before_after_rigid_and_after(scans):
    pairs = pair_landmarks(marks("ab", 0, 10), marks("ba", 15, 3), scans)
    errors = landmark_errors(pairs, Transform.from_matrix(rigid_matrix((0, 0, 0), (0, 0, 2))))
    assert pairs.paired_by == "label"
    assert errors.columns()["before_mm"].tolist() == [3, 5]
    assert errors.columns()["after_z_mm"].tolist() == [-1, -3]
    assert statistics(errors.after) == pytest.approx({"mean_mm": 2, "sd_mm": 2**0.5, "p95_mm": 2.9, "max_mm": 3})
    assert pair_landmarks(marks("ab", 0, 10), marks("cd", 15, 3), scans).paired_by == "order"


@pytest.mark.parametrize(
    ("moving", "message"),
    [
        (None, "come in pairs"),
        (marks("a", 0), "has 2 points and a list has 1"),
        (marks("bc", 0, 1), "share only some labels"),
        (marks("ab", 400, 500), "2 of 2 points lie outside"),
    ],
)
def test_lists_that_do_not_pair_are_refused(moving, message, scans):
    with pytest.raises(InputError, match=message):
        pair_landmarks(marks("ab", 0, 10), moving, scans)
