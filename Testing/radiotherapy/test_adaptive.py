"""A cone-beam scan sees a cylinder. Outside it, the planning CT and its dose move rigidly."""

import numpy as np
import pytest
import torch
from doses import dose_of
from helpers import distances, voxel_points
from scipy import ndimage

from LungDIRLib import InputError
from LungDIRLib.core import Grid, apply_matrix
from LungDIRLib.fields.jacobian import determinant
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.dose.dose import COVERED, UNREGISTERED
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.workflows.adapt import adaptive_ct
from LungDIRLib.workflows.propagate import warp_dose


@pytest.fixture(scope="module")
def pair(data):
    return [read_volume(data / "cases" / "conebeam" / f"{side}.nii.gz") for side in ("fixed", "moving")]


@pytest.fixture(scope="module", params=["moving", "fixed"])
def spatial(pair, request):
    """From the planning CT, which is the moving and then the fixed image, to the cone-beam CT."""
    scans = pair if request.param == "moving" else pair[::-1]
    return SpatialRegistration.of(register_volumes(*scans, device="cpu")).starting_at(request.param)


def beyond_view(cone_beam, points):
    """Millimetres to the side of its cylinder, and above or below it. Negative within."""
    low, high = cone_beam.grid.bounds
    offsets, half = points - (low + high) / 2, (high - low) / 2
    return np.hypot(offsets[..., 0], offsets[..., 1]) - half[0], np.abs(offsets[..., 2]) - half[2]


def far_outside(cone_beam, points):
    aside, along = beyond_view(cone_beam, points)
    return (aside > 45) | (along > 45)


def test_the_transform_is_rigid_far_outside_and_has_no_step_or_fold_at_the_rim(pair, spatial):
    points = voxel_points(Grid.filling(*(np.array(pair[0].grid.bounds) + np.array([[-70], [70]])), 4))
    far, rim = points[far_outside(pair[0], points)], points[np.abs(np.maximum(*beyond_view(pair[0], points))) < 4]
    forward, backward = spatial.forward, spatial.backward
    origins = apply_matrix(backward.rigid, far)
    assert distances(backward.map_points(far), origins).max() < 0.01
    assert distances(forward.map_points(origins), far).max() < 0.01
    assert all(determinant(torch.from_numpy(way.displacement), way.grid).min() > 0 for way in (forward, backward))
    landed = backward.map_points(rim)
    for step in 0.5 * np.eye(3):
        change = distances(backward.map_points(rim + step), landed + backward.rigid[:3, :3] @ step)
        assert change.mean() < 0.15 and np.percentile(change, 99) < 1.5


def test_dose_outside_the_view_moves_rigidly_and_is_marked(pair, spatial):
    def sloped(points):
        return 100 + (points - pair[1].grid.origin) @ [0.3, 0.5, 1.0]

    dose = dose_of(sloped, pair[1].grid.resized(6))
    carried = warp_dose(dose, spatial, side=spatial.source_side)
    points = voxel_points(carried.grid)[::2, ::2, ::2]
    values, coverage = carried.volume.array[::2, ::2, ::2], carried.coverage[::2, ::2, ::2]
    origins = apply_matrix(spatial.backward.rigid, points)
    outside = far_outside(pair[0], points) & dose.grid.padded(-0.5).contains(origins)
    assert outside.sum() > 10_000 and np.abs(values - sloped(origins))[outside].max() < 0.02
    assert (coverage[outside] == UNREGISTERED).all()
    beyond = np.maximum(*beyond_view(pair[0], points))
    assert np.mean(coverage[beyond < -8] == COVERED) > 0.98 and (coverage[beyond > 4] < COVERED).all()


def test_the_adaptive_ct_is_the_whole_planning_ct_in_the_anatomy_of_the_day(pair, spatial):
    cone_beam, planning = pair
    adapted = adaptive_ct(spatial, side=spatial.source_side)
    ct, every = adapted.ct, np.s_[::5, ::5, ::3]
    assert ct.grid.padded(1).contains(planning.grid.moved(spatial.forward.rigid).corners).all()
    points, values = voxel_points(ct.grid.cropped(every)), ct.array[every]

    def read(volume, places):
        return ndimage.map_coordinates(volume.array, volume.grid.to_index(places).T, float, order=1)

    origins = apply_matrix(spatial.backward.rigid, points)
    scanned = planning.grid.padded(-4).contains(origins)
    outside = far_outside(cone_beam, points) & scanned
    assert np.abs(values[outside] - read(planning, origins[outside])).max() < 3
    beyond = np.maximum(*beyond_view(cone_beam, points))
    within = beyond < -8
    day, rigid = read(cone_beam, points[within]), read(planning, origins[within])
    assert 1 - np.corrcoef(values[within], day)[0, 1] < 0.5 * (1 - np.corrcoef(rigid, day)[0, 1])
    centre, half = cone_beam.grid.corners.mean(0), np.ptp(cone_beam.grid.corners, axis=0) / 2
    angles, heights = np.random.default_rng(0).uniform(-1, 1, (2, 5000))
    outwards = np.c_[np.cos(np.pi * angles), np.sin(np.pi * angles), 0 * angles]
    side = centre + half * (outwards + np.outer(heights, [0, 0, 1]))
    disc = centre + half * outwards * np.abs(heights)[:, None]
    for rim, across in ((side, outwards), (disc + half * [0, 0, 1], [0, 0, 1]), (disc - half * [0, 0, 1], [0, 0, 1])):
        step = read(ct, rim + across) - read(ct, rim - across)
        one, other = (read(planning, apply_matrix(spatial.backward.rigid, end)) for end in (rim + across, rim - across))
        assert np.abs(step).mean() < 1.1 * np.abs(one - other).mean()
    unseen = adapted.not_seen.mask_on(ct.grid)[every]
    assert unseen[(beyond > 4) & scanned].all() and unseen[within].mean() < 0.02
    with pytest.raises(InputError, match="so it is the cone-beam CT"):
        adaptive_ct(spatial, side=spatial.destination_side)
