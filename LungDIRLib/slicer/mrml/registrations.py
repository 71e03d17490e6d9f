"""Results in the scene, as the library's `SpatialRegistration`. A stale result is refused."""

from dataclasses import replace
from typing import Any

import slicer

from ...core import ImageInfo, InputError, PatientCheck, Volume, reader_of
from ...io.records import unpacked
from ...radiotherapy import SIDES, SpatialRegistration
from ..steps import Steps
from ..worker.messages import Callback
from ..worker.running import in_worker
from .convert import own_transform
from .cycles import CycleNodes, frames_of, placed_phase, proxy_of
from .placement import Placement
from .provenance import known_scan, provenance_of
from .results import ResultNodes
from .settings import read_json

FADED = "rigid_outside_field_of_view"
"""The key of a record whose transforms fade to their rigid part. Those that release 0.2 saved do not."""


def open_registration(result: ResultNodes) -> Steps[SpatialRegistration]:
    """Read a result, from fixed to moving."""
    result.require_fresh()
    volumes, scans = [], []
    for side in SIDES:
        yield
        volumes.append((yield from result.read_scan(side)))
        scans.append(ImageInfo.of(volumes[-1]))
    yield
    forward, record, has_inverse = own_transform(result.transform), result.record, result.inverse_is_intact
    yield
    backward = own_transform(result.inverse) if has_inverse else forward
    failures = tuple(map(str, result.verdict.failures))
    regions, patient = unpacked(read_json(result.transform, "Regions")), PatientCheck.parse(record.get("patient"))
    known = SpatialRegistration(
        scans[0], scans[1], forward, backward, result.method, failures, regions, result.findings, patient
    )
    yield
    known = replace(known, approval=result.approval, guides=result.guides, corrected=bool(record.get("correction")))
    return (yield from _completed(known, volumes, has_inverse, FADED in record))


def open_cycle(cycle: CycleNodes) -> Steps[dict[str, SpatialRegistration]]:
    """Read a 4D result, from the reference to each phase by its name."""
    yield from cycle.require_fresh()
    record, patient, registrations = cycle.record, provenance_of(cycle.transforms).patient, {}
    reference = ImageInfo.of(first := (yield from placed_phase(cycle.phases, record["reference"])))
    for name, phase in record["phases"].items():
        volume = yield from placed_phase(cycle.phases, name)
        forward = own_transform(frames_of(cycle.transforms)[name])
        facts = record["method"], tuple(phase["failures"]), unpacked(phase["regions"]), cycle.findings(name), patient
        known = SpatialRegistration(reference, ImageInfo.of(volume), forward, forward, *facts)
        registrations[name] = yield from _completed(known, [first, volume], False, FADED in record)
    return registrations


def _completed(
    known: SpatialRegistration, volumes: list[Volume], has_inverse: bool, is_faded: bool
) -> Steps[SpatialRegistration]:
    if not (has_inverse and is_faded):
        arguments: dict[str, Any] = {"registration": known, "has_inverse": has_inverse, "is_faded": is_faded}
        forward, backward = yield from in_worker("slicer.worker.tasks.complete", **arguments)
        known = replace(known, forward=forward, backward=backward)
    return replace(known, read=Callback(reader_of(*volumes)))


def said_side(result: ResultNodes, data: object, side: str | None) -> str | None:
    """The side that `data` lies on, if LungDIR made it or the user says."""
    if side not in (None, *SIDES):
        return side  # the registration refuses it
    index = known_scan(data, list(result.scans.values()), None if side is None else SIDES.index(side))
    return None if index is None else SIDES[index]


def require_sound(placement: Placement, name: str) -> Steps[None]:
    """Refuse data that lies under a failed, rejected or stale result, which would be a way round its verdict."""
    if not placement.chain:
        return
    results, cycles = ResultNodes.all_in(slicer.mrmlScene), CycleNodes.all_in(slicer.mrmlScene)
    unsound = [node for result in results if not result.is_usable for node in result.nodes]
    for cycle in cycles:
        if (proxy := proxy_of(cycle.transforms)) in placement.chain:
            try:
                yield from cycle.require_fresh()
                unsound += [proxy] * bool(cycle.failed)
            except InputError:
                unsound.append(proxy)
    for node in filter(unsound.__contains__, placement.chain):
        raise InputError(f"{name}: it lies under {node.GetName()}, a failed or stale result. Take it out of that.")
