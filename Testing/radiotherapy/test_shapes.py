import numpy as np
import pytest
from helpers import bump_transform, distances, random_grid, seeds, voxel_points
from hypothesis import given
from matplotlib.path import Path as Polygon
from numpy.testing import assert_allclose
from rt import centroid, dice, sphere
from scipy import ndimage

from LungDIRLib.core import Grid, Label, Structure, Transform, Volume, rigid_matrix
from LungDIRLib.core.outlines import fill_rings, trace_rings
from LungDIRLib.fields.inversion import invert
from LungDIRLib.radiotherapy.contours import interpolation as shapes
from LungDIRLib.radiotherapy.contours.agreement import agreement
from LungDIRLib.radiotherapy.contours.interpolation import moved
from LungDIRLib.radiotherapy.contours.labelmaps import abutting, label_values, merge_labels, split_labels, stack_labels

GRID = Grid.create((90, 90, 30), spacing=(1, 1, 3), origin=(-45, -45, -45))


def shifted(structure, shift, grid=GRID, **options):
    matrix = rigid_matrix((0, 0, 0), shift)
    return moved(
        structure, Transform.from_matrix(matrix), Transform.from_matrix(np.linalg.inv(matrix)), grid, **options
    )


def star(seed):
    rng = np.random.default_rng(seed)
    angles, radii = np.linspace(0, 2 * np.pi, 14, endpoint=False), rng.uniform(4, 17, 14)
    return 20 + np.c_[np.cos(angles), np.sin(angles)] * radii[:, None]


def area(ring):
    return abs(np.sum(ring[:, 0] * np.roll(ring[:, 1], 1) - ring[:, 1] * np.roll(ring[:, 0], 1))) / 2


def centres_in(ring, shape):
    return Polygon(ring).contains_points(np.indices(shape).reshape(2, -1).T).reshape(shape)


@given(seeds)
def test_a_filled_ring_has_its_area_and_its_pixel_centres(seed):
    share = fill_rings([star(seed)], [1], (40, 41, 3))
    assert not share[:, :, [0, 2]].any()
    assert share.sum() / 255 == pytest.approx(area(star(seed)), rel=0.01)
    assert ((share[:, :, 1] >= 128) == centres_in(star(seed), (40, 41))).all()


@given(seeds)
def test_any_mask_is_traced_to_rings_that_fill_it_again(seed):
    mask = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 30)), 1) > -0.1, 3)
    rings = trace_rings(mask * np.uint8(255))
    assert (np.any([centres_in(ring, mask.shape) for ring in rings], 0) == mask).all()  # holes need no XOR
    assert ((fill_rings(rings, [0] * len(rings), (*mask.shape, 1))[:, :, 0] >= 128) == mask).all()


@given(seeds)
def test_a_mask_on_any_grid_comes_back_whole(seed):
    grid = random_grid(seed)
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=grid.shape), 1) > 0.05
    structure = Structure.from_mask(Label("noise"), mask, grid)
    assert (structure.mask_on(grid) == mask).all()
    assert (shifted(structure, 0, grid.slicewise()).mask_on(grid) == mask).all()
    flipped = Volume(mask, grid).reoriented()
    assert (structure.mask_on(flipped.grid) == flipped.array).all()


@pytest.mark.parametrize("radius", [5, 8, 14])
@pytest.mark.parametrize(("shift", "tolerance"), [(0, 0.003), ((1.3, -0.4, 0), 0.015)])
def test_a_coarse_mask_keeps_its_volume_on_fine_pixels(radius, shift, tolerance):
    ball = sphere(Grid.create((20, 20, 30), spacing=(3, 3, 3), origin=(-30, -30, -45)), (1, 0.5, 0), radius)
    assert shifted(ball, shift).volume_ml == pytest.approx(ball.volume_ml, rel=tolerance)


@pytest.mark.parametrize("shift", [(0.3, 0, 0), (0.5, 0.5, 0), (0, 0, 1), (0, 0, 1.5), (-2.4, 7.7, -5.2)])
def test_a_shift_below_a_voxel_is_followed(shift):
    ball = sphere(GRID, (0.2, 0.3, 0.4), 15)
    result = shifted(ball, shift)
    assert distances(centroid(result), centroid(ball) + shift) < 0.1
    assert result.volume_ml == pytest.approx(ball.volume_ml, rel=0.02)


def test_a_structure_too_large_to_move_at_once_gives_the_same(monkeypatch):
    parts = Structure.from_mask(
        Label("two"), sphere(GRID, (0, 0, -30), 9).mask_on(GRID) | sphere(GRID, 20, 9).mask_on(GRID), GRID
    )
    whole = shifted(parts, (0.3, 1, 1))
    monkeypatch.setattr(shapes, "CHUNK_PIXELS", 10)  # so that some slabs hold nothing
    assert_allclose(shifted(parts, (0.3, 1, 1)).occupancy_on(GRID), whole.occupancy_on(GRID), atol=1)


def test_one_voxel_is_moved(monkeypatch):
    monkeypatch.setattr(shapes, "CHUNK_PIXELS", 10)  # so that a slab holds just one pixel that differs
    speck = sphere(GRID, (0, 0, 0), 0.5)
    assert distances(centroid(shifted(speck, (2, 0, 3))), (2, 0, 3)) < 0.05


