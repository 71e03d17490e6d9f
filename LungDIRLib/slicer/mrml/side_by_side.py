"""The fixed scan above the moving scan, each in three planes, linked through the transform."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import slicer
import vtk

from ...core import Array, apply_matrix
from . import RAS_TO_LPS
from .placement import Placement
from .results import ResultNodes
from .views import Views, borrow_layout, jump_views, place_of, remove_scratch, restore_layout, scratch_points

_ROWS = {"fixed": ("Red", "Green", "Yellow"), "moving": ("Red+", "Green+", "Yellow+")}
_OTHER = {"fixed": "moving", "moving": "fixed"}
_CURSOR_COLOUR = (1, 0.85, 0)
_STILL_MM = 0.01


class SideBySide:
    """Scrolling one row moves the other to the matching place, where a cross also follows the mouse."""

    def __init__(self, views: Views, result: ResultNodes) -> None:
        self._scene, self._transform, self._following = views.scene, Placement([result.transform]), False
        self.linked = True
        borrow_layout(self._scene, slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView)
        self.rows = {
            side: [self._scene.GetSingletonNode(name, "vtkMRMLSliceNode") for name in names]
            for side, names in _ROWS.items()
        }
        self._cursors: dict[str, slicer.vtkMRMLMarkupsFiducialNode] = {}
        self._places: dict[str, Array] = {}
        for side, scan in result.scans.items():
            shown = views.add_scan(scan, Placement.of(scan, scan), f"{scan.GetName()} ({side})")
            views.show(shown, within=self.rows[side])
            self._cursors[side] = cursor = scratch_points(self._scene, "Cursor", _CURSOR_COLOUR, self.rows[side])
            cursor.AddControlPoint([0, 0, 0])
            cursor.SetNthControlPointVisibility(0, False)
            cursor.SetLocked(True)
            cursor.GetDisplayNode().SetSliceProjection(True)
        for upper, lower in zip(*self.rows.values(), strict=True):
            width, (columns, rows, _) = upper.GetFieldOfView()[0], lower.GetDimensions()
            lower.GetSliceToRAS().DeepCopy(upper.GetSliceToRAS())
            lower.SetFieldOfView(width, width * rows / columns, lower.GetFieldOfView()[2])
            lower.UpdateMatrices()
            centre = slicer.util.arrayFromVTKMatrix(upper.GetSliceToRAS())[:3, 3]
            jump_views([lower], self._across("fixed", apply_matrix(RAS_TO_LPS, centre)))
        self._follow("fixed")
        self._mark(place_of(self.rows["fixed"]))
        crosshair = self._scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        self._observations = [
            (view, view.AddObserver(vtk.vtkCommand.ModifiedEvent, self._on_scrolled))
            for view in (*self.rows["fixed"], *self.rows["moving"])
        ]
        tag = crosshair.AddObserver(crosshair.CursorPositionModifiedEvent, self._on_mouse_moved)
        self._observations.append((crosshair, tag))

    def go_to(self, point: Array) -> None:
        """Centre the upper row on a point of the fixed scan, and the lower row on its match."""
        with self._moving_rows():
            jump_views(self.rows["fixed"], point)
        self.show_match(point)
        self._mark(point)

    def show_match(self, point: Array) -> None:
        """Centre only the lower row, on the match of a point of the fixed scan."""
        with self._moving_rows():
            jump_views(self.rows["moving"], self._across("fixed", point))
        self._hide_cursors()

    def close(self) -> None:
        """Stop following, and put the user's layout back."""
        for node, tag in self._observations:
            node.RemoveObserver(tag)
        remove_scratch(self._scene, list(self._cursors.values()))
        restore_layout(self._scene)

    def _across(self, side: str, point: Array) -> Array:
        through = self._transform.backward if side == "fixed" else self._transform.forward
        return np.asarray(through(np.array([point], float))[0])

    def _side_of(self, view: slicer.vtkMRMLSliceNode | None) -> str | None:
        return next((side for side, row in self.rows.items() if view in row), None)

    def _on_scrolled(self, view: slicer.vtkMRMLSliceNode, _event: object) -> None:
        side = self._side_of(view)
        if not side or not self.linked or self._following:
            return
        if np.abs(place_of(self.rows[side]) - self._places[side]).max() > _STILL_MM:  # not for a pan or a zoom
            self._follow(side)

    def _follow(self, side: str) -> None:
        match = apply_matrix(RAS_TO_LPS, self._across(side, place_of(self.rows[side])))
        with self._moving_rows():
            for view in self.rows[_OTHER[side]]:
                view.JumpSliceByOffsetting(*match)

    @contextmanager
    def _moving_rows(self) -> Iterator[None]:
        """What moves within is not taken for the user's scrolling."""
        self._following = True
        try:
            yield
        finally:
            self._following, self._places = False, {side: place_of(row) for side, row in self.rows.items()}

    def _mark(self, point: Array) -> None:
        self._put_cursor("fixed", point)
        self._put_cursor("moving", self._across("fixed", point))

    def _hide_cursors(self) -> None:
        for cursor in self._cursors.values():
            cursor.SetNthControlPointVisibility(0, False)

    def _on_mouse_moved(self, crosshair: slicer.vtkMRMLCrosshairNode, _event: object) -> None:
        ras = [0.0, 0.0, 0.0]
        side = self._side_of(crosshair.GetCursorPositionXYZ([0.0, 0.0, 0.0]))
        self._hide_cursors()
        if side and self.linked and crosshair.GetCursorPositionRAS(ras):
            self._put_cursor(_OTHER[side], self._across(side, apply_matrix(RAS_TO_LPS, ras)))

    def _put_cursor(self, side: str, point: Array) -> None:
        self._cursors[side].SetNthControlPointPosition(0, *apply_matrix(RAS_TO_LPS, point))
        self._cursors[side].SetNthControlPointVisibility(0, True)
