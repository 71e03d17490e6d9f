"""What is known of the DICOM that a node came from."""

from dataclasses import replace
from os.path import commonpath
from pathlib import Path
from typing import Any

import slicer

from ...core import Header, ImageReference, Volume
from ...io.dicom import CHOICE, attributes
from .settings import read_json, write_json

_NAMES = slicer.vtkMRMLSubjectHierarchyConstants
_INSTANCES = "DICOM.instanceUIDs"
_REFERENCED_SERIES = "DicomRtImport.RoiReferencedSeriesUid"  # SlicerRT's
_KEPT = [keyword for keyword in attributes.KEPT if keyword != "StudyInstanceUID"]
"""Without its study, a scan does not pass for its series in an export until it has been compared with the files."""


def with_origin(volume: Volume, node: slicer.vtkMRMLScalarVolumeNode) -> Volume:
    """Add the header and the folder of a volume's series, whether Slicer loaded it or LungDIR did."""
    if stored := read_json(node, "Origin"):
        return replace(volume, **stored)
    if not (uids := (node.GetAttribute(_INSTANCES) or "").split()):
        return volume
    files = list(map(_file_of, uids))
    header = _header(files[0]) or {"PatientID": _patient_id(node)}
    folder = commonpath([Path(file).parent for file in files]) if all(files) else ""
    return replace(volume, dicom=header | {"SOPInstanceUIDs": uids}, path=folder)


def has_origin(node: slicer.vtkMRMLNode) -> bool:
    """Whether a node came from DICOM."""
    return bool(node.GetAttribute("LungDIR.Origin") or node.GetAttribute(_INSTANCES))


def keep_origin(node: slicer.vtkMRMLScalarVolumeNode, volume: Volume) -> None:
    """Store on a node which DICOM series its voxels came from."""
    if volume.dicom:
        header: Header = {key: value for key, value in volume.dicom.items() if key in (*_KEPT, "SOPInstanceUIDs")}
        write_json(node, "Origin", {"dicom": header, "path": volume.path.partition(CHOICE)[0]})


def node_reference(node: slicer.vtkMRMLNode) -> ImageReference:
    """The references of contours that were imported from DICOM. A reference geometry is none: phases share it."""
    instances = item_attribute(node, _NAMES.GetDICOMReferencedInstanceUIDsAttributeName()).split()
    series = frozenset(item_attribute(node, _REFERENCED_SERIES).split())
    header = _header(_file_of(instances[0])) if instances else {}
    patient_id = header.get("PatientID") or _patient_id(node)
    return ImageReference(
        node.GetName(), patient_id, header.get("FrameOfReferenceUID", ""), series, frozenset(instances)
    )


def item_attribute(node: slicer.vtkMRMLNode, name: str, level: str | None = None) -> str:
    """Read an attribute of the node's item in the Data module, or of the study or patient above it."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node) if slicer.mrmlScene.IsNodePresent(node) else 0
    item = item and level and hierarchy.GetItemAncestorAtLevel(item, level) if level else item
    return str(hierarchy.GetItemAttribute(item, name)) if item else ""


def series_uid(node: slicer.vtkMRMLNode) -> str:
    """The UID of the series that a node was imported from, or nothing."""
    return _uid_of(slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByDataNode(node))


def series_files(node: slicer.vtkMRMLNode) -> list[str]:
    """List the files of the series that SlicerRT loaded a node from."""
    uid = series_uid(node)
    return list(database().filesForSeries(uid)) if uid and database() else []


def points_imported_with(node: slicer.vtkMRMLNode) -> list[slicer.vtkMRMLMarkupsNode]:
    """The ROIs of one point in a segmentation's RTSTRUCT. SlicerRT makes each a point list, in the series' folder."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if not (node.IsA("vtkMRMLSegmentationNode") and (uid := series_uid(node))):
        return []
    items = {
        each: hierarchy.GetItemByDataNode(each) for each in slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
    }
    return [each for each, item in items.items() if item and _uid_of(hierarchy.GetItemParent(item)) == uid]


def study_of(node: slicer.vtkMRMLNode | None) -> int:
    """The item of the study that a node is in, or 0. LungDIR's folders of doses only pose as studies."""
    hierarchy, study = slicer.mrmlScene.GetSubjectHierarchyNode(), 0
    item = node and hierarchy.GetItemByDataNode(node)
    while item and (item := hierarchy.GetItemAncestorAtLevel(item, _NAMES.GetDICOMLevelStudy())):
        study = study if hierarchy.GetItemName(item).partition(": ")[0].endswith("LungDIR") else item
    return int(study)


def _uid_of(item: int) -> str:
    return str(slicer.mrmlScene.GetSubjectHierarchyNode().GetItemUID(item, _NAMES.GetDICOMUIDName())) if item else ""


def database() -> Any:
    """Slicer's DICOM database, if it has an open one."""
    found = getattr(slicer, "dicomDatabase", None)
    return found if found and found.isOpen else None


def _patient_id(node: slicer.vtkMRMLNode) -> str:
    return item_attribute(node, _NAMES.GetDICOMPatientIDAttributeName(), _NAMES.GetDICOMLevelPatient())


def _file_of(instance_uid: str) -> str:
    return str(database().fileForInstance(instance_uid)) if database() else ""


def _header(file: str) -> dict[str, Any]:
    if not Path(file).is_file():
        return {}
    from ...io.dicom.files import read_header, text

    header = read_header(Path(file), _KEPT)
    return {keyword: text(header, keyword) for keyword in _KEPT}
