"""The jobs of registering two scans, mapping a result's error, and reporting on any transform."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import slicer

from ...core import InputError, Overrides, PatientCheck, Progress, Provenance, Transform, Volume, part_of
from ...core.methods import EDITED, IMPORTED
from ...io import tables
from ...io.guides import pack_guides
from ...io.outputs import heading
from ...io.records import pack_findings, packed
from ...radiotherapy import SIDES
from ..mrml.contours import ContourSource
from ..mrml.convert import (
    landmarks_from_node,
    local_mask,
    local_volume,
    own_transform,
    placed_mask,
    placed_scan,
    point_list,
    sampled_transform,
    transform_node,
    volume_node,
)
from ..mrml.display import ERROR, LUNG_WINDOW_HU, SPREAD, show_as, show_as_jacobian, show_on_scale
from ..mrml.fingerprints import content_mark, fingerprints
from ..mrml.placement import CARRIES, Placement
from ..mrml.provenance import ROLE, all_or_nothing, new_folder, put_in_folder
from ..mrml.registrations import FADED
from ..mrml.replacing import last_result, replace_result
from ..mrml.results import AS_MADE, ResultNodes, paired_landmarks, was_edited
from ..mrml.settings import ALL_OUTPUTS, Settings, write_json
from ..steps import Steps
from ..worker import packages
from ..worker.running import forget_when_closed, in_worker, job
from .export import new_subfolder
from .guides import contours_of_scan, read_guides

_NAMES = {
    "transform": "Transform from {fixed} (fixed) to {moving} (moving)",
    "inverse": "Inverse transform from {moving} (moving) to {fixed} (fixed)",
    "with_parents": "Parents of {moving}, then the transform",
    "warped": "{moving} warped to {fixed}",
    "jacobian": "Jacobian, volume in {moving} over volume in {fixed}",
    "spread": "Dropout spread on {fixed}, not an error",
}
Nodes = dict[str, slicer.vtkMRMLNode]
_FOREIGN_NODE_MM = 2.5


@job
def register(settings: Settings, *, overrides: Overrides, progress: Progress) -> Steps[ResultNodes]:
    """Register two volumes, and add the result's nodes."""
    require_usable(settings)
    yield
    new = NewResult(settings, masks=_mask_names(settings))
    yield
    arguments = (yield from scans_and_masks(settings)) | (yield from read_guides(settings))
    if settings.initial:
        start = Placement.initial(settings.initial, settings.moving)
        arguments["initial"] = yield from sampled_transform(start, arguments["fixed"].grid, settings.initial.GetName())
    arguments |= {"method": settings.method, "weights": Path(settings.weights) if settings.weights else None}
    arguments |= {"stiffness": settings.stiffness, "lesion_search": settings.lesion_search, "overrides": overrides}
    yield from new.compute("register", progress=progress, **arguments)
    if new.record["made_by"] == IMPORTED and was_edited(settings.initial):
        new.record["made_by"] = EDITED
    last = last_result(settings.fixed, settings.moving) if settings.replace else None
    result = new.add_to_scene()
    if last:
        replace_result(last, result)
    return result


