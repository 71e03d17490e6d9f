"""Which results a node was made from, and its STALE mark once one of them has been replaced or corrected."""

from collections.abc import Iterable

import slicer

from ...core import InputError
from .settings import referred

STALE = "STALE "
_MADE_FROM, _CAUSE = "LungDIR.madeFrom", "LungDIR.Stale"


def link_to_results(node: slicer.vtkMRMLNode, sources: Iterable[object]) -> None:
    """Note that a node was made from `sources`: results, and nodes that may themselves have been made from some."""
    results = []
    for source in sources:
        if isinstance(source, slicer.vtkMRMLNode):
            results += referred(source, "madeFrom")
        elif transform := getattr(source, "transform", None):
            results.append(transform)
    for transform in dict.fromkeys(results):
        node.AddNodeReferenceID(_MADE_FROM, transform.GetID())


def made_from(transform: slicer.vtkMRMLTransformNode) -> list[slicer.vtkMRMLNode]:
    """All that was made from the result with this transform, directly or not."""
    return [node for node in transform.GetScene().GetNodes() if transform in referred(node, "madeFrom")]


def mark_stale(nodes: Iterable[slicer.vtkMRMLNode], cause: str) -> None:
    """Mark nodes as stale. `cause` says what became of their result, such as "replaced"."""
    for node in nodes:
        if node.GetAttribute(_CAUSE) != "replaced":  # which is for ever
            node.SetAttribute(_CAUSE, cause)
        node.SetName(STALE + node.GetName().removeprefix(STALE))


def unmark_stale(nodes: Iterable[slicer.vtkMRMLNode], cause: str) -> None:
    """Take off the marks that `mark_stale` gave for this cause."""
    for node in nodes:
        if node.GetAttribute(_CAUSE) == cause:
            node.RemoveAttribute(_CAUSE)
            node.SetName(node.GetName().removeprefix(STALE))


def require_current(node: object) -> None:
    """Refuse a node that is marked. The mark is in the name, so that work that was drawn in it can be kept."""
    if isinstance(node, slicer.vtkMRMLNode) and node.GetAttribute(_CAUSE) and node.GetName().startswith(STALE):
        raise InputError(
            f"{node.GetName()}: the registration that it was made from has been {node.GetAttribute(_CAUSE)}. Make it "
            "again. Or, if you have checked it and want to keep it, take STALE out of its name."
        )
