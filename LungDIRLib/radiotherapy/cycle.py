"""A 4D CT: what goes in, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..errors import InputError
from ..geometry import Contoured, Scan, Structure, Volume
from ..identity import Citation, drawn_on, require_one_patient
from .motion import Trajectory

MOST_PHASES = 100


@dataclass(frozen=True, eq=False)
class Phase:
    name: str
    scan: Scan
    """Only its name, path and DICOM attributes are used."""
    read: Callable[[], Volume]
    """Called once, when its turn comes, so that only one phase at a time is in memory."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """What needs every phase is empty or None if one of them failed its checks and that was not overridden."""

    average: Volume
    maximum: Volume
    mid_position: Volume | None
    mid_position_contours: list[Contoured]
    itvs: list[Structure]
    trajectories: list[Trajectory]
    failed: list[str]
    """The names of the phases that failed their checks."""
    record: dict[str, str]
    """What the user confirmed or overrode."""


def require_one_acquisition(phases: Sequence[Phase], contours: Citation | None, same_patient: bool) -> str:
    """Gives the sentence to record on the patient."""
    if not 2 <= len(phases) <= MOST_PHASES:
        raise InputError(f"A 4D CT has 2 to {MOST_PHASES} phases, and this has {len(phases)}.")
    names = [phase.name.casefold() for phase in phases]
    for phase in phases:
        if names.count(phase.name.casefold()) > 1:
            raise InputError(f"{phase.scan.name}: another phase is called {phase.name!r} too. Give each its own name.")
        if not Citation.of_scan(phases[0].scan).fits_frame_of(phase.scan):
            raise InputError(
                f"{phase.scan.name}: it lies in another frame of reference than {phases[0].scan.name}, so they are not "
                "phases of one 4D CT. Register them as a pair."
            )
    citations = [*(Citation.of_scan(phase.scan) for phase in phases), *filter(None, [contours])]
    return require_one_patient(((each.name, each.patient_id) for each in citations), same_patient)


def choose_reference(phases: Sequence[Phase], chosen: int | None, contours: Citation | None) -> int:
    """The phase that the contours were drawn on. Without contours, the chosen one or else the first."""
    if contours is None:
        return chosen or 0
    names = ", ".join(phase.name for phase in phases)
    return drawn_on(
        contours, [phase.scan for phase in phases], chosen, f"Say which phase it is on (--reference): {names}."
    )
