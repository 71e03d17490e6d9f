"""Applying a result's transform to the moving scan and what lies on it."""

from collections.abc import Sequence

import slicer

from ...core import ImageInfo, ImageReference, InputError, Overrides, Progress
from ...radiotherapy import SIDES, SpatialRegistration
from ..mrml.applying import put_under
from ..mrml.doses import is_dose, local_dose
from ..mrml.origins import node_reference, points_imported_with
from ..mrml.provenance import made_for
from ..mrml.registrations import open_registration, said_side
from ..mrml.results import ResultNodes
from ..steps import Steps
from ..worker.running import job

_DATA = ("vtkMRMLSegmentationNode", "vtkMRMLVolumeNode", "vtkMRMLMarkupsNode", "vtkMRMLModelNode")


@job
def apply(
    result: ResultNodes, more: Sequence[slicer.vtkMRMLNode] = (), *, overrides: Overrides, progress: Progress
) -> Steps[list[slicer.vtkMRMLNode]]:
    """Put the moving scan, what is known to lie on it, and `more` under the transform. Give all of those."""
    registration, settings = (yield from open_registration(result)), result.settings
    registration.authorize(overrides)
    never = [settings.fixed, settings.fixed_landmarks, settings.fixed_mask, *result.nodes]
    for node in more:
        if not any(map(node.IsA, _DATA)) or node in never:
            raise InputError(f"{node.GetName()}: it is no data that lies on {settings.moving.GetName()}.")
        said_side(result, node, "moving")
        reference = yield from _reference_of(node)
        registration.for_data(reference, "moving").authorize(overrides, reference)
    nodes = [settings.moving, settings.moving_landmarks, settings.moving_mask, *more]
    for node in (node for kind in _DATA for node in slicer.util.getNodesByClass(kind)):
        yield
        if node not in never and not node.GetHideFromEditors() and (yield from _on_moving(node, result, registration)):
            nodes.append(node)
    for node in list(filter(None, nodes)):
        nodes += [node.GetNodeReference(f"LungDIR.{role}") for role in ("points", "coverage")]
        nodes += points_imported_with(node)
    result.require_fresh()
    nodes = [node for node in dict.fromkeys(nodes) if node not in never and node and node.GetScene()]
    put_under(result, nodes)
    return nodes


def _reference_of(node: slicer.vtkMRMLNode) -> Steps[ImageReference]:
    return (yield from local_dose(node)).image_reference if is_dose(node) else node_reference(node)


def _on_moving(node: slicer.vtkMRMLNode, result: ResultNodes, registration: SpatialRegistration) -> Steps[bool]:
    """By LungDIR's own record; or else by DICOM references; or else by the volume that it was drawn over."""
    moving = result.settings.moving
    if (made := made_for(node, list(result.scans.values()))) is not None:
        return made == [SIDES.index("moving")]
    try:
        reference = yield from _reference_of(node)
    except InputError:
        return False
    if reference.series or reference.instances or reference.frame:
        return _cited(reference, registration.scans) == [SIDES.index("moving")]
    if node.IsA("vtkMRMLSegmentationNode"):
        return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is moving
    if node.IsA("vtkMRMLMarkupsNode"):
        points = range(node.GetNumberOfControlPoints())
        return {node.GetNthControlPointAssociatedNodeID(number) for number in points} == {moving.GetID()}
    return False


def _cited(reference: ImageReference, scans: Sequence[ImageInfo]) -> list[int]:
    """A dose often names only its frame of reference."""
    if reference.series or reference.instances:
        return reference.named_among(scans)
    return [index for index, scan in enumerate(scans) if scan.dicom.get("FrameOfReferenceUID") == reference.frame]
