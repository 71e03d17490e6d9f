import csv
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from safetensors.torch import load_file

from LungDIRLib.cli.main import main
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.networks.cascade import Cascade
from LungDIRLib.networks.weights import load_model
from LungDIRLib.simulation.phantom import Phantom
from LungDIRLib.training import losses
from LungDIRLib.training.examples import real_dataset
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


def curves(folder):
    return list(csv.DictReader((folder / "curves.csv").read_text().splitlines()))


def run(data, folder, *options):
    return main(["train", "mjcnn", str(data), "-o", str(folder), *map(str, options)])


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
        real_dataset(patients, recipe.preprocessing, None, cpu, extremes_only=True),
        Cascade(recipe.architecture),
    )
    steps = phases(cascade, recipe, data, 0, bfloat16=False)
    assert [phase.epochs for phase in steps] == [100, 150, 150, 150]
    assert [phase.trained for phase in steps] == [*cascade.models, cascade]
    example = data.draw(0, 0)  # an untrained network moves nothing, and the weights 0.05, 0.05 and 0.9 sum to 1
    expected = -np.corrcoef(example.target.flatten(), example.source.flatten())[0, 1]
    assert steps[-1].loss(0).item() == pytest.approx(expected, abs=1e-3)
    assert losses.roughness(0.3 * torch.arange(8.0).expand(3, 8, 8, 8)) == pytest.approx(0.09 / 3)
    with torch.no_grad():
        before = np.linalg.norm(np.subtract(*data.validation[0].landmarks), axis=1).mean()
        assert landmark_error(cascade, data.validation[0]) == pytest.approx(before, abs=0.05)


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(patients, tmp_path, capsys):
    options = [*SMALL, "--preset", "paper", "--epochs", "3", "3", "6", "--epoch-size", "8", "--seed", "3"]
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


def test_two_processes_average_their_gradients(patients, tmp_path, cpu):
    options = [*SMALL, "--preset", "paper", "--epochs", "1", "0", "0", "--learning-rate", "0.01"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [*launcher, "-m", "LungDIRLib.training.mjcnn", patients, "-o", tmp_path, *options], check=True, timeout=300
    )
    model, paper = load_model(tmp_path / "mjcnn.safetensors", cpu), PRESETS["paper"]
    torch.manual_seed(0)
    cascade = Cascade(model.cascade.architecture)
    data = real_dataset(patients, model.preprocessing, None, cpu, extremes_only=True)
    first = phases(cascade, replace(paper, architecture=cascade.architecture), data, 0, bfloat16=False)[0]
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
    assert len(train(network, [phase], Schedule(1, 0.1, anneal=False, patience=2), tmp_path, "")) == 4
    assert network[0].weight.item() == seen[1] != seen[3] and network[1].weight.item() == frozen


def test_simulated_training_runs_from_a_pack_in_mixed_precision_without_simpleitk(patients, motion_file, tmp_path, cpu):
    pack = tmp_path / "pack.npz"
    assert main(["train", "pack", str(patients / "patient 1"), "-o", str(pack)]) == 0
    assert [np.median(scan.array[np.abs(scan.array + 830) < 90]) for scan in read_single_scans(pack)] == pytest.approx(
        [-820, -850], abs=15
    )
    code = "import sys; sys.modules['SimpleITK'] = None; from LungDIRLib.cli.main import main; sys.exit(main())"
    options = [
        "--motion",
        motion_file,
        "--start-from",
        "bundled",
        "--voxel",
        "8",
        "--mixed-precision",
        "--epoch-size",
        "2",
    ]
    subprocess.run(
        [sys.executable, "-c", code, "train", "mjcnn", pack, "-o", tmp_path, *options, "--epochs", "0", "0", "1"],
        check=True,
    )
    provenance = load_model(tmp_path / "mjcnn.safetensors", cpu).provenance
    assert provenance["data"].startswith("simulated pairs from 1 scans") and provenance["started_from"]["seed"] == 0


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("patient 0", [], "a subfolder for each patient"),
        ("nobody", [], "no such folder"),
        (".", ["--validation-patients", 2], "2 cannot be kept apart"),
        (".", ["--voxel", 0.1], "voxels from 1 to 16 mm"),
        (".", ["--epochs", 0, 0, 0], "at least one epoch"),
    ],
)
def test_bad_training_input_is_named(data, options, message, patients, tmp_path, capsys):
    assert run(patients / data, tmp_path / "out", *options) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
