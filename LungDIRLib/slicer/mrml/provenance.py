"""Adding a job's nodes to the scene: all or none, in one folder, each with its provenance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import slicer
import vtk

from ...core import InputError, Provenance
from .display import LUNG_WINDOW_HU, show_as
from .fingerprints import content_mark
from .lineage import link_to_results
from .origins import study_of
from .placement import APPLIED, ancestry, applied_with, carries
from .settings import read_json, refer, write_json

ROLE = "LungDIR.Role"


def member(anchor: str, role: str) -> Any:
    """A property for the node that `anchor` refers to."""
    return property(lambda nodes: getattr(nodes, anchor).GetNodeReference(f"LungDIR.{role}"))


@dataclass(frozen=True)
class Folder:
    """A folder of the Data module, and the provenance of what is put in it."""

    item: int
    provenance: Provenance
    sources: Sequence[object] = ()
    """The results and nodes that its content is made from."""

    def add(self, node: slicer.vtkMRMLNode, name: str, *, on: slicer.vtkMRMLScalarVolumeNode = None) -> Any:
        """Name a node and add it to the scene. `on` is the scan whose anatomy it describes."""
        node.SetName(slicer.mrmlScene.GenerateUniqueName(self.provenance.marked(name)))
        write_provenance(node, self.provenance, on)
        put_in_folder(slicer.mrmlScene.AddNode(node), self.item)
        link_to_results(node, self.sources)
        if on and applied_with(on):  # or it would be shown apart from its scan
            node.SetNodeReferenceID(APPLIED, on.GetID())
            node.SetAndObserveTransformNodeID(
                next(each for each in ancestry(on.GetParentTransformNode()) if carries(each, on)).GetID()
            )
        return node


def add_derived_ct(
    folder: Folder,
    node: slicer.vtkMRMLScalarVolumeNode,
    name: str,
    *,
    frame: slicer.vtkMRMLScalarVolumeNode,
    values: slicer.vtkMRMLScalarVolumeNode,
    on: slicer.vtkMRMLScalarVolumeNode = None,
) -> slicer.vtkMRMLScalarVolumeNode:
    """A CT in the frame of reference of one scan, with the values of another, or of the same."""
    show_as(folder.add(node, name, on=on), LUNG_WINDOW_HU)
    refer(node, "frame", frame)
    refer(node, "values", values)
    write_json(node, "Derived", {"frame": content_mark(frame), "values": content_mark(values)})
    return node


def derivation_of(ct: slicer.vtkMRMLNode) -> tuple[slicer.vtkMRMLNode, slicer.vtkMRMLNode, Provenance] | None:
    """What `add_derived_ct` was given: `frame`, `values` and the provenance. None for any other CT."""
    if not (marks := read_json(ct, "Derived")):
        return None
    scans = {role: ct.GetNodeReference(f"LungDIR.{role}") for role in marks}
    if any(scan is None or content_mark(scan) != marks[role] for role, scan in scans.items()):
        raise InputError(f"{ct.GetName()} is stale: a scan that it was made from has been edited or deleted.")
    return scans["frame"], scans["values"], provenance_of(ct)


def write_provenance(node: slicer.vtkMRMLNode, made: Provenance, on: slicer.vtkMRMLNode | None) -> None:
    """Store how a node was made, and which scan it lies on."""
    scan = {"scan": content_mark(on), "scan_name": on.GetName()} if on else {}
    write_json(node, "Provenance", {"record": made.record(), **scan})


def provenance_of(node: object) -> Provenance:
    """Read how a node was made. It is empty for what LungDIR did not make."""
    return Provenance.from_record(_provenance(node).get("record", {}))


def require_one_scan(*nodes: object) -> None:
    """Refuse nodes that LungDIR made for different scans, or of which only some are shown through a result."""
    shown = {node: applied_with(node) if isinstance(node, slicer.vtkMRMLNode) else None for node in nodes if node}
    if len(set(shown.values())) > 1:
        node: Any = next(filter(shown.get, shown))
        raise InputError(
            f"{node.GetName()}: it lies on {shown[node].GetName()}, and is only shown through a registration, "  # type: ignore[union-attr]
            "while the other data is not. Warp or propagate it, or take the transform off."
        )
    made = {facts["scan"]: facts["scan_name"] for facts in map(_provenance, nodes) if "scan" in facts}
    if len(made) > 1:
        raise InputError(f"These lie on different scans: {' and '.join(made.values())}. Propagate one of them first.")


def known_scan(node: object, scans: Sequence[slicer.vtkMRMLScalarVolumeNode], chosen: int | None) -> int | None:
    """Which of `scans` LungDIR made the node for. For other data it is what the user has `chosen`."""
    if (fitting := made_for(node, scans)) is None:
        return chosen
    if not fitting or chosen not in (None, *fitting):
        names = " or ".join(scan.GetName() for scan in (scans if chosen is None else [scans[chosen]]))
        assert isinstance(node, slicer.vtkMRMLNode)
        if scan := applied_with(node):
            raise InputError(f"{node.GetName()}: it lies on {scan.GetName()}, and is only shown on {names}.")
        made = _provenance(node)["scan_name"]
        raise InputError(f"{node.GetName()}: it was made for {made} as that was then, and not for {names}.")
    return fitting[0] if len(fitting) == 1 else chosen


def made_for(node: object, scans: Sequence[slicer.vtkMRMLScalarVolumeNode]) -> list[int] | None:
    """Which of `scans` a node fits, if LungDIR made it for a scan or has applied a result to it; otherwise None."""
    shown = applied_with(node) if isinstance(node, slicer.vtkMRMLNode) else None
    if (mark := _provenance(node).get("scan", shown and content_mark(shown))) is None:
        return None
    marks = [{content_mark(scan), _provenance(scan).get("scan")} for scan in scans]  # a MIP shows its reference too
    return [index for index, own in enumerate(marks) if mark in own]


def _provenance(node: object) -> dict[str, Any]:
    return read_json(node, "Provenance") if isinstance(node, slicer.vtkMRMLNode) else {}


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Remove whatever was added to the scene within, if that fails."""
    scene, hierarchy = slicer.mrmlScene, slicer.mrmlScene.GetSubjectHierarchyNode()
    nodes, items = set(scene.GetNodes()), _items()
    try:
        yield
    except BaseException:
        added = [node for node in scene.GetNodes() if node not in nodes]
        for item in sorted(_items() - items, reverse=True):
            hierarchy.RemoveItem(item, False, False)
        for node in sorted(added, key=lambda node: not node.IsA("vtkMRMLSequenceBrowserNode")):  # it would make more
            if scene.IsNodePresent(node):
                scene.RemoveNode(node)
        raise


