import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import group_errors
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from LungDIRLib import InputError
from LungDIRLib.networks.cascade import Architecture, Cascade, warp_by
from LungDIRLib.networks.preprocessing import Preprocessing
from LungDIRLib.networks.weights import BUNDLED, Model, load_model, weights_bytes
from LungDIRLib.registration.pipeline import register_volumes


@pytest.mark.parametrize("scales", [2, 3, 4])
@pytest.mark.parametrize("options", [{}, {"base_model": "unet"}, {"cost_volume": True, "light": True}])
def test_any_size_gives_a_field_of_that_size_and_every_scale_learns(scales, options):
    cascade = Cascade(Architecture(scales, initial_width=2, residual_width=3, **options))
    target, source = torch.rand(2, 2, 21, 17, 35)
    fields = [cascade.at_full_size(field, target) for field in cascade(target, source)]
    assert [field.shape for field in fields] == [(2, 3, 21, 17, 35)] * scales
    sum((warp_by(source, field) - target).square().sum() for field in fields).backward()
    assert all(model.head.weight.grad.abs().sum() > 0 for model in cascade.models)


class Constant(torch.nn.Module):
    """Stands in for one scale's model: a shift along x, in that scale's voxels."""

    def __init__(self, shift):
        super().__init__()
        self.shift, self.seen = shift, None

    def forward(self, pair):
        self.seen = pair[0]
        return torch.tensor([self.shift, 0, 0]).view(1, 3, 1, 1, 1).expand(1, 3, *pair.shape[2:])


@pytest.mark.parametrize("light", [False, True])
def test_residuals_are_added_and_each_scale_sees_the_source_warped_so_far(light):
    cascade = Cascade(Architecture(light=light))
    cascade.models = torch.nn.ModuleList(Constant(shift) for shift in (1.0, -0.5, 0.25))
    ramp = torch.arange(32.0).view(32, 1, 1).expand(1, 32, 8, 8)
    assert [float(field[0, 0].mean()) for field in cascade(ramp, ramp)] == [4, 3, 3.25]
    assert [len(model.seen[0]) for model in cascade.models] == [8, 16, 32]
    assert [float((model.seen[1] - model.seen[0])[2, 1, 1]) for model in cascade.models] == pytest.approx([0, 4, 3])


def test_every_pass_gives_a_field_in_training_as_in_prediction():
    cascade = Cascade(Architecture(light=True, passes=2))
    cascade.models = torch.nn.ModuleList(Constant(shift) for shift in (1.0, -0.5, 0.25))
    for training in (True, False):
        with torch.set_grad_enabled(training):
            fields = cascade(*torch.rand(2, 1, 16, 8, 8))
        assert [float(field[0, 0].mean()) for field in fields] == [4, 8, 7, 6, 6.25]


def test_a_batch_gives_each_pair_the_fields_that_it_gets_alone(cpu):
    cascade = load_model(None, cpu).cascade
    targets, sources = 0.4 * torch.rand(2, 3, 21, 17, 35, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        together, alone = cascade(targets, sources), cascade(targets[1:2], sources[1:2])
    torch.testing.assert_close([field[1:2] for field in together], alone, atol=1e-3, rtol=0)
    assert (together[-1][0] - together[-1][1]).abs().max() > 0.1


def test_the_papers_preprocessing():
    paper = Preprocessing()
    assert paper.scaled(torch.tensor([-2000, -1000, -600, -200, 500]), None).tolist() == pytest.approx(
        [0, 0, 0.1, 0.2, 0.2]
    )
    assert paper.grid(np.zeros(3), np.array([300, 200, 250])).shape == (256, 256, 96)


def test_weights_bring_their_architecture_preprocessing_and_provenance(tmp_path, cpu):
    model = Model(Cascade(Architecture(2, "unet", 2, 2)), Preprocessing(shape=(16, 24, 32)), {"seed": 5})
    (tmp_path / "w.safetensors").write_bytes(weights_bytes(model))
    loaded = load_model(tmp_path / "w.safetensors", cpu)
    assert loaded.cascade.architecture == model.cascade.architecture
    assert (loaded.preprocessing, loaded.provenance) == (model.preprocessing, {"seed": 5})
    torch.testing.assert_close(loaded.cascade.state_dict(), model.cascade.state_dict(), atol=1e-3, rtol=1e-3)


def rewritten(path, tensors=None, **changes):
    with safe_open(BUNDLED, "pt") as file:
        described = json.loads(file.metadata()["lungdir"]) | changes
    save_file(load_file(BUNDLED) if tensors is None else tensors, path, {"lungdir": json.dumps(described)})
    return path


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(pickle.dumps(Touch(path.with_name("ran")))), "header"),
        (lambda path: path.write_bytes(BUNDLED.read_bytes()[:-100]), "header"),
        (lambda path: save_file({"a": torch.ones(1)}, path), "not written by LungDIR"),
        (lambda path: rewritten(path, format_version=2), "needs a newer LungDIR"),
        (lambda path: rewritten(path, architecture={"scales": 2}), "state_dict"),
        (lambda path: rewritten(path, {"a": torch.tensor([torch.nan])}), "NaN"),
    ],
)
def test_a_wrong_file_is_refused_by_name_and_runs_no_code(write, cause, tmp_path, cpu):
    write(tmp_path / "wrong.safetensors")
    with pytest.raises(InputError, match=f"wrong.safetensors: .*{cause}"):
        load_model(tmp_path / "wrong.safetensors", cpu)
    assert not (tmp_path / "ran").exists()


