"""The error map and the QA report, from values in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..fields.jacobian import determinant
from ..geometry import Transform, Volume
from ..io.results import summarise
from ..progress import Progress, part_of, silent
from ..quality.findings import Finding, merged
from ..quality.landmarks import LandmarkErrors, LandmarkPairs, landing_errors
from ..quality.trust import ErrorMap, with_alarms
from ..registration.adoption import EXTERNAL, adopt
from ..registration.error_map import map_errors
from ..registration.result import Registration
from . import pictures
from .anonymity import without_identifiers
from .figures import report_figures
from .options import Report, ReportOptions
from .pages import render

_MOST_PICTURED_FINDINGS = 5


def error_map_for(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    method: str = EXTERNAL,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> ErrorMap:
    """Of any transform from fixed to moving. `method` is LungDIR's that made it, or another system's name."""
    masks = {"fixed_mask": fixed_mask, "moving_mask": moving_mask}
    adopted = adopt(fixed, moving, transform, method=method, **masks, device=device, progress=part_of(progress, 0, 0.3))
    return map_errors(adopted.pair, adopted.fixed_to_moving, part_of(progress, 0.3, 1))


def report_for(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    method: str = EXTERNAL,
    landmarks: LandmarkPairs | None = None,
    options: ReportOptions | None = None,
    settings: Mapping[str, Any] | None = None,
    error_map: ErrorMap | None = None,
    findings: Sequence[Finding] = (),
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Report:
    """As `error_map_for`. `settings` are listed as they are; an `error_map` of this transform saves making it again.

    `findings` are those stored with the result. Some are made only while registering, so they are kept.
    """
    masks = {"fixed_mask": fixed_mask, "moving_mask": moving_mask}
    adopted = adopt(fixed, moving, transform, method=method, **masks, device=device, progress=part_of(progress, 0, 0.3))
    rigid = adopted.fixed_to_moving.rigid
    tre = None if landmarks is None else landing_errors(landmarks, rigid, transform.map_points(landmarks.fixed))
    error_map = error_map or map_errors(adopted.pair, adopted.fixed_to_moving, part_of(progress, 0.3, 0.85))
    progress("Making the report", 0.85)
    found = with_alarms(merged(findings, adopted.verdict.findings), error_map.findings)
    adopted = replace(adopted, verdict=replace(adopted.verdict, findings=found))
    return report_on(adopted, error_map, tre, settings or {}, options or ReportOptions())


@torch.no_grad()
def report_on(
    registration: Registration,
    error_map: ErrorMap,
    tre: LandmarkErrors | None,
    settings: Mapping[str, Any],
    options: ReportOptions,
) -> Report:
    transform, thorax = registration.fixed_to_moving, registration.pair.fixed
    jacobian = Volume(determinant(torch.from_numpy(transform.displacement), transform.grid).numpy(), transform.grid)
    summary = summarise(registration, tre, settings, error_map)
    summary["report"] = report_figures(registration, jacobian, error_map, tre, settings, options)
    pictured = registration.verdict.findings[:_MOST_PICTURED_FINDINGS]
    places = [_middle_of_a_lung(error_map.lungs), *(finding.centre_mm for finding in pictured)]
    html = render(
        "report.html",
        summary=without_identifiers(summary) if options.anonymous else summary,
        anonymous=options.anonymous,
        checks=registration.verdict.checks,
        centre=places[0],
        views=[pictures.planes_through(np.array(place), thorax.grid.bounds, registration.fixed) for place in places],
        moving=registration.moving,
        transform=transform,
        jacobian=jacobian,
        error_map=error_map,
        body=Volume(thorax.body.byte().cpu().numpy(), thorax.grid),
        pictures=pictures,
    )
    return Report(html, summary, error_map, tre)


def _middle_of_a_lung(lungs: Volume) -> tuple[float, ...]:
    """Of the patient's right half of them: the middle of both is the mediastinum."""
    points = lungs.grid.to_patient(np.argwhere(lungs.array))
    return tuple(np.median(points[points[:, 0] <= np.median(points[:, 0])], axis=0))
