from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...geometry import Scan, Structure
from ...io.phases import find_phases
from ...radiotherapy.breathing import follow_breathing
from ...radiotherapy.contours import Carried
from ...radiotherapy.cycle import Cycle, Phase
from ...radiotherapy.rebuilding import rebuilt_itvs
from ...registration.result import Registration
from . import Channel


def load(channel: Channel, folder: Path) -> None:
    phases = find_phases([folder])
    for number, phase in enumerate(phases):
        channel.progress(f"Reading phase {phase.name}", number / len(phases))
        channel.output(phase.name, phase.read())


def follow(channel: Channel, scans: Mapping[str, Scan], **options: Any) -> Cycle:
    """Asks for each phase when its turn comes."""

    def phase_done(phase: Phase, registration: Registration, carried: list[Carried] | None) -> None:
        channel.output(
            phase.name, (registration.fixed_to_moving, registration.regions(), registration.verdict, carried)
        )

    phases = [Phase(name, scan, partial(channel.fetch, index)) for index, (name, scan) in enumerate(scans.items())]
    return follow_breathing(phases, phase_done=phase_done, progress=channel.progress, **options)


def itvs(channel: Channel, **arguments: Any) -> list[Structure]:
    return rebuilt_itvs(**arguments)
