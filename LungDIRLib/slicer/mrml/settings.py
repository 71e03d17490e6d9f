"""What a registration is asked to do, and how that is kept on a node so that it is saved with the scene."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import slicer

from ...core import InputError

SCENE_FORMAT_VERSION = 1
OUTPUTS = ("inverse", "warped", "jacobian")
"""What a script gets, unless it asks for others."""
ALL_OUTPUTS = (*OUTPUTS, "error")
NODE_FIELDS = (
    *("fixed", "moving", "fixed_mask", "moving_mask", "initial", "fixed_landmarks", "moving_landmarks"),
    *("fixed_guides", "moving_guides", "fixed_contours", "moving_contours"),
)


@dataclass(frozen=True)
class Settings:
    """Any node may be None: not chosen yet, or deleted since."""

    fixed: slicer.vtkMRMLScalarVolumeNode = None
    moving: slicer.vtkMRMLScalarVolumeNode = None
    fixed_mask: slicer.vtkMRMLNode = None
    """A label map, or a segmentation of which `fixed_segments` are used."""
    moving_mask: slicer.vtkMRMLNode = None
    fixed_segments: tuple[str, ...] = ()
    moving_segments: tuple[str, ...] = ()
    initial: slicer.vtkMRMLTransformNode = None
    fixed_landmarks: slicer.vtkMRMLMarkupsNode = None
    moving_landmarks: slicer.vtkMRMLMarkupsNode = None
    method: str = "auto"
    device: str = "auto"
    weights: str = ""
    outputs: tuple[str, ...] = ("inverse",)
    """The panel makes the others when they are asked for."""
    fixed_hu_offset: int = 0
    """1000 or 1024, for a scan that is stored as Hounsfield units plus that."""
    moving_hu_offset: int = 0
    replace: bool = False
    """Whether the result takes the place of the last one of these scans."""
    fixed_guides: slicer.vtkMRMLMarkupsNode = None
    """Guide points. A result keeps its own copy of all guides, so later edits do not touch it."""
    moving_guides: slicer.vtkMRMLMarkupsNode = None
    fixed_contours: slicer.vtkMRMLNode = None
    """A segmentation or a label map, with the structures that the next five use."""
    moving_contours: slicer.vtkMRMLNode = None
    guide_contours: bool = False
    """Whether the surfaces of structures that have the same name on both scans are brought together."""
    guide_structures: tuple[str, ...] = ()
    """The names of those, if not all."""
    rigid_structures: tuple[str, ...] = ()
    ignored_structures: tuple[str, ...] = ()
    focus: str = ""
    """The structure that the "rigid" method aligns, in place of the spine."""
    stiffness: float = 1.0
    lesion_search: bool = True

    @classmethod
    def load(cls, node: slicer.vtkMRMLNode) -> "Settings":
        """Read them from a node."""
        stored, known = read_json(node, "Settings"), {field.name for field in fields(cls)}
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        values |= {name: node.GetNodeReference(f"LungDIR.{name}") for name in NODE_FIELDS}
        return cls(**{name: value for name, value in values.items() if name in known})

    def store(self, node: slicer.vtkMRMLNode) -> None:
        """Keep them on a node."""
        with slicer.util.NodeModify(node):
            for name in NODE_FIELDS:
                refer(node, name, getattr(self, name))
            write_json(node, "Settings", {name: v for name, v in vars(self).items() if name not in NODE_FIELDS})

    @property
    def inputs(self) -> list[slicer.vtkMRMLNode | None]:
        """Those that steer a registration."""
        guides = self.fixed_guides, self.moving_guides, self.fixed_contours, self.moving_contours
        return [self.fixed, self.moving, self.fixed_mask, self.moving_mask, self.initial, *guides]

    def hu_offset(self, side: str) -> int:
        """What is subtracted from the values of the "fixed" or the "moving" scan."""
        return self.fixed_hu_offset if side == "fixed" else self.moving_hu_offset

    def sides(self) -> list[tuple[str, slicer.vtkMRMLScalarVolumeNode, slicer.vtkMRMLNode | None, tuple[str, ...]]]:
        """The side's name, scan, mask and segments."""
        return [
            ("fixed", self.fixed, self.fixed_mask, self.fixed_segments),
            ("moving", self.moving, self.moving_mask, self.moving_segments),
        ]


def refer(node: slicer.vtkMRMLNode, role: str, target: slicer.vtkMRMLNode | None) -> None:
    """Set one of LungDIR's references from a node to another."""
    node.SetNodeReferenceID(f"LungDIR.{role}", target and target.GetID())


def referred(node: slicer.vtkMRMLNode, role: str) -> list[slicer.vtkMRMLNode]:
    """The nodes that one of LungDIR's references leads to, if they are still in the scene."""
    count = node.GetNumberOfNodeReferences(role := f"LungDIR.{role}")
    return list(filter(None, (node.GetNthNodeReference(role, number) for number in range(count))))


def write_json(node: slicer.vtkMRMLNode, key: str, content: dict[str, Any]) -> None:
    """Keep a record on a node, with the version of the scene's format."""
    node.SetAttribute("LungDIR.FormatVersion", str(SCENE_FORMAT_VERSION))
    node.SetAttribute(f"LungDIR.{key}", json.dumps(content))


def read_json(node: slicer.vtkMRMLNode, key: str, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    """Read a record from a node; empty if it has none."""
    if (version := node.GetAttribute("LungDIR.FormatVersion")) not in (None, str(SCENE_FORMAT_VERSION)):
        raise InputError(f"{node.GetName()}: saved by a newer LungDIR, in scene format {version}. Update LungDIR.")
    return dict(parse(node.GetAttribute(f"LungDIR.{key}") or "{}"))
