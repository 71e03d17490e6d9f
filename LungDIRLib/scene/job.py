"""One registration, from input nodes through the worker to result nodes. The panel and scripts both run this."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import slicer

from ..errors import InputError
from ..geometry import Transform
from ..progress import Progress
from ..worker.client import Worker, WorkerError
from ..worker.messages import Finished, Output, Request, Stage
from .display import LUNG_WINDOW_HU, show_as, show_as_jacobian
from .fingerprints import fingerprints
from .placement import CARRIES, Placement
from .reading import local_mask, local_volume, placed_mask, placed_scan, sampled_transform
from .results import ROLE, ResultNodes, put_in_folder
from .settings import OUTPUTS, Settings, write_json
from .steps import Steps
from .writing import transform_node, volume_node

_NAMES = {
    "transform": "Transform from {moving} to {fixed}",
    "inverse": "Transform from {fixed} to {moving}",
    "with_parents": "Parents of {moving}, then to {fixed}",
    "warped": "{moving} warped to {fixed}",
    "jacobian": "Jacobian, volume in {moving} over volume in {fixed}",
}
Nodes = dict[str, slicer.vtkMRMLNode]


def registration_steps(settings: Settings, worker: Worker, progress: Progress) -> Steps[ResultNodes]:
    """The scene is touched only in the last step, so an error or a cancel leaves it as it was."""
    _require_usable(settings)
    inputs = [settings.fixed, settings.moving, settings.fixed_mask, settings.moving_mask, settings.initial]
    record: dict[str, Any] = {"names": {side: scan.GetName() for side, scan, *_ in settings.sides()}}
    nodes: Nodes = {}
    _require_in_scene(inputs)
    with closing(_compute(settings, worker, progress, nodes, record)) as steps:
        for _ in steps:
            yield
            _require_in_scene(inputs)
    result = _add_to_scene(settings, nodes, record)
    progress("Done", 1)
    return result


def _require_usable(settings: Settings) -> None:
    for _, scan, *_rest in settings.sides():
        local_volume(scan)
    if settings.fixed is settings.moving:
        raise InputError(f"{settings.fixed.GetName()} is chosen as both the fixed and the moving volume.")
    if unknown := set(settings.outputs) - set(OUTPUTS):
        raise InputError(f"Unknown output {unknown.pop()!r}: use {', '.join(OUTPUTS)}.")


def _require_in_scene(nodes: list[slicer.vtkMRMLNode | None]) -> None:
    for node in filter(None, nodes):
        if not slicer.mrmlScene.IsNodePresent(node):
            raise InputError(f"{node.GetName()} is no longer in the scene, so the registration was stopped.")


def _compute(
    settings: Settings, worker: Worker, progress: Progress, nodes: Nodes, record: dict[str, Any]
) -> Steps[None]:
    """Fills `nodes` and `record`."""
    if worker.busy:
        raise WorkerError("Another registration is still running.")
    progress("Reading the inputs", 0)
    yield
    record["inputs"] = fingerprints(settings)  # first, so that any later edit makes the result stale
    if (parents := Placement.of(settings.moving, settings.moving)).chain:
        nodes["with_parents"] = parents.copy()
    yield
    worker.submit((yield from _request(settings)))
    try:
        progress("Starting", 0)
        while not isinstance(message := worker.receive(), Finished):
            if isinstance(message, Stage):
                progress(message.name, message.done)
            elif isinstance(message, Output):
                value = message.value
                nodes[message.role] = transform_node(value) if isinstance(value, Transform) else volume_node(value)
            yield
    finally:
        if worker.busy:
            worker.stop()
    record["landed"] = Placement([nodes["transform"]]).backward(record["inputs"]["fixed"]["points"]).round(3).tolist()
    record |= asdict(message.verdict)
    record |= {"device": message.device, "seconds": message.seconds, "warnings": message.warnings}
    yield


def _request(settings: Settings) -> Steps[Request]:
    fixed = yield from placed_scan(settings.fixed)
    moving = yield from placed_scan(settings.moving)
    options: dict[str, Any] = {"method": settings.method, "device": settings.device}
    for side, scan, mask, segments in settings.sides():
        if mask:
            yield
            options[f"{side}_mask"] = yield from placed_mask(local_mask(mask, segments), Placement.of(mask, scan))
    if settings.initial:
        start = Placement.initial(settings.initial, settings.moving)
        options["initial"] = yield from sampled_transform(start, fixed.grid, settings.initial.GetName())
    if settings.weights:
        options["weights"] = Path(settings.weights)
    return Request(fixed, moving, options, settings.outputs)


def _add_to_scene(settings: Settings, nodes: Nodes, record: dict[str, Any]) -> ResultNodes:
    scene, names = slicer.mrmlScene, record["names"]
    hierarchy, result = scene.GetSubjectHierarchyNode(), ResultNodes(nodes["transform"])
    before = set(scene.GetNodes())
    write_json(result.transform, "Record", record)
    result.transform.SetAttribute(ROLE, "transform")  # before node selectors see it
    title = ("" if result.verdict.passed else "FAILED ") + "LungDIR: {moving} to {fixed}".format(**names)
    folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), hierarchy.GenerateUniqueItemName(title))
    try:
        hierarchy.SetItemAttribute(folder, ROLE, "folder")
        put_in_folder(scene.AddNode(result.transform), folder)
        settings.store(result.transform)
        for role, name in _NAMES.items():
            if role in nodes:
                result.adopt(role, nodes[role], name.format(**names))
        _link_and_style(result, settings)
        result.refresh()
    except BaseException:
        for node in set(scene.GetNodes()) - before:
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.RemoveItem(item, False, False)
            scene.RemoveNode(node)
        hierarchy.RemoveItem(folder)
        raise
    return result


def _link_and_style(result: ResultNodes, settings: Settings) -> None:
    result.transform.SetNodeReferenceID(CARRIES, settings.moving.GetID())
    if result.inverse:
        result.inverse.SetNodeReferenceID(CARRIES, settings.fixed.GetID())
    if result.with_parents:
        result.with_parents.SetAndObserveTransformNodeID(result.transform.GetID())
    if result.warped:
        show_as(result.warped, LUNG_WINDOW_HU)
    if result.jacobian:
        show_as_jacobian(result.jacobian, settings.moving.GetName())
