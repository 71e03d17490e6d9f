"""A run's checkpoint: reading and writing it, and whether a command may resume it.

Its `identity` is the run's description as JSON. That of version 1 lacks the settings for batches and augmentation, and
its presets had other defaults. Such a run finishes with the settings that it began with, and stays at version 1.
"""

import json
import pickle
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..core import InputError
from .processes import from_first_process, rank_and_count
from .record import replace_file

CHECKPOINT_NAME = "checkpoint.pt"
_VERSION = 2
_OTHER_DEFAULTS_IN_VERSION_1 = (
    *("initial_width", "learning_rate", "patch_mm"),
    *("first_scale_epochs", "later_scale_epochs", "joint_epochs"),
)
_Recipe = TypeVar("_Recipe")


def open_checkpoint(folder: Path, description: Mapping[str, Any]) -> dict[str, Any]:
    """Read the checkpoint of the run so described, and refuse another's. A new run gets `version` and `identity`."""
    identity = json.dumps(description)
    if (state := _read(folder)) is None:
        return {"version": _VERSION, "identity": identity}
    if state["identity"] == identity or (
        state["version"] == 1 and _contains(json.loads(identity), json.loads(state["identity"]))
    ):
        return state
    raise _other_run(folder)


def write_checkpoint(folder: Path, state: Mapping[str, Any]) -> None:
    """Replace the folder's checkpoint in one step."""
    with replace_file(folder / CHECKPOINT_NAME) as file:
        torch.save(state, file)


def version_1_description(folder: Path) -> dict[str, Any] | None:
    """The description of the run in `folder`, if its checkpoint is of version 1."""
    state = _read(folder)
    return json.loads(state["identity"]) if state and state["version"] == 1 else None


def migrated_recipe(recipe: _Recipe, preset: _Recipe, stored: Mapping[str, Any], folder: Path) -> _Recipe:
    """Give `recipe` the `stored` settings of a run of version 1, wherever it leaves a changed default of `preset`."""
    assert is_dataclass(recipe) and not isinstance(recipe, type)
    changes = {}
    for field in fields(recipe):
        asked, usual = getattr(recipe, field.name), getattr(preset, field.name)
        if field.name not in stored:
            changes[field.name] = field.default_factory() if field.default_factory is not MISSING else field.default
            if asked not in (usual, changes[field.name]):
                raise _other_run(folder)
        elif is_dataclass(asked):
            changes[field.name] = migrated_recipe(asked, usual, stored[field.name], folder)
        elif field.name in _OTHER_DEFAULTS_IN_VERSION_1 and asked == usual:
            changes[field.name] = type(asked)(stored[field.name])
    return replace(recipe, **changes)


def _read(folder: Path) -> dict[str, Any] | None:
    path, state = folder / CHECKPOINT_NAME, None
    if rank_and_count()[0] == 0 and path.exists():
        try:
            state = torch.load(path, "cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
            state = {}
    if (state := from_first_process(state)) is None:
        return None
    if not isinstance(state, dict) or not {"version", "identity"} <= state.keys():
        raise InputError(f"{path}: this is no checkpoint of a LungDIR trainer.")
    if state["version"] > _VERSION:
        raise InputError(f"{path}: its version, {state['version']}, needs a newer LungDIR.")
    return state


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(name in whole and _contains(whole[name], value) for name, value in part.items())
    return bool(whole == part)


def _other_run(folder: Path) -> InputError:
    return InputError(
        f"{folder / CHECKPOINT_NAME}: this checkpoint is of a run with other settings or data. Choose another folder."
    )
