"""Summing doses over phases, fractions and courses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np

from ..errors import InputError
from ..geometry import Array, Grid, Scan, Structure, Volume
from ..geometry.structure import INSIDE
from ..identity import Citation, drawn_on, require_one_patient
from ..progress import Progress, silent
from ..quality.findings import merged
from .courses import (
    AUTO,
    STATIC,
    AlphaBeta,
    Contribution,
    Delivery,
    Sum,
    choose_quantity,
    courses_of,
    deliveries,
    is_reused,
    linear_quadratic,
    same_scan,
)
from .dose import COVERED, PARTIAL, PHYSICAL, UNKNOWN, Dose, on_different_scans
from .dose_warping import dose_on, notes_on, require_on_source
from .expressions import combined
from .lattices import dose_grid
from .passage import Consent
from .shapes import resampled


def accumulate(
    contributions: Sequence[Contribution],
    *,
    quantity: str = AUTO,
    alpha_beta: AlphaBeta | None = None,
    structures: Sequence[Structure] = (),
    contours: Citation | None = None,
    scan: Scan | None = None,
    consent: Consent = Consent(),
    grid: Grid | None = None,
    progress: Progress = silent,
) -> Sum:
    """On the scan where the passages end, which `structures` lie on too. `scan` names it if there is no passage.

    `contours` is what the structures say of their scan. By default, courses that differ in fractionation are summed
    as EQD2, and all else as it is.
    """
    found = deliveries(contributions)
    quantity, notes = choose_quantity(found, quantity, alpha_beta is not None)
    ratios = alpha_beta or AlphaBeta()
    tissues = [(combined(name, structures), value) for name, value in ratios.by_structure.items()]
    if scan is None:
        _require_on_scan_of_sum(contributions)
    scan = scan_of_sum(contributions, scan)
    record, more = _approved(contributions, scan, contours, consent)
    grid = grid or dose_grid([(each.dose.grid, each.passage) for each in contributions])
    total, squares, coverage = _summed(found, grid, progress)
    values, first = total, contributions[0].dose
    if quantity != PHYSICAL:
        values = linear_quadratic(total, squares, _alpha_beta_map(ratios.default, tissues, grid), quantity)
        notes.append(f"{quantity}, {ratios}")
    doses = [each.dose for each in contributions]
    plans = frozenset().union(*(dose.plans for dose in doses))
    one_course = quantity == PHYSICAL and len(courses_of(found)) == 1 and all(d[0].given for d in found)
    delivered, planned = sum(delivery[0].given or 0 for delivery in found), found[0][0].fractions
    if one_course and delivered != planned:
        notes.append(f"{delivered}{f' of {planned}' if planned else ''} fractions")
    if beams := {part for dose in doses for part in dose.parts if len(part) > 2}:
        notes.append(f"made of {len(beams)} beam doses, which may not be all of the plan's")
    plan_classes = {key: value for dose in doses for key, value in dose.volume.dicom.get("PlanClasses", {}).items()}
    dose = Dose(
        Volume(values, grid, "the sum", {**first.volume.dicom, "PlanClasses": plan_classes}),
        replace(Citation.of_scan(scan) if scan else first.citation, name="the sum"),
        quantity=first.quantity if quantity == PHYSICAL else quantity,
        summation="MULTI_PLAN" if len(plans) > 1 else "PLAN",
        parts=frozenset((plan,) for plan in plans),
        fractions=delivered if one_course and delivered else None,
        origins=frozenset().union(*(dose.identities for dose in doses)),
        coverage=coverage,
        findings=reduce(merged, (each.dose.findings_after(each.passage) for each in contributions if each.factor), ()),
        notes=tuple(dict.fromkeys([*notes, *more])),
    )
    dose = replace(dose, record=record | dose.override | {"sum": str(len(doses))})
    table = tuple(each.row() for delivery in found for each in delivery)
    return Sum(dose, table) if quantity == PHYSICAL else Sum(dose, table, ratios, (total, squares))


def scan_of_sum(contributions: Sequence[Contribution], stated: Scan | None = None) -> Scan | None:
    ends = [*filter(None, [stated]), *(each.passage.destination for each in contributions if each.passage)]
    for other in ends[1:]:
        if not same_scan(ends[0], other):
            raise InputError(
                f"One dose goes to {ends[0].name} and another to {other.name}. All must be carried to the same scan."
            )
    return ends[0] if ends else None


def _require_on_scan_of_sum(contributions: Sequence[Contribution]) -> None:
    """A dose without a registration may not name another scan, unless the user says where it lies."""
    scan = scan_of_sum(contributions)
    if scan is None or not scan.dicom.get("SOPInstanceUIDs"):
        return
    for citation in (each.dose.citation for each in contributions if each.passage is None):
        if (citation.series or citation.instances) and not citation.cites(scan):
            raise InputError(
                f"{citation.name}: it refers to another scan than {scan.name}. Give its registration (--result), or, "
                "if it does lie on that scan, name the scan (--scan)."
            )


def _approved(
    contributions: Sequence[Contribution], scan: Scan | None, contours: Citation | None, consent: Consent
) -> tuple[dict[str, str], list[str]]:
    """The record, and the notes."""
    notes: list[str] = []
    sources = [each.passage.source for each in contributions if each.passage]
    for each in contributions:
        dose, passage, citation = each.dose, each.passage, each.dose.citation
        notes += dose.notes
        if is_reused(each, contributions):
            citation = replace(citation, series=frozenset(), instances=frozenset())
            notes.append(STATIC)
        if each.planned and dose.fractions and each.planned != dose.fractions:
            notes.append(f"{dose.name} counts as {each.planned} fractions, and its plan says {dose.fractions}")
        if scan is not None:
            drawn_on(citation, [passage.source if passage else scan, scan, *sources], 0, "")
        if passage is not None:
            require_on_source(dose, passage, each.source_ct)
            notes += notes_on(passage, passage.approve(consent, citation), each.source_ct)
    citations = [replace(each.dose.citation, name=each.dose.name) for each in contributions] + [
        *filter(None, [contours])
    ]
    if scan is None:
        _require_one_scan(citations)
    elif contours is not None:
        drawn_on(contours, [scan, *sources], 0, "")
        if (contours.series or contours.instances) and not contours.cites(scan):
            notes.append("the contours refer to another series, and are taken to lie on the scan of the sum")
    ids = [(each.name, each.patient_id) for each in citations]
    ids += [(each.name, each.dicom.get("PatientID", "")) for each in filter(None, [scan, *sources])]
    record = {"patient": require_one_patient(ids, consent.same_patient)} | ({"to": scan.name} if scan else {})
    if methods := sorted({each.passage.method for each in contributions if each.passage}):
        record["method"] = ", ".join(methods)
    return record, notes


def _require_one_scan(citations: Sequence[Citation]) -> None:
    for first, second in combinations(citations, 2):
        if on_different_scans(first, second):
            raise InputError(
                f"{first.name} and {second.name} lie on different scans. Give their registration (--result). If "
                "their references are wrong, name the one scan that they lie on (--scan)."
            )


def _summed(found: Sequence[Delivery], grid: Grid, progress: Progress) -> tuple[Array, Array, Array]:
    """The sums of n d and of n d squared, and the coverage."""
    total, squares = (np.zeros(grid.shape, np.float32, order="F") for _ in range(2))
    worst, best = (np.full(grid.shape, level, np.uint8, order="F") for level in (COVERED, UNKNOWN))
    done, count = 0, sum(map(len, found))
    for delivery in found:
        together = np.zeros_like(total)
        for each in delivery:
            progress("Summing doses", done / count)
            done += 1
            if each.factor:
                values, coverage = dose_on(each.dose, each.passage, grid, each.source_ct)
                together += np.float32(each.factor) * values
                worst, best = np.minimum(worst, coverage), np.maximum(best, coverage)
        total += together
        squares += together**2 / (delivery[0].given or 1)
    return total, squares, np.where(best > UNKNOWN, np.maximum(worst, PARTIAL), best)


def _alpha_beta_map(default: float, tissues: Sequence[tuple[Structure, float]], grid: Grid) -> Array:
    ratios = Volume(np.full(grid.shape, default, np.float32, order="F"), grid)
    for structure, value in sorted(tissues, key=lambda tissue: -tissue[0].volume_ml):
        share, place = resampled(structure, grid.slicewise()).within(ratios)
        place[share >= INSIDE] = value
    return ratios.array
