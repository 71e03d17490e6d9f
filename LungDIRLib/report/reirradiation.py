"""The re-irradiation report: courses, constraints, dose washes and DVHs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from .. import __version__
from ..core import AIR_HU, Array, Provenance, Structure, Volume
from ..quality.error_map import error_at, values_at
from ..radiotherapy.contours.expressions import combined, terms_of
from ..radiotherapy.dose import reirradiation
from ..radiotherapy.dose.courses import Contribution, Course, Sum
from ..radiotherapy.dose.dose import UNKNOWN, Dose
from ..radiotherapy.dose.dvh import measure_histograms
from ..radiotherapy.dose.histograms import Histogram, Metric
from ..radiotherapy.dose.reirradiation import MET, Check, NewCourse
from .pages import render
from .pictures import Box, Scale, View, box_around

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("6 2", "2 2", "8 2 2 2")
_MOST_PICTURED = 6
_HOT_SPOT_WIDTH_MM = 120
_LEAST_SHOWN = 0.1
"""Of the lowest maximum among the courses. Less than this is not coloured, and is no overlap."""
_FIGURES = Metric(True, 0, False), Metric(True, 0.03, True), Metric(True, 2, False)


@dataclass(frozen=True, eq=False)
class _Plot:
    """A structure's DVHs, in coordinates from 0 to 100 with the origin at the top left."""

    total: Histogram
    courses: list[Histogram]
    checks: list[Check]

    @property
    def ticks(self) -> Array:
        shown = [self.total, *(each.most for each in self.checks)]
        highest = max(1, *(len(each.at_least_ml) * each.step_gy for each in shown), *(gy for gy, _ in self._limits()))
        return np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, 1.02 * highest))

    def curve(self, histogram: Histogram, backwards: bool = False) -> str:
        """All curves are percentages of one volume, so that no course seems to exceed the sum."""
        places = np.linspace(0, 100, 251)[:: -1 if backwards else 1]
        percents = 100 * histogram.volume_with(places * self.ticks[-1] / 100) / self.total.at_least_ml[0]
        return " ".join(f"{x:.1f},{100 - y:.1f}" for x, y in zip(places, percents, strict=True))

    @property
    def marks(self) -> list[tuple[float, float]]:
        return [(100 * gy / self.ticks[-1], 100 - min(percent, 100)) for gy, percent in self._limits()]

    def _limits(self) -> list[tuple[float, float]]:
        """As doses and percentages. A limit on the mean is no point of a DVH."""
        found = []
        for each in (check.constraint for check in self.checks):
            if metric := each.metric:
                gy, volume = (each.limit, metric.amount) if metric.is_dose else (metric.amount, each.limit)
                found.append((gy, 100 * volume / self.total.at_least_ml[0] if metric.in_ml else volume))
        return found


