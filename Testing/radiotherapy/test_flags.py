"""What a finding or a change of volume flags, from values in memory."""

import re
from dataclasses import replace

import numpy as np
import pytest
from doses import SCAN_GRID, dose_of, rigid_registration, scan
from helpers import distances, voxel_points
from numpy.testing import assert_allclose
from rt import finding_at, sphere

from LungDIRLib.core import Grid, Label, Marker, Structure, Transform, rigid_matrix
from LungDIRLib.quality.error_map import with_alarms
from LungDIRLib.quality.findings import finding_flags, merged
from LungDIRLib.radiotherapy.contours.propagation import propagate_structures
from LungDIRLib.radiotherapy.dose.accumulation import sum_contributions
from LungDIRLib.radiotherapy.dose.courses import Contribution
from LungDIRLib.radiotherapy.dose.dvh import measure_histograms
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.workflows.propagate import warp_dose

A, B, C = scan("a"), scan("b"), scan("c")
PLACE, SHIFT = np.array([10.0, 0, -10]), np.array([-24.0, 0, 20])
FINDING = finding_at(PLACE, 8)
REGISTRATION = rigid_registration(A, B, rigid_matrix((0, 0, 0), SHIFT), findings=(FINDING,))


def flagged_ml(flag):
    return float(re.search(r"\(([\d.]+) mL\)", flag)[1])


def scaled(factor, **fields):
    """About the origin, by a factor on each length."""
    grid = Grid.filling(np.full(3, -90.0), np.full(3, 90.0), 6)
    nodes = np.moveaxis(voxel_points(grid), -1, 0).astype(np.float32)
    return SpatialRegistration(
        A, B, *(Transform(np.eye(4), nodes * (k - 1), grid) for k in (factor, 1 / factor)), **fields
    )


@pytest.mark.parametrize(("side", "here", "elsewhere"), [("fixed", 0, 1), ("moving", 1, 0)])
def test_a_finding_flags_what_it_touches_on_either_scan(side, here, elsewhere):
    here, elsewhere = PLACE + here * SHIFT, PLACE + elsewhere * SHIFT
    items = [
        sphere(SCAN_GRID, here, 3),
        sphere(SCAN_GRID, here, 25, "Lung"),
        Marker(Label("Clip"), np.array([elsewhere, here + 4])),
        sphere(SCAN_GRID, elsewhere, 8),
        Marker(Label("Beside"), here[None] + (10, 0, 0)),
    ]
    gtv, lung, clip, *clear = (
        each.flags for each in propagate_structures(items, REGISTRATION.starting_at(side), SCAN_GRID)
    )
    assert gtv == (f"100 % ({items[0].volume_ml:.2f} mL) lies in a finding: a mass does not match",)
    assert lung[0].startswith("3 % (") and flagged_ml(lung[0]) == pytest.approx(4 / 3 * np.pi * 0.8**3, rel=0.08)
    assert clip == ("lies in a finding: a mass does not match",) and clear == [(), ()]


def test_a_finding_smaller_than_a_voxel_flags_the_organ_around_it():
    coarse = Grid.create((40, 40, 40), spacing=5)
    organ = Structure.from_mask(Label("Body"), np.ones(coarse.shape, bool), coarse)
    speck = finding_at((51.5, 51.5, 51.5), 1.5, voxel_mm=0.5)
    assert not speck.touches(voxel_points(coarse).reshape(-1, 3)).any()
    assert finding_flags([speck], organ) == ["under 1 % (0.02 mL) lies in a finding: a mass does not match"]
    assert finding_flags([finding_at((-10, 50, 50), 6)], organ) == []


def test_a_region_expands_with_the_tissue_and_gets_no_holes():
    (moved,) = scaled(1.4, findings=(FINDING,)).reversed().source_findings
    points = np.random.default_rng(0).uniform(-16, 16, (20_000, 3))
    inside, radii = moved.touches(points + 1.4 * PLACE), distances(points, 0)
    assert inside[radii < 1.4 * 8 - 2].all() and not inside[radii > 1.4 * 8 + 2].any()
    assert_allclose(moved.centre_mm, 1.4 * PLACE, atol=0.06)


def test_one_place_is_told_once_and_keeps_both_regions():
    beside = finding_at(np.add(PLACE, (5, 0, 0)), 8, "the vessels differ", "lung_mismatch", voxel_mm=3)
    lobe, far = (finding_at(centre, 25, "a lobe", "lung_mismatch", voxel_mm=3) for centre in (PLACE, PLACE + 90))
    mass, *others = with_alarms([FINDING], [beside, lobe, far])
    assert (mass.summary(), others) == (FINDING.summary(), [lobe, far])  # a small mass does not explain a whole lobe
    assert mass.touches(np.r_[FINDING.points, beside.points]).all() and not mass.touches(PLACE[None] + (0, 12, 0))
    assert merged([FINDING], [beside]) == (FINDING, beside) and merged([FINDING], [FINDING]) == (FINDING,)


