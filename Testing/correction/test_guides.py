"""Guides on the phantom, whose motion is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ball, distances, painted, voxel_points
from rt import sphere
from scipy.spatial.distance import pdist
from tumours import Tumour, with_tumours

import LungDIRLib
from LungDIRLib.api.result import Result
from LungDIRLib.core import ImageReference, InputError, Label, Structure
from LungDIRLib.fields.inversion import invert
from LungDIRLib.fields.jacobian import determinant
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.quality.error_map import values_at
from LungDIRLib.workflows.register import RegistrationRun

PLACE, SHIFT = np.array([65.0, -15, 20]), np.array([4.8, 0, -6.4])


def as_result(registration):
    return Result(RegistrationRun(registration, None, {"patient": "not checked: an ID is missing"}))


def drawn(*structures):
    return LungDIRLib.Contours(structures, ImageReference("the contours"))


def kinds_at(result, place):
    return [each.kind for each in result.findings if each.touches(np.atleast_2d(place))[0]]


@pytest.fixture(scope="module")
def result(registration):
    return as_result(registration)


@pytest.fixture(scope="module")
def misled(result):
    """With a guide point 8 mm from the automatic answer, which was right."""
    return result.correct(guide_points=(PLACE, result.map_points(PLACE) + SHIFT))


def test_a_guide_point_is_met_and_nothing_far_from_it_moves(result, misled):
    before, after = (each.registration.fixed_to_moving for each in (result, misled))
    assert distances(misled.map_points(PLACE), result.map_points(PLACE) + SHIFT) < 0.3
    far = distances(voxel_points(before.grid), PLACE) > 47
    assert (after.displacement == before.displacement)[:, far].all()
    assert determinant(torch.from_numpy(after.displacement), after.grid).min() > 0
    near = PLACE + np.random.default_rng(0).uniform(-20, 20, (500, 3))
    assert distances(misled.map_points(misled.map_points(near), inverse=True), near).mean() < 0.1
    assert misled.verdict.passed and not result.registration.guides


def test_the_images_lead_around_a_guide_that_they_contradict(phantom, misled):
    assert kinds_at(misled, PLACE) == ["guide_contradicted"] and "guide point '1'" in misled.findings[0].message
    around = PLACE + 22 * np.vstack([np.eye(3), -np.eye(3)])
    assert distances(misled.map_points(around), phantom.exhale_to_inhale(around)).mean() < 0.8


def test_a_later_correction_keeps_an_earlier_one_and_its_doubt(phantom, misled):
    beside = PLACE + np.array([0, 20, 0])
    later = misled.correct(guide_points=(beside, phantom.exhale_to_inhale(beside)))
    assert distances(later.map_points(PLACE), misled.map_points(PLACE)) < 0.3
    assert [each["label"] for each in later.summary["guides"]["points"]] == ["1", "1 (2)"]
    assert "guide_contradicted" in kinds_at(later, PLACE)


def test_a_point_that_is_given_again_takes_the_place_of_the_old_one(phantom, misled):
    mended = misled.correct(guide_points=(PLACE, phantom.exhale_to_inhale(PLACE)))
    assert len(mended.summary["guides"]["points"]) == 1 and not kinds_at(mended, PLACE)
    assert distances(mended.map_points(PLACE), phantom.exhale_to_inhale(PLACE)) < 0.3


def test_one_point_mends_the_whole_of_a_smooth_error(phantom, registration, cpu):
    transform = registration.fixed_to_moving
    bump = np.exp(-0.5 * (distances(voxel_points(transform.grid), PLACE) / 12) ** 2).round(3)
    wrong = replace(transform, displacement=(transform.displacement + SHIFT.reshape(3, 1, 1, 1) * bump).astype("f4"))
    spoilt = as_result(replace(registration, fixed_to_moving=wrong, moving_to_fixed=invert(wrong, cpu)))
    mended = spoilt.correct(guide_points=(PLACE, phantom.exhale_to_inhale(PLACE)))
    near = PLACE + np.random.default_rng(0).uniform(-15, 15, (300, 3))
    before, after = (
        distances(each.map_points(near), phantom.exhale_to_inhale(near)).mean() for each in (spoilt, mended)
    )
    assert after < 0.6 < 3 < before and not mended.findings


def test_the_error_map_takes_only_a_contradicted_guide_for_an_error(misled):
    doubted = misled.run.reviewed().error_map
    verdict = replace(misled.verdict, findings=())
    trusted = replace(misled.run, registration=replace(misled.registration, verdict=verdict)).reviewed().error_map
    assert values_at(trusted.expected, PLACE[None]) < 0.7 * values_at(doubted.expected, PLACE[None])
    assert values_at(trusted.inconsistency, PLACE[None]) < 1.5 < 4 < values_at(doubted.inconsistency, PLACE[None])


def test_a_rigid_structure_keeps_its_distances_and_follows_a_point_in_it(scans, result):
    implant = sphere(scans[0].grid, centre := np.array([60.0, 10, -35]), 16, "Implant")
    held = result.correct(fixed_contours=drawn(implant), rigid_structures=["implant"])
    pushed = held.correct(guide_points=(centre, held.map_points(centre) + np.array([3, 0, 0])))
    inside = implant.samples(800)[0]
    before, *after = (abs(pdist(each.map_points(inside)) - pdist(inside)).max() for each in (result, held, pushed))
    assert max(after) < 0.3 < 2 < before
    assert distances(pushed.map_points(inside) - held.map_points(inside), [3, 0, 0]).max() < 0.3


def test_a_large_guide_contour_moves_its_surface_and_leaves_the_rest(scans, result):
    """The moving outline is that of the result, but for a bulge."""
    grid, centre = scans[0].grid, np.array([0.0, 0, 0])
    back = result.map_points(voxel_points(grid).reshape(-1, 3), inverse=True).reshape(*grid.shape, 3)
    radius = 70 + 5 * np.exp(-0.5 * (distances(back, tip := np.array([70.0, 0, 0])) / 20) ** 2)
    outlines = (
        sphere(grid, centre, 70, "Organ"),
        Structure.from_mask(Label("Organ"), distances(back, centre) < radius, grid),
    )
    unused = sphere(grid, PLACE, 10), sphere(grid, -PLACE, 10)
    bulged = result.correct(guide_contours=tuple(map(drawn, outlines, unused)), guide_structures="organ")
    moved = result.map_points(bulged.map_points([tip, -tip, centre]), inverse=True) - [tip, -tip, centre]
    assert moved[0, 0] == pytest.approx(5, abs=1.25) and np.abs(moved[1:]).max() < 1.25  # half a voxel


@pytest.fixture(scope="module")
def tumours(phantom):
    def with_lung(place):
        return np.array([place, phantom.exhale_to_inhale(np.array(place, float))])

    return {
        "displaced": Tumour("displaced", with_lung((65, 40, -15)) + np.outer([1, 0], [4, -4, 6]), (7, 7), seed=1),
        "wall": Tumour("wall", np.array([[120.0, -5, -25]] * 2), (14, 14), seed=3),
        "shrunk": Tumour("resized", with_lung((65, -15, 50)), (10, 14), seed=2),
    }


ARTEFACT = np.array([-65.0, -15, 45])


@pytest.fixture(scope="module")
def unsearched(scans, tumours):
    """Without the lesion search, and with an artefact of stripes that is ignored."""
    fixed, moving = with_tumours(scans, tumours.values())
    stripes = np.where(np.indices(fixed.grid.shape)[2] % 6 < 3, 900, -1000)
    images = map(volume_to_itk, (painted(fixed, ball(ARTEFACT, 30), stripes), moving))
    options = {"fixed_contours": drawn(sphere(fixed.grid, ARTEFACT, 30, "Streaks")), "ignore_structures": "Streaks"}
    return LungDIRLib.register(*images, lesion_search=False, **options, device="cpu")


def test_an_ignored_artefact_leaves_the_lung_around_it_right_and_is_reported(phantom, unsearched):
    vessels = phantom.landmarks(1500)["vessel"]
    near = vessels[abs(distances(vessels, ARTEFACT) - 40) < 10]
    assert len(near) > 30 and distances(unsearched.map_points(near), phantom.exhale_to_inhale(near)).mean() < 0.5
    assert unsearched.verdict.passed and kinds_at(unsearched, ARTEFACT) == ["ignored_structure"]


@pytest.mark.parametrize("name", ["displaced", "wall"])
def test_one_point_off_its_centre_takes_a_whole_tumour_along(unsearched, tumours, name):
    tumour = tumours[name]
    corrected = unsearched.correct(guide_points=tuple(tumour.centres + np.array([-2, 2, 0])))
    miss, volume = tumour.measured(corrected.registration.fixed_to_moving)
    assert miss < 0.5 < 2 < tumour.measured(unsearched.registration.fixed_to_moving)[0]
    assert volume == pytest.approx(1, abs=0.07) and not kinds_at(corrected, tumour.centres[0])


def test_a_rigid_structure_may_span_the_slip_at_the_pleura(scans, result):
    structure = sphere(scans[0].grid, (118, -5, -55), 15)
    held = result.correct(fixed_contours=drawn(structure), rigid_structures=["GTV"])
    inside = structure.samples(800)[0]
    before, after = (abs(pdist(each.map_points(inside)) - pdist(inside)).max() for each in (result, held))
    assert after < 0.3 < 8 < before and held.verdict.figures["folded_body_percent"] == 0


def test_guide_contours_lay_tumours_on_one_another_and_are_no_evidence(scans, unsearched, tumours):
    def outlines(side):
        grid = scans[side].grid.resized(1.25).cropped(np.s_[150:, :, :])
        for name, tumour in tumours.items():
            near = grid.cropped(grid.box_around(tumour.centres[side] + np.array([[-25], [25]])))
            offsets = voxel_points(near).reshape(-1, 3) - tumour.centres[side] + 1e-6
            lengths = np.linalg.norm(offsets, axis=1)
            inside = lengths < tumour.reach(offsets / lengths[:, None], side)
            yield Structure.from_mask(Label(name), inside.reshape(near.shape), near)

    fixed, moving = drawn(*outlines(0)), drawn(*outlines(1))
    corrected = unsearched.correct(guide_contours=(fixed, moving))
    for name, tumour in tumours.items():
        offsets = corrected.map_points(fixed[name].samples()[0]) - tumour.centres[1]
        lengths = np.linalg.norm(offsets, axis=1)
        assert np.mean(lengths < tumour.reach(offsets / lengths[:, None], 1)) > 0.93, name
        ratio = tumour.measured(corrected.registration.fixed_to_moving)[1]
        assert ratio == pytest.approx(tumour.volume_ml(1) / tumour.volume_ml(0), rel=0.12), name
    table = LungDIRLib.propagate_contours(corrected, moving, side="moving", reference=fixed).table
    assert all(row["dice"] is None and "guide" in row["flags"] for row in table)


def test_a_rigid_match_on_a_structure_follows_it_and_not_the_spine(phantom, scans):
    centre = np.array(phantom.tumour_centre_mm)
    here = centre - (phantom.exhale_to_inhale(centre) - centre)
    for _ in range(5):
        here += centre - phantom.exhale_to_inhale(here)
    options = {"fixed_contours": drawn(sphere(scans[0].grid, here, 13)), "focus": "GTV"}
    result = LungDIRLib.register(*map(volume_to_itk, scans), method="rigid", **options)
    assert distances(result.map_points(here), centre) < 1 < 8 < distances(here, centre)
    assert result.verdict.passed and "structure_match" in result.verdict.figures
    with pytest.raises(InputError, match="rigid result cannot be corrected"):
        result.correct(guide_points=(here, centre))


@pytest.mark.parametrize(
    ("places", "shifts", "words"),
    [
        ([[0, 0, 0], [6, 0, 0]], [[7, 0, 0], [-7, 0, 0]], "point '1' and guide point '2' cross"),
        ([[0, 0, 0], [0, 0, 0]], [[5, 0, 0], [-5, 0, 0]], "one place on one scan"),
        ([[0, 0, 0], [0, 0, 400]], [[0, 0, 0], [0, 0, -400]], "point '2' lies outside the fixed scan"),
        ([[0, 0, 0]], [[-70, 0, 0]], "point '1' lies 70 mm from"),
        ([[0, 0, 0], [1.5, 0, 0]], [[0, 0, 0], [0, 35, 0]], "point '2' cannot be followed without a fold"),
    ],
)
def test_impossible_points_are_refused_by_name(result, places, shifts, words):
    here = PLACE + np.array(places)
    with pytest.raises(InputError, match=words):
        result.correct(guide_points=(here, result.map_points(here) + shifts))


def test_structures_that_cannot_guide_are_refused(scans, result):
    gtv, body = sphere(scans[0].grid, PLACE, 10), sphere(scans[0].grid, (0, 0, 0), 150, "Body")
    for options, words in (
        ({}, "Nothing says what to correct"),
        ({"rigid_structures": ["GTV"]}, "give the fixed scan's contours"),
        ({"rigid_structures": ["Cord"], "fixed_contours": drawn(gtv)}, "no structure 'Cord' on the fixed scan.*GTV"),
        ({"rigid_structures": ["GTV"], "fixed_contours": drawn(gtv, gtv)}, "2 structures"),
        ({"ignore_structures": ["Body"], "fixed_contours": drawn(body)}, "would leave under 30%"),
        ({"guide_contours": (drawn(gtv), drawn(body))}, "share no name"),
        ({"guide_contours": (drawn(gtv), drawn(sphere(scans[1].grid, -PLACE, 10)))}, "'GTV' lie .* apart"),
        ({"guide_contours": (drawn(gtv), drawn(gtv)), "guide_structures": ["PTV"]}, "no guide contour 'PTV'.*GTV"),
        ({"guide_points": (PLACE, PLACE), "stiffness": 0}, "from 0.1 to 10"),
    ):
        with pytest.raises(InputError, match=words):
            result.correct(**options)
