"""Putting the moving scan and what lies on it under a result's transform, and taking them out again.

No voxel or point changes, and jobs go on reading these nodes where they lay.
"""

from collections.abc import Iterable

import slicer

from .placement import APPLIED, CARRIES, Placement, ancestry, applied_with
from .provenance import ROLE, folder_of, put_in_folder
from .results import ResultNodes
from .settings import refer

_PARENT_BEFORE, _COPY = "parentBefore", "copied_parents"


def applied_nodes(result: ResultNodes) -> list[slicer.vtkMRMLTransformableNode]:
    """The nodes that `put_under` has put under a result, and that still lie there."""
    nodes = slicer.util.getNodesByClass("vtkMRMLTransformableNode", result.transform.GetScene())
    return [
        node for node in nodes if applied_with(node) and result.transform in ancestry(node.GetParentTransformNode())
    ]


def put_under(result: ResultNodes, nodes: Iterable[slicer.vtkMRMLTransformableNode]) -> None:
    """Put nodes under a result, in place of any other result of the same moving scan. Their own parents still act."""
    moving = result.transform.GetNodeReference(CARRIES)
    for node in nodes:
        _take_out(node)
        own, parent = Placement.of(node, moving), result.transform
        before = node.GetParentTransformNode()
        if own.chain:  # a node has only one parent, and the user's may have other children
            parent = own.copy()
            parent.SetName(slicer.mrmlScene.GenerateUniqueName(f"Parents of {node.GetName()}, then the transform"))
            parent.SetAttribute(ROLE, _COPY)
            put_in_folder(slicer.mrmlScene.AddNode(parent), folder_of(result.transform))
            parent.SetAndObserveTransformNodeID(result.transform.GetID())
        is_under_a_result = any(each.GetNodeReference(CARRIES) is moving for each in ancestry(before))
        refer(node, _PARENT_BEFORE, next(iter(own.originals()), None) if is_under_a_result else before)
        node.SetNodeReferenceID(APPLIED, moving.GetID())
        node.SetAndObserveTransformNodeID(parent.GetID())


def take_off(result: ResultNodes) -> None:
    """Give the nodes that `put_under` has put under a result their earlier parents back."""
    for node in applied_nodes(result):
        _take_out(node)


def hand_over(old: ResultNodes, new: ResultNodes) -> None:
    """Show through `new` what was shown through `old`; or through neither, if `new` may not be used."""
    if new.is_usable:
        put_under(new, applied_nodes(old))
    else:
        take_off(old)


def _take_out(node: slicer.vtkMRMLTransformableNode) -> None:
    if applied_with(node):
        parent = node.GetParentTransformNode()
        node.SetAndObserveTransformNodeID(node.GetNodeReferenceID(f"LungDIR.{_PARENT_BEFORE}"))
        others = slicer.util.getNodesByClass("vtkMRMLTransformableNode")
        if parent.GetAttribute(ROLE) == _COPY and not any(each.GetParentTransformNode() is parent for each in others):
            slicer.mrmlScene.RemoveNode(parent)
    node.RemoveNodeReferenceIDs(APPLIED)
    refer(node, _PARENT_BEFORE, None)