def flags_at(dose, *places):
    histograms = measure_histograms(dose, [sphere(SCAN_GRID, place, 3) for place in places])
    return [re.findall("lies in a finding: ([^;]*)", each.row()["flags"]) for each in histograms]


def test_a_dose_takes_its_findings_through_every_registration_and_sum():
    mass, there = [FINDING.message], PLACE + SHIFT
    onward = warp_dose(dose_of(2), REGISTRATION, side="fixed")
    assert flags_at(onward, there, PLACE) == [mass, []]
    assert flags_at(warp_dose(dose_of(2), REGISTRATION, side="moving"), there, PLACE) == [[], mass]

    step = np.array([0, 15.0, 0])
    second = rigid_registration(C, B, rigid_matrix((0, 0, 0), -step), findings=(finding_at((0, -20, 0), 6, "skin"),))
    assert flags_at(warp_dose(onward, second, side="moving"), there + step, there, (0, -20, 0)) == [mass, [], ["skin"]]

    parts = [Contribution(dose_of(2), REGISTRATION.reversed()), Contribution(dose_of(3))]
    assert flags_at(sum_contributions(parts, quantity="physical"), PLACE, there) == [mass, []]
    unused = [replace(parts[0], planned=5, delivered=0), parts[1]]
    assert flags_at(sum_contributions(unused, quantity="physical"), PLACE) == [[]]


@pytest.mark.parametrize(("volume", "flag"), [(1.14, ""), (1.17, "+17 %"), (0.86, ""), (0.84, "-16 %")])
def test_a_target_is_flagged_beyond_15_percent_and_an_organ_never(volume, flag):
    spatial, expected = scaled(volume ** (1 / 3)), (f"volume changes by {flag}",) * bool(flag)
    targets = [sphere(SCAN_GRID, 0, 6, name) for name in ("GTV", "Label 1", "RUL nodule")]
    targets.append(sphere(SCAN_GRID, 0, 42, "Primary", kind="GTV"))
    organs = [sphere(SCAN_GRID, 0, 6, name) for name in ("Lung_L", "RML", "Esophagus", "Lungs-GTV", "PTV")]
    organs += [sphere(SCAN_GRID, 0, 42, "Label 2"), sphere(SCAN_GRID, 0, 6, "Thymus", kind="ORGAN")]
    carried = propagate_structures(targets + organs, spatial, SCAN_GRID)
    assert [each.flags for each in carried] == [expected] * len(targets) + [()] * len(organs)
    assert_allclose([each.row()["mean_jacobian"] for each in carried], volume, atol=1e-4)
    assert propagate_structures(organs[:1], spatial, SCAN_GRID, targets=organs[:1])[0].flags == expected


def test_rounding_to_voxels_is_no_change_of_volume():
    coarse, nodule = SCAN_GRID.resized((4, 4, 6)), sphere(SCAN_GRID, 0, 3.5, "Label 1")
    shifts = np.random.default_rng(0).uniform(-3, 3, (12, 3))
    spatials = (rigid_registration(A, B, rigid_matrix((0, 0, 0), shift)) for shift in shifts)
    carried = [propagate_structures([nodule], spatial, coarse)[0] for spatial in spatials]
    assert max(abs(each.volume_change_percent) for each in carried) > 15
    assert [each.flags for each in carried] == [()] * len(shifts)


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_the_shift_from_bone_leaves_out_the_frames_of_reference(side):
    rigid, grid = rigid_matrix((0, 0, np.pi / 2), (300, 0, 0)), SCAN_GRID.resized(10)
    breath = np.zeros((3, *grid.shape), np.float32)
    forward = Transform(rigid, breath + np.float32([4, 0, -3]).reshape(3, 1, 1, 1), grid)
    backward = Transform(np.linalg.inv(rigid), breath - np.float32([0, 4, -3]).reshape(3, 1, 1, 1), grid.moved(rigid))
    spatial = SpatialRegistration(A, scan("b", SCAN_GRID.moved(rigid)), forward, backward).starting_at(side)
    point = Marker(Label("Clip"), np.array([[0 if side == "fixed" else 300, 0, 0]]))
    row = propagate_structures([point], spatial, spatial.destination.grid)[0].row()
    assert row["shift_mm"] == pytest.approx(300, abs=5) and row["shift_from_bone_mm"] == pytest.approx(5)
    expected = (0, 4, -3) if side == "fixed" else (-4, 0, 3)
    assert_allclose([row[f"shift_from_bone_{axis}_mm"] for axis in "xyz"], expected, atol=1e-5)
