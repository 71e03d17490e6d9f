"""Telling whether an input is still what was registered, by its content, so that saving and reopening is no change."""

import zlib
from typing import Any

import numpy as np
import slicer

from ...core import Array, Grid, InputError, Volume
from .convert import local_mask, local_volume
from .placement import Placement, sample_points
from .settings import Settings

Fingerprint = dict[str, Any]

_LINEAR_MM, _BENT_MM = 0.01, 0.5  # Slicer reopens a field as cubic
_contents: dict[tuple[object, ...], tuple[int, Grid]] = {}


def fingerprints(settings: Settings) -> dict[str, Fingerprint]:
    """Take the fingerprint of each input that steers a registration. It is empty for one that cannot be read."""
    found = {}
    for side, scan, mask, segments in settings.sides():
        if scan:
            found[side] = placed_fingerprint(scan, Placement.of(scan, scan))
        if mask:
            found[f"{side}_mask"] = placed_fingerprint(mask, Placement.of(mask, scan), segments)
    if settings.initial and found.get("fixed"):
        start = Placement([settings.initial, *Placement.of(settings.initial, settings.moving).chain])
        found["initial"] = _fingerprint(0, start.backward(np.array(found["fixed"]["points"])), start)
    return found


def difference(then: Fingerprint, now: Fingerprint) -> str | None:
    """Say how an input has changed, if it has."""
    if not now or then["checksum"] != now["checksum"]:
        return "has been edited"
    moved = np.abs(np.subtract(then["points"], now["points"])).max()
    return None if moved <= then["tolerance_mm"] else "has been moved"


def content_mark(node: slicer.vtkMRMLScalarVolumeNode) -> int:
    """The same for the same voxels, wherever they lie."""
    return _content(node, None)[0]


def placed_fingerprint(
    node: slicer.vtkMRMLNode, placement: Placement, segments: tuple[str, ...] | None = None
) -> Fingerprint:
    """Take the checksum of a node's voxels, and where some of its points are shown."""
    try:
        checksum, grid = _content(node, segments)
    except InputError:
        return {}
    return _fingerprint(checksum, placement.forward(sample_points(grid, 6)), placement)


def _content(node: slicer.vtkMRMLNode, segments: tuple[str, ...] | None) -> tuple[int, Grid]:
    key = (node.GetID(), segments, *_revision(node))
    if key not in _contents:
        volume = local_volume(node) if segments is None else local_mask(node, segments)
        if len(_contents) > 200:
            _contents.clear()
        _contents[key] = _checksum(volume), volume.grid
    return _contents[key]


def _revision(node: slicer.vtkMRMLNode) -> list[object]:
    """Changes whenever the voxels or their grid may have."""
    if node.IsA("vtkMRMLSegmentationNode"):
        whole = node.GetSegmentation()
        parts = (whole.GetNthSegment(n) for n in range(whole.GetNumberOfSegments()))
        data = [part.GetRepresentation(whole.GetSourceRepresentationName()) for part in parts]
    else:
        data = [node, node.GetImageData() if node.IsA("vtkMRMLVolumeNode") else None]
    return [item and item.GetMTime() for item in data]


def _checksum(volume: Volume) -> int:
    return zlib.crc32(np.ascontiguousarray(volume.array.T).data)


def _fingerprint(checksum: int, points: Array, placement: Placement) -> Fingerprint:
    tolerance = _BENT_MM if placement.matrix is None else _LINEAR_MM
    return {"checksum": checksum, "points": points.round(3).tolist(), "tolerance_mm": tolerance}
