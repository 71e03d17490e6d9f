"""Weights files: safetensors, whose metadata says which network they fit, how to feed it and where they came from."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ..errors import InputError
from .cascade import Architecture, Cascade
from .preprocessing import Preprocessing

BUNDLED = Path(__file__).with_name("bundled") / "mjcnn.safetensors"
FORMAT, FORMAT_VERSION = "lungdir-mjcnn", 1


@dataclass(frozen=True, eq=False)
class Model:
    cascade: Cascade
    preprocessing: Preprocessing
    provenance: Mapping[str, Any]


def weights_bytes(model: Model) -> bytes:
    """Stored as float16, which halves the file and moves a field by far less than its error."""
    described = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "architecture": asdict(model.cascade.architecture),
        "preprocessing": asdict(model.preprocessing),
        "provenance": model.provenance,
    }
    tensors = {name: values.detach().cpu().half().contiguous() for name, values in model.cascade.state_dict().items()}
    return save(tensors, {"lungdir": json.dumps(described)})


def load_model(path: Path | None, device: torch.device) -> Model:
    """None is the bundled model. Reading a file never runs code from it."""
    return _bundled(device) if path is None else _read(path, device)


@cache
def _bundled(device: torch.device) -> Model:
    return _read(BUNDLED, device)


def _read(path: Path, device: torch.device) -> Model:
    try:
        with safe_open(path, "pt") as file:
            described = json.loads((file.metadata() or {}).get("lungdir", "{}"))
            if described.get("format") != FORMAT:
                raise ValueError("it was not written by LungDIR's MJ-CNN trainer")
            if described["format_version"] > FORMAT_VERSION:
                raise ValueError(f"its format version, {described['format_version']}, needs a newer LungDIR")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if not all(values.isfinite().all() for values in tensors.values()):
            raise ValueError("it holds NaN or infinite values")
        with torch.random.fork_rng(devices=[]):  # building layers draws numbers, and the caller's stream is not ours
            cascade = Cascade(Architecture(**described["architecture"]))
        cascade.load_state_dict(tensors)
        settings = described["preprocessing"] | {"shape": tuple(described["preprocessing"]["shape"])}
        return Model(cascade.to(device), Preprocessing(**settings), described["provenance"])
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: cannot be used as MJ-CNN weights (a .safetensors file): {cause}") from error
