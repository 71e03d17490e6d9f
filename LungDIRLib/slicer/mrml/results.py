"""A registration's nodes in the scene. All that is known of it hangs on its transform node, and is saved with that."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
import slicer

from ...core import Array, InputError, Volume
from ...core.approval import Approval, current_approval, pack_approvals, unpack_approvals
from ...core.inputs import stored_with_offset
from ...core.methods import EDITED
from ...io.guides import unpack_guides
from ...io.records import pack_findings, unpack_findings
from ...quality.findings import Finding
from ...quality.landmarks import LandmarkErrors, LandmarkPairs, mapped_errors, pair_landmarks, statistics
from ...quality.verdict import Check, Verdict
from ...registration.guidance.guides import Guides, guides_text
from ..steps import Steps
from . import RAS_TO_LPS
from .convert import (
    fill_table,
    keep_linear,
    landmarks_from_node,
    local_volume,
    own_transform,
    placed_scan,
    transform_parts,
)
from .fingerprints import difference, fingerprints
from .lineage import STALE
from .placement import CARRIES, Placement, ancestry, applied_with, carries
from .places import set_row_places
from .provenance import ROLE, member, put_in_folder
from .settings import Settings, read_json, refer, referred, write_json

_MEMBERS = ("inverse", "with_parents", "warped", "jacobian", "error", "spread", "tre_table", "tre_summary")
_parsed = lru_cache(64)(json.loads)  # the panel asks for a record many times at each change
_approvals: dict[tuple[object, ...], Approval | None] = {}
AS_MADE = "AsMade"
"""The record that tells whether the user has renamed or edited one of a result's nodes."""


