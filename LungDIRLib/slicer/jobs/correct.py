"""Correcting a result by hand."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core import Array, Overrides, Progress
from ..mrml.history import add_correction, line_of
from ..mrml.registrations import open_registration
from ..mrml.results import ResultNodes
from ..mrml.settings import Settings
from ..steps import Steps
from ..worker.messages import Callback
from ..worker.running import job
from .guides import read_guides
from .register import NewResult, listed_settings, require_usable, scans_and_masks


@job
def correct(
    earlier: ResultNodes,
    guides: Settings,
    *,
    points: tuple[Array, Array] | None = None,
    stiffness: float | None = None,
    outputs: Sequence[str] = ("inverse",),
    overrides: Overrides,
    progress: Progress,
) -> Steps[ResultNodes]:
    """Add a new result that follows the guides among the settings, and differs from `earlier` only near them.

    `points`, on the fixed and the moving scan, take the place of its point lists. Earlier guides stay met, and the
    earlier stiffness holds unless another is given. `add_outputs` makes the other outputs later.
    """
    earlier.require_fresh()
    if stiffness is None and guides.stiffness != Settings.stiffness:
        stiffness = guides.stiffness
    settings = replace(earlier.settings, outputs=tuple(outputs), replace=False)
    settings = settings if stiffness is None else replace(settings, stiffness=stiffness)
    require_usable(settings)
    number = 1 + max(each.record.get("correction", 0) for each in line_of(earlier))
    new = NewResult(settings, line=earlier.line, correction=number)
    yield
    arguments = yield from read_guides(replace(guides, fixed=settings.fixed, moving=settings.moving), points)

    def reopen() -> Steps[dict[str, Any]]:
        """Only if the worker no longer has the result."""
        made = replace((yield from open_registration(earlier)), read=None)
        return (yield from scans_and_masks(settings)) | {"made": made, "listed": listed_settings(earlier)}

    arguments |= {"earlier": earlier.key, "findings": earlier.findings, "reopen": Callback(reopen)}
    arguments |= {"source": earlier.transform.GetName(), "stiffness": stiffness, "overrides": overrides}
    yield from new.compute("correct", progress=progress, **arguments)
    earlier.require_fresh()
    new.record |= {key: earlier.record[key] for key in ("masks", "patient") if key in earlier.record}
    add_correction(earlier, result := new.add_to_scene())
    return result
