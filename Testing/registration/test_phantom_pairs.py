from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ball, distances, group_errors, painted, voxel_points
from numpy.testing import assert_allclose

from LungDIRLib.core import Grid, Transform, Volume, apply_matrix, rigid_matrix
from LungDIRLib.registration.pipeline import register_volumes

LIMITS_MM = {"vessel": 0.4, "subpleural": 1.0, "soft": 1.0, "bone": 0.4, "tumour": 0.8}


def assert_accurate(phantom, transform, slack=1):
    errors = group_errors(phantom, transform)
    assert all(errors[group] < slack * limit for group, limit in LIMITS_MM.items()), errors


def all_points(phantom):
    return np.concatenate(list(phantom.landmarks().values()))


def test_one_transform_is_right_for_every_tissue(phantom, registration):
    assert group_errors(phantom, Transform.from_matrix(np.eye(4)))["subpleural"] > 5
    assert_accurate(phantom, registration.fixed_to_moving)
    assert registration.verdict.passed


def test_the_inverse_brings_the_true_partners_back(phantom, registration):
    points = all_points(phantom)
    assert distances(registration.moving_to_fixed.map_points(phantom.exhale_to_inhale(points)), points).mean() < 0.5


def test_the_jacobian_is_the_true_volume_change(phantom, registration):
    points, jacobian = phantom.landmarks()["vessel"], registration.jacobian()
    columns = [phantom.exhale_to_inhale(points + s) - phantom.exhale_to_inhale(points - s) for s in 0.5 * np.eye(3)]
    truth = np.linalg.det(np.stack(columns, -1))
    assert truth.mean() > 1.08
    assert np.abs(jacobian.array[tuple(jacobian.grid.to_index(points).round().astype(int).T)] - truth).mean() < 0.03


def test_a_4d_pair_is_not_disturbed_by_pre_alignment(registration):
    assert (registration.fixed_to_moving.rigid == np.eye(4)).all()


def test_two_runs_agree(scans, registration):
    again = register_volumes(*scans, device="cpu")
    assert_allclose(again.fixed_to_moving.displacement, registration.fixed_to_moving.displacement, atol=1e-3)


def test_the_same_volume_twice_stays_put(phantom, scans):
    result = register_volumes(scans[0], scans[0])
    assert distances(result.fixed_to_moving.map_points(all_points(phantom)), all_points(phantom)).max() < 0.02
    assert result.verdict.passed


def test_storage_order_and_padding_make_no_difference(phantom, scans, registration):
    flipped = scans[0].cropped(np.s_[::-1, ::-1, :])
    fixed = Volume(flipped.array.T.astype(np.float64), flipped.grid.transposed())
    moving = replace(scans[1], array=np.where(scans[1].array <= -1000, -3024, scans[1].array))
    points = all_points(phantom)
    result = register_volumes(fixed, moving, device="cpu").fixed_to_moving
    assert distances(result.map_points(points), registration.fixed_to_moving.map_points(points)).max() < 0.05


@pytest.mark.parametrize("axis", range(3))
def test_a_turned_short_scan_in_another_frame_is_found(axis, phantom, scans):
    matrix = rigid_matrix(np.radians(10) * np.eye(3)[axis], (300, -80, 700))
    moving = replace(scans[1], grid=scans[1].grid.moved(matrix))
    result = register_volumes(scans[0].cropped(np.s_[:, :, 30:85]), moving)
    points = phantom.landmarks()["vessel"]
    points = points[(points[:, 2] > -60) & (points[:, 2] < 50)]
    truth = apply_matrix(matrix, phantom.exhale_to_inhale(points))
    assert distances(result.fixed_to_moving.map_points(points), truth).mean() < 0.5
    assert distances(result.fixed_to_moving.map_points([0, 60, 300]), apply_matrix(matrix, [0, 60, 300])) < 3
    assert result.verdict.passed


def test_the_rigid_method_aligns_the_spine_and_nothing_else(scans):
    matrix = rigid_matrix((0, 0.05, 0.1), (4, -30, 12))
    result = register_volumes(scans[0], replace(scans[1], grid=scans[1].grid.moved(matrix)), method="rigid")
    spine = [[0, 62, z] for z in (-100, 0, 100)]
    assert result.fixed_to_moving.is_rigid and result.verdict.passed
    assert distances(result.fixed_to_moving.map_points(spine), apply_matrix(matrix, spine)).max() < 0.5


def test_a_deep_breath_is_followed_without_folding(phantom):
    deep = replace(phantom, breath_mm=45)
    result = register_volumes(deep.exhale(), deep.inhale())
    assert_accurate(deep, result.fixed_to_moving, slack=2)
    assert result.verdict.figures["folded_body_percent"] < 0.001


