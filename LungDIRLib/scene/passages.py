"""A result in the scene, as the library's `Passage`."""

from ..errors import InputError
from ..geometry import Scan, Volume
from ..identity import Citation
from ..io.findings import unpacked
from ..radiotherapy.passage import SIDES, Consent, Passage
from .products import known_scan, override_of
from .reading import own_transform, placed_scan
from .results import ResultNodes
from .running import in_worker
from .settings import read_json
from .steps import Steps


def open_passage(result: ResultNodes) -> Steps[tuple[Passage, dict[str, Volume]]]:
    """From fixed to moving, and both scans by side. A stale result is refused."""
    result.require_fresh()
    volumes, scans = {}, []
    for side, node in result.scans.items():
        yield
        volumes[side] = yield from placed_scan(node)
        scans.append(Scan.of(volumes[side]))
    yield
    forward = own_transform(result.transform)
    yield
    if result.inverse_is_intact:
        backward = own_transform(result.inverse)
    else:
        backward = yield from in_worker("registration.inverse", transform=forward)
    failures, regions = tuple(map(str, result.verdict.failures)), unpacked(read_json(result.transform, "Regions"))
    method = result.settings.method
    return Passage(scans[0], scans[1], forward, backward, method, failures, regions, result.findings), volumes


def said_side(result: ResultNodes, data: object, side: str | None) -> str | None:
    """The side that `data` lies on, if LungDIR made it or the user says."""
    if side not in (None, *SIDES):
        raise InputError(f"Unknown side {side!r}: use fixed or moving.")
    index = known_scan(data, list(result.scans.values()), None if side is None else SIDES.index(side))
    return None if index is None else SIDES[index]


def approved(
    result: ResultNodes, passage: Passage, consent: Consent, citation: Citation | None = None, data: object = None
) -> dict[str, str]:
    """The record, with what was confirmed to register the scans, and any override that `data` was made with."""
    scans = {"patient_of_scans": result.record["patient"]} if "patient" in result.record else {}
    return override_of(data) | scans | passage.approve(consent, citation)
