"""The rules of a sum of doses: what may be added, how much of each, and as which quantity."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from ...core import Array, Grid, InputError, Option, Volume
from ..contours.structures import Row
from ..spatial_registration import SpatialRegistration
from .declarations import ONE_FRACTION, require_declared
from .dose import BED, CONVERTED, EFFECTIVE, EQD2, PHYSICAL, RBE_WEIGHTED, Dose

AUTO = "auto"
QUANTITIES = (AUTO, PHYSICAL, EQD2, BED)
STATIC = "no recalculation, no interplay"
AlphaBetaLike = float | str | Sequence[float | str] | Mapping[str, float]

_CONVERTIBLE = {PHYSICAL, RBE_WEIGHTED}
_WEIGHT_TOLERANCE = 0.005
_MOST_ERROR_MM = 100
_ALIKE_FRACTION_SIZES = 1.2  # the maximum of one plan differs less than this between days


@dataclass(frozen=True, eq=False)
class Contribution:
    """One dose in a sum."""

    dose: Dose
    registration: SpatialRegistration | None = None
    """From the scan that the dose lies on (see `Dose.each`) to that of the sum. None if it lies there already."""
    planned: int | None = None
    """The number of fractions. None is what the dose says."""
    delivered: int | None = None
    """How many of them this dose stands for. None is all."""
    weight: float | None = None
    """For a phase of a 4D CT, its fraction of the breath."""
    course: str = ""
    session: str = ""
    """Doses with the same course and session were given together, in the same fractions: phases, or beams."""
    source_ct: Volume | None = None
    """The voxels of the scan that the dose lies on, to transfer energy and mass."""
    recovery: float | None = None
    """The share of its course's EQD2 or BED that no longer counts."""
    date: str = ""
    expected_error: Volume | float | None = None
    """In millimetres: one number, or a map on the fixed image of its registration."""

    @property
    def of_one_fraction(self) -> bool:
        """Whether its dose is that of a single fraction."""
        return self.dose.summation in ONE_FRACTION

    @property
    def fractions(self) -> int | None:
        """The number of planned fractions, if that is known."""
        return self.dose.fractions if self.planned is None else self.planned

    @property
    def given(self) -> int | None:
        """The number of fractions that it stands for, if that is known."""
        if self.delivered is not None:
            return self.delivered
        return 1 if self.dose.summation == "RECORD" else None if self.of_one_fraction else self.fractions

    @property
    def factor(self) -> float:
        """What the dose is multiplied by in a plain sum."""
        times = 1 if self.given is None else self.given / (1 if self.of_one_fraction else self.fractions or 1)
        return times * (1 if self.weight is None else self.weight)

    @property
    def fraction_of_plan(self) -> float | None:
        """How much of its whole plan it is, if that is known."""
        if not self.of_one_fraction:
            return self.factor
        return self.factor / self.fractions if self.fractions else None

    def row(self) -> Row:
        """Its row in the table of a sum, without the recovery of its course."""
        return {
            "dose": self.dose.name,
            "from": self.registration.source.name if self.registration else None,
            "summation_type": self.dose.summation,
            "fractions": self.fractions,
            "delivered": self.given,
            "weight": self.weight,
            "factor": float(self.factor),
            "course": self.course,
        }