class NewResult:
    """Gathers a result's nodes and its record outside the scene, as the worker sends them."""

    def __init__(self, settings: Settings, **facts: Any) -> None:
        """Make it before reading the inputs, so that any later edit makes the result stale."""
        names = {side: scan.GetName() for side, scan, *_ in settings.sides()}
        self.record: dict[str, Any] = {"key": uuid4().hex, "names": names, "warnings": [], **facts}
        self.record |= {"inputs": fingerprints(settings), FADED: True}
        self._settings, self._nodes = settings, Nodes()
        if (parents := Placement.of(settings.moving, settings.moving)).chain:
            self._nodes["with_parents"] = parents.copy()

    def compute(self, task: str, **arguments: Any) -> Steps[None]:
        """Have the worker "register" or "correct"."""
        record, nodes = self.record, self._nodes
        arguments |= {"key": record["key"], "outputs": self._settings.outputs, "send": partial(_receive, nodes)}
        forget_when_closed(slicer.mrmlScene)
        record |= yield from in_worker(f"slicer.worker.results.{task}", warnings=record["warnings"], **arguments)
        write_json(nodes["transform"], "Regions", packed(record.pop("regions")))
        write_json(nodes["transform"], "Findings", pack_findings(record.pop("findings")))
        if guides := record.pop("guides"):
            write_json(nodes["transform"], "Guides", pack_guides(guides))
        landed = Placement([nodes["transform"]]).backward(record["inputs"]["fixed"]["points"])
        record["landed"] = landed.round(3).tolist()
        if "inverse" in nodes:
            record["returned"] = Placement([nodes["inverse"]]).backward(record["landed"]).round(3).tolist()
        yield

    def add_to_scene(self) -> ResultNodes:
        """Add all the nodes, in a new folder."""
        scene, settings, result = slicer.mrmlScene, self._settings, ResultNodes(self._nodes["transform"])
        error = self.record.pop("error")
        write_json(result.transform, "Record", self.record)
        result.transform.SetAttribute(ROLE, "transform")  # before node selectors see it
        result.transform.SetDescription("Put {moving} under it, to see that on {fixed}.".format(**self.record["names"]))
        title = result.named("{moving} registered to {fixed}")
        with new_folder(title, Provenance(), beside=settings.fixed, failed=not result.verdict.passed) as folder:
            scene.GetSubjectHierarchyNode().SetItemAttribute(folder.item, ROLE, "folder")
            put_in_folder(scene.AddNode(result.transform), folder.item)
            settings.store(result.transform)
            _adopt(result, self._nodes)
            if error:
                _add_error_map(result, *error)
            result.refresh()
        return result


def _receive(nodes: Nodes, role: str, value: Transform | Volume) -> None:
    nodes[role] = node = transform_node(value) if isinstance(value, Transform) else volume_node(value)
    if role == "warped":
        write_json(node, AS_MADE, {"voxels": content_mark(node)})


@job
def add_outputs(result: ResultNodes, outputs: Sequence[str], *, progress: Progress) -> Steps[ResultNodes]:
    """Add the "warped" scan or the "jacobian" to a result that lacks it."""
    result.require_fresh()
    if unknown := set(outputs) - {"warped", "jacobian"}:
        raise InputError(f"Only the warped scan and the Jacobian can be added, and not {unknown.pop()!r}.")
    nodes, missing = Nodes(), [role for role in outputs if getattr(result, role) is None]
    arguments: dict[str, Any] = {"transform": own_transform(result.transform), "send": partial(_receive, nodes)}
    for side in SIDES:
        arguments[side] = yield from result.read_scan(side)
    yield from in_worker("slicer.worker.results.send_images", outputs=missing, progress=progress, **arguments)
    result.require_fresh()
    with all_or_nothing():
        _adopt(result, nodes)
    return result


def scans_and_masks(settings: Settings) -> Steps[dict[str, Any]]:
    """Read the scans and their masks, and give them with the device as the workflows' keywords."""
    volumes: dict[str, Any] = {"device": settings.device}
    for side, scan, mask, segments in settings.sides():
        volumes[side] = yield from placed_scan(scan, hu_offset=settings.hu_offset(side))
        if mask:
            yield
            volumes[f"{side}_mask"] = yield from placed_mask(local_mask(mask, segments), Placement.of(mask, scan))
    return volumes


def require_usable(settings: Settings) -> None:
    """Refuse settings whose scans are missing or the same, or that ask for an unknown output."""
    for _, scan, *_rest in settings.sides():
        local_volume(scan)
    if settings.fixed is settings.moving:
        raise InputError(f"{settings.fixed.GetName()} is chosen as both the fixed and the moving volume.")
    if unknown := set(settings.outputs) - set(ALL_OUTPUTS):
        raise InputError(f"Unknown output {unknown.pop()!r}: use {', '.join(ALL_OUTPUTS)}.")


def _add_error_map(result: ResultNodes, volume: Volume, figures: dict[str, Any]) -> None:
    """Add an error map to a result."""
    write_json(node := volume_node(volume), "Figures", figures)
    result.adopt("error", node, "Expected error on {fixed}")
    show_on_scale(node, ERROR, "Expected\nerror, mm")


