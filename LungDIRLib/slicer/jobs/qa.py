"""Mapping a result's error, and reporting on any transform."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slicer

from ...errors import InputError
from ...io import tables
from ...io.outputs import heading
from ...progress import Progress, part_of
from ...provenance import PatientCheck
from ..mrml.contours import ContourSource, read_contours
from ..mrml.convert import own_transform, sampled_transform
from ..mrml.placement import Placement
from ..mrml.provenance import all_or_nothing, known_scan
from ..mrml.results import ResultNodes, paired_landmarks
from ..mrml.settings import Settings
from ..steps import Steps
from ..worker import packages
from ..worker.running import in_worker, job
from .export import new_subfolder
from .register import add_error_map, require_usable, scans_and_masks

_FOREIGN_NODE_MM = 2.5


@dataclass(frozen=True)
class Reported:
    """The report's page, and its figures."""

    page: Path
    summary: dict[str, Any]


@job
def map_error(result: ResultNodes, *, progress: Progress) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    """Add the error map, and the findings that its alarms are, to a result that has none."""
    result.require_fresh()
    if result.error is None:
        arguments = (yield from scans_and_masks(result.settings)) | _of_result(result)
        found = yield from in_worker("slicer.worker.tasks.map_error", progress=part_of(progress, 0.05, 1), **arguments)
        result.require_fresh()
        with all_or_nothing():
            add_error_map(result, *found["error"])
            result.set_findings(found["findings"])
    return result.error


@job
def report(
    subject: ResultNodes | slicer.vtkMRMLTransformNode,
    folder: Path,
    scans: Settings,
    contours: Sequence["ContourSource | None"],
    *,
    progress: Progress,
    **options: Any,
) -> Steps[Reported]:
    """Report on a result; or on another system's transform, under which the moving one of `scans` lies on the fixed."""
    packages.require_packages(for_writing=True)
    if result := subject if isinstance(subject, ResultNodes) else None:
        result.require_fresh()
    elif not isinstance(subject, slicer.vtkMRMLTransformNode):
        raise InputError("A report needs a result, or another system's transform.")
    require_usable(settings := result.settings if result else scans)
    options |= (yield from scans_and_masks(settings)) | {"landmarks": paired_landmarks(settings), "contours": []}
    for source, scan in zip(contours, (settings.fixed, settings.moving), strict=True):
        known_scan(source, [scan], 0)
        options["contours"].append(source and (yield from read_contours(source, scan)))
    listed = {f"{side}_mask": mask and mask.GetName() for side, _, mask, _ in settings.sides()}
    if result:
        options |= _of_result(result) | {"patient": PatientCheck.parse(result.record.get("patient"))}
        listed |= {"weights": settings.weights or None, "initial": settings.initial and settings.initial.GetName()}
    else:
        listed["transform"] = name = subject.GetName()  # type: ignore[union-attr]
        if not (placement := Placement.initial(subject, settings.moving)).chain:
            raise InputError(f"{settings.moving.GetName()} lies under {name} already. Take it out for the report.")
        options["transform"] = yield from sampled_transform(placement, options["fixed"].grid, name, _FOREIGN_NODE_MM)
    made = yield from in_worker(
        "workflows.register.review", listed=listed, progress=part_of(progress, 0.1, 1), **options
    )
    if result:
        result.require_fresh()
    with new_subfolder(folder, "report") as (unfinished, finished):
        (unfinished / "report.html").write_text(made.html, encoding="utf-8")
        if not options.get("anonymous"):
            tables.write_json(unfinished / "summary.json", heading("lungdir-report") | made.summary)
    return Reported(finished / "report.html", made.summary)


def _of_result(result: ResultNodes) -> dict[str, Any]:
    return {"transform": own_transform(result.transform), "method": result.settings.method, "findings": result.findings}
