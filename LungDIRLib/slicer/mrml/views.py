"""Borrowing the slice views. They show scratch nodes meanwhile, so that the user's nodes keep their own look."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import slicer
import vtk

from ...core import Array, Volume, apply_matrix
from . import RAS_TO_LPS
from .convert import local_volume, point_list, volume_node
from .display import GREY, LUNG_WINDOW_HU, Colour, show_as
from .placement import Placement
from .results import hu_offset_of
from .settings import read_json, write_json

SCRATCH = "LungDIR.Scratch"
"""The attribute of the nodes that exist only to be looked at."""
MAP_OPACITY = 0.5
_NOTHING = -30_000


class Views:
    """Owns the scratch nodes that the slice views show, and the window of the scans among them."""

    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self.scene = scene
        self.window: tuple[float, float] = LUNG_WINDOW_HU
        self._scratch: list[slicer.vtkMRMLNode] = []
        self._windowed: dict[slicer.vtkMRMLScalarVolumeDisplayNode, int] = {}
        """Each with the HU offset of its scan."""

    def set_window(self, window: tuple[float, float]) -> None:
        """Choose the window of the scans that are shown now and later."""
        self.window, displays, self._windowed = window, self._windowed, {}  # so that they do not call back
        for display, offset in displays.items():
            display.AutoWindowLevelOff()
            display.SetWindowLevelMinMax(window[0] + offset, window[1] + offset)
        self._windowed = displays

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Remove the earlier scratch nodes, once the views show those that are added within."""
        earlier, self._scratch, self._windowed = self._scratch, [], {}
        try:
            yield
        finally:
            remove_scratch(self.scene, earlier)

    def keep(self, node: slicer.vtkMRMLNode, name: str) -> Any:
        """Add a scratch node, to stay until the views change."""
        self._scratch.append(add_scratch(self.scene, node, name))
        return node

    def adopt(self, node: slicer.vtkMRMLNode) -> None:
        """Treat a node that Slicer has added for a scratch node as one of those."""
        node.SetSaveWithScene(False)
        self._scratch.append(node)

    def add_scan(
        self, scan: slicer.vtkMRMLScalarVolumeNode, placement: Placement, name: str, colours: str = GREY
    ) -> slicer.vtkMRMLScalarVolumeNode:
        """Add a second node for a scan's voxels. Nothing is copied: Slicer warps just the slices that it draws."""
        local_volume(scan)  # refuses one that is gone or empty
        node = slicer.vtkMRMLScalarVolumeNode()
        node.CopyOrientation(scan)
        node.SetAndObserveImageData(scan.GetImageData())
        self._window(self.keep(node, name), colours, hu_offset_of(scan))
        self.place(node, placement)
        return node

    def place(self, node: slicer.vtkMRMLVolumeNode, placement: Placement) -> None:
        """Put a scratch volume under a chain of transforms."""
        if placement.chain:
            parent = self.keep(slicer.vtkMRMLTransformNode(), f"{node.GetName()}, place")
            parent.SetAndObserveTransformToParent(placement.to_world)
            node.SetAndObserveTransformNodeID(parent.GetID())

    def add_volume(self, volume: Volume, *, is_ct: bool = False) -> slicer.vtkMRMLScalarVolumeNode:
        """Add a copy of a volume. A CT gets the chosen window."""
        node = self.keep(volume_node(volume), volume.name)
        if is_ct:
            self._window(node, GREY, 0)
        return node

    def show(
        self,
        back: slicer.vtkMRMLVolumeNode,
        front: slicer.vtkMRMLVolumeNode | None = None,
        opacity: float = MAP_OPACITY,
        compositing: int = slicer.vtkMRMLSliceCompositeNode.Alpha,
        within: Sequence[slicer.vtkMRMLSliceNode] = (),
    ) -> None:
        """Show two layers in all slice views, or `within` some, until `close`."""
        names = [view.GetLayoutName() for view in within]
        for view in composites(self.scene):
            if not names or view.GetLayoutName() in names:
                _remember(view)
                _set_layers(view, back, front, opacity, compositing)

    def leave_on(self, back: slicer.vtkMRMLVolumeNode, front: slicer.vtkMRMLVolumeNode | None = None) -> None:
        """Give the views back, with one of the user's scans in the chosen window and perhaps a map on it."""
        self.close()
        if back.GetDisplayNode() is None:
            show_as(back, self.window)
        self._windowed = {back.GetDisplayNode(): hu_offset_of(back)}
        self.set_window(self.window)
        for view in composites(self.scene):
            _set_layers(view, back, front, MAP_OPACITY, slicer.vtkMRMLSliceCompositeNode.Alpha)

    def close(self) -> None:
        """Give the views back."""
        with self.replacing():
            restore_views(self.scene)

    def _window(self, node: slicer.vtkMRMLScalarVolumeNode, colours: str, offset: int) -> None:
        show_as(node, (self.window[0] + offset, self.window[1] + offset), colours)
        self._windowed[display := node.GetDisplayNode()] = offset
        display.AddObserver(vtk.vtkCommand.ModifiedEvent, self._on_display_changed)

    def _on_display_changed(self, display: slicer.vtkMRMLScalarVolumeDisplayNode, _event: object) -> None:
        """The mouse changes the window of one layer, which would tint an overlay."""
        offset = self._windowed.get(display, 0)
        window = display.GetWindowLevelMin() - offset, display.GetWindowLevelMax() - offset
        if display in self._windowed and not np.allclose(window, self.window):
            self.set_window(window)


