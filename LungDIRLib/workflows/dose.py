"""Measuring a dose within structures, and summing doses over phases, fractions and courses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..core import ImageInfo, InputError, Option, Overrides, Progress, Provenance, Structure, Volume, part_of, silent
from ..core.identity import ImageReference, require_one_patient, resolve_image
from ..radiotherapy import Contours, ContourSet, Dose, DoseEntry, Phase, SpatialRegistration, phase_index
from ..radiotherapy.contours.expressions import terms_of
from ..radiotherapy.dose.accumulation import scan_of_sum, sum_contributions
from ..radiotherapy.dose.constraints import Constraint
from ..radiotherapy.dose.courses import AUTO, AlphaBeta, AlphaBetaLike, Contribution, Sum, over_phases
from ..radiotherapy.dose.declarations import declared
from ..radiotherapy.dose.dose import CONVERTED, PHYSICAL
from ..radiotherapy.dose.dvh import measure_histograms
from ..radiotherapy.dose.histograms import all_metrics
from ..radiotherapy.dose.reirradiation import check_constraints, course_rows, new_course_of, require_comparable
from ..registration.error_map import on_scan
from . import as_texts
from .outputs import Accumulation, Dvh
from .register import map_error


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
    constraints: Sequence[Constraint] = (),
    new_course: str = "",
    new_fractions: int | None = None,
    report: bool = False,
    ct: Volume | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Accumulation:
    """Sum doses, measure the sum within `contours`, check it against `constraints`, and make the `report`.

    Each entry holds a `Dose`, and as its result a `SpatialRegistration`, those of a 4D CT by phase, or None. The doses
    of one 4D CT share one dictionary, and their expected error may be one by phase too. `ct` is the voxels of `scan`,
    for the report's pictures.
    """
    if (structures or metrics or constraints) and contours is None:
        raise InputError(f"{'Constraints need' if constraints else 'A DVH needs'} contours", Option("contours"), ".")
    if (new_course or new_fractions is not None) and not constraints:
        raise InputError("The new course matters only to the allowance of constraints", Option("constraints"), ".")
    if not entries:
        raise InputError("There is no dose to sum.")
    entries = [replace(each, dose=declared(each.dose, each.dose_type, each.summation_type)) for each in entries]
    metrics, contributions = all_metrics(as_texts(metrics)), _contributions(entries, energy)
    place = scan_of_sum(contributions, scan)
    drawn = _with_structures(contours, place) if contours else Contours((), ImageReference(""))
    for name in as_texts(structures):  # before the long work
        terms_of(name, drawn.structures)
    constraints = [replace(each, structure=_spelt(each.structure, drawn.structures)) for each in constraints]
    can_convert = quantity.casefold() != PHYSICAL and entries[0].dose.quantity not in CONVERTED
    asked = [*as_texts(structures), *(each.structure for each in constraints)]
    summed = partial(
        sum_contributions,
        quantity=quantity,
        alpha_beta=_ratios(alpha_beta, constraints if can_convert else (), drawn.structures),
        structures=drawn.structures,
        contours=contours.image_reference if contours else None,
        scan=scan,
        has_constraints=bool(constraints),
        keep_courses=bool(constraints) or report,
        overrides=overrides,
    )
    end = 0.1 if constraints or report else 0.7
    total = summed(contributions, progress=part_of(progress, 0, end))
    new = new_course_of(total.courses, new_course, new_fractions)
    if constraints and any(each.registration and each.expected_error is None for each in contributions):
        # Only now, since a sum may be refused and a map takes long. The map's findings then go into the sum.
        total = summed(_with_error_maps(contributions, part_of(progress, end, 0.6)))
        new, end = new_course_of(total.courses, new_course, new_fractions), 0.6
    stage = part_of(progress, end, 0.7 if constraints or report else 1)
    measured = _measured(total, drawn, asked, metrics, total.dose.provenance, stage)
    checks, html = [], None
    if constraints:
        by_name = {each.label.name: each for each in measured.histograms}
        require_comparable(constraints, histograms := [by_name[each.structure] for each in constraints], total)
        checks = check_constraints(total, drawn.structures, constraints, histograms, new, part_of(progress, 0.7, 0.9))
    if report:
        from ..report.reirradiation import make_page  # needs matplotlib and Jinja2, which a sum does not

        progress("Making the report", 0.9)
        ct = ct or next((each.registration.reversed().source_ct() for each in contributions if each.registration), None)
        html = make_page(total, new, checks, drawn.structures, measured.histograms, measured.provenance, ct)
    rows = course_rows(total.courses, new), [each.row for each in checks]
    return Accumulation(total.doses, list(total.table), measured, place, *rows, html)


def _spelt(name: str, structures: Sequence[Structure]) -> str:
    """As its histogram is named. A structure that does not exist is refused."""
    if not any("\N{EN DASH}" in each.name for each in structures):  # word processors make one of a minus
        name = name.replace("\N{EN DASH}", "-")
    terms = terms_of(name, structures)
    return terms[0][1].name if len(terms) == 1 else name


def _ratios(
    given: AlphaBetaLike | None, constraints: Sequence[Constraint], structures: Sequence[Structure]
) -> AlphaBeta | None:
    """The values that the user gives, and those in the table of constraints. A clash is refused with the constraint."""
    ratios = None if given is None or given in ((), [], {}) else AlphaBeta.of(given)
    if not (listed := {each.structure: each.alpha_beta for each in constraints if each.alpha_beta}):
        return ratios
    ratios = ratios or AlphaBeta()
    named = {_spelt(name, structures): value for name, value in ratios.by_structure.items()}
    return replace(ratios, by_structure=listed | named)


def _with_error_maps(contributions: Sequence[Contribution], progress: Progress) -> list[Contribution]:
    """Make an error map for each registration whose dose has no expected error."""
    lacking = {
        each: each.registration.starting_at("fixed")
        for each in contributions
        if each.registration and each.expected_error is None
    }
    registrations = {each.forward: each for each in lacking.values()}
    made = {
        transform: _error_map(each, part_of(progress, number / len(registrations), (number + 1) / len(registrations)))
        for number, (transform, each) in enumerate(registrations.items())
    }

    def completed(each: Contribution) -> Contribution:
        if not (each.registration and each in lacking):
            return each
        registration, error = made[lacking[each].forward]
        return replace(each, registration=registration.starting_at(each.registration.source_side), expected_error=error)

    return list(map(completed, contributions))


def _error_map(registration: SpatialRegistration, progress: Progress) -> tuple[SpatialRegistration, Volume | float]:
    """The registration, from fixed to moving, with the findings of its error map; and that map."""
    if registration.source.same_as(registration.destination):  # the reference phase of a 4D CT
        return registration, 0.0
    try:
        fixed, moving = registration.source_ct(), registration.reversed().source_ct()
        known = {"method": registration.method, "findings": registration.findings}
        run = map_error(fixed, moving, registration.forward, progress=progress, **known)  # type: ignore[arg-type]
    except InputError as error:
        advice = " The range of a constraint needs an error map, or an expected error in mm"
        raise InputError(*error.args, advice, Option("expected_error"), ".") from error
    assert run.error_map is not None
    return replace(registration, findings=run.registration.verdict.findings), on_scan(run.error_map, fixed.grid)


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


def _stated(contribution: Contribution, entry: DoseEntry, phase: str = "") -> Contribution:
    error = entry.expected_error.get(phase) if isinstance(entry.expected_error, dict) else entry.expected_error
    weight = contribution.weight if entry.weight is None else entry.weight
    counts = replace(contribution, planned=entry.fractions, delivered=entry.delivered)
    counts = replace(counts, recovery=entry.recovery, date=str(entry.date or ""), expected_error=error)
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
        chosen = range(len(phases)) if static else [_phase_of(entry, phases)]
        found += [_stated(everywhere[index], entry, phases[index].name) for index in chosen]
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
