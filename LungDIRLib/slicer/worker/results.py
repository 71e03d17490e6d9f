"""The worker's side of making a result. It keeps the working images of the last ones, so that a correction is quick."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from ...anatomy.lesions import Lesions
from ...core import AIR_HU, Progress, Transform, Volume, part_of
from ...fields.jacobian import jacobian_map
from ...fields.sampling import warp
from ...quality.findings import Finding
from ...registration.error_map import on_scan
from ...workflows import correct as correcting
from ...workflows import register as workflow
from ...workflows.register import RegistrationRun

Send = Callable[[str, object], None]
_MOST_KEPT = 3
_kept: dict[str, RegistrationRun] = {}
"""By the keys of their nodes. All are of one pair of scans, and share its working images."""


def forget() -> None:
    """Free the kept results, and the scans in them."""
    _kept.clear()


def register(key: str, outputs: Collection[str], send: Send, progress: Progress, **options: Any) -> dict[str, Any]:
    """Register, `send` the outputs, and give the record."""
    forget()
    run = workflow.register(error_map="error" in outputs, progress=part_of(progress, 0, 0.85), **options)
    return _delivered(key, run, outputs, send, progress)


def correct(
    key: str,
    earlier: str,
    findings: Sequence[Finding],
    reopen: Callable[[], dict[str, Any]],
    outputs: Collection[str],
    send: Send,
    progress: Progress,
    **options: Any,
) -> dict[str, Any]:
    """Correct the result of the key `earlier`, whose `findings` may have grown since it was kept."""
    if earlier not in _kept:
        forget()
        progress("Finding the lungs", 0)
        _kept[earlier] = correcting.reopen(**reopen())
    run = _kept[earlier] = _kept.pop(earlier)  # now the newest
    made = replace(run.registration, verdict=replace(run.registration.verdict, findings=tuple(findings)))
    options |= {"error_map": "error" in outputs, "progress": part_of(progress, 0.1, 0.85)}
    return _delivered(key, correcting.correct(replace(run, registration=made), **options), outputs, send, progress)


def _delivered(
    key: str, run: RegistrationRun, outputs: Collection[str], send: Send, progress: Progress
) -> dict[str, Any]:
    """Each output is sent as soon as it is known, so that its node is built while the next is made."""
    made = run.registration
    send("transform", made.fixed_to_moving)
    if "inverse" in outputs:
        send("inverse", made.moving_to_fixed)
    send_images(
        made.fixed, made.moving, made.fixed_to_moving, outputs, send, part_of(progress, 0.85, 0.95), made.device
    )
    if made.spread is not None:
        send("spread", made.spread)
    record = {"checks": list(map(asdict, made.verdict.checks)), "scope": made.verdict.scope, "seconds": made.seconds}
    record |= {"made_by": made.method, "device": str(made.device), "patient": run.settings["patient"]}
    record |= {"regions": made.regions(), "lesions": _lesions(made.pair.fixed.lesions)}
    record |= {"guides": made.guides, "corrected_from": made.corrected_from}
    _kept[key] = RegistrationRun(made, None, run.settings)
    for old in list(_kept)[:-_MOST_KEPT]:
        del _kept[old]
    return record | _doubts(run)


def send_images(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    outputs: Collection[str],
    send: Send,
    progress: Progress,
    device: torch.device | None = None,
) -> None:
    """Make the Jacobian and the warped scan, if they are among the `outputs`."""
    device = device or torch.device("cpu")
    if "jacobian" in outputs:
        progress("Computing the Jacobian", 0)
        send("jacobian", jacobian_map(transform, fixed.grid, device))
    if "warped" in outputs:
        progress("Warping", 0.5)
        send("warped", warp(moving, transform, fixed.grid, device, fill=AIR_HU))


def _lesions(lesions: Lesions) -> list[dict[str, Any]]:
    masses = lesions.surfaces[lesions.confidence(lesions.surfaces) > 0]
    listed = sorted(zip(masses.volume_ml.tolist(), masses.centres.tolist(), strict=True), reverse=True)
    return [{"centre_mm": np.round(centre, 1).tolist(), "volume_ml": round(ml, 2)} for ml, centre in listed]


def map_error(**arguments: Any) -> dict[str, Any]:
    """Map the error of a result that has no map yet."""
    return _doubts(workflow.map_error(**arguments))


def _doubts(run: RegistrationRun) -> dict[str, Any]:
    found, grid = run.error_map, run.registration.fixed.grid
    figures = found and {"lungs": found.figures(), "alarms": list(map(asdict, found.alarms))}
    return {"findings": run.registration.verdict.findings, "error": found and (on_scan(found, grid), figures)}
