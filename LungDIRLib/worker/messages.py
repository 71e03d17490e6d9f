"""What Slicer and its own child process say to each other."""

import pickle
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ..geometry import Array, Transform, Volume
from ..quality.verdict import Verdict

GREETING = b"LungDIR worker\n"
"""Ends whatever a launcher printed before the worker took over its output."""


@dataclass(frozen=True)
class Request:
    fixed: Volume
    moving: Volume
    options: dict[str, Any]
    """Keywords of `register_volumes`."""
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Stage:
    name: str
    done: float


@dataclass(frozen=True)
class Output:
    """Sent as soon as it is known, so that its node is built while the next one is computed."""

    role: str
    value: Transform | Volume


@dataclass(frozen=True)
class Finished:
    verdict: Verdict
    device: str
    seconds: float
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Failed:
    message: str
    input_at_fault: bool


def send(message: object, stream: IO[bytes]) -> None:
    _Pickler(stream, protocol=5).dump(message)
    stream.flush()


class _Pickler(pickle.Pickler):
    """Sends arrays as bare memory. On macOS the two sides run numpy 2 and 1, whose own pickles do not agree."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if not isinstance(value, np.ndarray):
            return NotImplemented
        order = "F" if value.flags.f_contiguous else "C"
        memory = np.ascontiguousarray(value.T if order == "F" else value)
        return _array, (pickle.PickleBuffer(memory.data), value.dtype.str, value.shape, order)


def _array(memory: bytearray, dtype: str, shape: tuple[int, ...], order: Any) -> Array:
    return np.frombuffer(memory, dtype).reshape(shape, order=order)