def test_a_tumour_that_halved_drags_no_lung_in(phantom):
    before, after = replace(phantom, tumour_radius_mm=20), replace(phantom, tumour_radius_mm=10)
    transform = register_volumes(before.exhale(), after.inhale()).fixed_to_moving
    points = np.random.default_rng(0).uniform(-40, 40, (5000, 3)) + phantom.tumour_centre_mm
    truth = before.exhale_to_inhale(points)
    near = np.abs(distances(truth, phantom.tumour_centre_mm) - 24) < 3
    dragged = [distances(each[near], phantom.tumour_centre_mm) for each in (truth, transform.map_points(points))]
    assert np.abs(dragged[0] - dragged[1]).mean() < 0.6


def test_a_tumour_on_the_pleura_slides_with_the_lung(phantom):
    pleural = replace(phantom, tumour_centre_mm=(-112, 0, -50), tumour_radius_mm=16)
    points = pleural.landmarks()["tumour"]
    points = points[points[:, 0] > -120]
    transform = register_volumes(pleural.exhale(), pleural.inhale()).fixed_to_moving
    assert distances(transform.map_points(points), pleural.exhale_to_inhale(points)).mean() < 1


def test_a_tumour_fixed_to_the_wall_stays(scans):
    centre = (120, 10, -15)
    result = register_volumes(*(painted(scan, ball(centre, 18), 150) for scan in scans))
    assert distances(result.fixed_to_moving.map_points([116, 10, -15]), [116, 10, -15]) < 1
    assert result.verdict.passed


def test_an_effusion_does_not_drag_the_lung(phantom, scans):
    flooded = (voxel_points(scans[0].grid) > [25, 35, -np.inf]).all(-1) & (scans[0].array < -100)
    flooded &= (voxel_points(scans[0].grid) ** 2 / [130**2, 90**2, np.inf]).sum(-1) < 1
    result = register_volumes(replace(scans[0], array=np.where(flooded, 10, scans[0].array)), scans[1])
    points = phantom.landmarks(400)["vessel"]
    points = points[(points[:, 0] > 25) & (points[:, 1] > 0) & (points[:, 1] < 28)]
    assert distances(result.fixed_to_moving.map_points(points), phantom.exhale_to_inhale(points)).mean() < 1


def test_contrast_agent_in_one_scan_changes_little(phantom, scans):
    heart = distances(voxel_points(scans[1].grid), (20, -30, -35)) < 35
    result = register_volumes(scans[0], replace(scans[1], array=scans[1].array + 300 * heart))
    assert_accurate(phantom, result.fixed_to_moving)


def test_refinement_grows_out_of_a_starting_field(phantom, scans):
    grid = Grid.filling(*scans[0].grid.bounds, 3)
    points = voxel_points(grid)
    field = np.moveaxis(phantom.exhale_to_inhale(points) + np.array([200, 0, 0]) - points, -1, 0).astype(np.float32)
    moving = replace(scans[1], grid=scans[1].grid.moved(rigid_matrix((0, 0, 0), (200, 0, 0))))
    result = register_volumes(scans[0], moving, initial=Transform(np.eye(4), field, grid)).fixed_to_moving
    assert_allclose(result.rigid[:3, 3], [200, 0, 0], atol=2)
    assert_accurate(phantom, replace(result, rigid=rigid_matrix((0, 0, 0), (-200, 0, 0)) @ result.rigid))


def test_progress_rises_to_one(scans):
    reports = []
    register_volumes(*scans, progress=lambda stage, done: reports.append(done))
    assert reports == sorted(reports) and reports[-1] == 1 and len(reports) > 5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_gpu_gives_the_same_transform(phantom, scans, registration):
    points, result = all_points(phantom), register_volumes(*scans, device="cuda")
    assert (
        distances(result.fixed_to_moving.map_points(points), registration.fixed_to_moving.map_points(points)).mean()
        < 0.05
    )
    assert np.abs(result.warped().array - registration.warped().array).mean() < 1


@pytest.mark.parametrize("method", ["auto", "mjcnn"])
def test_every_tensor_is_made_on_the_chosen_device(method, scans, registration):
    """A tensor that lands on the default device by oversight would break a GPU run, and breaks this one."""
    with torch.device("meta"):
        result = register_volumes(*scans, method=method, device="cpu")
        assert result.jacobian().array.shape == result.warped().array.shape
    assert result.verdict.figures["lung_dice"] > 0.95


def test_halves_of_the_chest_with_nothing_in_common_fail(scans):
    upper, lower = scans[0].cropped(np.s_[:, :, 68:]), scans[1].cropped(np.s_[:, :, :62])
    assert not register_volumes(upper, lower).verdict.passed
