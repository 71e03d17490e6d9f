import csv
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from safetensors.torch import load_file

from LungDIRLib.cli.main import main
from LungDIRLib.core import Grid
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.networks.cascade import Architecture, Cascade
from LungDIRLib.networks.weights import load_model
from LungDIRLib.tools.simulation.phantom import Phantom
from LungDIRLib.training import loop, losses
from LungDIRLib.training.examples import Dataset, Example, real_dataset
from LungDIRLib.training.loop import Phase, Schedule, train
from LungDIRLib.training.patients import read_single_scans
from LungDIRLib.training.recipes import PRESETS, landmark_error, phases

SMALL = ["--scales", "2", "--widths", "4", "4", "--shape", "32", "24", "32", "--device", "cpu"]


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """Two patients with two phases each; the first has landmarks, and so is kept for validation."""
    root = tmp_path_factory.mktemp("patients")
    for seed in range(2):
        phantom, folder = Phantom(seed, spacing_mm=(4, 4, 4)), root / f"patient {seed}"
        folder.mkdir()
        points = phantom.landmarks()["vessel"]
        for scan, marks in ((phantom.exhale(), points), (phantom.inhale(), phantom.exhale_to_inhale(points))):
            sitk.WriteImage(volume_to_itk(scan), folder / f"{scan.name}.nii.gz")
            if seed == 0:
                np.savetxt(folder / f"{scan.name}.csv", marks, delimiter=",")
    return root


@pytest.fixture(scope="module")
def pack(patients):
    path = patients / "pack.npz"
    assert main(["train", "pack", str(patients / "patient 1"), "-o", str(path)]) == 0
    return path


def curves(folder):
    return list(csv.DictReader((folder / "curves.csv").read_text().splitlines()))


def run(data, folder, *options):
    return main(["train", "mjcnn", str(data), "-o", str(folder), *map(str, options)])


def run_one_epoch(data, folder, *options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "write_curves", lambda *_, **__: sys.exit())  # just after the checkpoint
        run(data, folder, *options)


def test_training_on_a_folder_of_pairs_learns_and_its_weights_register(patients, scan_files, tmp_path, cpu):
    assert run(patients, tmp_path, *SMALL, "--epochs", 4, 2, 4, "--epoch-size", 20, "--learning-rate", 0.003) == 0
    rows, weights = curves(tmp_path), tmp_path / "mjcnn.safetensors"
    assert [row["phase"] for row in rows] == ["scale 1"] * 4 + ["scale 2"] * 2 + ["joint"] * 4
    provenance = load_model(weights, cpu).provenance
    assert provenance["validation"] < 0.7 * float(rows[0]["validation"]) and "landmark" in provenance["validation_is"]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    options = ["-o", tmp_path / "result", "--method", "mjcnn", "--weights", weights]
    assert main(list(map(str, ["register", *scan_files, *options]))) in (0, 3)
    moved = sitk.ReadTransform(tmp_path / "result" / "transform.h5").TransformPoint((-70, 0, -40))
    assert moved[2] < -46  # the truth is -56


def test_the_papers_loss_and_schedule(patients, cpu):
    paper = PRESETS["paper"]
    recipe = replace(paper, preprocessing=replace(paper.preprocessing, shape=(16, 16, 16)))
    data, cascade = (
        real_dataset(patients, recipe.preprocessing, None, cpu, extremes_only=True, seed=0),
        Cascade(recipe.architecture),
    )
    steps = phases(cascade, recipe, data, bfloat16=False)
    assert [phase.epochs for phase in steps] == [100, 150, 150, 150]
    assert [list(phase.trained) for phase in steps] == [*([model] for model in cascade.models), list(cascade.models)]
    example = data.draw(0)  # an untrained network moves nothing, and the weights 0.05, 0.05 and 0.9 sum to 1
    expected = -np.corrcoef(example.target.flatten(), example.source.flatten())[0, 1]
    assert steps[-1].loss(0).item() == pytest.approx(expected, abs=1e-3)
    assert losses.roughness(0.3 * torch.arange(8.0).expand(3, 8, 8, 8)) == pytest.approx(0.09 / 3)
    with torch.no_grad():
        before = np.linalg.norm(np.subtract(*data.validation[0].landmarks), axis=1).mean()
        assert landmark_error(cascade, data.validation[0]) == pytest.approx(before, abs=0.05)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(patients, tmp_path, capsys):
    options = [*SMALL, "--preset", "paper", "--epochs", "2", "2", "4", "--epoch-size", "3", "--seed", "3"]
    line = [sys.executable, "-m", "LungDIRLib.training.mjcnn", patients, "-o", tmp_path / "killed", *options]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / "checkpoint.pt").exists():
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed" / "mjcnn.safetensors").exists()
    assert run(patients, tmp_path / "killed", *options) == run(patients, tmp_path / "unbroken", *options) == 0
    torch.testing.assert_close(*(load_file(tmp_path / name / "mjcnn.safetensors") for name in ("killed", "unbroken")))
    assert run(patients, tmp_path / "killed", *options, "--seed", 4) == 2
    assert "other settings or data" in capsys.readouterr().err


