"""Outside what both scans saw, the transform itself is rigid."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import distances, voxel_points

from LungDIRLib.core import Transform, apply_matrix, rigid_matrix
from LungDIRLib.fields.inversion import invert
from LungDIRLib.fields.jacobian import determinant
from LungDIRLib.io.itk import transform_to_itk
from LungDIRLib.io.results import open_result, write_result
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.registration.refinement import one_to_one
from LungDIRLib.report.summary import summarise

TOP_MM = 0


def below(scan, height):
    return scan.cropped(np.s_[:, :, : round(scan.grid.to_index([0, 0, height])[2])])


def deformation_mm(transform, points):
    return distances(transform.map_points(points), apply_matrix(transform.rigid, points))


@pytest.fixture(scope="module")
def far(scans):
    points = voxel_points(scans[0].grid.resized(9))
    return points[points[..., 2] > TOP_MM + 30]


@pytest.fixture(scope="module")
def partial(scans):
    return register_volumes(scans[0], below(scans[1], TOP_MM), device="cpu")


def test_the_motion_is_kept_where_both_scans_saw_and_is_rigid_beyond(partial, phantom, far):
    transform, points = partial.fixed_to_moving, phantom.landmarks(300)["vessel"]
    points = points[points[:, 2] < TOP_MM]
    assert (
        partial.verdict.passed
        and distances(transform.map_points(points), phantom.exhale_to_inhale(points)).mean() < 0.6
    )
    assert deformation_mm(transform, far).max() == 0 and deformation_mm(partial.moving_to_fixed, far).max() < 0.01
    assert determinant(torch.from_numpy(transform.displacement), transform.grid).min() > 0


def test_the_network_alone_is_rigid_there_too(scans, far):
    transform = register_volumes(scans[0], below(scans[1], TOP_MM), method="mjcnn", device="cpu").fixed_to_moving
    assert deformation_mm(transform, far).max() < 0.1 and deformation_mm(transform, [[-70, 20, -40]]) > 10


def test_tissue_that_breathes_out_of_the_other_scan_keeps_its_motion(scans, phantom):
    bottom = round(scans[0].grid.to_index([0, 0, -55])[2])
    result = register_volumes(*(scan.cropped(np.s_[:, :, bottom:]) for scan in scans), device="cpu")
    points = phantom.landmarks(2000)["vessel"]
    points = points[(points[:, 2] > -52) & (points[:, 2] < -45)]
    truth = phantom.exhale_to_inhale(points)
    assert len(points) > 10 and not result.moving.grid.contains(truth).any()
    assert result.verdict.passed and distances(result.fixed_to_moving.map_points(points), truth).mean() < 3


def test_a_wrong_initial_alignment_fails_though_most_of_the_spine_is_unseen(scans):
    initial = Transform.from_matrix(rigid_matrix((0, 0, 0), (12, 0, 0)))
    verdict = register_volumes(scans[0], below(scans[1], -40), initial=initial, device="cpu").verdict
    assert verdict.figures["spine_shift_mm"] == pytest.approx(12, abs=1) and not verdict.passed


def test_a_stored_transform_that_was_not_faded_is_faded_on_opening(partial, far, cpu, tmp_path):
    summary = summarise(partial, None, {})
    write_result(tmp_path, partial, None, summary)
    grid = partial.pair.fixed.grid.resized(5)
    shifted = one_to_one(np.eye(4), torch.full((3, *grid.shape), 3.0), grid)
    for name, transform in (("transform", shifted), ("inverse", invert(shifted, cpu))):
        sitk.WriteTransform(transform_to_itk(transform), str(tmp_path / f"{name}.h5"))
    assert deformation_mm(open_result(tmp_path).forward, far).max() == pytest.approx(27**0.5, abs=0.01)
    del summary["rigid_outside_field_of_view"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    spatial = open_result(tmp_path)
    assert max(deformation_mm(way, far).max() for way in (spatial.forward, spatial.backward)) < 0.01
    assert np.allclose(spatial.forward.map_points([-70, 20, -40]), [-67, 23, -37], atol=0.01)
