import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import distances, through_itk
from safetensors.torch import load_file

from LungDIRLib.cli.main import main
from LungDIRLib.core import Grid, InputError, Volume, apply_matrix, rigid_matrix
from LungDIRLib.io.images import read_transform
from LungDIRLib.io.itk import volume_to_itk
from LungDIRLib.networks.cascade import warp_by
from LungDIRLib.networks.slab_network import SlabNetwork
from LungDIRLib.networks.slab_preprocessing import SlabPreprocessing
from LungDIRLib.networks.weights import load_slab_model
from LungDIRLib.tools.simulation.phantom import Phantom
from LungDIRLib.tools.simulation.scanner import with_sorting_artefact
from LungDIRLib.training import loop
from LungDIRLib.training.examples import Dataset, Example
from LungDIRLib.training.simulated import AUGMENTED, Simulation
from LungDIRLib.training.slab_recipes import SLAB_PRESETS, recipe_as_begun, set_z_scores, student_phase
from LungDIRLib.training.slabs import Sampling, Slabs
from LungDIRLib.training.teacher_dataset import DatasetConfig, chosen_pairs, slab_dataset

PHANTOM = Phantom(spacing_mm=(5, 5, 5))
SHIFT = rigid_matrix((0, 0, 0), (30, -20, 50))
POINTS = PHANTOM.landmarks()["vessel"]
SMALL = ["--voxel", 8, "--reference", 20, "--device", "cpu", "--batch", 2]


