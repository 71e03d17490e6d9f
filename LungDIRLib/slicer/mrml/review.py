"""Ways to look at a result in the slice views. They use scratch nodes, so the inputs keep their own look."""

from dataclasses import replace

import numpy as np
import slicer

from ...core import AIR_HU, Array, Volume, apply_matrix
from ..steps import Steps
from . import RAS_TO_LPS
from .convert import local_volume, placed_scan, resampled, transform_parts, volume_node
from .display import GREY, LUNG_WINDOW_HU, show_as
from .placement import Placement
from .results import ResultNodes
from .settings import read_json, write_json

MODES = ("overlay", "checkerboard", "difference", "flicker", "jacobian", "arrows", "error", "spread")
MAPS = ("jacobian", "error", "spread")
"""The modes that show the result's node of that name."""
_SQUARE_MM = 40
_SQUARE_LIFT_HU = 70  # or a good result would show no squares at all
_DIFFERENCE_HU = 500
_MAP_OPACITY = 0.6


class Review:
    """Takes over the slice views until `close`."""

    def __init__(self, result: ResultNodes) -> None:
        self.result = result
        self._scene = result.transform.GetScene()
        self._volumes: dict[str, Volume] = {}
        self._scratch: list[slicer.vtkMRMLNode] = []

    def show(self, mode: str, *, before: bool = False) -> Steps[None]:
        """Show a mode. `before` compares the fixed scan with the moving scan as it lay, and otherwise as registered."""
        fixed = yield from self._fixed()
        other = fixed if mode in (*MAPS, "arrows") else (yield from self._moving(fixed, before))
        if mode in ("checkerboard", "difference"):
            fixed = yield from _mixed(fixed, other, mode)
        self._remove_scratch()
        window = (-_DIFFERENCE_HU, _DIFFERENCE_HU) if mode == "difference" else LUNG_WINDOW_HU
        back = self._add(fixed, window, "vtkMRMLColorTableNodeGreen" if mode == "overlay" else GREY)
        front, opacity, compositing = None, 0.0, slicer.vtkMRMLSliceCompositeNode.Alpha
        if mode == "overlay":
            front = self._add(other, window, "vtkMRMLColorTableNodeMagenta")
            opacity, compositing = 1, slicer.vtkMRMLSliceCompositeNode.Add
        elif mode == "flicker":
            front = self._add(other, window, GREY)
        elif mode in MAPS:
            front, opacity = getattr(self.result, mode), _MAP_OPACITY
        elif mode == "arrows":
            self._add_arrows()
        for view in _composites(self._scene):
            _remember(view)
            _set_view(view, back, front, opacity, compositing)

    def flick(self) -> None:
        """Show the other scan."""
        for view in _composites(self._scene):
            view.SetForegroundOpacity(1 - round(view.GetForegroundOpacity()))

    def close(self) -> None:
        """Give the views back."""
        self._remove_scratch()
        restore_views(self._scene)

    def _fixed(self) -> Steps[Volume]:
        if "fixed" not in self._volumes:
            self._volumes["fixed"] = yield from placed_scan(self.result.settings.fixed)
        return self._volumes["fixed"]

    def _moving(self, fixed: Volume, before: bool) -> Steps[Volume]:
        key, moving, warped = "before" if before else "after", self.result.settings.moving, self.result.warped
        if not before and warped and (stored := local_volume(warped)).grid.shape == fixed.grid.shape:
            return stored
        if key not in self._volumes:
            chain = Placement.of(moving, moving).chain + ([] if before else [self.result.transform])
            self._volumes[key] = yield from resampled(local_volume(moving), Placement(chain), fixed.grid, AIR_HU)
        return self._volumes[key]

    def _add(self, volume: Volume, window: tuple[float, float], colours: str) -> slicer.vtkMRMLScalarVolumeNode:
        node = self._keep(volume_node(volume), f"Review of {volume.name}")
        show_as(node, window, colours)
        self._scratch.append(node.GetDisplayNode())
        return node

    def _add_arrows(self) -> None:
        """Without the rigid part, which can be so long that it hides the breath."""
        node = slicer.vtkMRMLTransformNode()
        for field in transform_parts(self.result.transform)[:-1]:  # none in a rigid result
            node.SetAndObserveTransformToParent(field)
        display = self._keep(slicer.vtkMRMLTransformDisplayNode(), "Review arrows display")
        display.SetGlyphSpacingMm(15)
        display.SetGlyphDisplayRangeMinMm(0.5)
        colours = display.GetColorMap()
        self._scratch.append(display.GetColorNode())
        colours.RemoveAllPoints()
        colours.AddRGBPoint(0, 1, 1, 0)
        colours.AddRGBPoint(20, 1, 0.25, 0)
        display.SetVisibility(True)
        display.SetVisibility2D(True)
        display.SetVisibility3D(False)
        self._keep(node, "Review arrows").SetAndObserveDisplayNodeID(display.GetID())

    def _keep(self, node: slicer.vtkMRMLNode, name: str) -> slicer.vtkMRMLNode:
        node.SetName(name)
        node.SetHideFromEditors(True)
        node.SetSaveWithScene(False)
        self._scratch.append(self._scene.AddNode(node))
        return node

    def _remove_scratch(self) -> None:
        while self._scratch:
            if self._scene.IsNodePresent(node := self._scratch.pop(0)):  # volumes first, or views replace their display
                self._scene.RemoveNode(node)