@dataclass(frozen=True)
class ResultNodes:
    """Nodes that were not asked for, or have been deleted, are None."""

    transform: slicer.vtkMRMLTransformNode
    """Takes whatever lies where the moving scan lay on to the fixed scan."""
    inverse = member("transform", "inverse")
    with_parents = member("transform", "with_parents")
    """For a moving scan that had parent transforms: those, and then `transform`. Put the scan under this one."""
    warped = member("transform", "warped")
    jacobian = member("transform", "jacobian")
    error = member("transform", "error")
    """The expected error in millimetres."""
    spread = member("transform", "spread")
    """Of "gdl-fire" alone: how far its answers scatter under dropout, in millimetres. It is not an error."""
    tre_table = member("transform", "tre_table")
    tre_summary = member("transform", "tre_summary")

    @classmethod
    def all_in(cls, scene: slicer.vtkMRMLScene) -> list["ResultNodes"]:
        """Find every result, without users' clones of a transform, which come with its record."""
        found: dict[tuple[str, str], ResultNodes] = {}
        for node in slicer.util.getNodesByClass("vtkMRMLTransformNode", scene):
            if node.GetAttribute(ROLE) == "transform":
                found.setdefault((node.GetAttribute("LungDIR.Record"), node.GetNodeReferenceID(CARRIES)), cls(node))
        return list(found.values())

    @property
    def nodes(self) -> list[slicer.vtkMRMLNode]:
        """All its nodes that are in the scene."""
        return [self.transform, *filter(None, (getattr(self, role) for role in _MEMBERS))]

    @property
    def inputs(self) -> list[slicer.vtkMRMLNode | None]:
        """The nodes that a job on it needs."""
        return [self.transform, *self.scans.values()]

    @property
    def scans(self) -> dict[str, slicer.vtkMRMLScalarVolumeNode]:
        """The scans that were registered, by side."""
        return {side: scan for side, scan, *_ in self.settings.sides()}

    def read_scan(self, side: str) -> Steps[Volume]:
        """Read the "fixed" or the "moving" scan as it was registered: where it lies, and in Hounsfield units."""
        return placed_scan(self.scans[side], hu_offset=self.settings.hu_offset(side))

    @property
    def settings(self) -> Settings:
        """What it was asked for."""
        return Settings.load(self.transform)

    @property
    def record(self) -> dict[str, Any]:
        """What was stored with it. Its lists are shared between calls, and must not be changed."""
        return read_json(self.transform, "Record", _parsed)

    @property
    def method(self) -> str:
        """How it was made: as asked, or "imported" or "edited" for a transform that was only checked."""
        return str(self.record.get("made_by", self.settings.method))

    @property
    def key(self) -> str:
        """Tells it from every other result. One that was saved without a key goes by its record."""
        return str(self.record.get("key") or sha256(self.transform.GetAttribute("LungDIR.Record").encode()).hexdigest())

    @property
    def line(self) -> str:
        """The key of the automatic result, which its corrections share."""
        return str(self.record.get("line", self.key))

    @property
    def earlier(self) -> "ResultNodes | None":
        """The result that it corrects, if that is in the scene."""
        return next(map(ResultNodes, referred(self.transform, "earlier")), None)

    @property
    def later(self) -> "ResultNodes | None":
        """Its correction that was last made or undone."""
        return next(map(ResultNodes, referred(self.transform, "later")), None)

    @property
    def guides(self) -> Guides:
        """All that steered it, in this correction and before."""
        return unpack_guides(read_json(self.transform, "Guides"), self.transform.GetName())

    @property
    def guidance(self) -> str:
        """A sentence on how it was steered or corrected by hand; empty if it was not."""
        guides = self.guides
        return guides_text(guides.summary(), self.record.get("corrected_from")) if guides else ""

    @property
    def reviews(self) -> list[Approval]:
        """Every review that was stored with it, the oldest first."""
        stored = read_json(self.transform, "Reviews")
        return unpack_approvals(stored, self.transform.GetName()) if stored else []

    @property
    def approval(self) -> Approval | None:
        """The latest review of the transform as it is now."""
        if not (reviews := self.reviews) or self.is_edited:
            return None
        nodes = [self.transform, *[self.inverse] * self.inverse_is_intact]
        revision = self.key, *reviews, *(node.GetTransformFromParent().GetMTime() for node in nodes)
        if revision not in _approvals:  # hashing the fields takes long, and the panel asks often
            _approvals[revision] = current_approval(reviews, *map(own_transform, nodes))
        return _approvals[revision]

    def add_review(self, approval: Approval) -> None:
        """Store a review after the earlier ones."""
        write_json(self.transform, "Reviews", pack_approvals([*self.reviews, approval]))

    @property
    def is_usable(self) -> bool:
        """Whether it has passed its checks, and is neither stale nor rejected."""
        return self.verdict.passed and not self.stale and not ((approval := self.approval) and approval.rejected)

    def named(self, pattern: str) -> str:
        """Put the names of its scans in a pattern, and add its number if it is a correction."""
        number = self.record.get("correction")
        return pattern.format(**self.record["names"]) + f", correction {number}" * bool(number)

    @property
    def error_figures(self) -> dict[str, Any]:
        """Of the error map in the `lungs`, and its `alarms`; empty without one."""
        return read_json(self.error, "Figures") if self.error else {}

    @property
    def verdict(self) -> Verdict:
        """Whether it passed its checks, and why not."""
        return Verdict(tuple(Check(**check) for check in self.record["checks"]), self.record["scope"], self.findings)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The places where the result is in doubt, those of its error map included."""
        return unpack_findings(read_json(self.transform, "Findings"), self.transform.GetName())

    @property
    def lesions(self) -> list[dict[str, Any]]:
        """The masses found in the fixed scan, the largest first, each with its `centre_mm` and `volume_ml`."""
        return list(self.record.get("lesions", ()))

    @property
    def focus(self) -> Array | None:
        """Where a review begins: at the first finding, or else at the largest lesion."""
        places = [*(each.centre_mm for each in self.findings), *(each["centre_mm"] for each in self.lesions)]
        return np.array(places[0]) if places else None

    def set_findings(self, findings: Sequence[Finding]) -> None:
        """Store its findings, in place of the earlier ones."""
        write_json(self.transform, "Findings", pack_findings(findings))
        for node in self.nodes:
            _write_verdict(node, self.verdict)

    def fixed_to_moving(self, points: Array) -> Array:
        """Map points (n, 3) in LPS millimetres."""
        self._keep_linear()
        return Placement([self.transform]).backward(points)

    @property
    def stale(self) -> list[str]:
        """Why the result no longer belongs to its inputs; empty while it does."""
        settings, record = self.settings, self.record
        if lost := [record["names"][side] for side, scan, *_ in settings.sides() if scan is None]:
            return [f"{name} is no longer in the scene." for name in lost]
        reasons = []
        for field, now in fingerprints(settings).items():
            if change := difference(record["inputs"][field], now):
                reasons.append(f"{getattr(settings, field).GetName()} {change}.")
        return reasons + ["The transform has been edited or inverted."] * self.is_edited

    @property
    def is_edited(self) -> bool:
        """Whether the transform is no longer the one that was checked."""
        record = self.record
        return not np.abs(self.fixed_to_moving(record["inputs"]["fixed"]["points"]) - record["landed"]).max() < 0.01

    @property
    def inverse_is_intact(self) -> bool:
        """Whether the inverse is as it was made. It is not, for a result that was saved without the means to tell."""
        record = self.record
        if self.inverse is None or "returned" not in record:
            return False
        self._keep_linear()
        return bool(np.abs(Placement([self.inverse]).backward(record["landed"]) - record["returned"]).max() < 0.01)

    def require_fresh(self) -> None:
        """Refuse it if it is stale."""
        if reasons := self.stale:
            raise InputError(f"The result is stale, so register again. {' '.join(reasons)}")

    @property
    def cautions(self) -> list[str]:
        """What the user must know to look at the result in the right way."""
        moving, cautions = self.settings.moving, []
        for node, allowed in ((moving, 1), (self.warped, 0)):
            if node and sum(carries(parent, moving) for parent in ancestry(node.GetParentTransformNode())) > allowed:
                cautions.append(f"{node.GetName()} is shown with a registration applied twice. Take it out of one.")
        parent = moving and moving.GetParentTransformNode()
        if moving and self.with_parents and parent is not self.with_parents and not applied_with(moving):
            cautions.append(
                f"{moving.GetName()} had a parent transform. To see it registered, put it under "
                f'"{self.with_parents.GetName()}".'
            )
        return cautions

    def set_landmarks(self, fixed: slicer.vtkMRMLMarkupsNode | None, moving: slicer.vtkMRMLMarkupsNode | None) -> None:
        """Choose the point lists that its tables measure."""
        refer(self.transform, "fixed_landmarks", fixed)
        refer(self.transform, "moving_landmarks", moving)

    def landmark_errors(self) -> LandmarkErrors | None:
        """Measure the landmarks as they are now, and mark guides. Lists that do not pair raise `InputError`."""
        settings = self.settings
        if (settings.fixed_landmarks or settings.moving_landmarks) and self.stale:
            raise InputError("Landmarks are not measured on a stale result.")
        if (pairs := paired_landmarks(settings)) is None:
            return None
        rigid = slicer.util.arrayFromVTKMatrix(transform_parts(self.transform)[-1].GetMatrix())
        errors = mapped_errors(pairs, RAS_TO_LPS @ rigid @ RAS_TO_LPS, self.fixed_to_moving(pairs.fixed))
        used = self.guides.uses_points(pairs.fixed, pairs.moving)
        return replace(errors, used=used) if used.any() else errors

    def refresh(self) -> None:
        """Bring the tables and the STALE mark up to date."""
        self._keep_linear()
        self._fill_tables()
        prefix, (hierarchy, folder) = STALE if self.stale else "", self.folder()
        for node in self.nodes:
            node.SetName(prefix + node.GetName().removeprefix(STALE))
        if folder:
            hierarchy.SetItemName(folder, prefix + hierarchy.GetItemName(folder).removeprefix(STALE))

    def adopt(self, role: str, node: slicer.vtkMRMLNode, pattern: str) -> None:
        """Add a node to the scene, in this result's folder and `named` by a pattern."""
        scene, verdict, name = self.transform.GetScene(), self.verdict, self.named(pattern)
        node.SetName(scene.GenerateUniqueName(name := name if verdict.passed else f"FAILED {name}"))
        write_json(node, AS_MADE, read_json(node, AS_MADE) | {"name": name})
        node.SetAttribute(ROLE, role)
        _write_verdict(node, verdict)
        if node is not self.transform:
            refer(self.transform, role, scene.AddNode(node))
        hierarchy, folder = self.folder()
        put_in_folder(node, folder or hierarchy.GetSceneItemID())

    def _keep_linear(self) -> None:
        for node in filter(None, (self.transform, self.inverse)):
            keep_linear(node)

    def folder(self) -> tuple[slicer.vtkMRMLSubjectHierarchyNode, int]:
        """The subject hierarchy, and its folder's item: 0 once the user has moved the transform out of that."""
        hierarchy = self.transform.GetScene().GetSubjectHierarchyNode()
        item = hierarchy.GetItemByDataNode(self.transform)
        folder = item and hierarchy.GetItemParent(item)
        return hierarchy, folder if folder and hierarchy.GetItemAttribute(folder, ROLE) else 0

    def _fill_tables(self) -> None:
        try:
            tre, note = self.landmark_errors(), "No landmarks are chosen."
        except InputError as error:
            tre, note = None, str(error)
        if tre:
            note = f"Landmarks paired by {tre.pairs.paired_by}. Positions and errors are LPS millimetres."
        for role, title, columns in (("tre_table", "TRE", _rows), ("tre_summary", "TRE summary", _summary)):
            if tre and getattr(self, role) is None:
                self.adopt(role, slicer.vtkMRMLTableNode(), title + " from {fixed} to {moving}")
            if table := getattr(self, role):
                fill_table(table, columns(tre) if tre else {"note": [note]}, note)
        if tre:
            set_row_places(self.tre_table, tre.pairs.fixed, self.settings.fixed)


