"""Letting the user mark one pair of guide points with the mouse."""

from collections.abc import Callable

import numpy as np
import slicer

from ...core import Array, apply_matrix
from . import RAS_TO_LPS
from .placement import Placement
from .results import ResultNodes
from .side_by_side import SideBySide
from .views import remove_scratch, scratch_points

_COLOURS = {"fixed": (0, 1, 0), "moving": (1, 0, 1)}
_LEAST_DRAG_MM = 0.2


class Picking:
    """Side by side, a point is put on each scan. In the overlay, one is put on the deformed scan and then dragged."""

    def __init__(self, result: ResultNodes, pair: SideBySide | None, changed: Callable[[], None]) -> None:
        """`changed` should call `advance` later: Slicer leaves its placing mode only after it has told of a point."""
        self._scene = scene = result.transform.GetScene()
        self._transform, self._pair = Placement([result.transform]), pair
        self._interaction = scene.GetSingletonNode("Singleton", "vtkMRMLInteractionNode")
        self._selection = scene.GetSingletonNode("Singleton", "vtkMRMLSelectionNode")
        self._users_list = self._selection.GetActivePlaceNodeID(), self._selection.GetActivePlaceNodeClassName()
        self._lists = {
            side: scratch_points(scene, f"Guide point, {side}", _COLOURS[side], pair.rows[side] if pair else ())
            for side in (_COLOURS if pair else ["moving"])
        }
        self._clicked: Array | None = None
        self._is_held = False
        self.points: tuple[Array, Array] | None = None
        """On the fixed and on the moving scan, once both are known."""
        self.step = "fixed" if pair else "deformed"
        """What is awaited: "fixed" and then "moving", or "deformed" and then "drag". Empty when it is over."""
        self._place(next(iter(self._lists.values())))
        self._changed = changed
        watched = [(self._interaction, self._interaction.InteractionModeChangedEvent, self._on_changed)]
        for node in self._lists.values():
            watched += [(node, node.PointPositionDefinedEvent, self._on_changed)]
            watched += [(node, node.PointRemovedEvent, self._on_changed)]
            watched += [(node, node.PointStartInteractionEvent, self._on_grabbed)]
            watched += [(node, node.PointEndInteractionEvent, self._on_released)]
        self._observations = [(node, node.AddObserver(event, action)) for node, event, action in watched]

    def advance(self) -> None:
        """Go on from what the user has done. To leave the placing mode, as by a right click, gives up."""
        point = self._point("fixed" if self.step == "fixed" else "moving")
        if point is None:
            self.step = self.step if self._is_placing else ""
        elif self.step == "fixed" and self._pair:
            self._pair.show_match(point)
            self._pair.linked = False  # the transform is wrong here, so the user must look for the match
            self.step = "moving"
            self._place(self._lists["moving"])
        elif self.step == "moving":
            fixed = self._point("fixed")
            self.step, self.points = "", None if fixed is None else (fixed, point)
        elif self._clicked is None:
            self.step, self._clicked = "drag", point
        elif not self._is_held and np.linalg.norm(point - self._clicked) > _LEAST_DRAG_MM:
            self.step, self.points = "", (point, self._transform.backward(self._clicked[None])[0])

    def close(self) -> None:
        """Remove the points, and give the mouse back."""
        for node, tag in self._observations:
            node.RemoveObserver(tag)
        if self._is_placing:
            self._interaction.SwitchToViewTransformMode()
        self._selection.SetActivePlaceNodeID(self._users_list[0])
        self._selection.SetActivePlaceNodeClassName(self._users_list[1])
        remove_scratch(self._scene, list(self._lists.values()))
        if self._pair:
            self._pair.linked = True

    @property
    def _is_placing(self) -> bool:
        ours = self._selection.GetActivePlaceNodeID() in [node.GetID() for node in self._lists.values()]
        return ours and bool(self._interaction.GetCurrentInteractionMode() == self._interaction.Place)

    def _place(self, node: slicer.vtkMRMLMarkupsFiducialNode) -> None:
        self._selection.SetReferenceActivePlaceNodeClassName(node.GetClassName())
        self._selection.SetActivePlaceNodeID(node.GetID())
        self._interaction.SwitchToSinglePlaceMode()

    def _point(self, side: str) -> Array | None:
        node = self._lists[side]
        if not node.GetNumberOfControlPoints() or node.GetNthControlPointPositionStatus(0) != node.PositionDefined:
            return None
        return apply_matrix(RAS_TO_LPS, tuple(node.GetNthControlPointPositionVector(0)))

    def _on_changed(self, *_event: object) -> None:
        self._changed()

    def _on_grabbed(self, *_event: object) -> None:
        self._is_held = True

    def _on_released(self, *_event: object) -> None:
        self._is_held = False
        self._changed()
