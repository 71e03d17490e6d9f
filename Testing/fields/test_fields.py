import threading

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import bump_transform, distances, random_grid, random_rigid, seeds, voxel_points
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import ndimage

from LungDIRLib import InputError
from LungDIRLib.core import Grid, Transform, Volume, rigid_matrix
from LungDIRLib.fields.devices import choose_device
from LungDIRLib.fields.fading import fade_out
from LungDIRLib.fields.inversion import invert
from LungDIRLib.fields.jacobian import determinant, jacobian_map
from LungDIRLib.fields.parallel import side_by_side
from LungDIRLib.fields.sampling import compose, sample_quickly, sample_unit_cube, warp
from LungDIRLib.fields.separable import Filter, blur
from LungDIRLib.fields.unfolding import unfold
from LungDIRLib.io.itk import transform_to_itk, volume_to_itk

CPU = torch.device("cpu")
BOX = Grid.filling(np.full(3, -60), np.full(3, 60), 2.5)


def determinants_at(transform, points):
    columns = [transform.map_points(points + step) - transform.map_points(points - step) for step in 0.01 * np.eye(3)]
    return np.linalg.det(np.stack(columns, -1) / 0.02)


@pytest.mark.parametrize("channels", [(), (2,), (5,)])
def test_banded_filters_equal_dense_products(channels):
    rng = np.random.default_rng(0)
    matrices = [np.triu(np.tril(rng.normal(size=(rows, 90)), 4), -4) for rows in (100, 70, 85)]
    volume = rng.normal(size=(*channels, 90, 90, 90))
    expected = np.einsum("ax,by,cz,...xyz->...abc", *matrices, volume, optimize=True)
    assert_allclose(Filter.of(matrices, CPU)(torch.tensor(volume)), expected, atol=1e-3)


@given(seeds)
def test_quick_sampling_is_trilinear_inside_and_repeats_the_edge_outside(seed):
    rng = np.random.default_rng(seed)
    image = torch.tensor(rng.normal(size=(2, *rng.integers(2, 40, 3))), dtype=torch.float32)
    coordinates = torch.tensor(rng.uniform(-1.3, 1.3, (3, 71, 61)), dtype=torch.float32)
    assert_allclose(sample_quickly(image, coordinates), sample_unit_cube(image, coordinates), atol=2e-3)


def test_two_stages_run_at_once_and_leave_the_number_of_threads_as_it_was():
    before, meeting = torch.get_num_threads(), threading.Barrier(2, timeout=30)

    def stage():
        meeting.wait()
        return torch.get_num_threads()

    torch.set_num_threads(4)
    try:
        assert side_by_side(stage, stage) == (2, 2)
        with pytest.raises(ZeroDivisionError):
            side_by_side(lambda: 1, lambda: 1 / 0)
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)


def test_blurring_is_in_millimetres():
    volume = np.random.default_rng(0).normal(size=(40, 40, 40))
    blurred = blur(torch.tensor(volume), Grid.create(volume.shape, spacing=(1, 2, 3)), 3)
    middle = np.s_[13:-13, 13:-13, 13:-13]
    assert_allclose(blurred[middle], ndimage.gaussian_filter(volume, (3, 1.5, 1))[middle], atol=1e-4)


@given(seeds)
def test_warping_equals_itk_resampling(seed):
    source, target = random_grid(seed), random_grid(seed + 1) if seed % 2 else BOX.resized(5)
    volume = Volume(np.random.default_rng(seed).normal(size=source.shape).astype(np.float32), source)
    transform = bump_transform(BOX, seed, rigid=rigid_matrix((0.2, 0, 0.1), (3, 0, -4)))
    reference = volume_to_itk(Volume(np.zeros(target.shape), target))
    expected = sitk.Resample(volume_to_itk(volume), reference, transform_to_itk(transform), defaultPixelValue=-9)
    differences = np.abs(warp(volume, transform, target, CPU, fill=-9).array - sitk.GetArrayFromImage(expected).T)
    assert (differences > 1e-3).sum() <= 1  # a point may lie within rounding of the edge


@given(seeds)
def test_the_jacobian_of_a_scaling_is_right_on_any_grid(seed):
    grid = random_grid(seed)
    scaling = Transform(random_rigid(seed), 0.1 * np.moveaxis(voxel_points(grid), -1, 0).astype(np.float32), grid)
    assert_allclose(jacobian_map(scaling, Grid.create((4, 4, 4), spacing=2), CPU).array, 1.1**3, rtol=1e-4)


@given(seeds)
def test_the_inverse_undoes_the_transform(seed):
    grid = random_grid(seed)
    transform = bump_transform(grid, seed, rigid=random_rigid(seed))
    points = np.random.default_rng(seed).uniform(-40, 40, (500, 3))
    assert distances(invert(transform, CPU).map_points(transform.map_points(points)), points).max() < 0.25


@given(seeds)
def test_composition_is_one_map_after_the_other(seed):
    grid = random_grid(seed)
    first, then = bump_transform(grid, seed), bump_transform(grid, seed + 1)
    both = compose(torch.tensor(first.displacement), torch.tensor(then.displacement), grid).movedim(0, -1).numpy()
    points = voxel_points(grid)
    assert_allclose(points + both, then.map_points(first.map_points(points)), atol=1e-3)


def test_a_steep_slip_inverts():
    field = torch.zeros(3, *BOX.shape)
    field[2] = torch.tensor(25 * np.clip(voxel_points(BOX)[..., 0] / 5, 0, 1))
    field, grid = fade_out(field, BOX)
    slip = Transform(np.eye(4), field.numpy(), grid)
    points = np.random.default_rng(0).uniform(-20, 20, (2000, 3))
    assert distances(invert(slip, CPU).map_points(slip.map_points(points)), points).max() < 0.05


def test_unfolding_removes_folds_between_the_nodes_too_and_leaves_the_rest_alone():
    points = voxel_points(BOX)
    ramp = np.clip(points[..., 0] / 5, 0, 1) * np.exp(-((points[..., 1] / 20) ** 2) - (points[..., 2] / 30) ** 2)
    field, grid = fade_out(torch.tensor(np.stack([-7 * ramp, 0 * ramp, 10 * ramp])).float(), BOX)
    before, after = (Transform(np.eye(4), values.numpy(), grid) for values in (field, unfold(field, grid)))
    probes = np.random.default_rng(0).uniform(-15, 15, (20_000, 3))
    assert determinants_at(before, probes).min() < -0.2
    assert determinants_at(after, probes).min() > 0
    assert distances(before.map_points([[25, 0, 0]]), after.map_points([[25, 0, 0]])) < 1e-3


def test_fading_ends_at_zero_without_folding():
    shift = torch.tensor([0.0, 12, -40]).view(3, 1, 1, 1).expand(3, *BOX.shape)
    field, grid = fade_out(shift, BOX)
    assert_allclose(Transform(np.eye(4), field.numpy(), grid).map_points([58, -58, 58]), [58, -46, 18], atol=1e-4)
    assert all(not field.movedim(axis, 0)[[0, -1]].any() for axis in (1, 2, 3))
    assert determinant(field, grid)[4:-4, 4:-8].min() > 0


def test_a_gpu_that_cannot_work_gives_way_to_the_cpu_unless_it_was_asked_for(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device("auto") == CPU
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="no kernel image"):
        choose_device("cuda")
    with pytest.raises(InputError, match="Unknown device 'gpu'"):
        choose_device("gpu")