def was_edited(node: slicer.vtkMRMLTransformNode) -> bool:
    """Whether a transform is a result's, or a clone of one, that has been changed or given a parent since."""
    if node.GetAttribute(ROLE) != "transform":
        return False
    return ResultNodes(node).is_edited or ResultNodes(node).method == EDITED or bool(node.GetParentTransformNode())


def _write_verdict(node: slicer.vtkMRMLNode, verdict: Verdict) -> None:
    node.SetAttribute("LungDIR.Verdict", " ".join(str(verdict).splitlines()))


def paired_landmarks(settings: Settings) -> LandmarkPairs | None:
    """Read and pair the chosen point lists, if there are any."""
    fixed, moving = settings.fixed_landmarks, settings.moving_landmarks
    if not (fixed or moving):
        return None
    if fixed and fixed is moving:
        raise InputError(f"{fixed.GetName()} is chosen as both the fixed and the moving landmarks.")
    return pair_landmarks(
        fixed and landmarks_from_node(fixed, settings.fixed),
        moving and landmarks_from_node(moving, settings.moving),
        [scan_extent(settings.fixed), scan_extent(settings.moving)],
    )


def hu_offset_of(scan: slicer.vtkMRMLScalarVolumeNode) -> int:
    """The offset that a scan was last registered with, if its values still have one."""
    results = reversed(ResultNodes.all_in(slicer.mrmlScene))
    offsets = (each.settings.hu_offset(side) for each in results for side, node in each.scans.items() if node is scan)
    return offset if (offset := next(offsets, 0)) and stored_with_offset(local_volume(scan)) else 0


