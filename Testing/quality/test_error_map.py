import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ball, distances, painted, random_grid, voxel_points
from rt import sphere
from scipy.stats import spearmanr

from LungDIRLib.core import Grid, Volume
from LungDIRLib.quality.error_map import FLOOR_MM, UNMATCHED_MM, ErrorMap, error_over
from LungDIRLib.quality.estimation import estimate
from LungDIRLib.registration.error_map import evidence_for, map_errors, on_scan
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.training.calibration import Sample, fit


@pytest.fixture(scope="module")
def good(registration):
    return map_errors(registration.pair, registration.fixed_to_moving)


def test_a_good_result_raises_no_alarm_and_its_errors_are_ranked(good, registration, phantom):
    assert not good.alarms and FLOOR_MM < good.figures()["mean_mm"] < 1.5
    points = np.concatenate(list(phantom.landmarks(200).values()))
    true = distances(registration.fixed_to_moving.map_points(points), phantom.exhale_to_inhale(points))
    assert spearmanr(good.at(points), true).statistic > 0.5


def test_the_map_reaches_a_process_without_torch(good):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], input=pickle.dumps(good)).returncode == 0


def test_a_collapsed_lobe_and_a_sorting_artefact_each_show_at_their_place(scans):
    lobe, dome = np.array([65, 35, 35]), np.array([-50, -10, -42])
    fixed, moving = scans
    hu, right, low = fixed.array.copy(), int(fixed.grid.to_index((0, 0, 0))[0]), int(fixed.grid.to_index(dome)[2])
    hu[:right, :, low : low + 8] = fixed.array[:right, :, low - 5 : low + 3]  # the dome appears twice
    result = register_volumes(painted(replace(fixed, array=hu), ball(lobe, 30), 20), moving, device="cpu")
    found = map_errors(result.pair, result.fixed_to_moving)
    for place in (lobe, dome):
        assert min(distances(alarm.centre_mm, place) for alarm in found.alarms) < 30
        assert found.expected.array[distances(voxel_points(found.expected.grid), place) < 12].mean() > 3
    assert found.at(np.array([[-70, 10, 60]])) < 1.5


def test_masks_that_differ_where_the_images_agree_raise_no_alarm(registration):
    pair, transform = registration.pair, registration.fixed_to_moving
    hole = torch.from_numpy(distances(voxel_points(pair.fixed.grid), (65, 35, 35)) < 25)
    holed = replace(pair, fixed=replace(pair.fixed, lungs=pair.fixed.lungs & ~hole))
    evidence, grid = evidence_for(pair, transform, transform)
    assert not estimate(holed, transform, evidence, evidence["reverse"], grid).alarms


def test_slices_that_were_not_registered_are_not_called_accurate():
    chest = Volume(np.full((10, 10, 10), 2, np.float32), Grid.create((10, 10, 10), spacing=3, origin=1.5))
    error = on_scan(ErrorMap(chest, chest, chest, ()), Grid.create((30, 30, 80), spacing=1, origin=(0.5, 0.5, -49.5)))
    assert error.array[..., :48] == pytest.approx(UNMATCHED_MM) and error.array[..., 52:] == pytest.approx(2)


@pytest.mark.parametrize("seed", range(3))
def test_the_error_within_a_structure_on_any_grid(seed):
    grid = random_grid(seed)
    error = Volume(20 + voxel_points(grid)[..., 0], grid)
    fine = Grid.create((40, 40, 40), spacing=0.5, origin=-9.75)
    figures = error_over(sphere(fine, (2, 0, 0), 6), error)
    assert figures == pytest.approx({"mean_mm": 22, "p95_mm": 22 + 0.73 * 6, "max_mm": 28}, abs=0.3)
    assert np.isnan(error_over(sphere(fine, (0, 0, 0), 0), error)["mean_mm"])


def test_calibration_finds_the_mean_of_a_known_law():
    rng = np.random.default_rng(0)
    evidence = {name: torch.tensor(rng.lognormal(0, 1, 10_000)).float() for name in ("reverse", "loose")}
    mean = 2 * (evidence["reverse"] + 0.1)
    model = fit([Sample(evidence, mean * torch.tensor(rng.gamma(4, 0.25, 10_000)).float())])
    assert (model(evidence) / mean - 1).abs().mean() < 0.05
