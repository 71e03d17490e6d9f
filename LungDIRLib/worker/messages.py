"""What Slicer and its own child process say to each other."""

import pickle
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ..geometry import Array

GREETING = b"LungDIR worker\n"
"""Ends whatever a launcher printed before the worker took over its output."""


@dataclass(frozen=True)
class Request:
    task: str
    """A function in `tasks`, as "module.function". It goes by name, since Slicer cannot import it."""
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Wanted:
    """The task waits for one more input, so that it never holds them all."""

    key: int


@dataclass(frozen=True)
class Supplied:
    value: Any


@dataclass(frozen=True)
class Stage:
    name: str
    done: float


@dataclass(frozen=True)
class Output:
    """Sent as soon as it is known, so that its node is built while the next one is computed."""

    role: str
    value: Any


@dataclass(frozen=True)
class Finished:
    value: Any
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Failed:
    message: str
    input_at_fault: bool
    consent: str = ""
    """Of a `ConsentError`."""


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
