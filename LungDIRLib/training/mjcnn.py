"""Train MJ-CNN. `python -m LungDIRLib.training.mjcnn` is `lungdir train mjcnn`, and torchrun can start either."""

import sys
from pathlib import Path

import torch

from ..networks.cascade import Cascade
from ..networks.weights import Model
from .examples import real_dataset, simulated_dataset
from .loop import Schedule, process_group
from .recipes import Recipe, phases
from .runs import describe_run, require_run, train_and_write, uses_bfloat16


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
) -> Path:
    """Train on real pairs, or with `motion` on pairs simulated from single scans. Returns the weights file.

    Run again with the same arguments to resume. Mixed precision is on by default for GPUs that have bfloat16.
    """
    weights = folder / "mjcnn.safetensors"
    require_run(weights, recipe.first_scale_epochs + recipe.later_scale_epochs + recipe.joint_epochs)
    with process_group(device) as chosen:
        with torch.no_grad():
            if motion is None:
                dataset = real_dataset(data, recipe.preprocessing, held_out, chosen, extremes_only=recipe.extremes_only)
            else:
                dataset = simulated_dataset(data, motion, recipe.preprocessing, recipe.patch_mm, held_out, chosen)
        torch.manual_seed(seed)
        cascade = Cascade(recipe.architecture)
        if start is not None:
            cascade.load_state_dict(start.cascade.state_dict())
        schedule = Schedule(epoch_size or dataset.epoch_size, recipe.learning_rate, recipe.anneal, patience)
        model = Model(cascade, recipe.preprocessing, describe_run(dataset.description, recipe, schedule, seed, start))
        steps = phases(cascade.to(chosen), recipe, dataset, seed, bfloat16=uses_bfloat16(mixed_precision, chosen))
        validation_is = "mean landmark error in mm" if dataset.validation[0].landmarks else "the loss"
        train_and_write(model, steps, schedule, weights, validation_is)
    return weights


if __name__ == "__main__":
    from ..cli.main import command

    sys.exit(command(["train", "mjcnn", *sys.argv[1:]]))
