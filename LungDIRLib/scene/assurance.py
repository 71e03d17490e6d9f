"""The jobs of mapping a result's error, and of reporting on any transform."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import slicer

from ..errors import InputError
from ..geometry import Scan
from ..identity import require_one_patient
from ..io import tables
from ..progress import Progress, part_of
from ..radiotherapy.passage import SIDES, Consent
from . import packages
from .contours import ContourSource
from .export import contours_on, new_subfolder
from .placement import Placement
from .products import all_or_nothing
from .reading import own_transform, sampled_transform
from .registration import add_error_map, require_usable, scans_and_masks
from .results import ResultNodes, paired_landmarks
from .running import in_worker, job
from .settings import Settings
from .steps import Steps
from .writing import volume_node

_FOREIGN_NODE_MM = 2.5


@dataclass(frozen=True)
class ReportSettings:
    result: ResultNodes | None = None
    transform: slicer.vtkMRMLTransformNode = None
    """In place of a result: another system's, under which the moving scan lies on the fixed one."""
    scans: Settings = field(default_factory=Settings)
    """For `transform`: the scans, masks and landmarks."""
    fixed_contours: "ContourSource | None" = None
    moving_contours: "ContourSource | None" = None
    anonymous: bool = False
    tolerances: Mapping[str, float] = field(default_factory=dict)

    @property
    def inputs(self) -> list[object]:
        return [self.result or [self.transform, self.scans], self.fixed_contours, self.moving_contours]


@dataclass(frozen=True)
class Reported:
    page: Path
    summary: dict[str, Any]


@job
def error_steps(result: ResultNodes, progress: Progress) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    progress("Reading the inputs", 0)
    result.require_fresh()
    if result.error is None:
        settings = result.settings
        volume, figures, findings = yield from in_worker(
            "review.error_map",
            part_of(progress, 0.05, 0.95),
            **(yield from scans_and_masks(settings)),
            transform=own_transform(result.transform),
            findings=result.findings,
            method=settings.method,
            device=settings.device,
        )
        node = volume_node(volume)
        yield
        result.require_fresh()
        with all_or_nothing():
            add_error_map(result, node, figures)
            result.set_findings(findings)
    progress("Done", 1)
    return result.error


@job
def report_steps(asked: ReportSettings, folder: Path, consent: Consent, progress: Progress) -> Steps[Reported]:
    """A failed result is reported like any other: that is what the report is for."""
    packages.require_packages(for_writing=True)
    progress("Reading the inputs", 0)
    result, settings = asked.result, asked.result.settings if asked.result else asked.scans
    if result:
        result.require_fresh()
    elif not isinstance(asked.transform, slicer.vtkMRMLTransformNode):
        raise InputError("A report needs a result, or another system's transform.")
    require_usable(settings)
    arguments, structures = (yield from scans_and_masks(settings)), []
    for side, source in zip(SIDES, (asked.fixed_contours, asked.moving_contours), strict=True):
        drawn = source and (yield from contours_on(source, getattr(settings, side), Scan.of(arguments[side]), consent))
        structures.append(tuple(drawn[0].structures) if drawn else ())
    if result:
        arguments |= {"transform": own_transform(result.transform), "method": settings.method}
        arguments["findings"] = result.findings
        listed = {"patient": result.record.get("patient"), "weights": settings.weights or None}
        listed |= {"initial": settings.initial and settings.initial.GetName()}
    else:
        name, placement = asked.transform.GetName(), Placement.initial(asked.transform, settings.moving)
        if not placement.chain:
            raise InputError(f"{settings.moving.GetName()} lies under {name} already. Take it out for the report.")
        ids = [(arguments[side].name, arguments[side].dicom.get("PatientID", "")) for side in SIDES]
        listed = {"patient": require_one_patient(ids, consent.same_patient), "transform": name}
        arguments["transform"] = yield from sampled_transform(
            placement, arguments["fixed"].grid, name, _FOREIGN_NODE_MM
        )
    listed |= {f"{side}_mask": mask and mask.GetName() for side, _, mask, _ in settings.sides()}
    html, summary = yield from in_worker(
        "review.report",
        part_of(progress, 0.1, 0.98),
        **arguments,
        structures=structures,
        anonymous=asked.anonymous,
        tolerances=dict(asked.tolerances),
        landmarks=paired_landmarks(settings),
        settings=listed,
        device=settings.device,
    )
    if result:
        result.require_fresh()
    with new_subfolder(folder, "report") as (unfinished, finished):
        (unfinished / "report.html").write_text(html, encoding="utf-8")
        if not asked.anonymous:  # it names the patient
            tables.write_json(unfinished / "summary.json", summary | {"format": "lungdir-report", "format_version": 1})
    progress("Done", 1)
    return Reported(finished / "report.html", summary)