@pytest.mark.slow
def test_two_processes_average_their_gradients(patients, tmp_path, cpu):
    options = [*SMALL, "--preset", "paper", "--epochs", "1", "0", "0", "--learning-rate", "0.01"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [*launcher, "-m", "LungDIRLib.training.mjcnn", patients, "-o", tmp_path, *options], check=True, timeout=300
    )
    model, paper = load_model(tmp_path / "mjcnn.safetensors", cpu), PRESETS["paper"]
    torch.manual_seed(0)
    cascade = Cascade(model.cascade.architecture)
    data = real_dataset(patients, model.preprocessing, None, cpu, extremes_only=True, seed=0)
    first = phases(cascade, replace(paper, architecture=cascade.architecture), data, bfloat16=False)[0]
    optimiser, loss = torch.optim.Adam(first.trained.parameters(), 0.01), (first.loss(0) + first.loss(1)) / 2
    loss.backward()
    optimiser.step()
    assert float(curves(tmp_path)[0]["loss"]) == pytest.approx(loss.item(), abs=1e-5)
    torch.testing.assert_close(model.cascade.models[0].head.weight, cascade.models[0].head.weight, atol=1e-3, rtol=0)


def test_a_phase_stops_early_keeps_its_best_and_leaves_frozen_parts_alone(tmp_path):
    network = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1))
    frozen, figures, seen = network[1].weight.item(), iter([3, 1, 2, 2, 0]), []

    def validate():
        seen.append(network[0].weight.item())
        return next(figures)

    phase = Phase("only", network[0], 50, lambda _: network(torch.ones(1)).sum(), validate)
    assert len(train(network, [phase], Schedule(1, 0.1, anneal=False, patience=2), tmp_path, {})) == 4
    assert network[0].weight.item() == seen[1] != seen[3] and network[1].weight.item() == frozen


def test_the_rate_warms_up_holds_and_falls_to_zero(tmp_path):
    network, weights = torch.nn.Linear(1, 1, bias=False).double(), []

    def loss(_):
        weights.append(network.weight.item())
        return 5 * network.weight.sum()  # its gradient is clipped to 1, so a step is as long as the rate

    schedule = Schedule(50, 0.1, anneal=True, patience=9, warm_up_steps=9, full_rate_share=0.4)
    train(network, [Phase("only", network, 2, loss, lambda: 0, torch.optim.SGD)], schedule, tmp_path, {})
    assert -np.diff(weights)[[0, 4, 9, 39, 70, 98]] == pytest.approx([0.01, 0.05, 0.1, 0.1, 0.05, 0], abs=3e-4)


def test_every_pass_learns_from_every_pair_of_a_batch():
    def example(number):
        grid = Grid.create((8, 8, 8 + 4 * (number == 1)), spacing=1)
        truth = torch.tensor([number + 1.0, 0, 0]).view(3, 1, 1, 1).expand(3, *grid.shape)
        return Example(grid, *torch.rand(2, *grid.shape), torch.ones(grid.shape), truth)

    recipe = replace(PRESETS["lungdir"], architecture=Architecture(2, cost_volume=True, light=True, passes=2), batch=3)
    cascade = Cascade(recipe.architecture)
    for model, shift in zip(cascade.models, (2.0, 4.0), strict=True):  # the three passes give 4, 8 and 12 voxels
        model.forward = lambda x, shift=shift: torch.tensor([shift, 0, 0]).view(3, 1, 1, 1) + 0 * x[:, :3]
    joint = phases(cascade, recipe, Dataset(example, 3, [], ""), bfloat16=False)[-1]
    assert joint.loss(0).item() == pytest.approx((4 - 2) / 4 + (8 - 2) / 4 + (12 - 2) / 2, abs=0.01)