def make_page(
    total: Sum,
    new: NewCourse,
    checks: Sequence[Check],
    structures: Sequence[Structure],
    histograms: Sequence[Histogram],
    provenance: Provenance,
    ct: Volume | None,
) -> str:
    """Make the page of a sum that has kept its courses. It shows the constrained structures, or else all."""
    parts = {course: total.like(totals) for course, totals in total.totals.items()}
    names = list(dict.fromkeys(each.constraint.structure for each in checks))
    measure = partial(measure_histograms, with_findings=False)
    if names:
        shown = [next(each for each in histograms if each.label.name == name) for name in names]
        of_courses = [measure(part, structures, names) for part in parts.values()]
    else:
        shown, further = list(histograms), [each.label.name for each in histograms[len(structures) :]]
        of_courses = [measure(part, structures) + measure(part, structures, further) for part in parts.values()]
    plots = [
        _Plot(each, courses, [check for check in checks if check.constraint.structure == each.label.name])
        for each, *courses in zip(shown, *of_courses, strict=True)
    ]
    drawn = {term for name in names for _, term in terms_of(name, structures)}
    outlined = [each for each in structures if each in drawn or each.label.kind in ("GTV", "CTV", "PTV") or not names]
    scan = ct or Volume(np.full(total.dose.grid.shape, AIR_HU, np.int16), total.dose.grid)
    headers = [scan.dicom, *(each.dose.volume.dicom for course in total.courses for each in course.contributions)]
    return render(
        "reirradiation.html",
        version=__version__,
        made=datetime.now().astimezone().strftime("%Y-%m-%d at %H:%M %z"),
        patient=next((each for each in headers if each.get("PatientID") or each.get("PatientName")), {}),
        ct=ct,
        total=total,
        provenance=provenance,
        courses=[_described(course, new) for course in total.courses],
        summed=list(parts),
        new=new,
        rows=[each.row for each in checks],
        outcomes=reirradiation,
        overlap=_overlap(total.dose, {course.name: part.dose for course, part in parts.items()}, scan, outlined),
        hot_spots=_hot_spots(total, plots, structures, scan),
        plots=plots,
        remarks=lambda name: _remarks(next(each for each in plots if each.total.label.name == name), total.dose),
        figures=_FIGURES,
        colours=_COLOURS,
        dashes=_DASHES,
        down=lambda gy: None if gy is None else math.floor(10 * gy + 1e-6) / 10,
    )


def _remarks(plot: _Plot, dose: Dose) -> str:
    """The flags of a structure and of its constraints, in brief. Findings go by their numbers in the page's table."""
    flags = ["; ".join(plot.total.flags()), *(str(each.row["flags"]) for each in plot.checks)]
    touched = []
    for number, finding in enumerate(dose.findings, 1):
        for flag in (each for each in plot.total.finding_flags if each.endswith(f"a finding: {finding.message}")):
            flags = [each.replace(flag, "") for each in flags]
            touched.append(f"{number} ({flag.partition(' (')[0]})")
    remarks = list(dict.fromkeys(filter(None, "; ".join(flags).split("; "))))
    remarks += [f"it lies in finding{'s' * (len(touched) > 1)} {', '.join(touched)}"] * bool(touched)
    return "; ".join(remarks).replace(" %", "\N{NO-BREAK SPACE}%")


def _described(course: Course, new: NewCourse) -> dict[str, Any]:
    """What the table of courses says of one."""
    first = [delivery[0] for delivery in course.deliveries]
    planned = {each.fractions for each in first}
    mapped = {str(each.registration): each for each in course.contributions if each.registration}
    return {
        "course": course,
        "is_new": course is new.course,
        "planned": planned.pop() if len(planned) == 1 else None,
        "files": list(dict.fromkeys(each.dose.name for each in course.contributions)),
        "single": first[0] if len(course.contributions) == 1 else None,
        "mapped": [(each.registration, _error_text(each)) for each in mapped.values()],
    }


