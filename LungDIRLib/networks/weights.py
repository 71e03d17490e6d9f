"""Weights files: safetensors, whose metadata says which network they fit, how to feed it and where they came from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from ..core import InputError
from .cascade import Architecture, Cascade
from .preprocessing import Preprocessing
from .slab_network import Autoencoder, SlabArchitecture, SlabNetwork
from .slab_preprocessing import SlabPreprocessing

BUNDLED = Path(__file__).with_name("bundled") / "mjcnn.safetensors"
BUNDLED_SLABS = BUNDLED.with_name("gdl-fire.safetensors")
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Model:
    """An MJ-CNN cascade, with its preprocessing and the record of its training."""

    cascade: Cascade
    preprocessing: Preprocessing
    provenance: Mapping[str, Any]

    @property
    def network(self) -> Cascade:
        """The cascade, under the name that the other models use."""
        return self.cascade


@dataclass(frozen=True, eq=False)
class SlabModel:
    """A GDL-FIRE4D network, with its preprocessing and the record of its training."""

    network: SlabNetwork
    preprocessing: SlabPreprocessing
    provenance: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class AutoencoderModel:
    """A CT autoencoder, with its preprocessing and the record of its training."""

    network: Autoencoder
    preprocessing: SlabPreprocessing
    provenance: Mapping[str, Any]


AnyModel = Model | SlabModel | AutoencoderModel
_Model = TypeVar("_Model", bound=AnyModel)


@dataclass(frozen=True)
class _Kind:
    format: str
    title: str
    architecture: type
    preprocessing: type
    build: Callable[[Any, Any], nn.Module]


_KINDS: dict[type, _Kind] = {
    Model: _Kind("lungdir-mjcnn", "MJ-CNN", Architecture, Preprocessing, lambda layers, _: Cascade(layers)),
    SlabModel: _Kind(
        "lungdir-gdl-fire",
        "GDL-FIRE4D",
        SlabArchitecture,
        SlabPreprocessing,
        lambda layers, preprocessing: SlabNetwork(layers, preprocessing.pixels),
    ),
    AutoencoderModel: _Kind(
        "lungdir-autoencoder", "autoencoder", SlabArchitecture, SlabPreprocessing, lambda layers, _: Autoencoder(layers)
    ),
}


def weights_bytes(model: AnyModel) -> bytes:
    """Serialise a model as the contents of a weights file.

    Learnt weights are stored as float16, which halves the file and moves a field by far less than its error.
    """
    described = {
        "format": _KINDS[type(model)].format,
        "format_version": FORMAT_VERSION,
        "architecture": asdict(model.network.architecture),
        "preprocessing": asdict(model.preprocessing),
        "provenance": model.provenance,
    }
    tensors = dict(model.network.named_buffers()) | {name: p.half() for name, p in model.network.named_parameters()}
    return save(
        {name: t.detach().cpu().contiguous() for name, t in tensors.items()}, {"lungdir": json.dumps(described)}
    )


def load_model(path: Path | None, device: torch.device) -> Model:
    """Load MJ-CNN's weights; None is the bundled model. Reading a file never runs code from it."""
    return _bundled(BUNDLED, Model, device) if path is None else _read(path, Model, device)


def load_slab_model(path: Path | None, device: torch.device) -> SlabModel:
    """Load GDL-FIRE4D's weights; None is the bundled model."""
    return _bundled(BUNDLED_SLABS, SlabModel, device) if path is None else _read(path, SlabModel, device)


def load_autoencoder(path: Path, device: torch.device) -> AutoencoderModel:
    """Load the weights of a pre-trained autoencoder."""
    return _read(path, AutoencoderModel, device)


def _read(path: Path, model: type[_Model], device: torch.device) -> _Model:
    kind = _KINDS[model]
    try:
        with safe_open(path, "pt") as file:
            described = json.loads((file.metadata() or {}).get("lungdir", "{}"))
            if described.get("format") != kind.format:
                others = (f"it holds {k.title} weights" for k in _KINDS.values() if k.format == described.get("format"))
                raise ValueError(next(others, f"it was not written by LungDIR's {kind.title} trainer"))
            if described["format_version"] > FORMAT_VERSION:
                raise ValueError(f"its format version, {described['format_version']}, needs a newer LungDIR")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if not all(values.isfinite().all() for values in tensors.values()):
            raise ValueError("it holds NaN or infinite values")
        preprocessing = kind.preprocessing(**_with_tuples(described["preprocessing"]))
        with torch.random.fork_rng(devices=[]):  # building layers draws numbers, and the caller's stream is not ours
            network: Any = kind.build(kind.architecture(**_with_tuples(described["architecture"])), preprocessing)
        network.load_state_dict(tensors)
        return model(network.to(device).eval(), preprocessing, described["provenance"])
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: cannot be used as {kind.title} weights (a .safetensors file): {cause}") from error


_bundled: Callable[..., Any] = cache(_read)


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
