"""Following a 4D CT through its phases, and building its internal target volumes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Contoured, Grid, ImageInfo, ImageReference, InputError, Option, Overrides, Provenance, Structure
from ..core.methods import FOUR_D_METHODS
from ..core.progress import Progress, part_of, silent
from ..radiotherapy import SpatialRegistration
from ..radiotherapy.contours.interpolation import resampled
from ..radiotherapy.contours.propagation import propagate_structures
from ..radiotherapy.contours.structures import Contours, ContourSet, PropagatedStructure, choose_targets, slicewise_grid
from ..radiotherapy.four_d.composites import Composites
from ..radiotherapy.four_d.phases import (
    Flags,
    Phase,
    Trajectory,
    choose_reference,
    contour_flag_rows,
    internal_target,
    itv_rows,
    phase_index,
    require_one_acquisition,
)
from ..registration.series import SeriesRegistrar
from . import as_texts
from .outputs import Cycle, Itvs, PhaseResult
from .propagate import propagate_contours


def register_4d(
    phases: Sequence[Phase],
    *,
    on_phase: Callable[[PhaseResult], object],
    with_details: bool = False,
    reference: object = None,
    contours: ContourSet | None = None,
    grid_of: Callable[[ImageInfo], Grid] = slicewise_grid,
    targets: Sequence[str] = (),
    itv_phases: Sequence[object] = (),
    method: str = "auto",
    weights: Path | None = None,
    device: str = "auto",
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Cycle:
    """Register every phase to the reference, which the contours are on, and follow the targets through them.

    `on_phase` gets each phase as it is done, `with_details` for a result folder. No `itv_phases` means all.
    """
    if method not in FOUR_D_METHODS:
        cause = "a rigid match does not follow the breath, so the ITV would be too small. " * (method == "rigid")
        raise InputError(
            f"A 4D CT cannot take the method {method!r}: {cause}Use {', '.join(FOUR_D_METHODS)}", Option("method"), "."
        )
    if contours is None and (targets or itv_phases):
        raise InputError("Targets and ITV phases need contours", Option("contours"), ".")
    image_reference = contours.image_reference if contours else None
    patient = require_one_acquisition(phases, image_reference, overrides)
    index, in_itv = choose_reference(phases, reference, image_reference), _chosen(phases, itv_phases)
    progress("Finding the lungs", 0)
    registrar = SeriesRegistrar(phases[index].read(), method, weights, device)
    scan = ImageInfo.of(registrar.reference)
    composites = Composites(registrar.reference, registrar.thorax.grid, registrar.device)
    drawn = contours.on(scan) if contours else Contours((), ImageReference(""))
    followed: dict[Structure, dict[str, PropagatedStructure]] = {
        drawn.structures[number]: {} for number in choose_targets(drawn.structures, as_texts(targets))
    }
    # Their references have been checked against all the phases, and need not be again for each.
    placed = Contours(drawn.items, ImageReference(drawn.image_reference.name), drawn.provenance)

    def follow(phase: Phase, progress: Progress) -> dict[str, Any]:
        volume = registrar.reference if phase is phases[index] else phase.read()
        details = registrar.register(volume, lambda _, done: progress(f"Phase {phase.name}", done))
        composites.add(details)
        registration, done = replace(SpatialRegistration.of(details, patient), read=None), None
        if drawn.items and (details.verdict.passed or overrides.allow_failed):
            options: dict[str, Any] = {"grid_of": grid_of, "targets": followed, "overrides": overrides}
            done = propagate_contours(placed, registration, side="fixed", **options)
            done = replace(done, provenance=replace(done.provenance, patient=patient).including(drawn.provenance))
            for target, by_phase in followed.items():
                by_phase[phase.name] = done.propagated[drawn.items.index(target)]
        on_phase(result := PhaseResult(phase.name, registration, done, details if with_details else None))
        return result.summary()

    ends = np.linspace(0.03, 0.93, len(phases) + 1).tolist()
    listed = [follow(phase, part_of(progress, *ends[number : number + 2])) for number, phase in enumerate(phases)]
    progress("Combining the phases", 0.93)
    grid, failed = grid_of(scan), [phase["name"] for phase in listed if not phase["passed"]]
    itvs = [
        _itv([by_phase[phase.name].result for phase in in_itv], grid)
        for by_phase in followed.values()
        if all(phase.name in by_phase for phase in in_itv)  # an ITV that lacks a phase would be too small
    ]
    is_overridden = bool(failed and overrides.allow_failed)
    override = f"FAILED registration of phases {', '.join(failed)}, used by override" if is_overridden else ""
    provenance = Provenance(override, patient).including(drawn.provenance)
    average, maximum, image, centred, trajectories = composites.average(), composites.maximum(), None, [], []
    if override or not failed:
        image, forward, backward = composites.mid_position()
        centred = propagate_structures(drawn.items, SpatialRegistration(scan, scan, forward, backward), grid)
        trajectories = list(map(Trajectory, followed.values()))
    flags = {phase["name"]: phase["flags"] for phase in listed}
    summary = {
        "reference": phases[index].name,
        "phases": listed,
        **provenance.record(),
        "passed": not failed,
        "targets": [target.name for target in followed],
        "itv_phases": [phase.name for phase in in_itv],
        "itvs": itv_rows(itvs, {phase.name: flags[phase.name] for phase in in_itv}),
        "flagged_contours": contour_flag_rows(flags),
        "amplitudes": [each.amplitude() for each in trajectories],
    }
    return Cycle(
        provenance, scan, summary, average, maximum, itvs, image, [each.result for each in centred], trajectories
    )


def rebuild_itv(
    cycle: Sequence[Phase],
    grid: Grid,
    followed: Sequence[str],
    flags: Mapping[str, Flags],
    made: Provenance,
    *,
    targets: Sequence[str] = (),
    phases: Sequence[object] = (),
) -> Itvs:
    """Build the ITVs on `grid` from the contours that the phases have now, which each phase's `read` gives.

    `followed`, `flags` and `made` are the targets, the flags by phase and the provenance that `register_4d` gave.
    """
    by_phase: dict[str, Contours] = {phase.name: phase.read() for phase in _chosen(cycle, phases)}
    everything = [each for contours in by_phase.values() for each in contours.structures]
    drawn = list({each.name: each for each in everything if each.volume_ml}.values())
    names = followed
    if targets or not followed:
        names = [drawn[index].name for index in choose_targets(drawn, as_texts(targets))]
    if not names:
        raise InputError("None of the structures is a GTV or a CTV. Name the target", Option("targets"), ".")
    for name, (phase, contours) in product(names, by_phase.items()):
        if not any(each.name == name and each.volume_ml for each in contours.structures):
            raise InputError(f"Phase {phase}: it has no structure {name!r}, so the ITV would be too small.")
    itvs = [_itv([each for each in everything if each.name == name], grid) for name in dict.fromkeys(names)]
    provenance = made.including(*(contours.provenance for contours in by_phase.values()))
    return Itvs(provenance, itvs, list(by_phase), itv_rows(itvs, {name: flags[name] for name in by_phase}))


def _chosen(phases: Sequence[Phase], given: Sequence[object]) -> Sequence[Phase]:
    return [phases[phase_index(phases, each)] for each in as_texts(given)] or phases


def _itv(shapes: Sequence[Contoured], grid: Grid) -> Structure:
    return internal_target([resampled(each, grid) for each in shapes if isinstance(each, Structure)], grid)