def test_thick_slices_leave_no_staircase_on_thin_ones():
    fine = GRID.resized(1)
    result = shifted(sphere(GRID, (0, 0, 0), 25), 0, fine)
    areas = result.occupancy_on(fine).sum((0, 1)) / 255
    heights = fine.to_patient(np.c_[np.zeros((90, 2)), np.arange(90)])[:, 2]
    middle = np.abs(heights) < 21
    assert_allclose(np.sqrt(areas[middle] / np.pi), np.sqrt(25**2 - heights[middle] ** 2), atol=0.4)


@pytest.mark.parametrize("shift", [(0.5, 0.5, 1.5), (0.3, -0.4, 1), (0, 0, 2)])
def test_holes_islands_wires_and_nodules_survive(shift):
    x, y, z = np.moveaxis(voxel_points(GRID), -1, 0)
    parts = {
        "shell": (np.sqrt(x**2 + y**2 + z**2) < 20) & (np.sqrt(x**2 + y**2 + z**2) > 2.1),
        "nodule beside it": np.sqrt((x - 22) ** 2 + y**2 + (z - 12) ** 2) < 2.1,
        "upright wire": (x == -30) & (y == -30) & (np.abs(z) < 30),
        "level wire": (y == 30) & (z == 0) & (np.abs(x) < 30),
        "sheet": (z == 33) & (np.abs(x) < 20) & (np.abs(y) < 20),
    }
    mask = shifted(Structure.from_mask(Label("all"), np.any(list(parts.values()), 0), GRID), shift).mask_on(GRID)
    islands, count = ndimage.label(mask, np.ones((3, 3, 3)))
    assert count == len(parts)
    sizes = sorted(np.bincount(islands.ravel())[1:])
    assert_allclose(sizes, sorted(part.sum() for part in parts.values()), rtol=0.25)
    assert 8 <= (ndimage.binary_fill_holes(mask) & ~mask).sum() <= 18


@pytest.mark.parametrize("spacing", [(1, 1, 3), (3, 3, 3), (1, 1, 5)])
def test_a_nodule_on_a_coarser_grid_is_kept_and_does_not_swell(spacing):
    fine = GRID.resized(1)
    nodule = sphere(fine, (3, 3, 0), 2.1)
    shifts = np.random.default_rng(0).uniform(-3, 3, (20, 3))
    volumes = [shifted(nodule, shift, GRID.resized(spacing)).volume_ml for shift in shifts]
    assert min(volumes) > 0 and np.mean(volumes) == pytest.approx(nodule.volume_ml, rel=0.3)


def test_a_nodule_smaller_than_the_new_voxels_is_kept():
    assert shifted(sphere(GRID, (3, 3, 0), 2.1), (1, 1, 1), GRID.resized(6)).mask_on(GRID.resized(6)).sum() == 1


@given(seeds)
def test_a_deformed_sphere_is_where_the_transform_puts_it(seed):
    import torch

    forward = bump_transform(GRID.resized(4), seed, 6, rigid_matrix((0.1, 0.2, -0.3), (2, 1, -3)))
    backward, grid = invert(forward, torch.device("cpu")), random_grid(seed).resized(1.5).slicewise()
    result = moved(sphere(GRID, (0, 0, 0), 14), forward, backward, grid)
    assert dice(result.mask_on(grid), distances(backward.map_points(voxel_points(grid)), 0) < 14) > 0.96


def test_agreement_of_shapes_a_known_distance_apart():
    grid = GRID.resized(1)
    figures = agreement(sphere(GRID, (0, 0, 0), 20), sphere(grid, (0, 0, 0), 24))
    assert figures["dice"] == pytest.approx(2 * 20**3 / (20**3 + 24**3), abs=0.01)
    assert figures["mean_distance_mm"] == pytest.approx(4, abs=0.4)
    figures = agreement(sphere(grid, (0, 0, 0), 20), sphere(grid, (6, 0, 0), 20))
    assert_allclose(list(figures.values())[1:], [3, 5.7, 6], atol=0.4)  # on a sphere the distances are spread evenly


def test_neighbouring_labels_neither_part_nor_swap():
    x, y, z = np.moveaxis(voxel_points(GRID), -1, 0)
    image = (np.hypot(x, y) < 30) * (np.abs(z) < 20) * np.select([x < 0, y < 0, z < 0], [3, 7, 300], 9)
    labels = [Label(str(value), value) for value in (3, 7, 9, 300)]
    parts = split_labels(Volume(image, GRID), labels)
    assert abutting([*parts, sphere(GRID, (0, 0, 0), 9)]) == set(parts[2:])
    merged = merge_labels([shifted(part, (0.4, 0.4, 1.2), abuts=True) for part in parts], GRID)
    assert (merged[(np.hypot(x, y) < 28) & (np.abs(z) < 17)] > 0).all()
    assert (merged == image).mean() > 0.995


def test_many_labels_in_patches_are_a_label_map_and_as_many_in_noise_are_not():
    x, y, _ = np.indices(GRID.shape) // 5
    assert label_values(Volume(np.asfortranarray(18 * x + y), GRID)) == list(range(1, 324))
    assert label_values(Volume(np.random.default_rng(0).integers(0, 324, GRID.shape), GRID)) is None


def test_overlapping_structures_go_to_separate_layers():
    parts = [sphere(GRID, (0, 0, 0), 10), sphere(GRID, (5, 0, 0), 10), sphere(GRID, (-30, 0, 0), 5)]
    layers, places = stack_labels(parts, GRID)
    assert places == [(0, 1), (1, 1), (0, 2)]
    assert all(
        ((layers[layer] == value) == part.mask_on(GRID)).all()
        for part, (layer, value) in zip(parts, places, strict=True)
    )
