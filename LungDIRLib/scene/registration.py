"""One registration, from input nodes through the worker to result nodes. The panel and scripts both run this."""

from pathlib import Path
from typing import Any

import slicer

from ..errors import InputError
from ..geometry import Transform, Volume
from ..identity import require_one_patient
from ..io.findings import pack_findings, packed
from ..progress import Progress
from ..radiotherapy.passage import Consent
from .display import ERROR, LUNG_WINDOW_HU, SPREAD, show_as, show_as_jacobian, show_on_scale
from .fingerprints import fingerprints
from .placement import CARRIES, Placement
from .products import ROLE, new_folder, put_in_folder
from .reading import local_mask, local_volume, placed_mask, placed_scan, sampled_transform
from .results import ResultNodes
from .running import in_worker, job
from .settings import ALL_OUTPUTS, Settings, write_json
from .steps import Steps
from .writing import transform_node, volume_node

_NAMES = {
    "transform": "Transform from {moving} to {fixed}",
    "inverse": "Transform from {fixed} to {moving}",
    "with_parents": "Parents of {moving}, then to {fixed}",
    "warped": "{moving} warped to {fixed}",
    "jacobian": "Jacobian, volume in {moving} over volume in {fixed}",
    "spread": "Dropout spread on {fixed}, not an error",
}
Nodes = dict[str, slicer.vtkMRMLNode]


@job
def registration_steps(settings: Settings, consent: Consent, progress: Progress) -> Steps[ResultNodes]:
    require_usable(settings)
    progress("Reading the inputs", 0)
    yield
    record: dict[str, Any] = {"names": {side: scan.GetName() for side, scan, *_ in settings.sides()}, "warnings": []}
    record["inputs"] = fingerprints(settings)  # first, so that any later edit makes the result stale
    nodes: Nodes = {}
    if (parents := Placement.of(settings.moving, settings.moving)).chain:
        nodes["with_parents"] = parents.copy()
    yield
    arguments = yield from scans_and_masks(settings)
    ids = [(scan.name, scan.dicom.get("PatientID", "")) for scan in (arguments["fixed"], arguments["moving"])]
    record["patient"] = require_one_patient(ids, consent.same_patient)
    if settings.initial:
        start = Placement.initial(settings.initial, settings.moving)
        arguments["initial"] = yield from sampled_transform(start, arguments["fixed"].grid, settings.initial.GetName())
    if settings.weights:
        arguments["weights"] = Path(settings.weights)

    def received(role: str, value: Transform | Volume) -> None:
        nodes[role] = transform_node(value) if isinstance(value, Transform) else volume_node(value)

    progress("Starting", 0)
    arguments |= {"method": settings.method, "device": settings.device, "outputs": settings.outputs}
    record |= yield from in_worker(
        "registration.register", progress, received=received, warnings=record["warnings"], **arguments
    )
    write_json(nodes["transform"], "Regions", packed(record.pop("regions")))
    write_json(nodes["transform"], "Findings", pack_findings(record.pop("findings")))
    record["landed"] = Placement([nodes["transform"]]).backward(record["inputs"]["fixed"]["points"]).round(3).tolist()
    if "inverse" in nodes:
        record["returned"] = Placement([nodes["inverse"]]).backward(record["landed"]).round(3).tolist()
    yield
    result = _add_to_scene(settings, nodes, record)
    progress("Done", 1)
    return result


def scans_and_masks(settings: Settings) -> Steps[dict[str, Any]]:
    """As the library's keywords."""
    volumes = {}
    for side, scan, mask, segments in settings.sides():
        volumes[side] = yield from placed_scan(scan)
        if mask:
            yield
            volumes[f"{side}_mask"] = yield from placed_mask(local_mask(mask, segments), Placement.of(mask, scan))
    return volumes


def require_usable(settings: Settings) -> None:
    for _, scan, *_rest in settings.sides():
        local_volume(scan)
    if settings.fixed is settings.moving:
        raise InputError(f"{settings.fixed.GetName()} is chosen as both the fixed and the moving volume.")
    if unknown := set(settings.outputs) - set(ALL_OUTPUTS):
        raise InputError(f"Unknown output {unknown.pop()!r}: use {', '.join(ALL_OUTPUTS)}.")


def _add_to_scene(settings: Settings, nodes: Nodes, record: dict[str, Any]) -> ResultNodes:
    scene, names, result = slicer.mrmlScene, record["names"], ResultNodes(nodes["transform"])
    error_figures = record.pop("error_map", None)
    write_json(result.transform, "Record", record)
    result.transform.SetAttribute(ROLE, "transform")  # before node selectors see it
    with new_folder("{moving} to {fixed}".format(**names), {}, failed=not result.verdict.passed) as folder:
        scene.GetSubjectHierarchyNode().SetItemAttribute(folder.item, ROLE, "folder")
        put_in_folder(scene.AddNode(result.transform), folder.item)
        settings.store(result.transform)
        for role, name in _NAMES.items():
            if role in nodes:
                result.adopt(role, nodes[role], name.format(**names))
        if error_figures:
            add_error_map(result, nodes["error"], error_figures)
        _link_and_style(result, settings)
        result.refresh()
    return result


def add_error_map(result: ResultNodes, node: slicer.vtkMRMLScalarVolumeNode, figures: dict[str, Any]) -> None:
    write_json(node, "Figures", figures)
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
