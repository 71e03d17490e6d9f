"""Summing doses over phases, fractions and courses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np

from ...core import Array, Grid, ImageInfo, InputError, Option, Progress, Structure, Volume, silent
from ...core.identity import ImageReference, require_one_patient, resolve_image
from ...core.provenance import Overrides, Provenance
from ...quality.findings import merged
from ..contours.expressions import terms_of
from .courses import (
    AUTO,
    STATIC,
    AlphaBeta,
    Contribution,
    Course,
    Delivery,
    Sum,
    Totals,
    choose_quantity,
    courses_of,
    deliveries,
    is_reused,
)
from .dose import COVERED, PARTIAL, PHYSICAL, RBE_WEIGHTED, UNKNOWN, WITH_RECOVERY, Dose
from .warping import dose_grid, dose_on, notes_on, require_on_source

Mapper = Callable[[Contribution], tuple[Array, Array]]
"""Gives a dose's values and its coverage on the grid of a sum. The values may have a further axis in front."""


def sum_contributions(
    contributions: Sequence[Contribution],
    *,
    quantity: str = AUTO,
    alpha_beta: AlphaBeta | None = None,
    structures: Sequence[Structure] = (),
    contours: ImageReference | None = None,
    scan: ImageInfo | None = None,
    has_constraints: bool = False,
    keep_courses: bool = False,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> Sum:
    """Sum on the scan where the registrations end, which `structures` lie on too. Without any, `scan` names it.

    `contours` is what the structures say of their scan. By default the sum is EQD2 if the courses differ in
    fractionation, if one has recovery or if there are constraints. `keep_courses` keeps the totals of each course.
    """
    found = deliveries(contributions)
    courses = courses_of(found)
    quantity, notes = choose_quantity(found, quantity, alpha_beta is not None, has_constraints)
    ratios = alpha_beta or AlphaBeta()
    for name in ratios.by_structure:  # before the long work
        terms_of(name, structures)
    if scan is None:
        _require_on_scan_of_sum(contributions)
    scan = scan_of_sum(contributions, scan)
    provenance, more = _authorized(contributions, scan, contours, overrides)
    grid = dose_grid([(each.dose.grid, each.registration) for each in contributions])
    coverages: dict[Course, Array] = {}
    kept: dict[Course, Totals] = {}

    def each_course() -> Iterator[Totals]:
        for course, totals in course_totals(courses, grid, progress=progress):
            coverages[course] = totals.coverage
            if keep_courses:
                kept[course] = totals
            yield totals

    total = added(each_course(), grid)
    doses = [each.dose for each in contributions]
    first = next((dose for dose in doses if dose.quantity == RBE_WEIGHTED), doses[0])
    plans = frozenset().union(*(dose.plans for dose in doses))
    one_course = quantity == PHYSICAL and len(courses) == 1 and all(d[0].given for d in found)
    delivered, planned = sum(delivery[0].given or 0 for delivery in found), found[0][0].fractions
    if one_course and delivered != planned:
        notes.append(f"{delivered}{f' of {planned}' if planned else ''} fractions")
    if beams := {part for dose in doses for part in dose.parts if len(part) > 2}:
        notes.append(f"made of {len(beams)} beam doses, which may not be all of the plan's")
    plan_classes = {key: value for dose in doses for key, value in dose.volume.dicom.get("PlanClasses", {}).items()}
    dose = Dose(
        Volume(total.dose, grid, "the sum", {**first.volume.dicom, "PlanClasses": plan_classes}),
        replace(ImageReference.of_scan(scan) if scan else first.image_reference, name="the sum"),
        quantity=first.quantity,
        alpha_beta=first.alpha_beta if all(dose.alpha_beta for dose in doses) else None,
        summation="MULTI_PLAN" if len(plans) > 1 else "PLAN",
        parts=frozenset((plan,) for plan in plans),
        fractions=delivered if one_course and delivered else None,
        origins=frozenset().union(*(dose.identities for dose in doses)),
        coverage=total.coverage,
        findings=reduce(
            merged, (each.dose.findings_after(each.registration) for each in contributions if each.factor), ()
        ),
        notes=tuple(dict.fromkeys([*notes, *more])),
        provenance=provenance,
    )
    recoveries = {each: course.recovery for course in courses for each in course.contributions}
    table = tuple(each.row() | {"recovery": recoveries[each]} for delivery in found for each in delivery)
    if quantity == PHYSICAL:
        return Sum((_with_recovery_notes(dose, courses),), table, None, courses, coverages, kept)
    if len(ratios.values) > 1:
        dose = replace(dose, notes=(f"one {quantity} dose for each value: {ratios}", *dose.notes))
    labelled = (replace(dose, quantity=quantity, alpha_beta=value) for value in ratios.values)
    labelled = (replace(each, notes=(each.uniform_note, *each.notes)) for each in labelled)
    converted = Sum(tuple(_with_recovery_notes(each, courses) for each in labelled), table, ratios).like(total)
    return replace(converted, courses=courses, coverages=coverages, totals=kept)


def _with_recovery_notes(dose: Dose, courses: Sequence[Course]) -> Dose:
    """They come first, since an RTDOSE cuts long notes short."""
    notes = [
        f"{WITH_RECOVERY}: {course.name} counts as {100 * (1 - course.recovery):g} % of its {dose.quantity}"
        for course in courses
        if course.recovery
    ]
    return replace(dose, notes=tuple(dict.fromkeys([*notes, *dose.recovery_notes, *dose.notes])))


def scan_of_sum(contributions: Sequence[Contribution], stated: ImageInfo | None = None) -> ImageInfo | None:
    """Find the scan that every registration ends at, and that the user has `stated` if they have."""
    ends = [*filter(None, [stated]), *(each.registration.destination for each in contributions if each.registration)]
    for other in ends[1:]:
        if not ends[0].same_as(other):
            raise InputError(
                f"One dose goes to {ends[0].name} and another to {other.name}. All must be warped to the same scan."
            )
    return ends[0] if ends else None


def _require_on_scan_of_sum(contributions: Sequence[Contribution]) -> None:
    """A dose without a registration may not name another scan, unless the user says where it lies."""
    scan = scan_of_sum(contributions)
    if scan is None or not scan.dicom.get("SOPInstanceUIDs"):
        return
    for each in contributions:
        if each.registration is None and each.dose.image_reference.refers_elsewhere(scan):
            message = f"{each.dose.name}: it refers to another scan than {scan.name}. Give its registration"
            raise InputError(
                message, Option("result"), ", or, if it does lie there, name that scan", Option("scan"), "."
            )


def _authorized(
    contributions: Sequence[Contribution], scan: ImageInfo | None, contours: ImageReference | None, overrides: Overrides
) -> tuple[Provenance, list[str]]:
    """The sum's provenance, and its notes."""
    notes: list[str] = []
    earlier = [each.dose.provenance for each in contributions]
    sources = [each.registration.source for each in contributions if each.registration]
    for each in contributions:
        dose, registration, reference = each.dose, each.registration, each.dose.image_reference
        notes += dose.notes
        if is_reused(each, contributions):
            reference = replace(reference, series=frozenset(), instances=frozenset())
            notes.append(STATIC)
        if each.planned and dose.fractions and each.planned != dose.fractions:
            notes.append(f"{dose.name} counts as {each.planned} fractions, and its plan says {dose.fractions}")
        if dose.fraction_groups:
            counted = f", and counts as {each.planned} equal fractions" if each.planned else ""
            notes.append(f"{dose.name} spans {dose.fraction_group_list}{counted}")
        if scan is not None:
            resolve_image(reference, [registration.source if registration else scan, scan, *sources])
        if registration is not None:
            require_on_source(dose, registration, each.source_ct is not None)
            earlier.append(registration.authorize(overrides, reference))
            notes += notes_on(registration, each.source_ct is not None)
    references = [replace(each.dose.image_reference, name=each.dose.name) for each in contributions]
    references += filter(None, [contours])
    for first, second in combinations(references if scan is None else [], 2):
        if first.conflicts_with(second):
            message = f"{first.name} and {second.name} lie on different scans. Give their registration"
            advice = ". If their references are wrong, name the one scan that they lie on"
            raise InputError(message, Option("result"), advice, Option("scan"), ".")
    if scan is not None and contours is not None:
        resolve_image(contours, [scan, *sources])
        if contours.refers_elsewhere(scan):
            notes.append("the contours refer to another series, and are taken to lie on the scan of the sum")
    patient = require_one_patient([*references, *filter(None, [scan, *sources])], overrides)
    methods = ", ".join(sorted({each.registration.method for each in contributions if each.registration}))
    return Provenance("", patient, "", scan.name if scan else "", methods, len(contributions)).including(
        *earlier
    ), notes


def course_totals(
    courses: Sequence[Course], grid: Grid, mapper: Mapper | None = None, progress: Progress = silent
) -> Iterator[tuple[Course, Totals]]:
    """Sum each course that gave any dose on a grid, and take off its recovery."""
    every = [each for course in courses for each in course.contributions]

    def mapped(each: Contribution) -> Totals:
        progress("Summing doses", every.index(each) / len(every))
        values, coverage = mapper(each) if mapper else dose_on(each.dose, each.registration, grid, each.source_ct)
        return Totals(np.float32(each.factor) * values, np.zeros((), np.float32), coverage)

    def delivered(delivery: Delivery, share: float) -> Totals:
        together, _, coverage = added((mapped(each) for each in delivery if each.factor), grid)
        return Totals(share * together, share / (delivery[0].given or 1) * together**2, coverage)

    for course in courses:
        if given := [delivery for delivery in course.deliveries if any(each.factor for each in delivery)]:
            yield course, added((delivered(delivery, 1 - course.recovery) for delivery in given), grid)


def added(parts: Iterable[Totals], grid: Grid) -> Totals:
    """Add totals on one grid. The coverage is PARTIAL where only some of them are known."""
    dose = squares = np.zeros(grid.shape, np.float32, order="F")
    worst, best = (np.full(grid.shape, level, np.uint8, order="F") for level in (COVERED, UNKNOWN))
    for each in parts:
        dose, squares = dose + each.dose, squares + each.squares
        worst, best = np.minimum(worst, each.coverage), np.maximum(best, each.coverage)
    return Totals(dose, squares, np.where(best > UNKNOWN, np.maximum(worst, PARTIAL), best))
