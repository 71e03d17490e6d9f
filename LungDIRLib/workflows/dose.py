"""Measuring a dose within structures, and summing doses over phases, fractions and courses."""

from collections.abc import Sequence
from dataclasses import replace

from ..core import ImageInfo, InputError, Option, Overrides, Progress, Provenance, part_of, silent
from ..core.identity import ImageReference, require_one_patient, resolve_image
from ..radiotherapy import Contours, ContourSet, Dose, DoseEntry, Phase, SpatialRegistration, phase_index
from ..radiotherapy.contours.expressions import terms_of
from ..radiotherapy.dose.accumulation import scan_of_sum, sum_contributions
from ..radiotherapy.dose.courses import AUTO, AlphaBeta, AlphaBetaLike, Contribution, Sum, over_phases
from ..radiotherapy.dose.declarations import declared
from ..radiotherapy.dose.dvh import measure_histograms
from ..radiotherapy.dose.histograms import all_metrics
from . import as_texts
from .outputs import Accumulation, Dvh


def dvh(
    dose: Dose,
    contours: ContourSet,
    *,
    scan: ImageInfo | None = None,
    structures: Sequence[str] = (),
    metrics: Sequence[str] = (),
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Dvh:
    """Measure each structure, and the sums and differences in `structures`. `scan` is what both are said to be on."""
    metrics, references = all_metrics(as_texts(metrics)), (dose.image_reference, contours.image_reference)
    if scan is not None:
        for reference in references:
            resolve_image(reference, [scan])
    elif references[0].conflicts_with(references[1]):
        message = f"{references[1].name} and {dose.name} refer to different scans. Propagate one of them first. "
        raise InputError(
            message, "If their references are wrong, name the one scan that they lie on", Option("scan"), "."
        )
    provenance = Provenance(patient=require_one_patient(references, overrides)).including(dose.provenance)
    return _measured(dose, _with_structures(contours, scan), structures, metrics, provenance, progress)


def accumulate(
    entries: Sequence[DoseEntry],
    *,
    contours: ContourSet | None = None,
    scan: ImageInfo | None = None,
    quantity: str = AUTO,
    alpha_beta: AlphaBetaLike | None = None,
    energy: bool = False,
    structures: Sequence[str] = (),
    metrics: Sequence[str] = (),
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Accumulation:
    """Sum doses, and measure the sum within `contours`.

    Each entry holds a `Dose`, and as its result a `SpatialRegistration`, those of a 4D CT by phase, or None. The doses
    of one 4D CT share one dictionary.
    """
    if (structures or metrics) and contours is None:
        raise InputError("A DVH needs contours", Option("contours"), ".")
    if not entries:
        raise InputError("There is no dose to sum.")
    entries = [replace(each, dose=declared(each.dose, each.dose_type, each.summation_type)) for each in entries]
    metrics, contributions = all_metrics(as_texts(metrics)), _contributions(entries, energy)
    ratios = None if alpha_beta is None or alpha_beta in ((), [], {}) else AlphaBeta.of(alpha_beta)
    place = scan_of_sum(contributions, scan)
    drawn = Contours((), ImageReference(""))
    if contours:
        drawn = _with_structures(contours, place)
    for name in as_texts(structures):  # before the long work
        terms_of(name, drawn.structures)
    total = sum_contributions(
        contributions,
        quantity=quantity,
        alpha_beta=ratios,
        structures=drawn.structures,
        contours=contours.image_reference if contours else None,
        scan=scan,
        overrides=overrides,
        progress=part_of(progress, 0, 0.7),
    )
    measured = _measured(total, drawn, structures, metrics, total.dose.provenance, part_of(progress, 0.7, 1))
    return Accumulation(total.doses, list(total.table), measured, place)


def _with_structures(contours: ContourSet, scan: ImageInfo | None) -> Contours:
    if not (drawn := contours.on(scan)).structures:
        raise InputError(f"{contours.image_reference.name}: it holds only points, and no structure.")
    return drawn


def _measured(
    dose: Dose | Sum, contours: Contours, asked: Sequence[str], metrics: list[str], made: Provenance, progress: Progress
) -> Dvh:
    drawn = contours.structures
    further = [name for name in dict.fromkeys(as_texts(asked)) if name not in {each.name for each in drawn}]
    histograms = measure_histograms(dose, drawn, progress=progress) + measure_histograms(dose, drawn, further)
    flagged = [replace(each, contours_failed=contours.provenance.failed) for each in histograms]
    return Dvh(made.including(contours.provenance), flagged, metrics)


def _contributions(entries: Sequence[DoseEntry], energy: bool) -> list[Contribution]:
    """`energy` holds for the phases, or for every registered dose if there are none."""
    found: list[Contribution] = []
    cycles: dict[tuple[int, str, str], list[DoseEntry]] = {}
    for entry in entries:
        name = entry.dose.name
        if isinstance(entry.result, dict):
            cycles.setdefault((id(entry.result), entry.course, entry.session), []).append(entry)
        elif entry.phase or entry.weights is not None:
            raise InputError(f"{name}: phases and their weights need a 4D result", Option("result"), ".")
        elif entry.side and not entry.result:
            raise InputError(
                f"{name}: it is to come from the {entry.side} scan, and has no result", Option("result"), "."
            )
        else:
            direction = entry.result and entry.dose.direction(entry.result, entry.side)
            found.append(_stated(Contribution(entry.dose, direction), entry))
    for number, members in enumerate(cycles.values()):
        found += [replace(each, session=f"{each.session} 4D {number}") for each in _over_cycle(members)]
    has_phases = any(each.weight is not None for each in found)
    return [
        replace(each, source_ct=each.registration.source_ct())
        if energy and each.registration and (each.weight is not None or not has_phases)
        else each
        for each in found
    ]


def _stated(contribution: Contribution, entry: DoseEntry) -> Contribution:
    weight = contribution.weight if entry.weight is None else entry.weight
    counts = replace(contribution, planned=entry.fractions, delivered=entry.delivered)
    return replace(counts, weight=weight, course=entry.course, session=entry.session)


def _over_cycle(entries: Sequence[DoseEntry]) -> list[Contribution]:
    """One dose, or one for each beam, is static. Otherwise each dose belongs to one phase."""
    registrations: dict[str, SpatialRegistration] = entries[0].result
    phases = [Phase(name, each.destination, each.reversed().source_ct) for name, each in registrations.items()]
    weights = {tuple(entry.weights) for entry in entries if entry.weights is not None}
    if len(weights) > 1:
        raise InputError(f"{entries[0].dose.name}: the phases of its 4D CT are given different weights.")
    beams = {frozenset(part[1:] for part in entry.dose.parts if len(part) > 2) for entry in entries} - {frozenset()}
    static = len(entries) in (1, len(beams)) and not any(entry.phase for entry in entries)
    found = []
    for entry in entries:
        if entry.side == "fixed" and not static:
            raise InputError(f"{entry.dose.name}: a phase's dose lies on that phase, which is the moving image.")
        everywhere = over_phases([entry.dose], list(registrations.values()), next(iter(weights), None))
        found += [_stated(each, entry) for each in (everywhere if static else [everywhere[_phase_of(entry, phases)]])]
    return found


def _phase_of(entry: DoseEntry, phases: Sequence[Phase]) -> int:
    if entry.phase:
        return phase_index(phases, str(entry.phase))
    named = entry.dose.image_reference.named_among([phase.scan for phase in phases])
    if len(named) != 1:
        message = f"{entry.dose.name}: it does not say which phase it is on. Name it"
        advice = f": {', '.join(phase.name for phase in phases)}. Static doses of several courses each need a course"
        raise InputError(message, Option("phase"), advice, Option("course"), ".")
    return named[0]
