import numpy as np
import pytest
import SimpleITK as sitk
from helpers import bump_transform, random_grid, random_rigid, seeds, through_itk, voxel_points
from hypothesis import given
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from LungDIRLib.core import Volume, apply_matrix, best_rigid_fit, rigid_matrix
from LungDIRLib.io.itk import transform_to_itk, volume_to_itk


@given(seeds)
def test_a_grid_places_voxels_where_itk_does(seed):
    grid = random_grid(seed)
    image = volume_to_itk(Volume(np.zeros(grid.shape), grid))
    index = np.random.default_rng(seed).uniform(-5, 30, 3)
    point = image.TransformContinuousIndexToPhysicalPoint(index.tolist())
    assert image.GetSize() == grid.shape
    assert_allclose(grid.to_patient(index), point, atol=1e-9)
    assert_allclose(grid.to_index(point), index, atol=1e-9)


@given(seeds)
def test_resizing_keeps_the_block_of_space(seed):
    grid = random_grid(seed)
    assert_allclose(grid.resized(7).corners, grid.corners, atol=1e-9)
    assert_allclose(grid.resized(7).spacing, 7, rtol=0.15)


@given(seeds)
def test_reorienting_and_cropping_leave_every_voxel_in_place(seed):
    grid = random_grid(seed)
    volume = Volume(voxel_points(grid) @ [1, 2, 3], grid).reoriented().cropped(np.s_[2:9, ::2, 12:3:-1])
    assert_allclose(volume.array, voxel_points(volume.grid) @ [1, 2, 3], atol=1e-9)
    assert (Volume(np.zeros(grid.shape), grid).reoriented().grid.direction.diagonal() > 0).all()


@given(seeds)
def test_points_move_as_in_itk_inside_and_outside_the_field(seed):
    transform = bump_transform(random_grid(seed), seed, rigid=random_rigid(seed))
    points = np.random.default_rng(seed).uniform(-50, 50, (60, 3))
    assert_allclose(transform.map_points(points), through_itk(transform_to_itk(transform), points), atol=1e-5)
    assert_allclose(transform.map_points([500, 0, 0]), apply_matrix(transform.rigid, [500, 0, 0]))


@given(seeds)
def test_rigid_matrices_turn_as_scipy_does_and_are_recovered_from_points(seed):
    vector, points = np.random.default_rng(seed).normal(size=3), np.random.default_rng(seed).normal(size=(9, 3))
    matrix = rigid_matrix(vector, (1, 2, 3), centre=(10, 0, 0))
    assert_allclose(matrix[:3, :3], Rotation.from_rotvec(vector).as_matrix(), atol=1e-12)
    assert_allclose(apply_matrix(matrix, (10, 0, 0)), (11, 2, 3))
    assert_allclose(best_rigid_fit(points, apply_matrix(matrix, points)), matrix, atol=1e-9)


def test_a_rigid_transform_is_stored_without_a_field():
    itk = transform_to_itk(bump_transform(random_grid(0), 0, size_mm=0, rigid=rigid_matrix((0, 0, 0), (1, 2, 3))))
    assert isinstance(itk, sitk.AffineTransform)
    assert itk.TransformPoint((0, 0, 0)) == pytest.approx((1, 2, 3))
