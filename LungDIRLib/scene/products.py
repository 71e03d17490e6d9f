"""Adding a job's nodes to the scene: all or none, in one folder, each with the record of how it was made."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import slicer
import vtk

from ..errors import InputError
from .display import LUNG_WINDOW_HU, show_as
from .fingerprints import content_mark
from .settings import read_json, refer, write_json

ROLE = "LungDIR.Role"


def member(anchor: str, role: str) -> Any:
    """A property for the node that `anchor` refers to."""
    return property(lambda nodes: getattr(nodes, anchor).GetNodeReference(f"LungDIR.{role}"))


@dataclass(frozen=True)
class Folder:
    item: int
    record: Mapping[str, str]

    def add(self, node: slicer.vtkMRMLNode, name: str, *, on: slicer.vtkMRMLScalarVolumeNode = None) -> Any:
        """`on` is the scan whose anatomy it describes."""
        node.SetName(slicer.mrmlScene.GenerateUniqueName(marked(name, self.record)))
        write_provenance(node, self.record, on)
        put_in_folder(slicer.mrmlScene.AddNode(node), self.item)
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


def derivation_of(ct: slicer.vtkMRMLNode) -> tuple[slicer.vtkMRMLNode, slicer.vtkMRMLNode, dict[str, str]] | None:
    """What `add_derived_ct` was given: `frame`, `values` and the record. None for any other CT."""
    if not (marks := read_json(ct, "Derived")):
        return None
    scans = {role: ct.GetNodeReference(f"LungDIR.{role}") for role in marks}
    if any(scan is None or content_mark(scan) != marks[role] for role, scan in scans.items()):
        raise InputError(f"{ct.GetName()} is stale: a scan that it was made from has been edited or deleted.")
    return scans["frame"], scans["values"], record_of(ct)


def marked(name: str, record: Mapping[str, str]) -> str:
    return f"FAILED {name}" if "override" in record and not name.startswith("FAILED") else name


def write_provenance(node: slicer.vtkMRMLNode, record: Mapping[str, str], on: slicer.vtkMRMLNode | None) -> None:
    scan = {"scan": content_mark(on), "scan_name": on.GetName()} if on else {}
    write_json(node, "Provenance", {"record": dict(record), **scan})


def record_of(node: object) -> dict[str, str]:
    """What the user confirmed or overrode to make it; empty for what LungDIR did not make."""
    return dict(_provenance(node).get("record", {}))


def override_of(node: object) -> dict[str, str]:
    """The part of its record that goes on to whatever is made from it."""
    return {key: text for key, text in record_of(node).items() if key == "override"}


def require_one_scan(*nodes: object) -> None:
    """As far as LungDIR made them."""
    made = {facts["scan"]: facts["scan_name"] for facts in map(_provenance, nodes) if "scan" in facts}
    if len(made) > 1:
        raise InputError(f"These lie on different scans: {' and '.join(made.values())}. Propagate one of them first.")


def known_scan(node: object, scans: Sequence[slicer.vtkMRMLScalarVolumeNode], chosen: int | None) -> int | None:
    """Which of `scans` LungDIR made the node for. For other data it is what the user has `chosen`."""
    made = _provenance(node)
    if "scan" not in made:
        return chosen
    marks = [{content_mark(scan), _provenance(scan).get("scan")} for scan in scans]  # a MIP shows its reference too
    fitting = [index for index, own in enumerate(marks) if made["scan"] in own]
    if not fitting or chosen not in (None, *fitting):
        names = " or ".join(scan.GetName() for scan in (scans if chosen is None else [scans[chosen]]))
        assert isinstance(node, slicer.vtkMRMLNode)
        raise InputError(
            f"{node.GetName()}: it was made for {made['scan_name']} as that was then, and not for {names}."
        )
    return fitting[0] if len(fitting) == 1 else chosen


def _provenance(node: object) -> dict[str, Any]:
    return read_json(node, "Provenance") if isinstance(node, slicer.vtkMRMLNode) else {}


@contextmanager
def all_or_nothing() -> Iterator[None]:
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
def new_folder(title: str, record: Mapping[str, str], *, failed: bool = False) -> Iterator[Folder]:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    with all_or_nothing():
        name = hierarchy.GenerateUniqueItemName(marked("FAILED " * failed + f"LungDIR: {title}", record))
        yield Folder(hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), name), record)


def folder_of(node: slicer.vtkMRMLNode) -> int:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return int(hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID())


def put_in_folder(node: slicer.vtkMRMLNode, folder: int) -> None:
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    if item := hierarchy.GetItemByDataNode(node):  # the application makes one for every new node
        hierarchy.SetItemParent(item, folder)
    else:
        hierarchy.CreateItem(folder, node)


def _items() -> set[int]:
    hierarchy, found = slicer.mrmlScene.GetSubjectHierarchyNode(), vtk.vtkIdList()
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), found, True)
    return set(map(found.GetId, range(found.GetNumberOfIds())))
