"""The HTML pages: the QA report, and filling in a template."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..core import Volume, apply_matrix
from ..core.approval import transform_digest
from ..fields.jacobian import determinant
from ..quality.error_map import ErrorMap
from ..quality.landmarks import LandmarkErrors
from ..registration.result import Registration
from .figures import report_figures
from .options import Report, ReportOptions
from .pictures import Scale, View
from .stamp import stamped
from .summary import summarise, with_identifiers, without_identifiers

_MOST_PICTURED_FINDINGS = 5


@torch.no_grad()
def make_report(
    registration: Registration,
    error_map: ErrorMap,
    tre: LandmarkErrors | None,
    settings: Mapping[str, Any],
    options: ReportOptions,
) -> Report:
    """Measure a registration against the tolerances, and make its page."""
    transform, thorax = registration.fixed_to_moving, registration.pair.fixed
    jacobian = Volume(determinant(torch.from_numpy(transform.displacement), transform.grid).numpy(), transform.grid)
    summary = summarise(registration, tre, settings, error_map)
    summary["report"] = report_figures(registration, jacobian, error_map, tre, settings, options)
    pictured = registration.verdict.findings[:_MOST_PICTURED_FINDINGS]
    places = [_middle_of_a_lung(error_map.lungs), *(finding.centre_mm for finding in pictured)]
    body, millimetres = Volume(thorax.body.byte().cpu().numpy(), thorax.grid), Scale("inferno", 0, 6, "mm")

    def views(place: tuple[float, ...]) -> dict[str, View]:
        plain = View.through(place, registration.fixed, thorax.grid.bounds)
        return {
            "before": plain.overlaid(registration.moving, lambda points: apply_matrix(transform.rigid, points)),
            "after": plain.overlaid(registration.moving, transform.map_points),
            "jacobian": plain.washed(jacobian, Scale("RdBu_r", 0.5, 2, logarithmic=True), within=body),
            "expected": plain.washed(error_map.expected, millimetres, within=body),
            "inconsistency": plain.washed(error_map.inconsistency, millimetres, within=body),
        }

    named = with_identifiers(summary, registration.fixed, registration.moving)
    html = render(
        "report.html",
        summary=without_identifiers(summary) if options.anonymous else named,
        anonymous=options.anonymous,
        checks=registration.verdict.checks,
        transform_sha256=transform_digest(transform),
        centre=places[0],
        views=[views(place) for place in places],
    )
    return Report(stamped(html, options.approval), summary, error_map, tre)


def _middle_of_a_lung(lungs: Volume) -> tuple[float, ...]:
    """Of the patient's right half of them: the middle of both is the mediastinum."""
    points = lungs.grid.to_patient(np.argwhere(lungs.array))
    return tuple(np.median(points[points[:, 0] <= np.median(points[:, 0])], axis=0))


def render(template: str, **values: Any) -> str:
    """Fill in a template. Every value is escaped, so that what users typed stays text."""
    loader = PackageLoader("LungDIRLib.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = _number
    # A file's name may hold bytes that are no text.
    return pages.get_template(template).render(**values).encode(errors="replace").decode()


def _number(value: float | None, decimals: int = 2) -> str:
    """What is not zero never shows as zero."""
    if value is None:
        return "n/a"
    if isinstance(value, int):
        return str(value)
    return f"{value:.1g}" if 1e-4 <= abs(value) < 0.5 * 10**-decimals else f"{value:.{decimals}f}"