@contextmanager
def new_folder(
    title: str,
    made: Provenance,
    *,
    beside: slicer.vtkMRMLNode = None,
    sources: Sequence[object] = (),
    failed: bool = False,
) -> Iterator[Folder]:
    """Add a folder, in the study of `beside` if that has one. If filling it fails, the scene is left as it was.

    `failed` is a new result's own verdict.
    """
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    with all_or_nothing():
        name = hierarchy.GenerateUniqueItemName(made.marked("FAILED " * failed + f"LungDIR: {title}"))
        yield Folder(hierarchy.CreateFolderItem(study_of(beside) or hierarchy.GetSceneItemID(), name), made, sources)


def folder_of(node: slicer.vtkMRMLNode) -> int:
    """The item in the Data module that holds a node."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return int(hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID())


def put_in_folder(node: slicer.vtkMRMLNode, folder: int) -> None:
    """Move a node into a folder of the Data module."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    if item := hierarchy.GetItemByDataNode(node):  # the application makes one for every new node
        hierarchy.SetItemParent(item, folder)
    else:
        hierarchy.CreateItem(folder, node)


def _items() -> set[int]:
    hierarchy, found = slicer.mrmlScene.GetSubjectHierarchyNode(), vtk.vtkIdList()
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), found, True)
    return set(map(found.GetId, range(found.GetNumberOfIds())))
