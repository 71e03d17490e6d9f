"""Doses from nodes, and back into nodes that SlicerRT takes for doses."""

import json
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import slicer

from ..errors import InputError
from ..geometry import Volume
from ..identity import Citation
from ..io.findings import pack_findings, unpack_findings
from ..radiotherapy.dose import COVERED, Dose
from .display import DOSE, show_on_scale
from .origins import item_attribute, node_citation, series_files
from .placement import Placement
from .products import Folder
from .reading import local_volume, placed_mask
from .results import require_sound
from .running import in_worker
from .settings import read_json, refer, write_json
from .steps import Steps
from .writing import volume_node

_IS_DOSE, _UNIT_NAME, _UNIT_VALUE = (f"DicomRtImport.Dose{name}" for name in ("Volume", "UnitName", "UnitValue"))
_STUDY = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMLevelStudy()
_FACTS = [field.name for field in fields(Dose) if field.name not in ("volume", "coverage", "citation", "findings")]


def local_dose(node: slicer.vtkMRMLScalarVolumeNode) -> Steps[Dose]:
    """With all that LungDIR, the RTDOSE that SlicerRT loaded, or else its study, says of it."""
    volume = local_volume(node)
    if facts := read_json(node, "Dose"):
        return _kept_dose(node, volume, facts)
    if (files := series_files(node)) and (filed := (yield from in_worker("dose.as_filed", volume=volume, files=files))):
        return filed
    units = (item_attribute(node, _UNIT_NAME, _STUDY) or "GY").upper()
    return replace(Dose.of(volume), units=units, citation=Citation(volume.name, node_citation(node).patient_id))


def placed_dose(dose: Dose, placement: Placement) -> Steps[Dose]:
    require_sound(placement, dose.name)
    volume = yield from placed_mask(dose.volume, placement)
    if (matrix := placement.matrix) is not None:
        return replace(dose, volume=volume, findings=tuple(each.moved_by(matrix) for each in dose.findings))
    findings = tuple(each.moved(placement.forward, placement.backward, np.eye(4)) for each in dose.findings)
    levels, coverage = dose.coverage_mask(), np.zeros(volume.grid.shape, np.uint8, order="F")
    for level in range(COVERED):  # a voxel is known no better than the worst that it is mixed from
        known = yield from placed_mask(replace(levels, array=(levels.array > level) * np.uint8(255)), placement)
        coverage += known.array == 255
    return replace(
        dose, volume=replace(volume, array=volume.array * (coverage > 0)), coverage=coverage, findings=findings
    )


def add_dose(folder: Folder, dose: Dose, name: str, on: slicer.vtkMRMLNode | None) -> slicer.vtkMRMLScalarVolumeNode:
    """The folder becomes a study, since SlicerRT keeps the units there."""
    hierarchy, node = slicer.mrmlScene.GetSubjectHierarchyNode(), volume_node(dose.volume)
    hierarchy.SetItemLevel(folder.item, _STUDY)
    hierarchy.SetItemAttribute(folder.item, _UNIT_NAME, dose.units)
    hierarchy.SetItemAttribute(folder.item, _UNIT_VALUE, f"{dose.scaling or 1:.9g}")
    node.SetAttribute(_IS_DOSE, "1")
    facts = {name: getattr(dose, name) for name in _FACTS} | {"citation": asdict(dose.citation)}
    facts |= {"dicom": dose.volume.dicom, "has_coverage": dose.coverage is not None}
    facts |= {"findings": pack_findings(dose.findings), "affine": dose.grid.affine.tolist(), "shape": dose.grid.shape}
    write_json(node, "Dose", json.loads(json.dumps(facts, default=sorted)))
    folder.add(node, name, on=on)
    node.SetDescription("; ".join([dose.unit_label, *dose.notes]))
    show_on_scale(node, DOSE, f"Dose\n{dose.unit_label}", times=float(np.ceil(dose.volume.array.max())) or 1)
    if dose.coverage is not None:
        coverage = folder.add(volume_node(dose.coverage_mask(), of_labels=True), f"{name}, coverage")
        coverage.SetDescription("0: unknown. 1: only some doses reach. 2: a scan did not see it. 3: known.")
        coverage.CreateDefaultDisplayNodes()
        refer(node, "coverage", coverage)
    return node


def coverage_of(dose: slicer.vtkMRMLScalarVolumeNode) -> slicer.vtkMRMLLabelMapVolumeNode | None:
    return dose.GetNodeReference("LungDIR.coverage")


def _kept_dose(node: slicer.vtkMRMLScalarVolumeNode, volume: Volume, facts: dict[str, Any]) -> Dose:
    mask = coverage_of(node) and local_volume(coverage_of(node))
    if facts["has_coverage"] and not (mask and mask.grid.same_as(volume.grid)):
        raise InputError(
            f"{volume.name}: its coverage mask is gone or lies elsewhere, so unknown dose would count as 0 Gy. "
            "Make the dose again."
        )
    cited = facts["citation"]
    references = (frozenset(cited[key]) for key in ("series", "instances"))
    known = {name: facts[name] for name in _FACTS if name in facts}
    known |= {"parts": frozenset(map(tuple, facts["parts"])), "origins": frozenset(facts["origins"])}
    known |= {"notes": tuple(facts["notes"]), "coverage": mask.array.astype(np.uint8) if mask else None}
    findings = unpack_findings(facts.get("findings"), volume.name)
    if findings and tuple(facts["shape"]) == volume.grid.shape:  # hardening a linear transform moves the voxels
        findings = tuple(each.moved_by(volume.grid.affine @ np.linalg.inv(facts["affine"])) for each in findings)
    known["findings"] = findings
    volume = replace(volume, array=np.asarray(volume.array, np.float32), dicom=facts["dicom"])
    return Dose(volume, Citation(volume.name, cited["patient_id"], cited["frame"], *references), **known)
