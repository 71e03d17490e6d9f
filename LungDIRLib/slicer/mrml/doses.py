"""Doses from nodes, and back into nodes that SlicerRT takes for doses."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from ...core import ImageReference, InputError, Volume
from ...io.dicom import is_dicom
from ...io.records import pack_dose, unpack_dose
from ...radiotherapy.dose.dose import COVERED, Dose
from ..steps import Steps
from ..worker.running import in_worker
from .convert import local_volume, placed_mask, volume_node
from .display import DOSE, show_on_scale
from .lineage import require_current
from .origins import item_attribute, node_reference, series_files
from .placement import Placement
from .provenance import Folder
from .registrations import require_sound
from .settings import read_json, refer, write_json

_IS_DOSE, _UNIT_NAME, _UNIT_VALUE = (f"DicomRtImport.Dose{name}" for name in ("Volume", "UnitName", "UnitValue"))
_STUDY = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMLevelStudy()


def is_dose(node: slicer.vtkMRMLNode) -> bool:
    """Whether LungDIR or SlicerRT has marked a volume as a dose."""
    return bool(node.GetAttribute(_IS_DOSE))


def local_dose(node: slicer.vtkMRMLScalarVolumeNode) -> Steps[Dose]:
    """Read a dose, with all that LungDIR, the RTDOSE that SlicerRT loaded, or else its study says of it."""
    volume = local_volume(node)
    require_current(node)
    if facts := read_json(node, "Dose"):
        return _kept_dose(node, volume, facts)
    stored = Path((node.GetStorageNode() and node.GetStorageNode().GetFileName()) or "")
    if stored.is_file() and is_dicom(stored):  # by ITK, which may miss the scaling and the planes' places
        raise InputError(f"{volume.name}: Slicer read it from DICOM as a plain image. Load an RTDOSE with LungDIR.")
    if (files := series_files(node)) and (
        filed := (yield from in_worker("slicer.worker.tasks.dose_as_filed", volume=volume, files=files))
    ):
        return filed
    units = (item_attribute(node, _UNIT_NAME, _STUDY) or "GY").upper()
    return replace(
        Dose.of(volume), units=units, image_reference=ImageReference(volume.name, node_reference(node).patient_id)
    )


def placed_dose(dose: Dose, placement: Placement) -> Steps[Dose]:
    """Move a dose, its coverage and its findings to where it is shown."""
    yield from require_sound(placement, dose.name)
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
    """Add a dose and its coverage. The folder becomes a study, since SlicerRT keeps the units there."""
    hierarchy, node = slicer.mrmlScene.GetSubjectHierarchyNode(), volume_node(dose.volume)
    hierarchy.SetItemLevel(folder.item, _STUDY)
    hierarchy.SetItemAttribute(folder.item, _UNIT_NAME, dose.units)
    hierarchy.SetItemAttribute(folder.item, _UNIT_VALUE, f"{dose.scaling or 1:.9g}")
    node.SetAttribute(_IS_DOSE, "1")
    facts = {"dicom": dose.volume.dicom, "has_coverage": dose.coverage is not None}
    write_json(node, "Dose", pack_dose(dose) | facts | {"affine": dose.grid.affine.tolist(), "shape": dose.grid.shape})
    folder.add(node, name, on=on)
    node.SetDescription("; ".join([dose.unit_label, *dose.remarks]))
    show_on_scale(node, DOSE, f"Dose\n{dose.unit_label}", times=float(np.ceil(dose.volume.array.max())) or 1)
    if dose.coverage is not None:
        coverage = folder.add(volume_node(dose.coverage_mask(), of_labels=True), f"{name}, coverage", on=on)
        coverage.SetDescription("0: unknown. 1: only some doses reach. 2: a scan did not see it. 3: known.")
        coverage.CreateDefaultDisplayNodes()
        refer(node, "coverage", coverage)
    return node


def coverage_of(dose: slicer.vtkMRMLScalarVolumeNode) -> slicer.vtkMRMLLabelMapVolumeNode | None:
    """The coverage mask of a dose that LungDIR made."""
    return dose.GetNodeReference("LungDIR.coverage")


def _kept_dose(node: slicer.vtkMRMLScalarVolumeNode, volume: Volume, facts: dict[str, Any]) -> Dose:
    mask = coverage_of(node) and local_volume(coverage_of(node))
    if facts["has_coverage"] and not (mask and mask.grid.same_as(volume.grid)):
        raise InputError(
            f"{volume.name}: its coverage mask is gone or lies elsewhere, so unknown dose would count as 0 Gy. "
            "Make the dose again."
        )
    dose = unpack_dose(facts, volume, mask)
    if not dose.findings or tuple(facts["shape"]) != volume.grid.shape:
        return dose
    moved = volume.grid.affine @ np.linalg.inv(facts["affine"])  # hardening a linear transform moves the voxels
    return replace(dose, findings=tuple(each.moved_by(moved) for each in dose.findings))