@pytest.mark.slow
def test_simulated_training_resumes_from_a_pack_with_a_worker_and_without_simpleitk(pack, motion_file, tmp_path, cpu):
    assert [np.median(scan.array[np.abs(scan.array + 830) < 90]) for scan in read_single_scans(pack)] == pytest.approx(
        [-820, -850], abs=15
    )
    options = ["--motion", motion_file, "--start-from", "bundled", "--voxel", 12, "--mixed-precision", "--bank", 2]
    options += ["--train-scales", 2, "--epochs", 0, 0, 2, "--epoch-size", 9, "--batch", 3, "--device", "cpu"]
    assert run(pack, tmp_path / "unbroken", *options) == 0
    run_one_epoch(pack, tmp_path / "killed", *options)
    code = "import sys; sys.modules['SimpleITK'] = None; from LungDIRLib.cli.main import main; sys.exit(main())"
    line = [sys.executable, "-c", code, "train", "mjcnn", pack, "-o", tmp_path / "killed", *options, "--workers", 1]
    subprocess.run(list(map(str, line)), check=True, timeout=300)
    unbroken, resumed = (torch.load(tmp_path / name / "checkpoint.pt")["network"] for name in ("unbroken", "killed"))
    torch.testing.assert_close(resumed, unbroken, atol=1e-4, rtol=0)

    model, bundled = load_model(tmp_path / "killed" / "mjcnn.safetensors", cpu), load_model(None, cpu)
    assert model.provenance["data"].startswith("simulated pairs from 1 scans")
    assert model.provenance["started_from"] == bundled.provenance
    both = zip(model.cascade.models, bundled.cascade.models, strict=True)
    assert [torch.equal(a.head.weight, b.head.weight) for a, b in both] == [False, False, True, True]


def test_a_checkpoint_of_version_1_resumes_with_the_settings_that_it_began_with(pack, motion_file, tmp_path, capsys):
    identity = Path(__file__).with_name("version_1.json").read_text()
    begun = json.loads(identity)["recipe"]
    optimiser = torch.optim.Adam((cascade := Cascade(Architecture(**begun["architecture"]))).parameters())
    sum(parameter.sum() for parameter in cascade.parameters()).backward()
    optimiser.step()
    history = [{"phase": "joint", "epoch": 1, "loss": 1.0, "validation": 99.0}]
    at = {
        "phase": 2,
        "epoch": 1,
        "examples": 2,
        "best": 99.0,
        "best_epoch": 1,
        "best_weights": None,
        "history": history,
    }
    state = {"at": at, "network": cascade.state_dict(), "optimiser": optimiser.state_dict()}
    torch.save(state | {"version": 1, "identity": identity}, tmp_path / "checkpoint.pt")

    options = ["--motion", motion_file, "--scales", 2, "--voxel", 16, "--epochs", 0, 0, 2, "--epoch-size", 2]
    assert run(pack, tmp_path, *options, "--batch", 4) == 2 and "other settings" in capsys.readouterr().err
    run_one_epoch(pack, tmp_path, *options)
    assert torch.load(tmp_path / "checkpoint.pt")["optimiser"]["state"][0]["step"] == 1 + 2
    assert run(pack, tmp_path, *options) == 0 and [row["epoch"] for row in curves(tmp_path)] == ["1", "2"]
    recipe = load_model(tmp_path / "mjcnn.safetensors", torch.device("cpu")).provenance["recipe"]
    assert recipe | begun == recipe and recipe["batch"] == 1 and not recipe["simulation"]["repaint"]


@pytest.mark.parametrize(
    ("state", "message"), [([1], "no checkpoint of a LungDIR"), ({"version": 3, "identity": ""}, "a newer LungDIR")]
)
def test_a_foreign_checkpoint_is_refused(state, message, patients, tmp_path, capsys):
    torch.save(state, tmp_path / "checkpoint.pt")
    assert run(patients, tmp_path) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("patient 0", [], "a subfolder for each patient"),
        ("nobody", [], "no such folder"),
        (".", ["--validation-patients", 2], "2 cannot be kept apart"),
        (".", ["--voxel", 0.1], "voxels from 1 to 16 mm"),
        (".", ["--epochs", 0, 0, 0], "at least one epoch"),
        (".", ["--train-scales", 5], "the network has 4"),
        (".", ["--repaint"], "need --motion"),
        (".", ["--motion", "m.npz", "--deep-breaths", 1.5], "must be from 0 to 1"),
    ],
)
def test_bad_training_input_is_named(data, options, message, patients, tmp_path, capsys):
    assert run(patients / data, tmp_path / "out", *options) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
