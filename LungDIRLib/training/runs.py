"""What every trainer does around its phases: guard the folder, run the loop, and write the weights."""

import runpy
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..core import InputError
from ..networks.weights import AnyModel, weights_bytes
from .checkpoints import CHECKPOINT_NAME
from .loop import Phase, Schedule, train
from .processes import rank_and_count
from .record import make_folder, replace_file


def require_run(weights: Path, epochs: int) -> None:
    """Refuse a run that has no epochs, or would overwrite weights that have no checkpoint."""
    if not epochs:
        raise InputError("Training needs at least one epoch.")
    if weights.exists() and not weights.with_name(CHECKPOINT_NAME).exists():
        raise InputError(f"{weights}: these weights would be overwritten. Choose another folder.")


def uses_bfloat16(mixed_precision: bool | None, device: torch.device) -> bool:
    """Whether to train in mixed precision: as asked, and by default on GPUs that have bfloat16."""
    if mixed_precision is None:
        return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return mixed_precision


def describe_run(data: str, recipe: Any, schedule: Schedule, seed: int, start: AnyModel | None) -> Mapping[str, Any]:
    """Describe a run's data and settings. A checkpoint is resumed only by a run with the same description."""
    return {
        "data": data,
        "recipe": asdict(recipe),
        "schedule": asdict(schedule),
        "seed": seed,
        "started_from": start and start.provenance,
    }


def train_and_write(
    model: AnyModel, phases: Sequence[Phase], schedule: Schedule, weights: Path, validation_is: str
) -> None:
    """Train a model, whose provenance is from `describe_run`, and write its weights with the outcome."""
    make_folder(weights.parent)
    history = train(model.network, phases, schedule, weights.parent, model.provenance)
    if rank_and_count()[0] == 0:
        outcome = {
            "epochs": len(history),
            "validation": min(row["validation"] for row in history if row["phase"] == history[-1]["phase"]),
            "validation_is": validation_is,
            "lungdir_version": __version__,
            "torch_version": torch.__version__,
            "date": date.today().isoformat(),
        }
        with replace_file(weights) as file:
            file.write(weights_bytes(replace(model, provenance={**model.provenance, **outcome})))


def run_as_command(trainer: str) -> None:
    """Hand a trainer that was started as a script over to `python -m LungDIRLib train`."""
    sys.argv[1:1] = ["train", trainer]
    runpy.run_module("LungDIRLib", run_name="__main__")
