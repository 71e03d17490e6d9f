"""Following a 4D CT through its phases."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ..geometry import Grid, Scan, Structure, Volume
from ..progress import Progress, part_of, silent
from ..registration.result import Registration
from ..registration.series import SeriesRegistrar
from .composites import Composites
from .contours import Carried, Contours
from .cycle import Cycle, Phase, require_one_acquisition
from .motion import Trajectory, choose_targets, internal_target
from .passage import Consent, Passage
from .propagation import propagate_contours
from .shapes import resampled

PhaseDone = Callable[[Phase, Registration, list[Carried] | None], None]
"""Gets each phase's contours, or None if there are none or its registration may not be used."""


def follow_breathing(
    phases: Sequence[Phase],
    reference: int,
    phase_done: PhaseDone,
    *,
    contours: Contours | None = None,
    contour_grid: Callable[[Scan], Grid] = lambda scan: scan.grid.slicewise(),
    targets: Sequence[str] = (),
    itv_phases: Collection[int] = (),
    consent: Consent = Consent(),
    method: str = "auto",
    weights: Path | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Cycle:
    """Register every phase to the reference, which the contours are on. No `itv_phases` means all."""
    record = {"patient": require_one_acquisition(phases, contours.citation if contours else None, consent.same_patient)}
    items, structures = (contours.items, contours.structures) if contours else ((), [])
    followed: dict[int, dict[str, Carried]] = {
        items.index(structures[i]): {} for i in choose_targets(structures, targets)
    }
    progress("Finding the lungs", 0)
    registrar = SeriesRegistrar(phases[reference].read(), method, weights, device)
    composites = Composites(registrar.reference, registrar.thorax.grid, registrar.device)
    failed = []

    def follow(phase: Phase, volume: Volume, progress: Progress) -> None:
        registration = registrar.register(volume, lambda stage, done: progress(f"Phase {phase.name}", done))
        composites.add(registration)
        carried = None
        if not registration.verdict.passed:
            failed.append(phase.name)
        if items and (registration.verdict.passed or consent.allow_failed):
            passage = Passage.of(registration)
            named = [items[index] for index in followed]
            carried = propagate_contours(items, passage, contour_grid(passage.destination), targets=named)
            for index, by_phase in followed.items():
                by_phase[phase.name] = carried[index]
        phase_done(phase, registration, carried)

    for number, phase in enumerate(phases):
        share = part_of(progress, *(0.03 + 0.9 * step / len(phases) for step in (number, number + 1)))
        follow(phase, registrar.reference if number == reference else phase.read(), share)

    progress("Combining the phases", 0.93)
    scan, chosen = Scan.of(registrar.reference), [phases[index].name for index in itv_phases or range(len(phases))]
    grid, itvs = contour_grid(scan), []
    for by_phase in followed.values():
        if all(name in by_phase for name in chosen):  # an ITV that lacks a phase would be too small
            shapes = [by_phase[name].result for name in chosen]
            itvs.append(
                internal_target([resampled(each, grid) for each in shapes if isinstance(each, Structure)], grid)
            )
    cycle = Cycle(composites.average(), composites.maximum(), None, [], itvs, [], failed, record)
    if failed and not consent.allow_failed:
        return cycle
    if failed:
        record["override"] = f"FAILED registration of phases {', '.join(failed)}, used by override"
    image, forward, backward = composites.mid_position()
    centred = [each.result for each in propagate_contours(items, Passage(scan, scan, forward, backward), grid)]
    return replace(
        cycle, mid_position=image, mid_position_contours=centred, trajectories=list(map(Trajectory, followed.values()))
    )
