"""What Slicer and its own child process say to each other."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from ...core import Array, InputError

GREETING = b"LungDIR worker\n"
"""Ends whatever a launcher printed before the worker took over its output."""


@dataclass(frozen=True)
class Request:
    """A function of the library for the worker to call. It goes by name, since Slicer cannot import it."""

    function: str
    """Such as "workflows.propagate.warp_dose"."""
    arguments: dict[str, Any]
    answers: bool = True
    """Whether anyone waits for its value."""


class Callback:
    """A function of Slicer's among a request's arguments. Calling it in the worker sends a `Call` back.

    If it `answers`, the worker waits for its value, and so can fetch one input at a time.
    """

    known: ClassVar[WeakValueDictionary[int, "Callback"]] = WeakValueDictionary()
    relay: ClassVar[Callable[["Call"], Any]]

    def __init__(self, function: Any, answers: bool = True, key: int = 0) -> None:
        self.function, self.answers, self.key = function, answers, key or id(self)
        self.known[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, (None, self.answers, self.key)

    def __call__(self, *arguments: Any) -> Any:
        return Callback.relay(Call(self.key, arguments, self.answers))


@dataclass(frozen=True)
class Call:
    """The worker calls a `Callback`."""

    key: int
    arguments: tuple[Any, ...]
    waits: bool


@dataclass(frozen=True)
class Failed:
    """The request raised an error: bad input as it is, and any other as text."""

    error: InputError | str


@dataclass(frozen=True)
class Finished:
    """The request's value, and the warnings that were logged meanwhile."""

    value: Any
    warnings: tuple[str, ...]


def send(message: object, stream: IO[bytes]) -> None:
    """Write one message to a pipe."""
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
