"""Checking a sum of courses against constraints: the allowance that is left, and how much the registration matters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...core import Array, Grid, InputError, Option, Progress, Structure, Transform, part_of, silent
from ..contours.expressions import terms_of
from ..contours.structures import Row
from .accumulation import added, course_totals
from .constraints import Constraint
from .courses import Contribution, Course, Sum, Totals, physical_dose
from .dose import BED, CONVERTED, EQD2, PARTIAL, PHYSICAL
from .dvh import measure_histograms
from .histograms import LEAST_PERCENT, Histogram
from .uncertainty import dose_range
from .warping import dose_grid

MET, NOT_MET, NO_VALUE = "met", "not met", "no value"
MAY_EXCEED = "met, but the range exceeds the limit"
MAY_MEET = "not met, but the range reaches the limit"
INCOMPLETE = "unknown, since dose is missing"
INCOMPLETE_MAY_EXCEED = f"{INCOMPLETE}, and the range exceeds the limit"
_IS_MET = {MET: True, MAY_EXCEED: True, MAY_MEET: False, NOT_MET: False}
_MOST_FRACTIONS = 1000


@dataclass(frozen=True)
class NewCourse:
    """What the allowances are for: one of the summed courses, or with None a further one."""

    course: Course | None
    fractions: int | None


@dataclass(frozen=True, eq=False)
class Check:
    """A constraint with its row in the table, and its structure's histograms at both ends of the range."""

    constraint: Constraint
    row: Row
    least: Histogram
    most: Histogram


class _Variants(NamedTuple):
    """A structure's histograms. None stands for no dose at all."""

    summed: Histogram
    rigid: Histogram | None
    least: Histogram | None
    most: Histogram | None
    earlier: Histogram | None
    """Without the new course."""
    without_recovery: Histogram | None
    earlier_at_most: Histogram | None


def new_course_of(courses: Sequence[Course], name: str = "", fractions: int | None = None) -> NewCourse:
    """Find the course that is named, or else the only one that is neither mapped nor given any recovery, nor earlier.

    `fractions` stands for a further course, and then all of `courses` are earlier ones.
    """
    if fractions is not None:
        if name:
            ways = "Either name the new course", Option("new_course"), ", or give the fractions of a further one"
            raise InputError(*ways, Option("new_fractions"), ".")
        if not (1 <= fractions <= _MOST_FRACTIONS and fractions == int(fractions)):
            raise InputError(f"{fractions:g} is no number of fractions", Option("new_fractions"), ".")
        return NewCourse(None, int(fractions))
    if not name:
        found = [course for course in courses if not (course.recovery or any(map(_is_mapped, course.contributions)))]
        is_clear = len(found) == 1 and not any(other.is_later_than(found[0]) for other in courses)
        return NewCourse(found[0], found[0].given) if is_clear else NewCourse(None, None)
    if (course := next((course for course in courses if course.name == name), None)) is None:
        names = ", ".join(course.name for course in courses)
        raise InputError(f"{name}: there is no such course", Option("new_course"), f". Courses: {names}.")
    if course.recovery:
        raise InputError(f"{name}: it is the new course, so nothing has recovered from it", Option("recovery"), ".")
    return NewCourse(course, course.given)


def _is_mapped(each: Contribution) -> bool:
    """The phases of a 4D CT are all of one day."""
    return bool(each.dose.provenance.method) or (each.registration is not None and each.weight is None)


def course_rows(courses: Sequence[Course], new: NewCourse) -> list[Row]:
    """Give a row for each course. Dates identify a patient, so they are left to the report."""
    return [
        {"course": each.name, "fractions": each.given, "recovery": each.recovery, "new": each is new.course}
        for each in courses
    ]


def require_comparable(constraints: Sequence[Constraint], histograms: Sequence[Histogram], total: Sum) -> None:
    """Refuse a limit that is stated in another quantity, or for another alpha/beta, than its structure's dose has."""
    quantity = total.dose.quantity if total.dose.quantity in CONVERTED else PHYSICAL
    for each, histogram in zip(constraints, histograms, strict=True):
        if each.quantity not in ("", quantity):
            cause = f"{each}: the limit is {each.quantity} dose, and the sum is {quantity} dose"
            raise InputError(cause, Option("quantity"), ".")
        if each.alpha_beta not in (None, histogram.alpha_beta):
            has = f"{histogram.alpha_beta:g} Gy" if histogram.alpha_beta else "none"
            cause = f"{each}: the limit is for alpha/beta {each.alpha_beta:g} Gy, and the structure's dose has {has}"
            raise InputError(cause, Option("alpha_beta"), ".")


