from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import distances, group_errors

from LungDIRLib.core import Grid, InputError
from LungDIRLib.fields.sampling import grid_points
from LungDIRLib.networks import slab_prediction
from LungDIRLib.networks.inception import fold_norms
from LungDIRLib.networks.slab_network import SlabArchitecture, SlabNetwork, slabs_of
from LungDIRLib.networks.slab_prediction import run_passes
from LungDIRLib.networks.slab_preprocessing import SlabPreprocessing
from LungDIRLib.networks.weights import BUNDLED, BUNDLED_SLABS, SlabModel, load_model, load_slab_model, weights_bytes
from LungDIRLib.registration.pipeline import register_volumes

TINY = SlabArchitecture((4, 4, 4, 4), (1, 1, 1), (4,) * 6, (4,) * 4, (4,) * 4, (4,) * 4, (4, 4), samples=3)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@torch.no_grad()
def test_the_default_network_is_the_published_one():
    network = SlabNetwork(SlabArchitecture()).eval()

    def filters(part):
        return [(m.out_channels, *m.kernel_size) for m in part.modules() if isinstance(m, torch.nn.Conv2d)]

    assert [(len(part), part[0].scale) for part in (network.a, network.b, network.c)] == [
        (5, 0.17),
        (10, 0.1),
        (5, 0.2),
    ]
    assert filters(network.encoder) == [(64, 3, 3), (64, 3, 3), (32, 3, 3), (32, 3, 3)]
    assert [count for count, *_ in filters(network.a[0])] == [32, 32, 32, 32, 48, 64, 64]
    assert filters(network.b[0]) == [(192, 1, 1), (128, 1, 1), (160, 1, 7), (192, 7, 1), (64, 1, 1)]
    assert filters(network.c[0]) == [(192, 1, 1), (192, 1, 1), (224, 1, 3), (256, 3, 1), (64, 1, 1)]
    assert [count for count, *_ in filters(network.decoder) + filters(network.head)] == [32, 32, 64, 64, 3, 32, 16, 3]
    assert network(*torch.rand(2, 1, 5, 13, 18), seeded(), draws=2).shape == (2, 1, 3, 13, 18)


def test_a_slab_is_a_sagittal_slice_and_its_four_neighbours():
    volume = torch.rand(7, 3, 4)
    assert torch.equal(slabs_of(volume), torch.stack([volume[x - 2 : x + 3] for x in (2, 3, 4)]))


def test_the_papers_input_has_a_fixed_size_and_a_zero_background(registration):
    paper, thorax = SlabPreprocessing(), registration.pair.fixed
    scan = paper.scan(replace(thorax, hu=torch.where(thorax.body, thorax.hu, -700)))
    target, _, grid = paper.pair(scan, scan, np.eye(4))
    assert grid.shape[1:] == (256, 192) and grid.spacing.tolist() == [2, 2, 2]
    assert not target[:, :50].any() and not target[..., :15].any() and not target[..., -15:].any()
    assert float(target[target > 0.15].median()) == pytest.approx((1024 + 30) / 4095, abs=0.03)


def test_dropout_drops_a_fifth_and_keeps_the_mean():
    dropped = SlabNetwork(TINY)._dropped(torch.ones(3, 7, 101, 99), seeded())
    assert dropped.unique().tolist() == [0, 1.25] and float(dropped.mean()) == pytest.approx(1, abs=0.005)


@torch.no_grad()
def test_a_pass_is_the_monte_carlo_mean_and_variance_in_millimetres():
    torch.manual_seed(0)
    network, grid = SlabNetwork(replace(TINY, passes=1)).eval(), Grid.create((9, 12, 12), spacing=2)
    network.mean.copy_(torch.tensor([1, 2, 3]).view(3, 1, 1))
    network.sd.fill_(50)
    images = torch.rand(2, *grid.shape)
    slabs = (slabs_of(torch.nn.functional.pad(image, (0, 0, 0, 0, 2, 2))) for image in images)
    draws = 2 * (50 * network(*slabs, seeded(), draws=3) + network.mean).transpose(1, 2)
    field, variance, _ = run_passes(network, SlabPreprocessing(), *images, torch.ones(grid.shape), grid, seeded())
    torch.testing.assert_close(field[:, 1:-1], draws.mean(0).unfold(1, 3, 1).median(-1).values, atol=1e-3, rtol=0)
    torch.testing.assert_close(variance, draws.var(0).sum(0), atol=1e-3 * float(variance.max()), rtol=0.01)
    assert variance.mean() > 1e-4