def test_the_bundled_network_alone_follows_the_phantoms_lungs(phantom, scans):
    result = register_volumes(*scans, method="mjcnn")
    assert BUNDLED.stat().st_size < 10e6
    assert group_errors(phantom, result.fixed_to_moving)["vessel"] < 1.2
    assert group_errors(phantom, result.fixed_to_moving)["bone"] < 0.5
    assert result.verdict.passed and "lungs only" in str(result.verdict)


def test_the_default_starts_from_the_network(phantom, scans, registration, tmp_path):
    tensors = {name: values * (0.8 if "head" in name else 1) for name, values in load_file(BUNDLED).items()}
    other = register_volumes(*scans, weights=rewritten(tmp_path / "other.safetensors", tensors))
    assert registration.coarse_search is False and other.coarse_search is False
    points = np.random.default_rng(0).uniform(-120, 120, (5000, 3))
    assert (
        np.abs(other.fixed_to_moving.map_points(points) - registration.fixed_to_moving.map_points(points)).max() > 0.01
    )


def test_a_wrong_network_fails_alone_and_does_the_default_no_harm(phantom, scans, registration, tmp_path):
    tensors = {name: values * (-2 if "head" in name else 1) for name, values in load_file(BUNDLED).items()}
    weights = rewritten(tmp_path / "wrong.safetensors", tensors)
    assert not register_volumes(*scans, method="mjcnn", weights=weights).verdict.passed
    result = register_volumes(*scans, weights=weights)
    assert result.coarse_search
    assert group_errors(phantom, result.fixed_to_moving) == pytest.approx(
        group_errors(phantom, registration.fixed_to_moving), abs=0.1
    )


def test_the_network_works_through_a_change_of_frame(phantom, scans):
    matrix = np.array([[0.99503719, -0.09950372, 0, 80], [0.09950372, 0.99503719, 0, 0], [0, 0, 1, -300], [0, 0, 0, 1]])
    result = register_volumes(
        scans[0], replace(scans[1], grid=scans[1].grid.moved(matrix)), method="mjcnn"
    ).fixed_to_moving
    assert group_errors(phantom, replace(result, rigid=np.linalg.inv(matrix) @ result.rigid))["vessel"] < 1.2


def test_mixed_precision_gives_sound_gradients_on_tiny_scales():
    cascade = Cascade(Architecture(4, initial_width=16, cost_volume=True, light=True))
    for _ in range(8):
        cascade(*torch.rand(2, 1, 80, 64, 80), 1, bfloat16=True)[0].mean().backward()
    assert all(parameter.grad.abs().max() < 1e3 for parameter in cascade.models[0].parameters())


def test_the_network_follows_lung_that_cone_beam_scatter_has_lifted(phantom, scans):
    result = register_volumes(replace(scans[0], array=scans[0].array * 0.7), scans[1], method="mjcnn")
    assert group_errors(phantom, result.fixed_to_moving)["vessel"] < 1.2
