import numpy as np
import pytest
import torch

from LungDIRLib import InputError
from LungDIRLib.anatomy import shapes
from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Grid
from LungDIRLib.fields.jacobian import determinant
from LungDIRLib.fields.sampling import grid_points, sample
from LungDIRLib.tools.simulation.breathing import Anatomy, Breather
from LungDIRLib.tools.simulation.motion import PATTERN_GRID, read_motion
from LungDIRLib.tools.simulation.scanner import scanned
from LungDIRLib.training.losses import correlation


@pytest.fixture(scope="module")
def breathe(scans, motion_file, cpu):
    anatomy = Anatomy.of(find_thorax(scans[1], cpu))
    breather = Breather(read_motion(motion_file), lambda low, high: Grid.filling(low - 15, high + 15, 3), cpu)
    return lambda seed, amplitude: breather(anatomy, np.random.default_rng(seed), amplitude)


def test_patterns_point_towards_inhale_whichever_way_they_were_measured(motion_file, tmp_path):
    for pattern in read_motion(motion_file):
        base, apex = (pattern[2][tuple(PATTERN_GRID.to_index([0.5, 0, z]).astype(int))] for z in (-0.9, 0.9))
        assert base == pytest.approx(-1, abs=0.2) and apex == pytest.approx(0, abs=0.15)
    np.savez(tmp_path / "bad.npz", a=np.zeros((100, 3)))
    with pytest.raises(InputError, match="rows of 6 numbers"):
        read_motion(tmp_path / "bad.npz")


@pytest.mark.parametrize(("seed", "amplitude"), [(0, 25), (1, -25), (2, 60)])
def test_the_true_field_matches_the_images_and_the_lung_slides(seed, amplitude, breathe):
    pair = breathe(seed, amplitude)
    lung = shapes.erode(pair.lungs[0], 2)
    warped = sample(pair.hu[1], pair.grid, grid_points(pair.grid, lung.device) + pair.field)
    assert correlation(warped[lung], pair.hu[0][lung]) > 0.3 + correlation(pair.hu[1][lung], pair.hu[0][lung])
    assert float(pair.field.norm(dim=0)[lung].max()) == pytest.approx(abs(amplitude), rel=0.4)
    jacobian = determinant(pair.field, pair.grid)[lung]
    assert (jacobian > 0).all() and np.sign(float(jacobian.mean()) - 1) == np.sign(amplitude)
    inside, outside = pair.lungs[0] & shapes.dilate(~pair.cavity), ~pair.cavity & shapes.dilate(pair.lungs[0])
    assert abs(pair.field[2][inside].mean() - pair.field[2][outside].mean()) > 0.1 * abs(amplitude)


def test_exhaled_lung_is_denser(breathe, monkeypatch):
    monkeypatch.setattr("LungDIRLib.tools.simulation.breathing.scanned", lambda hu, *_, **__: hu)
    pair = breathe(2, 60)
    assert pair.hu[0][pair.lungs[0]].median() > pair.hu[1][pair.lungs[1]].median() + 15


def test_a_seed_repeats(breathe):
    assert torch.equal(breathe(2, None).hu, breathe(2, None).hu)


def test_each_scan_has_its_own_noise_and_cone_beam_adds_shading():
    grid, rng = Grid.create((40, 40, 40), spacing=2), np.random.default_rng(0)
    a, b, cone = (scanned(torch.zeros(grid.shape), grid, rng, voxel_mm=np.full(3, 2), cone_beam=on) for on in (0, 0, 1))
    assert abs(correlation(a, b)) < 0.05 < a.std()
    assert cone.mean(2).std() > 2 * a.mean(2).std()
