"""What goes wrong for users of registration tools, where no other test holds the right value."""

import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import distances
from scanners import write_slices

import LungDIRLib
from LungDIRLib import InputError
from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Grid, Volume, rigid_matrix
from LungDIRLib.io.itk import volume_to_itk


def at(image, points):
    return np.array([image.EvaluateAtPhysicalPoint(point) for point in points.tolist()])


def test_an_oblique_tilted_flipped_uneven_series_gives_the_plain_answer(phantom, scans, registration, tmp_path):
    direction = rigid_matrix((0, 0, 0.2), (0, 0, 0))[:3, :3] @ [[-1, 0, 0], [0, np.cos(0.15), 0], [0, np.sin(0.15), -1]]
    shape, spacing = np.array([173, 141, 131]), np.array([2.1, 2.3, 2.5])
    grid = Grid.create(shape, spacing=spacing, origin=-direction @ (shape * spacing / 2), direction=direction)
    target = volume_to_itk(Volume(np.zeros(grid.shape, np.int16), grid))
    resampled = sitk.Resample(volume_to_itk(scans[0]), target, defaultPixelValue=-1000)
    slices = sorted(write_slices(tmp_path, Volume(sitk.GetArrayFromImage(resampled).T, grid)).iterdir())
    for lost in slices[:3]:
        lost.unlink()
    result = LungDIRLib.register(tmp_path, volume_to_itk(scans[1]))
    points = phantom.landmarks()["vessel"]
    assert (
        distances(result.registration.fixed_to_moving.map_points(points), phantom.exhale_to_inhale(points)).mean() < 0.4
    )
    assert np.abs(at(result.jacobian, points) - at(volume_to_itk(registration.jacobian()), points)).mean() < 0.03


def test_a_smaller_moving_scan_is_not_stretched_and_air_fills_the_rest(phantom, scans):
    short = scans[1].cropped(np.s_[:, :, 50:])
    result = LungDIRLib.register(volume_to_itk(scans[0]), volume_to_itk(short))
    points, edge = phantom.landmarks(400)["vessel"], short.grid.bounds[0][2]
    truth = phantom.exhale_to_inhale(points)
    near, beyond = (truth[:, 2] > edge + 3) & (truth[:, 2] < edge + 20), truth[:, 2] < edge - 15
    assert distances(result.registration.fixed_to_moving.map_points(points[near]), truth[near]).mean() < 0.7
    assert beyond.sum() > 10 and (at(result.warped, points[beyond]) == -1000).all()
    assert result.verdict.passed and result.verdict.figures["lung_dice"] > 0.97


@pytest.mark.parametrize(("voxels", "volume"), [(0, 0), (8, 8)])
def test_an_empty_or_tiny_mask_is_refused_by_name(voxels, volume, scans, cpu):
    mask = np.zeros(scans[0].grid.shape, np.uint8)
    mask[40 : 40 + voxels, 40 : 40 + voxels, 60 : 60 + voxels] = 1
    with pytest.raises(InputError, match=rf"^my mask: the mask covers [{volume}-{volume + 1}] mL of phantom-exhale"):
        find_thorax(scans[0], cpu, Volume(mask, scans[0].grid, "my mask"))


class LargestTensor(torch.overrides.TorchFunctionMode):
    """tracemalloc sees only numpy's memory."""

    nbytes = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        made = function(*args, **kwargs or {})
        self.nbytes = max(self.nbytes, made.nbytes if isinstance(made, torch.Tensor) else 0)
        return made


def test_memory_follows_the_working_grid_and_not_the_scan(scans, cpu):
    large = scans[0].array.repeat(4, 0).repeat(5, 1).repeat(3, 2)
    scan = Volume(large, Grid.filling(*scans[0].grid.bounds, scans[0].grid.spacing / (4, 5, 3)))
    assert large.shape[0] > 512 and large.shape[2] > 300
    tracemalloc.start()
    try:
        with LargestTensor() as largest:
            find_thorax(scan, cpu)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < large.nbytes / 2 and 0 < largest.nbytes < large.nbytes / 2