@dataclass(frozen=True)
class AlphaBeta:
    """In Gy: for some structures by name, and for all others."""

    default: float = 3.0
    by_structure: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for value in (self.default, *self.by_structure.values()):
            if not 0 < value < math.inf:
                raise InputError(f"alpha/beta: {value:g} is not a positive number of Gy.")

    @classmethod
    def of(cls, given: AlphaBetaLike) -> AlphaBeta:
        """Take a number; a mapping from structures, with "" for the rest; or texts such as "GTV=10" and "3"."""
        if isinstance(given, Mapping):
            given = [f"{name}={value}" for name, value in given.items()]
        values: dict[str, float] = {}
        for text in map(str, [given] if isinstance(given, str) or not isinstance(given, Sequence) else given):
            name, _, number = (part.strip() for part in text.rpartition("="))
            if name in values:
                raise InputError(f"alpha/beta: it is given twice for {name or 'the rest'}.")
            try:
                values[name] = float(number)
            except ValueError:
                raise InputError(f"alpha/beta: write {text!r} like GTV=10, or like 3.") from None
        return cls(values.pop("", cls.default), values)

    @property
    def values(self) -> list[float]:
        """Each value once, the default first."""
        return list(dict.fromkeys([self.default, *self.by_structure.values()]))

    def __str__(self) -> str:
        named = "".join(f"{value:g} Gy for {name}, " for name, value in self.by_structure.items())
        return f"alpha/beta {named}{self.default:g} Gy for {'other' if named else 'all'} structures"


Delivery = Sequence[Contribution]
"""Doses that were given together. They add within each fraction, and so before any conversion."""


@dataclass(frozen=True, eq=False)
class Course:
    """The deliveries of one course of treatment."""

    name: str
    """As the user calls it, or else after its first dose."""
    deliveries: Sequence[Delivery]
    recovery: float = 0.0

    @property
    def contributions(self) -> list[Contribution]:
        """All of its doses."""
        return [each for delivery in self.deliveries for each in delivery]

    @property
    def dates(self) -> list[str]:
        """As the user gives them, or else those of its plans, as "2024-01-31 (plan)"."""
        plans = (each.dose.volume.dicom.get("RTPlanDate", "") for each in self.contributions)
        dates = [each.date for each in self.contributions if each.date]
        return list(dict.fromkeys(dates or sorted(f"{day[:4]}-{day[4:6]}-{day[6:]} (plan)" for day in plans if day)))

    @property
    def given(self) -> int | None:
        """The number of fractions that it stands for, if that is known."""
        counts = [delivery[0].given for delivery in self.deliveries]
        return None if None in counts else sum(filter(None, counts))

    def is_later_than(self, other: Course) -> bool:
        """Whether their dates say so. Only those that begin with the year can be compared without a guess."""
        own, its = (re.match(r"\d{4}(-\d\d){0,2}(?![\d./-])", "".join(each.dates[:1])) for each in (self, other))
        return bool(own and its and own[0][: len(its[0])] > its[0][: len(own[0])])


class Totals(NamedTuple):
    """The sums of n d and of n d squared on a grid, after recovery, and their coverage."""

    dose: Array
    squares: Array
    coverage: Array


@dataclass(frozen=True, eq=False)
class Sum:
    """A summed dose; or, if it was converted, one for each alpha/beta.

    No dose mixes values of alpha/beta: it would step at an outline, and interpolation would carry the step inside.
    """

    doses: tuple[Dose, ...]
    table: tuple[Row, ...]
    """What went into it."""
    alpha_beta: AlphaBeta | None = None
    courses: Sequence[Course] = ()
    coverages: Mapping[Course, Array] = field(default_factory=dict)
    """Of each course that gave any dose, on the grid of the sum."""
    totals: Mapping[Course, Totals] = field(default_factory=dict)
    """Of the same courses, if they were kept."""

    @property
    def dose(self) -> Dose:
        """The only dose, or that with the default alpha/beta."""
        return self.doses[0]

    def like(self, totals: Totals, grid: Grid | None = None) -> Sum:
        """Convert other totals as this sum was converted. They lie on its grid, unless one is given."""
        doses = []
        for dose in self.doses:
            values = totals.dose
            if self.alpha_beta and dose.alpha_beta:
                values = linear_quadratic(values, totals.squares, dose.alpha_beta, dose.quantity)
            volume = replace(dose.volume, array=values, grid=grid or dose.grid)
            doses.append(replace(dose, volume=volume, coverage=totals.coverage))
        return Sum(tuple(doses), self.table, self.alpha_beta)


