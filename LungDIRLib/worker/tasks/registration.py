from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from ...fields.devices import choose_device
from ...fields.inversion import invert
from ...geometry import Transform, Volume
from ...progress import part_of
from ...quality.trust import with_alarms
from ...radiotherapy.lung_function import Ventilation
from ...radiotherapy.ventilation import estimate_ventilation
from ...registration.error_map import map_errors
from ...registration.pipeline import register_volumes
from . import Channel
from .review import for_scene


def register(
    channel: Channel, fixed: Volume, moving: Volume, outputs: Collection[str], **options: Any
) -> dict[str, Any]:
    progress = part_of(channel.progress, 0, 0.5 if "error" in outputs else 1)
    result = register_volumes(fixed, moving, progress=part_of(progress, 0, 0.85), **options)
    channel.output("transform", result.fixed_to_moving)
    if "inverse" in outputs:
        channel.output("inverse", result.moving_to_fixed)
    if "jacobian" in outputs:
        progress("Computing the Jacobian", 0.85)
        channel.output("jacobian", result.jacobian())
    if "warped" in outputs:
        progress("Warping", 0.9)
        channel.output("warped", result.warped())
    run: dict[str, Any] = {"device": str(result.device), "seconds": result.seconds, "regions": result.regions()}
    run["findings"] = result.verdict.findings
    if result.spread is not None:
        channel.output("spread", result.spread)
    if "error" in outputs:
        found = map_errors(result.pair, result.fixed_to_moving, part_of(channel.progress, 0.5, 0.98))
        volume, run["error_map"] = for_scene(found, fixed.grid)
        run["findings"] = with_alarms(run["findings"], found.findings)
        channel.output("error", volume)
    return {"checks": list(map(asdict, result.verdict.checks)), "scope": result.verdict.scope} | run


def inverse(channel: Channel, transform: Transform) -> Transform:
    return invert(transform, choose_device("cpu"))


def ventilation(channel: Channel, **arguments: Any) -> Ventilation:
    return estimate_ventilation(progress=channel.progress, **arguments)