def check_constraints(
    total: Sum,
    structures: Sequence[Structure],
    constraints: Sequence[Constraint],
    histograms: Sequence[Histogram],
    new: NewCourse,
    progress: Progress = silent,
) -> list[Check]:
    """Check each constraint. `histograms` are the sum's, one for each; `total` has kept its courses."""
    grid, courses = total.dose.grid, list(total.totals)
    names = list(dict.fromkeys(each.structure for each in constraints))

    def measured(parts: Sequence[Totals], on: Grid = grid) -> Sequence[Histogram | None]:
        if not parts:
            return [None] * len(constraints)
        found = measure_histograms(total.like(added(parts, on), on), structures, names, with_findings=False)
        return [found[names.index(each.structure)] for each in constraints]

    wanted = _around([term for name in names for sign, term in terms_of(name, structures) if sign == "+"], grid)
    moved = [course for course in courses if any(each.expected_error for each in course.contributions)]
    low, high = dict(total.totals), dict(total.totals)
    mapper, stage = partial(dose_range, grid=grid, wanted=wanted), "Moving the dose by the expected error"
    for course, both in course_totals(moved, grid, mapper, lambda _, done: progress(stage, 0.6 * done)):
        low[course], high[course] = (Totals(both.dose[end], both.squares[end], both.coverage) for end in (0, 1))
    progress("Checking the constraints", 0.6)
    before = [course for course in courses if course is not new.course]
    earlier = measured([total.totals[course] for course in before])
    worst = measured([high[course] for course in before]) if moved else earlier
    least, most = (measured(list(each.values())) if moved else histograms for each in (low, high))
    rigid = _by_rigid_alignment(courses, part_of(progress, 0.8, 1))
    in_full = measured([_in_full(course, total) for course in courses]) if total.dose.recovery_notes else histograms
    columns = histograms, measured(*rigid) if rigid else histograms, least, most, earlier, in_full, worst
    flags = [
        f"{course.name} was mapped beforehand, and the range and the rigid value leave that registration out"
        for course in courses
        if any(each.dose.provenance.method and each.expected_error is None for each in course.contributions)
    ]
    variants = (_Variants(*each) for each in zip(*columns, strict=True))
    return [_check(*each, total, new, flags) for each in zip(constraints, variants, strict=True)]


def _in_full(course: Course, total: Sum) -> Totals:
    """Its totals without its recovery."""
    dose, squares, coverage = total.totals[course]
    if course.recovery == 1:
        return next(course_totals([replace(course, recovery=0)], total.dose.grid))[1]
    return Totals(dose / (1 - course.recovery), squares / (1 - course.recovery), coverage)


