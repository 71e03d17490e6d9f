"""The jobs of registering two scans, mapping a result's error, and reporting on any transform."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slicer

from ...core import InputError, Overrides, PatientCheck, Progress, Provenance, Transform, Volume, part_of
from ...core.methods import EDITED, IMPORTED
from ...io import tables
from ...io.outputs import heading
from ...io.records import pack_findings, packed
from ...radiotherapy import SIDES
from ..mrml.contours import ContourSource, read_contours
from ..mrml.convert import (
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
from ..mrml.provenance import ROLE, all_or_nothing, known_scan, new_folder, put_in_folder
from ..mrml.registrations import FADED
from ..mrml.replacing import last_result, replace_result
from ..mrml.results import AS_MADE, ResultNodes, paired_landmarks, was_edited
from ..mrml.settings import ALL_OUTPUTS, Settings, write_json
from ..steps import Steps
from ..worker import packages
from ..worker.running import in_worker, job
from .export import new_subfolder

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
    record: dict[str, Any] = {"names": {side: scan.GetName() for side, scan, *_ in settings.sides()}, "warnings": []}
    record |= {"inputs": fingerprints(settings), FADED: True}  # first, so that any later edit makes the result stale
    nodes: Nodes = {}
    if (parents := Placement.of(settings.moving, settings.moving)).chain:
        nodes["with_parents"] = parents.copy()
    yield
    arguments = yield from _scans_and_masks(settings)
    if settings.initial:
        start = Placement.initial(settings.initial, settings.moving)
        arguments["initial"] = yield from sampled_transform(start, arguments["fixed"].grid, settings.initial.GetName())

    def received(role: str, value: Transform | Volume) -> None:
        nodes[role] = transform_node(value) if isinstance(value, Transform) else volume_node(value)

    arguments |= {"method": settings.method, "weights": Path(settings.weights) if settings.weights else None}
    arguments |= {"outputs": settings.outputs, "overrides": overrides, "progress": progress}
    record |= yield from in_worker(
        "slicer.worker.tasks.register", send=received, warnings=record["warnings"], **arguments
    )
    if record["method"] == IMPORTED and was_edited(settings.initial):
        record["method"] = EDITED
    write_json(nodes["transform"], "Regions", packed(record.pop("regions")))
    write_json(nodes["transform"], "Findings", pack_findings(record.pop("findings")))
    record["landed"] = Placement([nodes["transform"]]).backward(record["inputs"]["fixed"]["points"]).round(3).tolist()
    if "inverse" in nodes:
        record["returned"] = Placement([nodes["inverse"]]).backward(record["landed"]).round(3).tolist()
    yield
    if "warped" in nodes:
        write_json(nodes["warped"], AS_MADE, {"voxels": content_mark(nodes["warped"])})
        yield
    last = last_result(settings.fixed, settings.moving) if settings.replace else None
    result = _add_to_scene(settings, nodes, record)
    if last:
        replace_result(last, result)
    return result


def _scans_and_masks(settings: Settings) -> Steps[dict[str, Any]]:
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


def _add_to_scene(settings: Settings, nodes: Nodes, record: dict[str, Any]) -> ResultNodes:
    scene, names, result = slicer.mrmlScene, record["names"], ResultNodes(nodes["transform"])
    error = record.pop("error")
    write_json(result.transform, "Record", record)
    result.transform.SetAttribute(ROLE, "transform")  # before node selectors see it
    result.transform.SetDescription("Put {moving} under it, to see that on {fixed}.".format(**names))
    title = "{moving} registered to {fixed}".format(**names)
    with new_folder(title, Provenance(), beside=settings.fixed, failed=not result.verdict.passed) as folder:
        scene.GetSubjectHierarchyNode().SetItemAttribute(folder.item, ROLE, "folder")
        put_in_folder(scene.AddNode(result.transform), folder.item)
        settings.store(result.transform)
        for role, name in _NAMES.items():
            if role in nodes:
                result.adopt(role, nodes[role], name.format(**names))
        if error:
            _add_error_map(result, *error)
        _link_and_style(result, settings)
        result.refresh()
    return result


def _add_error_map(result: ResultNodes, volume: Volume, figures: dict[str, Any]) -> None:
    """Add an error map to a result."""
    write_json(node := volume_node(volume), "Figures", figures)
    result.adopt("error", node, "Expected error on {fixed}".format(**result.record["names"]))
    show_on_scale(node, ERROR, "Expected\nerror, mm")


def _link_and_style(result: ResultNodes, settings: Settings) -> None:
    result.transform.SetNodeReferenceID(CARRIES, settings.moving.GetID())
    if result.inverse:
        result.inverse.SetNodeReferenceID(CARRIES, settings.fixed.GetID())
    if result.with_parents:
        result.with_parents.SetAndObserveTransformNodeID(result.transform.GetID())
    if result.warped:
        show_as(result.warped, LUNG_WINDOW_HU)
    if result.spread:
        show_on_scale(result.spread, SPREAD, "Dropout\nspread, mm\nNot an error")
    if result.jacobian:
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
        arguments = (yield from _scans_and_masks(result.settings)) | _of_result(result)
        found = yield from in_worker("slicer.worker.tasks.map_error", progress=part_of(progress, 0.05, 1), **arguments)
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
    options |= (yield from _scans_and_masks(settings)) | {"landmarks": paired_landmarks(settings), "contours": []}
    for source, scan in zip(contours, (settings.fixed, settings.moving), strict=True):
        known_scan(source, [scan], 0)
        options["contours"].append(source and (yield from read_contours(source, scan)))
    listed = {f"{side}_mask": mask and mask.GetName() for side, _, mask, _ in settings.sides()}
    listed |= {f"{side}_hu_offset": offset for side in SIDES if (offset := settings.hu_offset(side))}
    if result:
        options |= _of_result(result) | {"patient": PatientCheck.parse(result.record.get("patient"))}
        listed |= {"weights": settings.weights or None, "initial": settings.initial and settings.initial.GetName()}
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
    return {"transform": own_transform(result.transform), "method": result.method, "findings": result.findings}