def _adopt(result: ResultNodes, nodes: Nodes) -> None:
    settings = result.settings
    for role, name in _NAMES.items():
        if role in nodes:
            result.adopt(role, nodes[role], name)
    result.transform.SetNodeReferenceID(CARRIES, settings.moving.GetID())
    if "inverse" in nodes:
        result.inverse.SetNodeReferenceID(CARRIES, settings.fixed.GetID())
    if "with_parents" in nodes:
        result.with_parents.SetAndObserveTransformNodeID(result.transform.GetID())
    if "warped" in nodes:
        show_as(result.warped, LUNG_WINDOW_HU)
    if "spread" in nodes:
        show_on_scale(result.spread, SPREAD, "Dropout\nspread, mm\nNot an error")
    if "jacobian" in nodes:
        show_as_jacobian(result.jacobian, settings.fixed.GetName(), settings.moving.GetName())


def add_phantom(scene: slicer.vtkMRMLScene, spacing_mm: tuple[float, float, float]) -> Settings:
    """Add the phantom's two scans and their landmarks, and give the settings that register inhale to exhale."""
    from ...tools.simulation.phantom import Phantom

    nodes, phantom = [], Phantom(spacing_mm=spacing_mm)
    for scan, landmarks in zip((phantom.exhale(), phantom.inhale()), phantom.landmark_pairs(4), strict=True):
        volume, points = volume_node(scan), point_list(landmarks.labels, landmarks.points)
        volume.SetName(scene.GenerateUniqueName(scan.name))
        points.SetName(scene.GenerateUniqueName(f"{scan.name}-landmarks"))
        show_as(scene.AddNode(volume), LUNG_WINDOW_HU)
        scene.AddNode(points).CreateDefaultDisplayNodes()
        nodes += [volume, points]
    return Settings(fixed=nodes[0], fixed_landmarks=nodes[1], moving=nodes[2], moving_landmarks=nodes[3])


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
        found = yield from in_worker(
            "slicer.worker.results.map_error", progress=part_of(progress, 0.05, 1), **arguments
        )
        result.require_fresh()
        with all_or_nothing():
            _add_error_map(result, *found["error"])
            result.set_findings(found["findings"])
    return result.error


@job
def report(
    subject: ResultNodes | slicer.vtkMRMLTransformNode,
    folder: Path,
    scans: Settings,
    contours: Sequence["ContourSource | None"],
    *,
    points: slicer.vtkMRMLMarkupsNode = None,
    progress: Progress,
    **options: Any,
) -> Steps[Reported]:
    """Report on a result; or on another system's transform, under which the moving one of `scans` lies on the fixed.

    `points` are places on the fixed scan to picture.
    """
    packages.require_packages(for_writing=True)
    if result := subject if isinstance(subject, ResultNodes) else None:
        result.require_fresh()
    elif not isinstance(subject, slicer.vtkMRMLTransformNode):
        raise InputError("A report needs a result, or another system's transform.")
    require_usable(settings := result.settings if result else scans)
    options |= (yield from scans_and_masks(settings)) | {"landmarks": paired_landmarks(settings), "contours": []}
    for source, scan in zip(contours, (settings.fixed, settings.moving), strict=True):
        options["contours"].append((yield from contours_of_scan(source, scan)))
    options["report_points"] = points and landmarks_from_node(points, settings.fixed)
    listed = listed_settings(result) if result else _listed(settings)
    if result:
        options |= _of_result(result) | {"patient": PatientCheck.parse(result.record.get("patient"))}
        options["approval"] = result.approval
    else:
        listed["transform"] = name = subject.GetName()  # type: ignore[union-attr]
        options |= {"method": EDITED} if was_edited(subject) else {}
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
    facts = {"method": result.method, "findings": result.findings, "guides": result.guides}
    return facts | {"transform": own_transform(result.transform), "corrected_from": result.record.get("corrected_from")}


def listed_settings(result: ResultNodes) -> dict[str, Any]:
    """What a result was made with, as a summary lists it. Its masks are listed even if they have been deleted."""
    settings = result.settings
    listed = _listed(settings) | result.record.get("masks", {})
    listed |= {"weights": settings.weights or None, "initial": settings.initial and settings.initial.GetName()}
    tuned = {"stiffness": settings.stiffness, "lesion_search": settings.lesion_search}
    return listed | {name: value for name, value in tuned.items() if value != getattr(Settings, name)}


def _listed(settings: Settings) -> dict[str, Any]:
    offsets = {f"{side}_hu_offset": settings.hu_offset(side) for side in SIDES}
    return _mask_names(settings) | {name: offset for name, offset in offsets.items() if offset}


def _mask_names(settings: Settings) -> dict[str, str | None]:
    return {f"{side}_mask": mask and mask.GetName() for side, _, mask, _ in settings.sides()}
