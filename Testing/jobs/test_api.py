"""The top-level Python names."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from doses import dose_of
from helpers import distances, through_itk, voxel_points
from numpy.testing import assert_allclose, assert_array_equal

import LungDIRLib
from LungDIRLib.core import Transform, Volume, rigid_matrix
from LungDIRLib.io.images import write_volume
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.workflows.register import RegistrationRun

POSE = rigid_matrix((0, 0.02, 0.05), (30, -10, 5))


@pytest.fixture(scope="module")
def fresh(registration):
    """The phantom's result, with the moving scan turned and shifted, so that the rigid part matters."""
    forward, backward, moving = registration.fixed_to_moving, registration.moving_to_fixed, registration.moving
    vectors = np.einsum("ij,j...->i...", POSE[:3, :3], backward.displacement).astype(np.float32)
    posed = replace(
        registration,
        moving=replace(moving, grid=moving.grid.moved(POSE)),
        fixed_to_moving=replace(forward, rigid=POSE @ forward.rigid),
        moving_to_fixed=Transform(backward.rigid @ np.linalg.inv(POSE), vectors, backward.grid.moved(POSE)),
    )
    vars(posed)["_regions"] = registration.regions()
    return LungDIRLib.Result(RegistrationRun(posed, None, {"patient": "the IDs agree"}))


@pytest.fixture(scope="module")
def saved(fresh, tmp_path_factory):
    fresh.save(folder := tmp_path_factory.mktemp("result"))
    return LungDIRLib.load(folder)


@pytest.fixture(params=["fresh", "saved"])
def result(request):
    return request.getfixturevalue(request.param)


def test_every_name_is_listed_and_every_function_shows_an_example():
    assert set(LungDIRLib.__all__) <= set(dir(LungDIRLib)) and {"load", "warp_dose"} <= set(LungDIRLib.__all__)
    for name in LungDIRLib.__all__:
        value = getattr(LungDIRLib, name)
        assert value.__name__ == name and value.__doc__
        assert not inspect.isfunction(value) or ">>>" in value.__doc__ or name == "error_over"


def test_a_saved_result_is_the_one_that_was_saved(fresh, saved, tmp_path):
    assert repr(saved) == repr(fresh) and len(repr(saved)) < 120 and "passed" in repr(saved)
    assert str(saved.verdict) == str(fresh.verdict) and saved.verdict.figures == fresh.verdict.figures
    assert saved.error is None and LungDIRLib.load(saved) is saved
    saved.save(tmp_path)
    assert_array_equal(*(sitk.GetArrayViewFromImage(each.warped) for each in (fresh, LungDIRLib.load(tmp_path))))


def test_points_and_the_displacement_follow_the_known_motion(result, phantom):
    points = phantom.landmarks()["vessel"]
    mapped = result.map_points(points)
    assert distances(mapped, phantom.exhale_to_inhale(points) @ POSE[:3, :3].T + POSE[:3, 3]).mean() < 0.5
    assert distances(result.map_points(mapped, inverse=True), points).max() < 0.3
    assert_allclose(result.map_points(points[0]), mapped[0], strict=True)
    field = sitk.DisplacementFieldTransform(result.displacement)
    assert distances(through_itk(field, points), mapped).mean() < 0.05
    assert result.displacement.GetSize() == result.warped.GetSize()
    with pytest.raises(LungDIRLib.InputError, match=r"shape \(n, 3\)"):
        result.map_points(points.T)


def test_any_image_is_warped(saved, fresh, scans):
    moving = replace(scans[1], grid=scans[1].grid.moved(POSE))
    assert_array_equal(*map(sitk.GetArrayFromImage, (saved.warp(volume_to_itk(moving)), fresh.warped)))
    grid = moving.grid.resized(6)
    labels = volume_to_itk(
        Volume(np.where(distances(voxel_points(grid), (-40, 10, 0)) < 30, 7, 2).astype(np.uint8), grid)
    )
    assert np.unique(sitk.GetArrayFromImage(saved.warp(labels))).tolist() == [0, 2, 7]
    ramp = sitk.GetImageFromArray(voxel_points(grid).transpose(2, 1, 0, 3), isVector=True)
    ramp.CopyInformation(labels)
    warped, index = saved.warp(ramp), (40, 50, 60)
    assert_allclose(warped[index], saved.map_points(warped.TransformIndexToPhysicalPoint(index)), atol=1e-3)


def test_contours_doses_and_histograms_need_no_file(fresh, phantom, scans):
    tumour = phantom.tumour(voxel_points(scans[1].grid), 0).astype(np.uint8)
    drawn = volume_to_itk(Volume(tumour, scans[1].grid.moved(POSE)))
    contours = LungDIRLib.propagate_contours(fresh, drawn, side="moving").contours
    mask = sitk.GetArrayFromImage(LungDIRLib.to_image(contours["Label 1"], like=fresh.warped)).T > 0
    true = phantom.tumour(voxel_points(scans[0].grid), 1)
    assert 2 * (mask & true).sum() / (mask.sum() + true.sum()) > 0.9
    dose = LungDIRLib.warp_dose(
        fresh, LungDIRLib.to_image(dose_of(20, scans[1].grid.moved(POSE).resized(8))), side="moving"
    )
    assert LungDIRLib.dose_volume_histograms(dose, contours).table[0]["mean_gy"] == pytest.approx(20)
    assert len(repr(dose) + repr(contours)) < 500


def test_plain_values_are_taken(tmp_path):
    write_volume(path := tmp_path / "dose.nrrd", dose_of(20).volume)
    assert LungDIRLib.accumulate([path], tmp_path / "sum")["dose"]["maximum"] == 20
    summary = LungDIRLib.accumulate([{"dose": path, "fractions": 5}], alpha_beta=3)
    assert summary["dose"]["maximum"] == pytest.approx(20 * (4 + 3) / 5)
    with pytest.raises(LungDIRLib.InputError, match=r"number of fractions is not known.*\(fractions=\)"):
        LungDIRLib.accumulate([path], alpha_beta=3)