def run(job, data, folder, *options):
    return main(["train", job, str(data), "-o", str(folder), *map(str, options)])


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Two patients whose second scan is in another frame, and their true fields as some other tool might write them."""
    root, grid = tmp_path_factory.mktemp("cohort"), PHANTOM.grid
    inhale, points = PHANTOM.inhale(), grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    field = apply_matrix(SHIFT, PHANTOM.exhale_to_inhale(points)) - points
    files = {
        "scans/{}/phase20.nrrd": volume_to_itk(PHANTOM.exhale()),
        "scans/{}/phase00.nrrd": volume_to_itk(replace(inhale, grid=grid.moved(SHIFT))),
        "fields/{}/phase20_to_phase00.mha": sitk.Compose(
            [volume_to_itk(Volume(field[..., n], grid)) for n in range(3)]
        ),
    }
    for patient in ("patient a", "patient ü"):
        for name, image in files.items():
            (path := root / name.format(patient)).parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(image, path)
    shutil.copytree(root / "scans" / "patient ü", root / "one" / "patient ü")
    return root


@pytest.mark.parametrize(
    ("teacher", "program"),
    [("lungdir", None), ("demons", None), ("plastimatch", "plastimatch"), ("niftyreg", "reg_f3d")],
)
def test_a_teacher_writes_fields_from_fixed_to_moving(teacher, program, cohort, tmp_path):
    if program and not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH")
    options = ["--teacher", teacher, "--voxel", 8, "--preset", "paper"]
    assert run("teacher", cohort / "one", tmp_path, *options) == 0
    field = tmp_path / "patient ü" / "phase20_to_phase00.nrrd"
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {field, tmp_path / "teacher.json"}
    truth = apply_matrix(SHIFT, PHANTOM.exhale_to_inhale(POINTS))
    found, breath = through_itk(read_transform(field), POINTS), truth - apply_matrix(SHIFT, POINTS)
    assert distances(found, truth).mean() < 0.8 * np.linalg.norm(breath, axis=1).mean()
    assert ((found - truth + breath) * breath).sum(0)[1:].min() > 0  # front to back too, where RAS and LPS differ
    written = field.stat().st_mtime_ns
    assert run("teacher", cohort / "one", tmp_path, *options) == 0 and field.stat().st_mtime_ns == written
    assert run("teacher", cohort / "one", tmp_path, *options, "--voxel", 7) == 2


def test_a_missing_teacher_is_named_and_leaves_nothing(cohort, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run("teacher", cohort / "one", tmp_path / "out", "--teacher", "niftyreg", "--voxel", 8) == 2
    assert "reg_f3d: this program is not on the PATH" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_reference_phase_is_paired_with_all_others(tmp_path):
    for name in ("T00", "T120", "T20.0%", "T50"):
        (tmp_path / f"{name}.nii.gz").touch()
    assert chosen_pairs(tmp_path, "20") == [("T20.0%", other) for other in ("T00", "T120", "T50")]
    assert chosen_pairs(tmp_path, "0")[0][0] == "T00" and len(chosen_pairs(tmp_path, None)) == 12
    with pytest.raises(InputError, match="reference phase, 30, and 0 are so named"):
        chosen_pairs(tmp_path, "30")


def test_the_papers_recipe(cohort, cpu):
    paper = SLAB_PRESETS["paper"]
    assert (paper.reference, paper.validation_share, paper.architecture.dropout) == ("20", 0.15, 0.2)
    recipe = replace(
        paper,
        architecture=replace(paper.architecture, blocks=(0, 0, 0)),
        preprocessing=paper.preprocessing.with_voxels(16),
        sampling=Sampling(runs=2),
    )
    data = slab_dataset(DatasetConfig(cohort / "scans", cohort / "fields"), recipe, 0, cpu)
    start, end = data.validation[0].landmarks
    assert data.epoch_size == 1 and np.median(distances(PHANTOM.exhale_to_inhale(start), end)) < 1

    network, slabs = SlabNetwork(recipe.architecture, (32, 24)), Slabs(data, recipe.preprocessing, recipe.sampling, 0)
    set_z_scores(network, slabs)
    scores = (torch.cat([slabs.batch(number).field for number in range(60)]) - network.mean) / network.sd
    assert scores.mean(0).abs().max() < 1e-3 and float(scores[:, 2, 16, 6].std()) == pytest.approx(1, abs=0.01)
    assert not scores[..., 0, 0].any()

    phase = student_phase(network, recipe, data, slabs, 0, bfloat16=False)
    torch.nn.init.zeros_(network.head[-1].weight)
    torch.nn.init.zeros_(network.head[-1].bias)
    assert phase.loss(0).item() == pytest.approx(float(scores[:2].square().mean()), rel=1e-4)
    assert isinstance(phase.optimiser(phase.trained.parameters(), 0.1), torch.optim.NAdam)


def test_a_residual_pair_is_apart_by_its_field():
    grid = Grid.create((9, 40, 40), spacing=2)
    source = torch.arange(40.0).expand(grid.shape) + 2 * torch.arange(40.0)[:, None]
    truth = torch.tensor([0, 1, 2.0]).view(3, 1, 1, 1).expand(3, *grid.shape)
    example = Example(grid, warp_by(source[None], truth[None])[0], source, torch.ones(grid.shape), truth)
    slabs = Slabs(
        Dataset(lambda *_: example, 1, [], ""), SlabPreprocessing(pixels=(40, 40)), Sampling(residual_share=0.5), 0
    )
    batch, middle = slabs.batch(0), np.s_[:, 15:24, 15:24]
    change = 2 * batch.field[:, 1] + batch.field[:, 2]
    torch.testing.assert_close((batch.target - batch.source)[:, 2][middle], change[middle], atol=1e-3, rtol=0)
    assert 3 < sum(torch.equal(field, truth[:, 0]) for field in batch.field) < 13


@pytest.mark.slow
def test_a_student_learns_from_a_folder_of_fields_and_resumes(cohort, tmp_path, monkeypatch, cpu):
    scans, encoder = cohort / "scans", tmp_path / "autoencoder.safetensors"
    script = [sys.executable, "-m", "LungDIRLib.training.autoencoder", scans, "-o", tmp_path]
    subprocess.run(list(map(str, [*script, *SMALL, "--epoch-size", 30])), check=True)
    options = [*SMALL, "--fields", cohort / "fields", "--autoencoder", encoder, "--epochs", 2, "--epoch-size", 60]
    options += ["--passes", 1]
    assert run("gdl-fire", scans, tmp_path / "unbroken", *options) == 0
    with monkeypatch.context() as patch:
        patch.setattr(loop, "write_curves", lambda *_, **__: sys.exit())  # just after the first checkpoint
        with pytest.raises(SystemExit):
            run("gdl-fire", scans, tmp_path / "killed", *options)
    assert run("gdl-fire", scans, tmp_path / "killed", *options) == 0
    weights = [tmp_path / name / "gdl-fire.safetensors" for name in ("unbroken", "killed")]
    learnt, resumed = map(load_file, weights)
    torch.testing.assert_close(learnt, resumed)
    assert all(torch.equal(learnt[name], kept) for name, kept in load_file(encoder).items() if name[0] == "e")
    before = distances(PHANTOM.exhale_to_inhale(POINTS), POINTS).mean()
    assert load_slab_model(weights[0], cpu).provenance["validation"] < 0.7 * before


def test_simulated_training_pretrains_its_own_autoencoder(cohort, motion_file, tmp_path, cpu):
    options = [*SMALL, "--motion", motion_file, "--epochs", 1, "--epoch-size", 2, "--passes", 1, "--deep-breaths", 0.5]
    assert run("gdl-fire", cohort / "scans" / "patient a", tmp_path, *options) == 0
    model = load_slab_model(tmp_path / "gdl-fire.safetensors", cpu)
    assert model.provenance["data"].startswith("simulated") and model.network.architecture.passes == 1
    assert model.provenance["recipe"]["simulation"] == vars(replace(AUGMENTED, deep_share=0.5))
    assert (tmp_path / "autoencoder" / "autoencoder.safetensors").exists()


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("gdl-fire", [], "either a teacher's fields"),
        ("gdl-fire", ["--fields", "nowhere"], "no field for patient a, such as patient a/phase00_to_phase20.nrrd"),
        ("gdl-fire", ["--fields", ".", "--start-from", "bundled", "--voxel", 4], "another encoder or preprocessing"),
        ("gdl-fire", ["--motion", "m.npz", "--preset", "paper"], "teach only the lungs"),
        ("autoencoder", ["--voxel", 0], "Voxels go from 1 to 16 mm"),
        ("autoencoder", ["--patch", 4, 4, 4], "at least 16 voxels"),
        ("teacher", ["--reference", 70], "reference phase, 70"),
    ],
)
def test_bad_input_is_named(job, options, message, cohort, tmp_path, capsys):
    assert run(job, cohort / "scans", tmp_path / "out", *options) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_checkpoint_of_version_1_goes_on_without_augmentation(tmp_path):
    preset = SLAB_PRESETS["lungdir"]
    stored = {name: value for name, value in asdict(preset).items() if name != "simulation"}
    torch.save({"version": 1, "identity": json.dumps({"recipe": stored})}, tmp_path / "checkpoint.pt")
    assert recipe_as_begun(tmp_path, preset) == replace(preset, simulation=Simulation())


def test_a_field_that_lies_elsewhere_is_refused(cohort, tmp_path, capsys):
    fields = shutil.copytree(cohort / "fields", tmp_path / "fields")
    field = sitk.ReadImage(path := fields / "patient ü" / "phase20_to_phase00.mha")
    field.SetOrigin((0, 0, 900))
    sitk.WriteImage(field, path)
    assert run("gdl-fire", cohort / "scans", tmp_path / "out", *SMALL, "--fields", fields) == 2
    assert "moves nothing in phase20" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_sorting_artefact_swaps_one_couch_position():
    grid = Grid.create((2, 2, 6), spacing=5, origin=(0, 0, 25), direction=np.diag([1, 1, -1]))
    planted = with_sorting_artefact(Volume(np.zeros(grid.shape), grid), Volume(np.ones(grid.shape), grid), 4, 14)
    assert planted.array[0, 0].tolist() == [0, 0, 0, 1, 1, 0]
