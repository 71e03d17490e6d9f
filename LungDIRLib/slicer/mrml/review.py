"""What the slice views show of a result, a map or a dose."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
import slicer

from ...core import AIR_HU, Array, Volume
from ...core.inputs import without_offset
from ..steps import Steps
from .convert import local_volume, own_transform, placed_mask, resampled, transform_parts
from .display import DISPLACEMENT, GREY, rounded_up, scale_of, show_as
from .placement import Placement, applied_with
from .results import ResultNodes, scan_extent
from .side_by_side import SideBySide
from .views import Views, composites, jump_views, show_contours, slice_views
from .washes import Wash, clipped

COMPARISONS = ("overlay", "checkerboard", "difference", "flicker")
"""The modes that can also show the scans as they lay before registration."""
MAPS = ("jacobian", "error", "spread")
"""The modes that show the result's node of that name."""
MODES = (*COMPARISONS, "pair", "grid", "arrows", "displacement", *MAPS)
_SQUARE_MM = 40
_SQUARE_LIFT_HU = 70  # or a good result would show no squares at all
_DIFFERENCE_HU = 500


class Review:
    """Borrows the slice views until `close`. What takes steps changes the scene only in the last."""

    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self.views = Views(scene)
        self.wash: Wash | None = None
        self.pair: SideBySide | None = None
        self.lies_on: dict[slicer.vtkMRMLNode, slicer.vtkMRMLScalarVolumeNode] = {}
        """Contours whose scan is known. They are shown with that scan alone, as they would mislead on another."""
        self._left_on: slicer.vtkMRMLScalarVolumeNode | None = None

    def show(self, result: ResultNodes, mode: str, *, before: bool = False) -> Steps[None]:
        """Show a mode. `before` compares the fixed scan with the moving scan as it lay, and otherwise as registered."""
        fixed, views = result.settings.fixed, self.views
        if mode in MAPS:
            yield from self.show_map(fixed, getattr(result, mode), [])
        elif mode == "displacement":
            lengths = yield from _displacement(result)
            node = yield from clipped(lengths, fixed, Placement.of(fixed, fixed))
            top = rounded_up((yield from _highest(local_volume(node))))
            with self._replacing(fixed):
                self.wash = Wash(views, node, DISPLACEMENT, top, "Displacement\nwithout the\nrigid part, mm")
                views.show(self._add_scan(fixed), node)
        elif mode in ("checkerboard", "difference"):
            mixed = yield from _mixed(result, mode, before)
            with self._replacing(fixed):
                node = views.add_volume(mixed, is_ct=mode == "checkerboard")
                if mode == "difference":
                    show_as(node, (-_DIFFERENCE_HU, _DIFFERENCE_HU))
                views.show(node)
        else:
            with self._replacing(None if mode == "pair" else fixed):
                if mode == "pair":
                    self.pair = SideBySide(views, result)
                elif mode in COMPARISONS:
                    self._show_both(result, mode, before)
                else:
                    self._add_glyphs(result, mode)
                    views.show(self._add_scan(fixed))

    def show_map(
        self, scan: slicer.vtkMRMLNode, node: slicer.vtkMRMLNode, results: list[slicer.vtkMRMLTransformNode]
    ) -> Steps[None]:
        """Show a map or a dose within the body, and both through any `results` that are applied to the scan.

        A map that the user has given other colours is left as it is.
        """
        shown, scale = node, scale_of(node)
        if scale:
            values = yield from placed_mask(local_volume(node), Placement.of(node, scan))
            shown = yield from clipped(values, scan, Placement.of(scan, scan))
        with self._replacing(scan):
            if scale:
                legend = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(node)
                top = node.GetDisplayNode().GetWindowLevelMax()
                self.wash = Wash(self.views, shown, scale, top, legend.GetTitleText() if legend else node.GetName())
                self.views.place(shown, Placement(results))
            self.views.show(self._add_scan(scan, through=results), shown)

    def add_contours(self, contours: slicer.vtkMRMLNode, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
        """Show new contours with their scan, as outlines that leave the anatomy to be seen."""
        self.lies_on[contours] = scan
        if contours.IsA("vtkMRMLSegmentationNode") and contours.GetDisplayNode():
            contours.GetDisplayNode().SetVisibility2DFill(False)

    def leave_on(self, scan: slicer.vtkMRMLScalarVolumeNode, front: slicer.vtkMRMLNode | None = None) -> None:
        """Show one of the user's scans, to stay."""
        self._left_on = scan
        self.close()
        self.views.leave_on(scan, front)

    def show_contours_of(self, scan: slicer.vtkMRMLScalarVolumeNode | None) -> None:
        """Of the contours whose scan is known, show those of one scan and of any that is applied to it."""
        for contours, own in self.lies_on.items():
            show_contours(contours, own is scan or bool(scan and applied_with(own)))

    def flick(self) -> None:
        """Show the other scan."""
        for view in composites(self.views.scene):
            view.SetForegroundOpacity(1 - round(view.GetForegroundOpacity()))

    def go_to(self, point: Array) -> None:
        """Centre the views on a point in LPS."""
        if self.pair:
            self.pair.go_to(point)
        else:
            jump_views(slice_views(self.views.scene), point)

    def close(self) -> None:
        """Give the views back."""
        with self._replacing(self._left_on):
            self.views.close()

    def _replacing(self, scan: slicer.vtkMRMLScalarVolumeNode | None) -> AbstractContextManager[None]:
        self.show_contours_of(scan)
        if self.pair:
            self.pair.close()
        self.wash = self.pair = None
        return self.views.replacing()

    def _add_scan(
        self, scan: slicer.vtkMRMLNode, colours: str = GREY, through: Sequence[slicer.vtkMRMLTransformNode] = ()
    ) -> slicer.vtkMRMLScalarVolumeNode:
        placement = Placement([*Placement.of(scan, scan).chain, *through])
        return self.views.add_scan(scan, placement, f"{scan.GetName()}, in review", colours)

    def _show_both(self, result: ResultNodes, mode: str, before: bool) -> None:
        fixed, moving = result.scans.values()
        name, placement = f"{moving.GetName()}, {'as it lay' if before else 'deformed'}", _moving_place(result, before)
        if mode == "overlay":
            front = self.views.add_scan(moving, placement, name, "vtkMRMLColorTableNodeMagenta")
            back = self._add_scan(fixed, "vtkMRMLColorTableNodeGreen")
            self.views.show(back, front, 1, slicer.vtkMRMLSliceCompositeNode.Add)
        else:
            self.views.show(self._add_scan(fixed), self.views.add_scan(moving, placement, name), 0)

    def _add_glyphs(self, result: ResultNodes, mode: str) -> None:
        """Arrows or a grid, without the rigid part, which can be so long that it hides the breath."""
        node = slicer.vtkMRMLTransformNode()
        for field in transform_parts(result.transform)[:-1]:  # none in a rigid result
            node.SetAndObserveTransformToParent(field)
        display = self.views.keep(slicer.vtkMRMLTransformDisplayNode(), "Deformation, display")
        display.SetVisualizationMode(display.VIS_MODE_GRID if mode == "grid" else display.VIS_MODE_GLYPH)
        display.SetGridSpacingMm(15)
        display.SetGridResolutionMm(2.5)
        display.SetGlyphSpacingMm(15)
        display.SetGlyphDisplayRangeMinMm(0.5)
        colours = display.GetColorMap()
        self.views.adopt(display.GetColorNode())
        colours.RemoveAllPoints()
        colours.AddRGBPoint(0, 1, 1, 0)
        colours.AddRGBPoint(20, 1, 0.25, 0)
        display.SetVisibility(True)
        display.SetVisibility2D(True)
        display.SetVisibility3D(False)
        self.views.keep(node, "Deformation").SetAndObserveDisplayNodeID(display.GetID())


def _moving_place(result: ResultNodes, before: bool) -> Placement:
    moving = result.settings.moving
    return Placement(Placement.of(moving, moving).chain + ([] if before else [result.transform]))


def _displacement(result: ResultNodes) -> Steps[Volume]:
    """The length of each vector, without the rigid part."""
    yield
    transform = own_transform(result.transform)
    if transform.is_rigid:
        grid = scan_extent(result.settings.fixed).grid.resized(4)
        return Volume(np.zeros(grid.shape, np.float32), grid, "Displacement")
    lengths = np.empty(transform.grid.shape, np.float32)
    for x in range(len(lengths)):
        yield
        lengths[x] = np.linalg.norm(transform.displacement[:, x], axis=0)
    return Volume(lengths, transform.grid, "Displacement")


def _highest(volume: Volume) -> Steps[float]:
    highest = 0.0
    for z in range(volume.grid.shape[2]):
        yield
        highest = float(np.fmax.reduce(volume.array[:, :, z], None, initial=highest))
    return highest


def _mixed(result: ResultNodes, mode: str, before: bool) -> Steps[Volume]:
    fixed = yield from result.read_scan("fixed")
    other = local_volume(result.warped) if result.warped and not before else None
    if other is None or other.grid.shape != fixed.grid.shape:
        moving = without_offset(local_volume(result.settings.moving), result.settings.hu_offset("moving"))
        other = yield from resampled(moving, _moving_place(result, before), fixed.grid, AIR_HU)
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
    return replace(fixed, array=array, name=mode.capitalize())