def _error_text(each: Contribution) -> str:
    """The expected error where the dose is at least half its maximum."""
    if not isinstance(error := each.expected_error, Volume):
        return "" if error is None else f"{error:g} mm" + ", as given" * bool(error)
    assert each.registration is not None
    values = each.dose.volume.array
    points = each.dose.grid.to_patient(np.argwhere(values >= values.max() / 2))
    points = points[:: len(points) // 20_000 + 1]
    points = points if each.registration.source_side == "fixed" else each.registration.forward.map_points(points)
    figures = error_at(points, np.ones(len(points)), error)
    if math.isnan(figures["mean_mm"]):
        return "from the error map"
    return f"mean {figures['mean_mm']:.1f} mm, 95th percentile {figures['p95_mm']:.1f} mm"


def _overlap(total: Dose, courses: dict[str, Dose], scan: Volume, outlined: Sequence[Structure]) -> dict[str, Any]:
    """Views through the point where two courses both give most, or else through the maximum of the sum."""
    highest, second = np.zeros((2, *total.grid.shape), np.float32)
    for dose in courses.values():
        second = np.maximum(second, np.minimum(highest, dose.volume.array))
        highest = np.maximum(highest, dose.volume.array)
    peaks = [peak for dose in courses.values() if (peak := float(dose.volume.array.max())) > 0]
    least = float(f"{_LEAST_SHOWN * min(peaks, default=1):.1g}")
    overlaps = bool(second.max() >= least)
    index = _peak(second if overlaps else total.volume.array)
    centre = total.grid.to_patient(index)
    scale = Scale("turbo", 0, _round_up(float(total.volume.array.max())), "Gy")
    base = View.through(centre, scan, _bounds(total, least, scan)).outlined(outlined)
    doses = [*islice(courses.items(), _MOST_PICTURED if len(courses) > 1 else 0), ("Sum", total)]
    views = [(name, float(each.volume.array[index]), _washed(base, each, scale, least)) for name, each in doses]
    return {"overlaps": overlaps, "centre": centre.tolist(), "least": least, "views": views}


def _peak(values: Array) -> tuple[int, ...]:
    """The index of the maximum; on a plateau, that nearest its middle."""
    top = np.argwhere(values >= values.max() * (1 - 1e-4))
    return tuple(top[np.square(top - top.mean(0)).sum(1).argmin()])


def _round_up(gy: float) -> float:
    """The end of a scale whose quarters are round numbers."""
    step = 2 * 10.0 ** math.floor(math.log10(max(gy, 0.1)) - 0.6)
    return max(1, math.ceil(gy / step)) * step


def _bounds(total: Dose, least: float, scan: Volume) -> Box:
    """The coloured dose with a margin, as far as the scan reaches."""
    shown = total.volume.array >= least
    if not shown.any():
        return scan.grid.bounds
    spans = (np.flatnonzero(shown.any(others)) for others in ((1, 2), (0, 2), (0, 1)))
    low, high = total.grid.cropped(tuple(slice(span[0], span[-1] + 1) for span in spans)).bounds
    start, end = scan.grid.bounds
    margin = np.maximum(20, (np.array([340, 240, 200]) - (high - low)) / 2)
    return np.maximum(low - margin, np.minimum(start, high - 100)), np.minimum(
        high + margin, np.maximum(end, low + 100)
    )


def _washed(view: View, dose: Dose, scale: Scale, least: float) -> View:
    known = Volume((dose.coverage_mask().array > UNKNOWN).view(np.uint8), dose.grid)
    return view.washed(dose.volume, scale, within=known, least=least, opacity=0.55)


def _nears_limit(check: Check) -> bool:
    constraint = check.constraint
    is_hottest_part = constraint.metric is not None and constraint.metric.is_dose
    return is_hottest_part and (constraint.value(check.most) or 0) > constraint.limit / 2


def _hot_spots(
    total: Sum, plots: Sequence[_Plot], structures: Sequence[Structure], scan: Volume
) -> list[dict[str, Any]]:
    """A close view of the sum's maximum in each structure that nears a limit on its hottest part, the worst first."""
    limited = [(plot, checks) for plot in plots if (checks := list(filter(_nears_limit, plot.checks)))]
    limited.sort(key=lambda each: all(check.row["outcome"] == MET for check in each[1]))
    spots = []
    for plot, checks in limited[:_MOST_PICTURED]:
        dose = next(each for each in total.doses if each.alpha_beta == plot.total.alpha_beta)
        structure = combined(plot.total.label.name, structures)
        points, _ = structure.samples(200_000)
        values = values_at(dose.volume, points) * dose.grid.contains(points)
        centre = points[values.argmax()]
        top = _round_up(1.25 * max(float(values.max()), *(each.constraint.limit for each in checks)))
        view = View.through(centre, scan, box_around(centre, _HOT_SPOT_WIDTH_MM))
        view = view.outlined([replace(structure, label=replace(structure.label, colour=(255, 255, 255)))])
        view = _washed(view, dose, Scale("turbo", 0, top, "Gy"), _LEAST_SHOWN * top)
        spots.append({"plot": plot, "checks": checks, "centre": centre.tolist(), "view": view})
    return spots
