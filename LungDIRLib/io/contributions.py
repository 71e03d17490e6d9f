"""Opening the doses and results that a list names."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ..errors import InputError
from ..radiotherapy.courses import Contribution, cited_phase, over_phases
from ..radiotherapy.cycle import Phase
from ..radiotherapy.dose import Dose
from ..radiotherapy.passage import Passage
from .dose_lists import Entry
from .doses import read_dose
from .phases import phase_index
from .scans import read_again
from .stored import open_result


def open_contributions(entries: Sequence[Entry], energy: bool = False) -> list[Contribution]:
    """`energy` applies to the phases, or to every registered dose if there are none."""
    dose_at, result_at = cache(read_dose), cache(open_result)
    found: list[Contribution] = []
    cycles: dict[tuple[Path, str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.result and _phase_names(entry.result):
            cycles[entry.result.resolve(), entry.course, entry.session].append(entry)
            continue
        if entry.phase or entry.weights:
            raise InputError(f"{entry.dose}: phases and their weights need a result of `lungdir 4d` (--result).")
        if entry.side and not entry.result:
            raise InputError(f"{entry.dose}: it is to come from the {entry.side} scan, and has no result (--result).")
        dose = dose_at(entry.dose)
        passage = dose.way(result_at(entry.result), entry.side) if entry.result else None
        found.append(_stated(Contribution(dose, passage), entry))
    for (folder, _, session), members in cycles.items():
        passages = {name: result_at(folder / "phases" / name) for name in _phase_names(folder)}
        phased = _over_cycle([(entry, dose_at(entry.dose)) for entry in members], passages)
        found += [replace(each, session=f"{session} {folder}") for each in phased]
    has_phases = any(each.weight is not None for each in found)
    return [
        replace(each, source_ct=read_again(each.passage.source))
        if energy and each.passage and (each.weight is not None or not has_phases)
        else each
        for each in found
    ]


def _stated(contribution: Contribution, entry: Entry) -> Contribution:
    weight = contribution.weight if entry.weight is None else entry.weight
    counts = replace(contribution, planned=entry.fractions, delivered=entry.delivered)
    return replace(counts, weight=weight, course=entry.course, session=entry.session)


def _phase_names(folder: Path) -> list[str]:
    """Empty unless it is a result of `lungdir 4d`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((folder / "summary.json").read_bytes())
        if summary["format"] == "lungdir-4d":
            return [str(phase["name"]) for phase in summary["phases"]]
    return []


def _over_cycle(members: Sequence[tuple[Entry, Dose]], passages: dict[str, Passage]) -> list[Contribution]:
    """One dose, or one for each beam, is static. Otherwise each dose belongs to one phase."""
    ways = list(passages.values())
    phases = [Phase(name, way.destination, partial(read_again, way.destination)) for name, way in passages.items()]
    weights = {entry.weights for entry, _ in members} - {None}
    if len(weights) > 1:
        raise InputError(f"{members[0][0].result}: its phases are given different weights.")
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
