"""What all jobs share: the worker, and watching their inputs.

A job touches the scene only in its last step, so an error or a cancel leaves the scene as it was.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, wraps
from typing import Any, ParamSpec

import slicer

from ...core import InputError
from ...radiotherapy import DoseEntry
from ..steps import Steps, T
from . import packages
from .messages import Call, Callback, Finished, Request

P = ParamSpec("P")


def job(make: Callable[P, Steps[T]]) -> Callable[P, Steps[T]]:
    """Make a job, which takes `progress` by keyword. It stops when a node among its arguments leaves the scene."""

    @wraps(make)
    def steps(*arguments: P.args, **keywords: P.kwargs) -> Steps[T]:
        packages.require_packages()
        packages.shared_worker().require_idle()
        inputs = list(_nodes_in([*arguments, *keywords.values()]))
        progress: Any = keywords["progress"]
        progress("Reading the inputs", 0)
        with closing(make(*arguments, **keywords)) as work:
            try:
                while True:
                    _require_in_scene(inputs)
                    next(work)
                    yield
            except StopIteration as end:
                progress("Done", 1)
                return end.value

    return steps


def in_worker(function: str, *, warnings: list[str] | None = None, **arguments: Any) -> Steps[Any]:
    """Have the worker call a function of the library. Arguments that are functions are called back here."""
    worker = packages.shared_worker()
    plain = (key for key, value in arguments.items() if callable(value) and not isinstance(value, Callback))
    arguments |= {key: Callback(arguments[key], answers=False) for key in plain}
    worker.submit(Request(function, arguments))
    try:
        while not isinstance(message := worker.receive(), Finished):
            if isinstance(message, Call):
                value = Callback.known[message.key].function(*message.arguments)
                if message.waits:
                    worker.supply((yield from value) if isinstance(value, Generator) else value)
            yield
    finally:
        if worker.busy:
            worker.stop()
    if warnings is not None:
        warnings += message.warnings
    return message.value


@cache
def forget_when_closed(scene: slicer.vtkMRMLScene) -> None:
    """Let no scan of a closed scene stay in the worker."""
    scene.AddObserver(scene.EndCloseEvent, lambda *_: packages.shared_worker().tell("slicer.worker.results.forget"))


def _nodes_in(value: object) -> Iterator[slicer.vtkMRMLNode]:
    if isinstance(value, slicer.vtkMRMLNode):
        yield value
    else:
        parts = (value.dose, value.result) if isinstance(value, DoseEntry) else getattr(value, "inputs", ())
        for part in value if isinstance(value, list | tuple) else parts:
            yield from _nodes_in(part)


def _require_in_scene(nodes: list[slicer.vtkMRMLNode]) -> None:
    for node in nodes:
        if not slicer.mrmlScene.IsNodePresent(node):
            raise InputError(f"{node.GetName()} is no longer in the scene, so the work was stopped.")
