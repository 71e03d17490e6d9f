"""Train MJ-CNN. `python -m LungDIRLib.training.mjcnn` is `lungdir train mjcnn`, and torchrun can start either."""

from pathlib import Path

import torch

from ..networks.cascade import Cascade
from ..networks.weights import Model, load_model
from .checkpoints import migrated_recipe, version_1_description
from .examples import real_dataset
from .processes import process_group, rank_and_count
from .recipes import Recipe, phases, preset
from .runs import describe_run, require_run, run_as_command, train_and_write, uses_bfloat16
from .simulated import simulated_dataset

_SIMULATED_VALIDATION_PAIRS = 12


def train_mjcnn(
    data: Path,
    folder: Path,
    recipe: Recipe,
    *,
    motion: Path | None = None,
    start: Model | None = None,
    held_out: int | None = None,
    epoch_size: int | None = None,
    patience: int = 50,
    seed: int = 0,
    device: str = "auto",
    mixed_precision: bool | None = None,
    workers: int | None = None,
) -> Path:
    """Train on real pairs, or with `motion` on pairs simulated from single scans. Returns the weights file.

    Run again with the same arguments to resume. Mixed precision is on by default for GPUs that have bfloat16.
    `workers` processes simulate the pairs, by default only for a GPU. They are spawned, so a script that calls this
    needs an `if __name__ == "__main__"` guard.
    """
    weights = folder / "mjcnn.safetensors"
    later_epochs = recipe.later_scale_epochs * (recipe.scales - 1)
    require_run(weights, recipe.first_scale_epochs + later_epochs + recipe.joint_epochs)
    with process_group(device) as chosen:
        recipe, start = _as_begun(folder, recipe, start, simulated=motion is not None)
        with torch.no_grad():
            if motion is None:
                dataset = real_dataset(
                    data, recipe.preprocessing, held_out, chosen, extremes_only=recipe.extremes_only, seed=seed
                )
            else:
                dataset = simulated_dataset(
                    data,
                    motion,
                    recipe.preprocessing,
                    recipe.simulation,
                    patch_mm=recipe.patch_mm,
                    epoch_size=recipe.simulated_epoch_size,
                    validation_pairs=_SIMULATED_VALIDATION_PAIRS,
                    held_out=held_out,
                    seed=seed,
                    device=chosen,
                    workers=workers,
                    processes=rank_and_count()[1],
                )
        torch.manual_seed(seed)
        cascade = Cascade(recipe.architecture)
        if start is not None:
            cascade.load_state_dict(start.cascade.state_dict())
        schedule = recipe.schedule(epoch_size or dataset.epoch_size, patience)
        model = Model(cascade, recipe.preprocessing, describe_run(dataset.description, recipe, schedule, seed, start))
        steps = phases(cascade.to(chosen), recipe, dataset, bfloat16=uses_bfloat16(mixed_precision, chosen))
        validation_is = "mean landmark error in mm" if dataset.validation[0].landmarks else "the loss"
        train_and_write(model, steps, schedule, weights, validation_is)
    return weights


def _as_begun(folder: Path, recipe: Recipe, start: Model | None, *, simulated: bool) -> tuple[Recipe, Model | None]:
    """The recipe and the start that the same command had, if a checkpoint of version 1 is resumed."""
    if (begun := version_1_description(folder)) is None:
        return recipe, start
    recipe = migrated_recipe(recipe, preset("lungdir", simulated=simulated), begun["recipe"], folder)
    if begun["started_from"] and start and start.provenance == load_model(None, torch.device("cpu")).provenance:
        # Other weights were bundled then. The checkpoint has replaced them, so only their provenance matters.
        start = Model(Cascade(recipe.architecture), start.preprocessing, begun["started_from"])
    return recipe, start


if __name__ == "__main__":
    run_as_command("mjcnn")