def add_scratch(scene: slicer.vtkMRMLScene, node: slicer.vtkMRMLNode, name: str) -> Any:
    """Add a node that is neither saved nor listed in Data.

    Volumes and point lists are not hidden from editors, or Slicer's layer boxes and Markups toolbar would say None.
    """
    node.SetName(name)
    node.SetAttribute(SCRATCH, "1")
    node.SetAttribute(slicer.vtkMRMLSubjectHierarchyConstants.GetSubjectHierarchyExcludeFromTreeAttributeName(), "1")
    node.SetHideFromEditors(not (node.IsA("vtkMRMLVolumeNode") or node.IsA("vtkMRMLMarkupsNode")))
    node.SetSaveWithScene(False)
    return scene.AddNode(node)


def remove_scratch(scene: slicer.vtkMRMLScene, nodes: Sequence[slicer.vtkMRMLNode]) -> None:
    """Remove nodes and then their display nodes, in which order the views do not make new ones."""
    shown = [node for node in nodes if node.IsA("vtkMRMLDisplayableNode")]
    displays = [node.GetNthDisplayNode(n) for node in shown for n in range(node.GetNumberOfDisplayNodes())]
    for node in filter(None, (*shown, *displays, *nodes)):
        if scene.IsNodePresent(node):
            scene.RemoveNode(node)


def scratch_points(
    scene: slicer.vtkMRMLScene, name: str, colour: Colour, within: Sequence[slicer.vtkMRMLSliceNode] = ()
) -> slicer.vtkMRMLMarkupsFiducialNode:
    """Add an empty scratch list whose points are crosses, in all views or `within` some."""
    display = add_scratch(scene, slicer.vtkMRMLMarkupsFiducialDisplayNode(), name)
    display.SetGlyphType(display.Cross2D)
    display.SetGlyphScale(5)
    display.SetSelectedColor(colour)
    display.SetPointLabelsVisibility(False)
    display.SetVisibility3D(False)
    for view in within:
        display.AddViewNodeID(view.GetID())
    node = point_list([], np.empty((0, 3)))
    node.SetAndObserveDisplayNodeID(display.GetID())
    return add_scratch(scene, node, name)


