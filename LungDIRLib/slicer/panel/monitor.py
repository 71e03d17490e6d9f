"""Keeping every result's tables and STALE mark up to date, whether or not the panel is open."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import qt
import slicer
import vtk

from ...core import InputError
from ..mrml.results import ResultNodes
from ..mrml.settings import NODE_FIELDS
from ..mrml.views import restore_views

_SETTLE_MS = 100


def _events(node: slicer.vtkMRMLNode) -> list[int]:
    events = [vtk.vtkCommand.ModifiedEvent, slicer.vtkMRMLTransformableNode.TransformModifiedEvent]
    if node.IsA("vtkMRMLVolumeNode"):
        events += [node.ImageDataModifiedEvent]
    elif node.IsA("vtkMRMLMarkupsNode"):
        events += [node.PointModifiedEvent, node.PointRemovedEvent, node.PointPositionDefinedEvent]
    elif node.IsA("vtkMRMLSegmentationNode"):
        segmentation = slicer.vtkSegmentation
        events += [segmentation.SourceRepresentationModified, segmentation.SegmentAdded, segmentation.SegmentRemoved]
    return events


class Monitor:
    """Watches the inputs of every result in a scene."""

    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self.listeners: set[Callable[[], None]] = set()
        self._scene, self._refreshing = scene, False
        self._observations: list[tuple[slicer.vtkMRMLNode, int]] = []
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.refresh)
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            scene.AddObserver(event, self._changed)
        scene.AddObserver(scene.EndBatchProcessEvent, self.refresh)  # at once, for scripts that open a scene
        scene.AddObserver(scene.EndImportEvent, lambda *_event: restore_views(scene))
        self._changed()

    def refresh(self, *_event: object) -> None:
        """Bring every result up to date, and tell the listeners."""
        if self._refreshing or self._scene.IsBatchProcessing():
            return
        self._timer.stop()
        while self._observations:
            node, tag = self._observations.pop()
            node.RemoveObserver(tag)
        self._refreshing = True
        try:
            for result in ResultNodes.all_in(self._scene):
                with suppress(InputError):  # from a newer LungDIR; the panel says so
                    self._follow(result)
        finally:
            self._refreshing = False
        for listener in self.listeners:
            listener()

    def _follow(self, result: ResultNodes) -> None:
        settings = result.settings
        for node in filter(None, [result.transform, result.warped, *(getattr(settings, name) for name in NODE_FIELDS)]):
            self._observations += [(node, node.AddObserver(event, self._changed)) for event in _events(node)]
        result.refresh()

    def _changed(self, *_: object) -> None:
        if not self._refreshing and not self._timer.active:
            self._timer.start(_SETTLE_MS)


@cache
def monitor_of(scene: slicer.vtkMRMLScene) -> Monitor:
    """The one monitor of a scene."""
    return Monitor(scene)
