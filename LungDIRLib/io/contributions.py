"""From the entries of a list of doses to the terms of their sum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ..errors import InputError
from ..geometry import Scan, Volume
from ..radiotherapy.courses import Contribution, cited_phase, over_phases
from ..radiotherapy.cycle import Phase
from ..radiotherapy.dose import Dose
from ..radiotherapy.passage import Passage
from .dose_lists import Entry
from .doses import read_dose
from .phases import phase_index
from .scans import read_again
from .stored import open_result, phase_names

Way = Passage | dict[str, Passage] | None
"""A dose's passage, or those of a 4D CT by phase. Doses of one 4D CT share one dict."""


def open_contributions(entries: Sequence[Entry], energy: bool = False) -> list[Contribution]:
    dose_at, result_at = cache(read_dose), cache(open_result)

    @cache
    def cycle_at(folder: Path) -> dict[str, Passage]:
        return {name: result_at(folder / "phases" / name) for name in phase_names(folder)}

    def term(entry: Entry) -> tuple[Entry, Dose, Way]:
        if entry.result and (cycle := cycle_at(entry.result.resolve())):
            return entry, dose_at(entry.dose), cycle
        if entry.phase or entry.weights:
            raise InputError(f"{entry.dose}: phases and their weights need a result of `lungdir 4d` (--result).")
        if entry.side and not entry.result:
            raise InputError(f"{entry.dose}: it is to come from the {entry.side} scan, and has no result (--result).")
        dose = dose_at(entry.dose)
        return entry, dose, dose.way(result_at(entry.result), entry.side) if entry.result else None

    return contributions_of([term(entry) for entry in entries], read_again if energy else None)


def contributions_of(
    terms: Sequence[tuple[Entry, Dose, Way]], voxels_of: Callable[[Scan], Volume] | None = None
) -> list[Contribution]:
    """`voxels_of` asks for energy and mass transfer: of the phases, or of every registered dose if there are none."""
    found = [_stated(Contribution(dose, way), entry) for entry, dose, way in terms if not isinstance(way, dict)]
    cycles: dict[tuple[int, str, str], tuple[list[tuple[Entry, Dose]], dict[str, Passage]]] = {}
    for entry, dose, way in terms:
        if isinstance(way, dict):
            cycles.setdefault((id(way), entry.course, entry.session), ([], way))[0].append((entry, dose))
    for number, (members, passages) in enumerate(cycles.values()):
        found += [replace(each, session=f"{each.session} 4D {number}") for each in _over_cycle(members, passages)]
    has_phases = any(each.weight is not None for each in found)
    return [
        replace(each, source_ct=voxels_of(each.passage.source))
        if voxels_of and each.passage and (each.weight is not None or not has_phases)
        else each
        for each in found
    ]


def _stated(contribution: Contribution, entry: Entry) -> Contribution:
    weight = contribution.weight if entry.weight is None else entry.weight
    counts = replace(contribution, planned=entry.fractions, delivered=entry.delivered)
    return replace(counts, weight=weight, course=entry.course, session=entry.session)


def _over_cycle(members: Sequence[tuple[Entry, Dose]], passages: dict[str, Passage]) -> list[Contribution]:
    """One dose, or one for each beam, is static. Otherwise each dose belongs to one phase."""
    ways = list(passages.values())
    phases = [Phase(name, way.destination, partial(read_again, way.destination)) for name, way in passages.items()]
    weights = {entry.weights for entry, _ in members} - {None}
    if len(weights) > 1:
        raise InputError(f"{members[0][0].dose}: the phases of its 4D CT are given different weights.")
    shares = next(iter(weights), None)
    beams = {frozenset(part[1:] for part in dose.parts if len(part) > 2) for _, dose in members} - {frozenset()}
    static = len(members) in (1, len(beams)) and not any(entry.phase for entry, _ in members)
    found = []
    for entry, dose in members:
        if entry.side == "fixed" and not static:
            raise InputError(f"{entry.dose}: a phase's dose lies on that phase, which is the moving image.")
        everywhere = over_phases([dose], ways, shares)
        chosen = everywhere if static else [everywhere[_phase_of(entry, dose, phases, ways)]]
        found += [_stated(each, entry) for each in chosen]
    return found


def _phase_of(entry: Entry, dose: Dose, phases: Sequence[Phase], ways: Sequence[Passage]) -> int:
    if entry.phase:
        return phase_index(phases, entry.phase)
    if (cited := cited_phase(dose, ways)) is not None:
        return cited
    raise InputError(
        f"{entry.dose}: it does not say which phase it is on. Name it (--phase): "
        f"{', '.join(phase.name for phase in phases)}. Static doses of several courses need --course."
    )
