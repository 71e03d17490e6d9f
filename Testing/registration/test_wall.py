"""Weight that came or went, arms that moved, and what is said where the wall still does not match."""

import numpy as np
import pytest
from helpers import distances, group_errors, painted
from postures import Patient

from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Transform
from LungDIRLib.fields.sampling import mapped_points
from LungDIRLib.io.images import read_volume
from LungDIRLib.quality.pair import Pair
from LungDIRLib.quality.wall import wall_findings
from LungDIRLib.registration.pipeline import register_volumes

STILL = Transform.from_matrix(np.eye(4))
WALL_KINDS = {"wall_mismatch", "skin_mismatch"}


@pytest.fixture(scope="module")
def patient(scans):
    return Patient(scans[1])


def unregistered(fixed, moving, device):
    pair = Pair(find_thorax(fixed, device), find_thorax(moving, device))
    return pair, wall_findings(pair, STILL, pair.walls(mapped_points(STILL, pair.walls.grid, device)))


def touched(findings, points, kind=None):
    chosen = [finding for finding in findings if kind in (None, finding.kind)]
    return sum((finding.touches(np.array(points)) for finding in chosen), np.zeros(len(points))) > 0


def test_a_breath_leaves_bone_in_place_and_no_finding(registration, phantom):
    assert group_errors(phantom, registration.fixed_to_moving)["bone"] < 0.3
    assert not WALL_KINDS & {finding.kind for finding in registration.verdict.findings}


def test_a_gap_in_the_skin_is_measured_and_found(patient, cpu):
    pair, findings = unregistered(patient.original, patient.padded_with_fat(12)[0], cpu)
    gaps, y = pair.skin.gaps(pair.skin.points, np.eye(4)), pair.skin.points[1]
    assert gaps[y < 0].mean() == pytest.approx(12, abs=1) and gaps[y > 100].abs().mean() < 0.5
    assert touched(findings, [(0, -108, 0), (0, 108, 0), (-70, -20, 40)], "skin_mismatch").tolist() == [1, 0, 0]


@pytest.mark.parametrize(("change", "mm", "order"), [("heavier", 15, 1), ("padded_with_fat", 20, -1)])
def test_the_skin_follows_a_change_of_weight_and_the_ribs_stay(patient, change, mm, order):
    changed, to_original = getattr(patient, change)(mm)
    result, ribs = (
        register_volumes(*(changed, patient.original)[::order], device="cpu"),
        patient.ribs_in(changed, to_original),
    )
    assert patient.skin_error_mm(result.fixed, result.moving) == pytest.approx(mm, rel=0.15)
    assert result.verdict.passed and patient.skin_error_mm(result.fixed, result.warped()) < 1
    assert distances(result.fixed_to_moving.map_points(ribs), ribs).mean() < 0.4
    assert "skin_mismatch" not in {finding.kind for finding in result.verdict.findings}


def test_an_arm_that_one_scan_lacks_is_found_and_drags_nothing(patient):
    with_arm = painted(patient.original, lambda x, y, z: (np.hypot(x - 178, y) < 35) & (x > 154), 40)
    result, flank = register_volumes(patient.original, with_arm, device="cpu"), [(145, y, 0) for y in (-20, 0, 20)]
    assert distances(result.fixed_to_moving.map_points(flank), flank).max() < 2
    assert touched(result.verdict.findings, [(152, 0, 0), (-152, 0, 0)], "skin_mismatch").tolist() == [1, 0]


def test_shoulders_that_were_not_followed_are_found(patient, cpu):
    changed, to_original = patient.shoulders_lowered(12, arms=False)
    findings = unregistered(changed, patient.original, cpu)[1]
    assert touched(findings, patient.shoulders_in(changed, to_original), "wall_mismatch").mean() > 0.6
    assert not touched(findings, [(0, 62, 0), (-70, -20, 40), (138, 0, -100)]).any()


def test_scans_without_any_skin_are_registered(scans, phantom):
    filled = [painted(scan, lambda x, y, z: np.hypot(x / 150, y / 107) > 1, 30) for scan in scans]
    result = register_volumes(*filled, device="cpu")
    assert result.pair.has_walls and not result.pair.skin.surface.any()
    assert result.verdict.passed and group_errors(phantom, result.fixed_to_moving)["bone"] < 0.5


def test_a_shoulder_that_moved_by_only_a_centimetre_is_followed(data):
    patient = Patient(read_volume(data / "anatomy" / "QIN-LSC-0088.nii.gz"))
    changed, to_original = patient.shoulders_lowered(6, arms=False)
    points = patient.shoulders_in(changed, to_original)
    transform = register_volumes(changed, patient.original, device="cpu").fixed_to_moving
    assert distances(transform.map_points(points), to_original(points)).mean() < 2


@pytest.mark.slow
def test_real_shoulders_are_followed_and_what_is_still_wrong_is_flagged(data):
    patient = Patient(read_volume(data / "anatomy" / "QIN-LSC-0049.nii.gz"))
    changed, to_original = patient.shoulders_lowered(14)
    result, points = (
        register_volumes(changed, patient.original, device="cpu"),
        patient.shoulders_in(changed, to_original),
    )
    errors = distances(result.fixed_to_moving.map_points(points), to_original(points))
    assert distances(points, to_original(points)).mean() > 30 and result.verdict.passed and errors.mean() < 3
    assert touched(result.verdict.findings, points[errors > 5]).mean() > 0.9