def composites(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLSliceCompositeNode]:
    """The nodes that hold the slice views' layers."""
    return list(slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode", scene))


def slice_views(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLSliceNode]:
    """The nodes that hold the slice views' planes."""
    return list(slicer.util.getNodesByClass("vtkMRMLSliceNode", scene))


def show_contours(contours: slicer.vtkMRMLNode, visible: bool) -> None:
    """Show or hide a segmentation, or a label map, which is a layer of the views."""
    if not contours.IsA("vtkMRMLLabelMapVolumeNode"):
        contours.SetDisplayVisibility(visible)
        return
    for view in composites(contours.GetScene()):
        if visible or view.GetLabelVolumeID() == contours.GetID():
            view.SetLabelVolumeID(contours.GetID() if visible else None)


def fit_views(scene: slicer.vtkMRMLScene) -> None:
    """Let each slice view show all of its scan, as it does after Slicer has loaded one."""
    for view in slice_views(scene):
        if logic := slicer.app.applicationLogic().GetSliceLogic(view):
            logic.FitSliceToAll()


def jump_views(views: Sequence[slicer.vtkMRMLSliceNode], point: Array) -> None:
    """Centre slice views on a point in LPS."""
    for view in views:
        view.JumpSliceByCentering(*apply_matrix(RAS_TO_LPS, point))


def place_of(views: Sequence[slicer.vtkMRMLSliceNode]) -> Array:
    """Where the views' planes meet, in LPS. Along any direction that they leave open, it is between their centres."""
    frames = np.array([RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS()) for view in views])
    normals, centres = frames[:, :3, 2], frames[:, :3, 3]
    offsets = (normals * (centres - centres.mean(0))).sum(1)
    return np.asarray(centres.mean(0) + np.linalg.lstsq(normals, offsets, rcond=0.1)[0])


def borrow_layout(scene: slicer.vtkMRMLScene, arrangement: int) -> None:
    """Change the layout of the views, until `restore_layout`."""
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if not read_json(layout, "Layout"):
        write_json(layout, "Layout", {"own": layout.GetViewArrangement(), "borrowed": arrangement})
    layout.SetViewArrangement(arrangement)


def restore_layout(scene: slicer.vtkMRMLScene) -> None:
    """Put the user's layout back, unless they have chosen another since."""
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout and (arrangements := read_json(layout, "Layout")):
        layout.RemoveAttribute("LungDIR.Layout")
        if layout.GetViewArrangement() == arrangements["borrowed"]:
            layout.SetViewArrangement(arrangements["own"])


def restore_views(scene: slicer.vtkMRMLScene) -> None:
    """Put the views back as they were before they were borrowed, also in a scene that was saved meanwhile."""
    restore_layout(scene)
    for view in composites(scene):
        if blend := read_json(view, "Blend"):
            _set_layers(view, view.GetNodeReference("LungDIR.back"), view.GetNodeReference("LungDIR.front"), **blend)
            view.RemoveAttribute("LungDIR.Blend")


def _remember(view: slicer.vtkMRMLSliceCompositeNode) -> None:
    if not read_json(view, "Blend"):
        view.SetNodeReferenceID("LungDIR.back", view.GetBackgroundVolumeID())
        view.SetNodeReferenceID("LungDIR.front", view.GetForegroundVolumeID())
        write_json(view, "Blend", {"opacity": view.GetForegroundOpacity(), "compositing": view.GetCompositing()})


def _set_layers(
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
    if logic := slicer.app.applicationLogic().GetSliceLogicByLayoutName(view.GetLayoutName()):
        # When it adds layers, Slicer draws this value where one has no voxels. Its own 0 would look like tissue.
        logic.GetForegroundLayer().GetReslice().SetBackgroundLevel(_NOTHING if compositing == view.Add else 0)
    for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode", view.GetScene()):
        legend.Modified()  # by themselves, legends follow only the layers that a user picks in a view's controller