def test_passes_warp_the_original_source_and_compose(monkeypatch):
    grid, seen = Grid.create((6, 8, 40), spacing=2), []
    height = grid_points(grid, "cpu")[2]
    steps = iter([0.25 * height, torch.full_like(height, 4)])

    def one_pass(network, target, source, generator):
        seen.append(source)
        return torch.stack([0 * height, 0 * height, next(steps) / 2]), 0 * height

    monkeypatch.setattr(slab_prediction, "_one_pass", one_pass)
    field, *_ = run_passes(
        SlabNetwork(replace(TINY, passes=2)), SlabPreprocessing(), height, height, height, grid, None
    )
    low = np.s_[..., :25]
    torch.testing.assert_close(seen[1][low], 1.25 * height[low])
    torch.testing.assert_close(field[2][low], 4 + 0.25 * (height[low] + 4))  # adding would give 1 mm less


def test_a_coarse_pass_has_larger_voxels_and_is_never_the_last(monkeypatch):
    grid, shapes = Grid.create((8, 12, 16), spacing=2), []

    def one_voxel(network, target, source, generator):
        shapes.append(tuple(target.shape))
        return torch.ones(3, *target.shape), torch.ones(target.shape)

    monkeypatch.setattr(slab_prediction, "_one_pass", one_voxel)
    network = SlabNetwork(replace(TINY, passes=2, coarse_passes=3, over_relaxation=1.5))
    field, variance, _ = run_passes(network, SlabPreprocessing(), *torch.ones(3, *grid.shape), grid, None)
    assert shapes == [(4, 6, 8), grid.shape]
    assert np.allclose(field, 1.5 * (4 + 2)) and np.allclose(variance, 1.5**2 * (4**2 + 2**2))


@torch.no_grad()
def test_weights_keep_their_z_scores_and_norms(tmp_path, cpu):
    torch.manual_seed(0)
    network, slabs = SlabNetwork(TINY, (8, 12)), torch.rand(2, 4, 5, 8, 12)
    network(*slabs, None)
    network.sd.uniform_(1, 2)
    network.narrow[1].num_batches_tracked.fill_(100_000)  # beyond float16
    (path := tmp_path / "w.safetensors").write_bytes(
        weights_bytes(SlabModel(network.eval(), SlabPreprocessing(pixels=(8, 12)), {}))
    )
    loaded = load_slab_model(path, cpu).network
    assert loaded.architecture == TINY and torch.equal(loaded.sd, network.sd)
    fold_norms(loaded)
    torch.testing.assert_close(loaded(*slabs, None), network(*slabs, None), atol=2e-3, rtol=0)


def test_each_network_refuses_the_others_weights(scans, cpu):
    with pytest.raises(InputError, match=r"as GDL-FIRE4D weights.*it holds MJ-CNN weights"):
        register_volumes(*scans, method="gdl-fire", weights=BUNDLED)
    with pytest.raises(InputError, match=r"as MJ-CNN weights.*it holds GDL-FIRE4D weights"):
        load_model(BUNDLED_SLABS, cpu)


def test_the_bundled_network_follows_the_lungs_and_gives_a_spread(phantom, scans, registration):
    result = register_volumes(*scans, method="gdl-fire", device="cpu")
    errors, spread = group_errors(phantom, result.fixed_to_moving), result.spread
    assert result.verdict.passed and errors["vessel"] < 1.5 and BUNDLED_SLABS.stat().st_size < 10e6
    in_lung = spread.array[tuple(spread.grid.to_index(phantom.landmarks()["vessel"]).round().astype(int).T)]
    assert in_lung.min() > 0.05 and in_lung.max() < 5 and not spread.array[:2].any()
    assert registration.spread is None


def test_runs_repeat_leave_the_callers_random_numbers_alone_and_gain_from_passes(phantom, registration, cpu):
    model, pair, points = load_slab_model(BUNDLED_SLABS, cpu), registration.pair, phantom.landmarks()["vessel"]
    model = replace(model, preprocessing=model.preprocessing.with_voxels(5))

    def predicted(passes):
        model.network.architecture = replace(model.network.architecture, passes=passes)
        return slab_prediction.predict_slabs(model, pair.fixed, pair.moving, np.eye(4))

    def error(field):
        shifts = field.coefficients.numpy()[(slice(None), *field.grid.to_index(points).round().astype(int).T)]
        return distances(points + shifts.T, phantom.exhale_to_inhale(points)).mean()

    state, once = torch.get_rng_state(), predicted(1)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(3)
    assert np.array_equal(once.spread.array, predicted(1).spread.array)
    assert error(predicted(4).field) < 0.9 * error(once.field)
