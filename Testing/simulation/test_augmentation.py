import numpy as np
import pytest
import torch

from LungDIRLib.anatomy import shapes
from LungDIRLib.core import Grid
from LungDIRLib.fields.sampling import grid_points, sample
from LungDIRLib.tools.simulation import augmentation
from LungDIRLib.tools.simulation.breathing import SimulatedPair
from LungDIRLib.training.losses import correlation

GRID = Grid.filling(np.full(3, -60), np.full(3, 60), 3)


@pytest.fixture(scope="module")
def pair(cpu):
    """A textured ball of lung, moved by whole voxels."""
    points, field = grid_points(GRID, cpu), torch.tensor([6.0, -3, 9]).view(3, 1, 1, 1).repeat(1, *GRID.shape)
    both = torch.stack([points + field, points])
    lungs = both.norm(dim=1) < 40
    hu = torch.where(lungs, -800 + 60 * (both / 6).sin().sum(1), 0)
    return SimulatedPair(GRID, hu, lungs, lungs[0], field)


def mismatch_hu(pair):
    warped = sample(pair.hu[1], GRID, grid_points(GRID, pair.hu.device) + pair.field)
    return float((warped - pair.hu[0])[shapes.erode(pair.lungs[0], 3)].abs().mean())


@pytest.mark.parametrize(
    "change", [lambda pair, _: augmentation.mirrored(pair), augmentation.misaligned, augmentation.roughened]
)
def test_the_field_changes_and_stays_true(change, pair):
    changed = change(pair, np.random.default_rng(4))
    with_old_field = SimulatedPair(GRID, changed.hu, changed.lungs, changed.cavity, pair.field)
    assert mismatch_hu(changed) < 0.01 < 0.1 < mismatch_hu(with_old_field)


def test_repainting_changes_the_look_and_moves_nothing(pair):
    core, before = shapes.erode(pair.lungs[0], 3), pair.hu.clone()
    draws = [augmentation.repainted(pair, np.random.default_rng(seed)) for seed in range(20)]
    whole = [hu for hu, lungs in draws if torch.equal(lungs, pair.lungs)]
    assert 12 <= len(whole) < 20 and torch.equal(pair.hu, before)
    assert all(0.5 < correlation(hu[0][core], pair.hu[0][core]) < 0.999 for hu in whole)
    for hu, lungs in draws:
        if not torch.equal(lungs, pair.lungs):  # only the vessels, on flat lung
            assert lungs[0][core].all() and (hu[0][core] - hu[0][core].min()).median() < 10 < hu[0][core].std()
