"""Tumours that do not simply move with the lung. All are painted into the phantom, and registered at once."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ball, distances
from helpers import painted as painted_in
from tumours import Tumour, with_tumours

import LungDIRLib
from LungDIRLib.anatomy.lesion_matching import match_lesions
from LungDIRLib.anatomy.lesions import find_lesions
from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Grid
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.registration.series import SeriesRegistrar


@pytest.fixture(scope="module")
def tumours(phantom):
    def with_lung(kind, place, radii, hu=30, offset=(0, 0, 0)):
        centres = np.array([np.add(place, offset), phantom.exhale_to_inhale(np.array(place, float))])
        return Tumour(kind, centres, radii, hu, seed=sum(map(abs, place)))

    return {
        "ground glass": with_lung("free", (-70, -35, 25), (10, 10), hu=-450),
        "nodule": with_lung("free", (-55, 45, 45), (4, 4)),
        "displaced": with_lung("displaced", (65, 40, -15), (7, 7), offset=(4, -4, 6)),
        "pleural": with_lung("pleural", (-105, -25, -35), (11, 11)),
        "wall": Tumour("wall", np.array([[120.0, -5, -25]] * 2), (14, 14), seed=3),
        "shrunk": with_lung("resized", (65, -15, 50), (10, 14)),
    }


@pytest.fixture(scope="module")
def painted(scans, tumours):
    return with_tumours(scans, tumours.values())


@pytest.fixture(scope="module")
def result(painted):
    return register_volumes(*painted)


def findings_on(tumour, result):
    return [finding for finding in result.verdict.findings if finding.touches(tumour.surface()).any()]


@pytest.mark.parametrize("name", ["ground glass", "nodule", "displaced", "pleural", "wall"])
def test_an_unchanged_tumour_moves_rigidly_to_its_place(name, tumours, result):
    miss_mm, volume = tumours[name].measured(result.fixed_to_moving)
    assert miss_mm < 1 and volume == pytest.approx(1, abs=0.05)
    assert result.verdict.passed and not findings_on(tumours[name], result)


def test_the_phantoms_own_tumour_keeps_its_volume(phantom, registration):
    jacobian, inside = registration.jacobian(), phantom.landmarks()["tumour"]
    assert jacobian.array[tuple(jacobian.grid.to_index(inside).round().astype(int).T)] == pytest.approx(1, abs=0.01)


def test_a_shrunk_tumour_is_reported_with_both_volumes_and_is_not_resized(tumours, result):
    tumour = tumours["shrunk"]
    [finding] = findings_on(tumour, result)
    assert finding.kind == "lesion_size_changed" and "left upper lung" in finding.message
    assert distances(finding.centre_mm, tumour.centres[0]) < 2
    volumes = [finding.figures[f"{side}_volume_ml"] for side in ("fixed", "moving")]
    assert volumes == pytest.approx([tumour.volume_ml(0), tumour.volume_ml(1)], rel=0.25)
    miss_mm, volume = tumour.measured(result.fixed_to_moving)
    assert miss_mm < 1.5 and volume == pytest.approx(1, abs=0.02)


def test_vessels_15_mm_away_keep_their_accuracy(phantom, tumours, result):
    points = phantom.landmarks(3000)["vessel"]
    gap = np.min([distances(points, each.centres[0]) - max(each.radii) for each in tumours.values()], axis=0)
    near = points[(gap > 15) & (gap < 22)]
    assert len(near) > 50
    assert distances(result.fixed_to_moving.map_points(near), phantom.exhale_to_inhale(near)).mean() < 0.35
    assert result.verdict.figures["folded_body_percent"] < 0.001 and result.verdict.figures["round_trip_mm"] < 0.1


def test_a_phase_of_a_4d_ct_gives_a_tumour_on_the_wall_no_motion(tumours, painted):
    phase = SeriesRegistrar(painted[0], "auto", None, "cpu").register(painted[1], lambda *_: None)
    for name in ("wall", "pleural", "ground glass"):
        miss_mm, volume = tumours[name].measured(phase.fixed_to_moving)
        assert miss_mm < 1 and volume == pytest.approx(1, abs=0.07), name


@pytest.mark.parametrize("side", [0, 1])
def test_a_nodule_in_one_scan_alone_is_a_finding_and_takes_no_other_ones_place(side, phantom, scans, tumours):
    nodule = replace(tumours["displaced"], centres=np.array([[-70.0, -35, 25], [0, 0, 0]]), radii=(5, 5))
    nodule.centres[1] = phantom.exhale_to_inhale(nodule.centres[0])
    neighbour = replace(nodule, centres=nodule.centres + np.array([0, 17, 0]))
    pair = with_tumours(scans, [neighbour])
    pair[side] = nodule.painted(pair[side], side)
    result = register_volumes(*pair)
    assert [each.kind for each in findings_on(nodule, result)] == ["lesion_mismatch"]
    assert nodule.measured(result.fixed_to_moving)[0] < 1 and neighbour.measured(result.fixed_to_moving)[0] < 1


def test_a_hollow_tumour_is_found_by_its_outer_surface(scans, cpu):
    centre = (65, 10, 30)
    scan = painted_in(painted_in(scans[1], ball(centre, 15), 30), ball(centre, 9), -950)
    found = find_thorax(scan, cpu).lesions.surfaces
    [radius] = found.radius_mm[distances(found.centres, centre) < 2].tolist()
    assert radius == pytest.approx(15, abs=1)


def test_lungs_without_any_texture_hold_no_lesion(cpu):
    grid = Grid.create((40, 40, 40), spacing=3)
    everywhere = torch.ones(grid.shape, dtype=torch.bool)
    lesions = find_lesions(torch.full(grid.shape, -850.0), everywhere, everywhere, everywhere, grid, 3)
    assert not len(lesions.surfaces) and not match_lesions(lesions, lesions, [(torch.clone, torch.clone)])


def test_new_pneumonitis_passes_with_a_finding(phantom, scans):
    rng, centre = np.random.default_rng(0), np.array([70.0, 15, 20])
    patches = [Tumour("free", np.array([centre + rng.normal(0, 13, 3)] * 2), (9, 9), -250, seed) for seed in range(25)]
    result = register_volumes(*with_tumours(scans[:1], patches), scans[1])
    points = phantom.landmarks(400)["vessel"]
    assert distances(result.fixed_to_moving.map_points(points), phantom.exhale_to_inhale(points)).mean() < 0.5
    assert result.verdict.passed and any(each.touches(centre[None])[0] for each in result.verdict.findings)


def test_a_real_mass_that_grew_is_followed_and_reported(data):
    result = LungDIRLib.register(data / "follow-up/baseline.nii.gz", data / "follow-up/day-40.nii.gz")
    table = np.genfromtxt(data / "follow-up/tumour_diameters.csv", delimiter=",", skip_header=1)[:, 2:]
    before, after = table[0].reshape(2, 3).mean(0), table[1:].reshape(4, 3).mean(0)
    assert result.verdict.passed and distances(result.transform.TransformPoint(before.tolist()), after) < 3
    [grown] = [each for each in result.findings if each.touches(before[None])[0]]
    assert grown.figures["moving_volume_ml"] > 1.2 * grown.figures["fixed_volume_ml"]