def scan_in_hu(scan: slicer.vtkMRMLScalarVolumeNode) -> Steps[Volume]:
    """Read a scan where it is shown, without any such offset."""
    return placed_scan(scan, hu_offset=hu_offset_of(scan))


def scan_extent(node: slicer.vtkMRMLScalarVolumeNode) -> Volume:
    """The grid on which a scan is registered, without its voxels."""
    return Volume(np.empty(0), Placement.of(node, node).grid(local_volume(node).grid), node.GetName())


def _rows(tre: LandmarkErrors) -> dict[str, Any]:
    before = {f"before_{axis}_mm": values for axis, values in zip("xyz", tre.before.T, strict=True)}
    marks = ["outlier" if far else "" for far in tre.outliers()]
    marks = marks if tre.used is None else np.where(tre.used, "used as a guide", marks).tolist()
    pairing = [tre.pairs.paired_by] * len(marks)
    return {"label": tre.pairs.labels, **tre.columns(), **before, "note": marks, "paired_by": pairing}


def _summary(measured: LandmarkErrors) -> dict[str, Any]:
    if (tre := measured.independent()) is None:
        return {"note": ["All the landmarks were used as guides, so none measures the result."]}
    stages = ["before", "after_rigid", "after"]
    figures = [statistics(getattr(tre, stage)) for stage in stages]
    columns = {name: np.array([row[name] for row in figures]) for name in figures[0]}
    return {"stage": stages, **columns}