def linear_quadratic(total: Array, squares: Array, alpha_beta: float, quantity: str) -> Array:
    """Compute BED or EQD2 from the sums of n d and of n d squared."""
    bed = total + squares / alpha_beta
    return bed if quantity == BED else bed / (1 + 2 / alpha_beta)


def physical_dose(bed: float, fractions: int, alpha_beta: float) -> float:
    """Find the dose that has this BED when it is given in equal fractions."""
    return fractions * alpha_beta / 2 * (math.sqrt(1 + 4 * bed / (fractions * alpha_beta)) - 1)


def over_phases(
    doses: Sequence[Dose],
    registrations: Sequence[SpatialRegistration],
    weights: Sequence[float] | None = None,
    **common: object,
) -> list[Contribution]:
    """Take a dose for each phase, or one static dose for all. Registrations run from the reference to a phase.

    Phases last equally long unless `weights` says otherwise. `common` are further fields of `Contribution`.
    """
    count = len(registrations)
    if len(doses) not in (1, count):
        raise InputError(f"There are {count} phases and {len(doses)} doses. Give one for each, or one for all.")
    if weights is not None and len(weights) != count:
        raise InputError(f"There are {count} phases and {len(weights)} weights.")
    phases = zip([*doses] * (count // len(doses)), registrations, weights or [1 / count] * count, strict=True)
    return [Contribution(dose, each.starting_at("moving"), weight=weight, **common) for dose, each, weight in phases]  # type: ignore[arg-type]


def is_reused(contribution: Contribution, among: Sequence[Contribution]) -> bool:
    """Whether its dose also stands for that on another scan."""
    return sum(bool(contribution.dose.identities & other.dose.identities) for other in among) > 1


def deliveries(contributions: Sequence[Contribution]) -> list[Delivery]:
    """Group the doses that were given together, and refuse what cannot be summed. Weights are scaled to sum to 1."""
    groups: dict[Hashable, list[Contribution]] = defaultdict(list)
    for number, each in enumerate(contributions):
        _require_countable(each)
        groups[_occasion(each) or number].append(each)
    _require_one_quantity([each.dose for each in contributions])
    _require_no_dose_twice(contributions)
    found: list[Delivery] = [_balanced(group) for group in groups.values()]
    _require_no_more_than_planned([each for group in found for each in group])
    return found


def _occasion(each: Contribution) -> Hashable:
    if each.session or each.weight is not None:
        return each.course, each.session
    if groups := frozenset(part[:2] for part in each.dose.parts if len(part) > 2):
        source = each.registration and each.registration.source
        return each.course, groups, source and (source.digest or source.name)
    return None


def _require_countable(each: Contribution) -> None:
    dose = each.dose
    dose.require_gray()
    require_declared(dose)
    for what, count, least in (("planned", each.fractions, 1), ("delivered", each.delivered, 0)):
        if count is not None and not (least <= count <= 1000 and count == int(count)):
            raise InputError(f"{dose.name}: {count:g} is no number of {what} fractions.")
    if each.of_one_fraction and each.given is None:
        cause = f"{dose.name}: it is the dose of one fraction ({dose.summation}). "
        raise InputError(cause, "Say how many were given", Option("delivered"), ".")
    if not each.of_one_fraction and each.delivered is not None and each.fractions is None:
        cause = f"{dose.name}: it is the dose of all fractions. {_several_groups(dose)}"
        raise InputError(cause, "Say how many were planned", Option("fractions"), ".")
    if each.delivered and each.fractions and each.delivered > each.fractions:
        raise InputError(f"{dose.name}: {each.delivered} fractions were delivered, and only {each.fractions} planned.")
    if each.weight is not None and not 0 <= each.weight <= 1:
        raise InputError(f"{dose.name}: a phase's weight lies between 0 and 1, and {each.weight:g} does not.")
    if each.weight is not None and dose.quantity in CONVERTED:
        raise InputError(f"{dose.name}: it is {dose.quantity}, and phases must be summed before that conversion.")
    if each.recovery is not None and not 0 <= each.recovery <= 1:
        cause = f"{dose.name}: its recovery is {each.recovery:g}, and must be a fraction from 0 to 1"
        raise InputError(cause, Option("recovery"), ". For 25 %, write 0.25.")
    if (error := each.expected_error) is not None:
        values = error.array if isinstance(error, Volume) else np.array(error)
        if not 0 <= values.min() <= values.max() <= _MOST_ERROR_MM:
            cause = f"{dose.name}: its expected error must be from 0 to {_MOST_ERROR_MM} mm"
            raise InputError(cause, Option("expected_error"), ".")


def _several_groups(dose: Dose) -> str:
    advice = "which may differ in fraction size, so it is best to export a dose for each group"
    return f"Its plan has {dose.fraction_group_list}, {advice}. " if dose.fraction_groups else ""


def _undeclared(dose: Dose) -> tuple[str | Option, ...]:
    """The end of a message about an effective dose."""
    cause = f"The Dose Type of {dose.name}, EFFECTIVE, may mean RBE-weighted dose, EQD2 or BED. "
    return cause, "Give its dose type", Option("dose_type"), "."


def _require_one_quantity(doses: Sequence[Dose]) -> None:
    for first, second in combinations(doses, 2):
        if first.quantity != second.quantity and not {first.quantity, second.quantity} <= _CONVERTIBLE:
            cause = f"{first.name} is {first.quantity} dose and {second.name} is {second.quantity} dose, and these "
            unclear = [each for each in (first, second) if each.quantity == EFFECTIVE]
            advice = _undeclared(unclear[0]) if unclear else ["Sum the physical doses that they were made from."]
            raise InputError(f"{cause}cannot be added. ", *advice)
        if first.alpha_beta and second.alpha_beta and first.alpha_beta != second.alpha_beta:
            raise InputError(
                f"{first.name} is {first.quantity_label} and {second.name} is {second.quantity_label}. Only doses "
                "with the same alpha/beta can be added."
            )


def _require_no_dose_twice(contributions: Sequence[Contribution]) -> None:
    for first, second in combinations(contributions, 2):
        names = f"{first.dose.name} and {second.dose.name}"
        if first.dose.identities & second.dose.identities and _on_one_scan(first, second):
            cause = f"{names} hold the same dose, which would count twice. "
            raise InputError(cause, "To repeat one, say how many fractions were delivered", Option("delivered"), ".")
        if first.dose.parts != second.dose.parts and _overlap(first.dose, second.dose):
            raise InputError(
                f"{names} are the {first.dose.summation} and the {second.dose.summation} dose of one plan, so one "
                "holds part of the other. Give the plan's dose or its beams', and not both."
            )


def _on_one_scan(first: Contribution, second: Contribution) -> bool:
    if first.registration and second.registration:
        return first.registration.source.same_as(second.registration.source)
    registration = first.registration or second.registration
    return registration is None or registration.source.same_as(registration.destination)


def _overlap(first: Dose, second: Dose) -> bool:
    return any(a[: len(b)] == b[: len(a)] for a in first.parts for b in second.parts)


def _balanced(group: Sequence[Contribution]) -> Delivery:
    names = ", ".join(dict.fromkeys(each.dose.name for each in group))
    if len({(each.fractions, each.given, each.weight is None) for each in group}) > 1:
        raise InputError(
            f"{names}: these were given together, so they need the same fractions, and each a weight or none. If they "
            "were not, name their sessions."
        )
    if len(group) > 1 and (quantity := group[0].dose.quantity) in CONVERTED:
        raise InputError(
            f"{names}: these are {quantity}, and doses of one fraction must be summed before that conversion."
        )
    if group[0].weight is None:
        if any(_overlap(first.dose, second.dose) for first, second in combinations(group, 2)):
            raise InputError(f"{names}: these hold one beam or plan twice. If they are of several days, name sessions.")
        return group
    beams = [frozenset(part[2:] for part in each.dose.parts) - {()} for each in group]
    totals = {
        beam: sum(each.weight or 0 for each, its in zip(group, beams, strict=True) if its == beam) for beam in beams
    }
    for total in totals.values():
        if abs(total - 1) > _WEIGHT_TOLERANCE:
            raise InputError(f"{names}: the weights of the phases sum to {total:.4g}, and must sum to 1.")
    return [replace(each, weight=(each.weight or 0) / totals[beam]) for each, beam in zip(group, beams, strict=True)]


def _require_no_more_than_planned(contributions: Sequence[Contribution]) -> None:
    """A plan may come once for each day or phase, as long as those do not add up to more than all of it."""
    for each in contributions:
        twins = [other for other in contributions if other is each or each.dose.identities & other.dose.identities]
        rivals = [other for other in contributions if other in twins or _overlap(each.dose, other.dose)]
        shares = [other.fraction_of_plan for other in rivals]
        if None in shares:  # single fractions out of an unknown number
            shares = [1 if other.weight is None else other.weight for other in twins]
        if (total := sum(filter(None, shares))) > 1 + 1e-6:
            raise InputError(
                f"{', '.join(dict.fromkeys(other.dose.name for other in rivals))}: the same dose or plan would count "
                f"{total:.3g} times. Say how many of its fractions each stands for",
                *map(Option, ("fractions", "delivered")),
                ".",
            )


def courses_of(found: Sequence[Delivery]) -> list[Course]:
    """Group deliveries into courses: by their names, or else by a plan or a dose that they share."""
    courses: list[tuple[set[Hashable], list[Delivery]]] = []
    for delivery in found:
        marks: set[Hashable] = {("named", delivery[0].course)} if delivery[0].course else set()
        marks = marks or {
            mark for each in delivery for mark in (*each.dose.identities, *(p[:2] for p in each.dose.parts))
        }
        joined = [course for course in courses if course[0] & marks]
        courses = [course for course in courses if not course[0] & marks]
        courses.append((marks.union(*(old for old, _ in joined)), [*(d for _, old in joined for d in old), delivery]))
    groups = sorted((members for _, members in courses), key=lambda members: min(map(found.index, members)))
    names = _course_names([members[0][0] for members in groups])
    named = [_with_recovery(Course(name, members)) for name, members in zip(names, groups, strict=True)]
    for later, earlier in permutations(named, 2):  # most likely the option follows the wrong dose
        is_stated = any(each.recovery is not None for each in earlier.contributions)
        if later.recovery and not is_stated and later.is_later_than(earlier):
            cause = f"{later.name}: it has a recovery, and the earlier course {earlier.name} has none. "
            advice = ". If this is meant, give the earlier one a recovery of 0."
            raise InputError(cause, "Give the recovery with the dose that it is for", Option("recovery"), advice)
    return named


def _course_names(firsts: Sequence[Contribution]) -> list[str]:
    """A course without a name is called after its file, with the folder if that tells them apart, or by number."""
    for depth in (1, 2):
        names = [each.course or "/".join(re.split(r"[/\\]", each.dose.name)[-depth:]) for each in firsts]
        if len(set(names)) == len(names):
            return names
    return [each.course or f"course {number}" for number, each in enumerate(firsts, 1)]


def _with_recovery(course: Course) -> Course:
    """What is given with one of its doses holds for the whole course."""
    stated = sorted({each.recovery for each in course.contributions if each.recovery is not None}) or [0.0]
    if len(stated) > 1:
        cause = f"{course.name}: its doses are one course, and have a recovery of {stated[0]:g} and of {stated[1]:g}. "
        raise InputError(cause, "Give one value", Option("recovery"), ", or name two courses", Option("course"), ".")
    for each in course.contributions:
        if stated[0] and each.dose.recovery_notes:
            cause = f"{each.dose.name}: it is a sum that allows for recovery already, and would be reduced twice. "
            raise InputError(cause, "Sum the doses that it was made from, each with its own", Option("recovery"), ".")
    return replace(course, recovery=float(stated[0]))


def choose_quantity(
    found: Sequence[Delivery], asked: str, has_alpha_beta: bool, has_constraints: bool = False
) -> tuple[str, list[str]]:
    """Choose PHYSICAL for a plain sum, or EQD2 or BED to convert; and say what must be said of that."""
    asked = next((each for each in QUANTITIES if each.casefold() == asked.casefold()), asked)
    if asked not in QUANTITIES:
        raise InputError(f"Unknown kind of sum {asked!r}: use {', '.join(QUANTITIES)}.")
    if found[0][0].dose.quantity not in CONVERTED:
        has_recovery = any(each.recovery for delivery in found for each in delivery)
        if has_recovery and asked == PHYSICAL:
            cause = "Recovery reduces EQD2 or BED, and has no part in a plain sum. Leave it out"
            raise InputError(cause, Option("recovery"), ", or ask for EQD2 or BED", Option("quantity"), ".")
        if (has_recovery or has_constraints) and asked == AUTO:
            asked = EQD2
    return _quantity(found, asked, has_alpha_beta)


def _quantity(found: Sequence[Delivery], asked: str, has_alpha_beta: bool) -> tuple[str, list[str]]:
    first = found[0][0].dose
    if first.quantity in CONVERTED and asked in (AUTO, PHYSICAL, first.quantity) and not has_alpha_beta:
        unknown = [delivery[0].dose.name for delivery in found if not delivery[0].dose.alpha_beta and len(found) > 1]
        return PHYSICAL, [f"{name} states no one alpha/beta, and is taken to have the others'" for name in unknown]
    if asked == PHYSICAL and has_alpha_beta:
        raise InputError(
            "alpha/beta has no part in a plain sum. Leave it out, or ask for EQD2 or BED", Option("quantity"), "."
        )
    if first.quantity == EFFECTIVE and (asked != AUTO or has_alpha_beta or len(courses_of(found)) > 1):
        if asked == PHYSICAL:
            return PHYSICAL, ["plain sum, as asked for, of effective doses that may differ in kind and fractionation"]
        raise InputError(*_undeclared(first))
    alike = len(courses_of(found)) == 1 and len({d[0].fractions for d in found} - {None}) <= 1
    alike = alike or _fractionated_alike(found)
    if asked == PHYSICAL or (asked == AUTO and alike and not has_alpha_beta):
        return PHYSICAL, [] if alike else ["plain sum, as asked for, of courses whose fractionation may differ"]
    if first.quantity == EFFECTIVE:
        raise InputError(*_undeclared(first))
    if first.quantity not in _CONVERTIBLE:
        cause = f"{first.name}: it is {first.quantity} dose already, and is not converted again. "
        raise InputError(cause, "To add such doses as they are, ask for a plain sum", Option("quantity", PHYSICAL), ".")
    for each in (delivery[0] for delivery in found):
        if each.given is None:
            cause = "its number of fractions is not known, and is needed to compare or convert courses"
            ways = "Give the number", Option("fractions"), ", or ask for a plain sum", Option("quantity", PHYSICAL)
            raise InputError(f"{each.dose.name}: {cause}. {_several_groups(each.dose)}", *ways, ".")
    if asked == AUTO and not alike:
        return EQD2, ["converted to EQD2, since the courses differ in fractionation"]
    return EQD2 if asked == AUTO else asked, []


def _fractionated_alike(found: Sequence[Delivery]) -> bool:
    """The same number of fractions, of about the same size."""
    if any(delivery[0].given is None for delivery in found) or len({d[0].fractions for d in found} - {None}) > 1:
        return False
    sizes = [
        sum(float(each.dose.volume.array.max()) * each.factor for each in delivery) / given
        for delivery in found
        if (given := delivery[0].given)
    ]
    return not sizes or max(sizes) <= _ALIKE_FRACTION_SIZES * min(sizes)
