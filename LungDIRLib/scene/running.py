"""What all jobs share: the worker, watching their inputs, and refusals in Slicer's words.

A job touches the scene only in its last step, so an error or a cancel leaves the scene as it was.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import slicer

from ..errors import ConsentError, InputError
from ..progress import Progress, silent
from ..worker.messages import Finished, Output, Request, Stage, Wanted
from . import packages
from .steps import Steps

P = ParamSpec("P")
T = TypeVar("T")

_KEYWORDS = {"allow_failed": "allowFailed", "same_patient": "samePatient"}
_WORDINGS = {
    r" \(--[a-z, -]+\)|--from (?=fixed|moving)": "",
    r"Have it subtracted with --hu-offset.*": "Subtract it first.",
    r"use --delivered": "say how many fractions were delivered",
    r"need --course": "each need their course's name",
}


class ConsentNeeded(InputError):
    """A `ConsentError` in Slicer's words. `field` is that of `Consent`."""

    def __init__(self, question: str, field: str) -> None:
        super().__init__(f"{question} In a script: {_KEYWORDS[field]}=True.")
        self.question, self.field = question, field


def job(make: Callable[P, Steps[T]]) -> Callable[P, Steps[T]]:
    """It stops when a node among its arguments, or among their `inputs`, leaves the scene."""

    @wraps(make)
    def steps(*arguments: P.args, **keywords: P.kwargs) -> Steps[T]:
        packages.require_packages()
        packages.shared_worker().require_idle()
        inputs = list(_nodes_in([*arguments, *keywords.values()]))
        with closing(make(*arguments, **keywords)) as work:
            try:
                while True:
                    _require_in_scene(inputs)
                    next(work)
                    yield
            except StopIteration as end:
                return end.value
            except ConsentNeeded:
                raise
            except ConsentError as error:
                raise ConsentNeeded(_reworded(str(error)), error.consent) from None
            except InputError as error:
                raise InputError(_reworded(str(error))) from None

    return steps


def in_worker(
    task: str,
    progress: Progress = silent,
    *,
    received: Callable[[str, Any], object] | None = None,
    supply: Callable[[int], Steps[Any]] | None = None,
    warnings: list[str] | None = None,
    **arguments: Any,
) -> Steps[Any]:
    """The value of a function in `worker.tasks`. `received` gets its outputs, and `supply` makes what it fetches."""
    worker = packages.shared_worker()
    worker.submit(Request(task, arguments))
    try:
        while not isinstance(message := worker.receive(), Finished):
            if isinstance(message, Stage):
                progress(message.name, message.done)
            elif isinstance(message, Output) and received:
                received(message.role, message.value)
            elif isinstance(message, Wanted) and supply:
                worker.supply((yield from supply(message.key)))
            yield
    finally:
        if worker.busy:
            worker.stop()
    if warnings is not None:
        warnings += message.warnings
    return message.value


def _nodes_in(value: object) -> Iterator[slicer.vtkMRMLNode]:
    if isinstance(value, slicer.vtkMRMLNode):
        yield value
    else:
        for part in value if isinstance(value, list | tuple) else getattr(value, "inputs", ()):
            yield from _nodes_in(part)


def _require_in_scene(nodes: list[slicer.vtkMRMLNode]) -> None:
    for node in nodes:
        if not slicer.mrmlScene.IsNodePresent(node):
            raise InputError(f"{node.GetName()} is no longer in the scene, so the work was stopped.")


def _reworded(message: str) -> str:
    """The library names the command line's options."""
    for pattern, wording in _WORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message
