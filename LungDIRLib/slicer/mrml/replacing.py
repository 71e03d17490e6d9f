"""Replacing a result by a new one: its nodes are freed, and nothing that the user has made is lost."""

import re

import slicer

from .applying import applied_nodes, hand_over
from .fingerprints import content_mark
from .lineage import STALE, made_from, mark_stale
from .placement import CARRIES
from .provenance import ROLE, folder_of
from .results import AS_MADE, ResultNodes
from .settings import read_json, refer, write_json

_ONLY_CHOOSE = (
    "vtkMRMLSliceCompositeNode",
    "vtkMRMLSelectionNode",
    "vtkMRMLScriptedModuleNode",
    "vtkMRMLTableViewNode",
)
"""These refer to whatever is on show, and hold none of the user's work."""


def last_result(fixed: slicer.vtkMRMLNode, moving: slicer.vtkMRMLNode) -> ResultNodes | None:
    """The newest result of two scans."""
    results = reversed(ResultNodes.all_in(slicer.mrmlScene))
    return next((each for each in results if list(each.scans.values()) == [fixed, moving]), None)


def replace_result(old: ResultNodes, new: ResultNodes) -> None:
    """Remove `old`, and mark what was made from it. If it must stay, a warning of the new result says why."""
    if reason := _why_it_stays(old, new):
        warnings = [*new.record["warnings"], f"The last result was kept, since {reason}."]
        write_json(new.transform, "Record", new.record | {"warnings": warnings})
        return
    scene, (hierarchy, folder) = slicer.mrmlScene, old.folder()
    hand_over(old, new)
    if new.settings.initial in old.nodes:
        refer(new.transform, "initial", None)
    members = old.nodes
    kept = [node for node in members[1:] if _is_the_users(node, old)]
    mark_stale([*made_from(old.transform), *kept], "replaced")
    for node in members:
        if node in kept:
            node.RemoveAttribute(ROLE)
            node.RemoveNodeReferenceIDs(CARRIES)
        else:
            _remove(node)
    if folder:
        title = hierarchy.GetItemName(folder).removeprefix(STALE)
        hierarchy.RemoveItem(folder, False, False)  # what is left in it moves up
        if hierarchy.GetItemName(own := new.folder()[1]).startswith(title):
            hierarchy.SetItemName(own, title)
    for node in new.nodes:  # their names were numbered, since the old ones were still there
        if not scene.GetFirstNodeByName(plain := read_json(node, AS_MADE)["name"]):
            node.SetName(plain)


def _why_it_stays(old: ResultNodes, new: ResultNodes) -> str:
    if old.reviews:
        return "it has been reviewed"
    if old.later or old.record.get("correction"):
        return "it has been corrected by hand"
    if old.is_usable and not new.verdict.passed:
        return "it passed its checks and this one did not"
    if old.is_edited:
        return "its transform has been edited"
    shown = applied_nodes(old)
    for node in filter(None, (old.transform, old.with_parents)):
        if _was_changed(node, old):
            return "its transform has been renamed or moved out of its folder"
        under = [each for each in _users_of(node, old) if getattr(each, "GetParentTransformNode", list)() is node]
        if others := [each for each in under if each not in shown and not each.GetAttribute(ROLE)]:
            return f"{others[0].GetName()} lies under its transform"
    return ""


def _is_the_users(node: slicer.vtkMRMLNode, result: ResultNodes) -> bool:
    return _was_changed(node, result) or bool(_users_of(node, result))


def _was_changed(node: slicer.vtkMRMLNode, result: ResultNodes) -> bool:
    """Whether it was renamed, moved out of its folder or edited."""
    made, name = read_json(node, AS_MADE), node.GetName().removeprefix(STALE)
    if "name" in made and not re.fullmatch(rf"{re.escape(made['name'])}(_\d+)?", name):
        return True
    return folder_of(node) != result.folder()[1] or ("voxels" in made and made["voxels"] != content_mark(node))


def _users_of(node: slicer.vtkMRMLNode, result: ResultNodes) -> list[slicer.vtkMRMLNode]:
    """The nodes outside the result that refer to it: those under a transform, or drawn over a volume."""
    own, users = result.nodes, []
    for other in node.GetScene().GetNodes():
        other.GetNodeReferenceRoles(roles := list[str]())
        numbered = ((role, n) for role in roles for n in range(other.GetNumberOfNodeReferences(role)))
        if any(other.GetNthNodeReferenceID(*each) == node.GetID() for each in numbered):
            only_shows = other.GetAttribute("LungDIR.Scratch") or any(map(other.IsA, _ONLY_CHOOSE))
            users += [other] * (other not in own and not only_shows)
    return users


def _remove(node: slicer.vtkMRMLNode) -> None:
    """With its display and storage nodes, which would hold on to its voxels."""
    scene, hierarchy = node.GetScene(), node.GetScene().GetSubjectHierarchyNode()
    helpers = [node.GetStorageNode()]
    if node.IsA("vtkMRMLDisplayableNode"):
        helpers += map(node.GetNthDisplayNode, reversed(range(node.GetNumberOfDisplayNodes())))
    if item := hierarchy.GetItemByDataNode(node):
        hierarchy.RemoveItem(item, False, False)
    for each in (node, *helpers):  # the volume first, or the views give it another display node
        if each and scene.IsNodePresent(each):
            scene.RemoveNode(each)