def _around(structures: Sequence[Structure], grid: Grid) -> Array:
    """The voxels whose dose is interpolated into some structures."""
    near = np.zeros(grid.shape, bool, order="F")
    for structure in structures:
        # Blocks no larger than a voxel stand for the structure's pixels, of which there may be many more.
        steps = np.maximum(1, grid.spacing.min() // structure.grid.spacing).astype(int)
        blocks = structure.occupancy
        for axis, step in enumerate(steps):
            blocks = np.maximum.reduceat(blocks, np.arange(0, blocks.shape[axis], step), axis)
        indices = grid.to_index(structure.grid.to_patient(np.argwhere(blocks) * steps + (steps - 1) / 2))
        near[tuple(indices.round().clip(0, np.array(grid.shape) - 1).astype(int).T)] = True
    reach = 1 + np.ceil(np.max([each.grid.spacing for each in structures]) / 2 / grid.spacing).astype(int)
    return np.asarray(ndimage.maximum_filter(near, 2 * reach + 1))


def _by_rigid_alignment(courses: Sequence[Course], progress: Progress) -> tuple[list[Totals], Grid] | None:
    """The totals of each course without any deformation, and their grid; None if nothing was deformed."""

    def rigid(each: Contribution) -> Contribution:
        if (registration := each.registration) is None:
            return each
        matrix = registration.forward.rigid
        forward, backward = Transform.from_matrix(matrix), Transform.from_matrix(np.linalg.inv(matrix))
        return replace(each, registration=replace(registration, forward=forward, backward=backward), source_ct=None)

    registrations = [each.registration for course in courses for each in course.contributions if each.registration]
    if all(each.forward.is_rigid for each in registrations):
        return None
    courses = [replace(each, deliveries=[list(map(rigid, given)) for given in each.deliveries]) for each in courses]
    grid = dose_grid([(each.dose.grid, each.registration) for course in courses for each in course.contributions])
    found = course_totals(courses, grid, progress=lambda _, done: progress("Summing by rigid alignment", done))
    return [totals for _, totals in found], grid


def _check(constraint: Constraint, variants: _Variants, total: Sum, new: NewCourse, flags: Sequence[str]) -> Check:
    summed, rigid, least, most, earlier, _, worst = variants
    value, by_rigid, low, high, before, in_full = (constraint.value(each) if each else None for each in variants[:6])
    outcome = _outcome(constraint.limit, value, low, high, _is_complete(summed))
    flags = [*summed.flags(), *flags]
    if value is None and summed.mean_gy is not None:
        flags.append("the part that has a dose is smaller than the metric's volume")
    if rigid and _is_complete(summed) and not _is_complete(rigid):
        flags.append("by rigid alignment a dose grid misses part of it")
    # Where an earlier dose is unknown, so is what may be added.
    gaps = [
        sum(ml[: PARTIAL + 1]) for name, ml in summed.missed_ml.items() if not new.course or name != new.course.name
    ]
    is_missed = value is None or any(ml >= summed.volume_ml * (1 - 1e-6) for ml in gaps)
    if earlier and not is_missed and not _is_complete(earlier):
        flags.append("the allowance holds only where the earlier dose is known")
    allowed, with_error = (
        _in_both_units(None if is_missed else constraint.allowance(each), total, summed.alpha_beta, new.fractions)
        for each in (earlier, worst)
    )
    every = [each for course in total.courses for each in course.contributions]
    row: Row = {
        "structure": summed.label.name,
        "metric": constraint.metric_name,
        "limit": constraint.limit,
        "value": value,
        "unit": constraint.unit,
        "met": _IS_MET.get(outcome),
        "outcome": outcome,
        "margin": None if value is None else round(constraint.limit - value, 4),
        "rigid_value": by_rigid,
        "range_low": low,
        "range_high": high,
        # What an earlier sum took off cannot be put back.
        "value_without_recovery": None if any(each.dose.recovery_notes for each in every) else in_full,
        "earlier_value": before,
        "allowance_eqd2_gy": allowed[0],
        "allowance_physical_gy": allowed[1],
        "allowance_with_error_eqd2_gy": with_error[0],
        "allowance_with_error_physical_gy": with_error[1],
        "new_course": new.course.name if new.course else "a further course",
        "new_fractions": new.fractions,
        "dose_unit": summed.unit_label,
        "alpha_beta_gy": summed.alpha_beta,
        "flags": "; ".join(flags),
        "notes": "; ".join(summed.notes),
    }
    return Check(constraint, row, least or summed, most or summed)


def _is_complete(histogram: Histogram) -> bool:
    return (histogram.percent_up_to(PARTIAL) or 0) < LEAST_PERCENT


def _outcome(limit: float, value: float | None, low: float | None, high: float | None, is_complete: bool) -> str:
    if value is None or low is None or high is None:
        return NO_VALUE
    if value > limit:
        return MAY_MEET if low <= limit else NOT_MET
    if high > limit:
        return MAY_EXCEED if is_complete else INCOMPLETE_MAY_EXCEED
    return MET if is_complete else INCOMPLETE


def _in_both_units(
    gy: float | None, total: Sum, alpha_beta: float | None, fractions: int | None
) -> tuple[float | None, float | None]:
    """A dose in the quantity of the sum, as EQD2 and as physical dose, as far as each can be known."""
    quantity = total.dose.quantity
    if gy is None or quantity not in (EQD2, BED):
        return None, gy
    if alpha_beta is None:
        return gy if quantity == EQD2 else None, None
    bed = gy if quantity == BED else gy * (1 + 2 / alpha_beta)
    return bed / (1 + 2 / alpha_beta), physical_dose(bed, fractions, alpha_beta) if fractions else None