def show_over(back: slicer.vtkMRMLVolumeNode | None, front: slicer.vtkMRMLVolumeNode | None = None) -> None:
    """Put a map on its scan in every slice view, to stay. Without `back`, the views keep theirs."""
    for view in _composites(slicer.mrmlScene):
        behind = back or slicer.mrmlScene.GetNodeByID(view.GetBackgroundVolumeID())
        _set_view(view, behind, front, _MAP_OPACITY, slicer.vtkMRMLSliceCompositeNode.Alpha)


def jump_views(scene: slicer.vtkMRMLScene, point: Array) -> None:
    """Centre every slice view on a point in LPS."""
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode", scene):
        view.JumpSliceByCentering(*apply_matrix(RAS_TO_LPS, point))


def restore_views(scene: slicer.vtkMRMLScene) -> None:
    """Put the views back as they were before a review, also in a scene that was saved during one."""
    for view in _composites(scene):
        if blend := read_json(view, "Blend"):
            _set_view(view, view.GetNodeReference("LungDIR.back"), view.GetNodeReference("LungDIR.front"), **blend)
            view.RemoveAttribute("LungDIR.Blend")


def _remember(view: slicer.vtkMRMLSliceCompositeNode) -> None:
    if not read_json(view, "Blend"):
        view.SetNodeReferenceID("LungDIR.back", view.GetBackgroundVolumeID())
        view.SetNodeReferenceID("LungDIR.front", view.GetForegroundVolumeID())
        write_json(view, "Blend", {"opacity": view.GetForegroundOpacity(), "compositing": view.GetCompositing()})


def _composites(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLSliceCompositeNode]:
    return list(slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode", scene))


def _set_view(
    view: slicer.vtkMRMLSliceCompositeNode,
    back: slicer.vtkMRMLVolumeNode | None,
    front: slicer.vtkMRMLVolumeNode | None,
    opacity: float,
    compositing: int,
) -> None:
    with slicer.util.NodeModify(view):
        view.SetBackgroundVolumeID(back and back.GetID())
        view.SetForegroundVolumeID(front and front.GetID())
        view.SetForegroundOpacity(opacity)
        view.SetCompositing(compositing)
    for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode", view.GetScene()):
        legend.Modified()  # by themselves, legends follow only the layers that a user picks in a view's controller


def _mixed(fixed: Volume, other: Volume, mode: str) -> Steps[Volume]:
    x, y, z = (np.arange(n) * mm // _SQUARE_MM for n, mm in zip(fixed.grid.shape, fixed.grid.spacing, strict=True))
    squares = (x[:, None] + y) % 2
    array = np.empty(fixed.grid.shape, np.int16, order="F")
    for index, layer in enumerate(z % 2):
        yield
        here, there = (volume.array[:, :, index].clip(AIR_HU, 3000).astype(np.int16) for volume in (fixed, other))
        if mode == "difference":
            array[:, :, index] = there - here
        else:
            array[:, :, index] = np.where(squares == layer, here, there + _SQUARE_LIFT_HU)
    return replace(fixed, array=array, name=mode)
