"""Train MJ-CNN. `python -m LungDIRLib.training.mjcnn` is `lungdir train mjcnn`, and torchrun can start either."""

import json
import sys
from dataclasses import asdict
from datetime import date
from pathlib import Path

import torch

from .. import __version__
from ..errors import InputError
from ..networks.cascade import Cascade
from ..networks.weights import Model, weights_bytes
from .examples import real_dataset, simulated_dataset
from .loop import Schedule, process_group, rank_and_count, train
from .recipes import Recipe, phases
from .record import replace_file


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
    if not recipe.first_scale_epochs + recipe.later_scale_epochs + recipe.joint_epochs:
        raise InputError("Training needs at least one epoch.")
    if weights.exists() and not (folder / "checkpoint.pt").exists():
        raise InputError(f"{weights}: these weights would be overwritten. Choose another folder.")
    with process_group(device) as chosen:
        with torch.no_grad():
            if motion is None:
                dataset = real_dataset(data, recipe.preprocessing, held_out, chosen, extremes_only=recipe.extremes_only)
            else:
                dataset = simulated_dataset(data, motion, recipe.preprocessing, recipe.patch_mm, held_out, chosen)
        if mixed_precision is None:
            mixed_precision = chosen.type == "cuda" and torch.cuda.get_device_capability(chosen)[0] >= 8
        torch.manual_seed(seed)
        cascade = Cascade(recipe.architecture)
        if start is not None:
            cascade.load_state_dict(start.cascade.state_dict())
        schedule = Schedule(epoch_size or dataset.epoch_size, recipe.learning_rate, recipe.anneal, patience)
        run = {
            "data": dataset.description,
            "recipe": asdict(recipe),
            "schedule": asdict(schedule),
            "seed": seed,
            "started_from": start and start.provenance,
        }
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot be made. {error.strerror}") from error
        steps = phases(cascade.to(chosen), recipe, dataset, seed, bfloat16=mixed_precision)
        history = train(cascade, steps, schedule, folder, json.dumps(run))
        if rank_and_count()[0] == 0:
            last_phase = [row["validation"] for row in history if row["phase"] == history[-1]["phase"]]
            outcome = {
                "epochs": len(history),
                "validation": min(last_phase),
                "validation_is": "mean landmark error in mm" if dataset.validation[0].landmarks else "the loss",
                "lungdir_version": __version__,
                "torch_version": torch.__version__,
                "date": date.today().isoformat(),
            }
            with replace_file(weights) as file:
                file.write(weights_bytes(Model(cascade, recipe.preprocessing, run | outcome)))
    return weights


if __name__ == "__main__":
    from ..cli.main import command

    sys.exit(command(["train", "mjcnn", *sys.argv[1:]]))
