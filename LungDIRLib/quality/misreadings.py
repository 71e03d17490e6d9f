"""Evidence in the scans that landmarks are not the LPS millimetres that they were read as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core import Array, Grid, Volume

_FRAMES: dict[str, Callable[[Array, Grid], Array]] = {
    "RAS": lambda points, grid: points * [-1, -1, 1],
    "voxel indices": lambda points, grid: grid.to_patient(points),
}
_FEWEST_PAIRS, _MOST_PAIRS = 5, 100
_PATCH = np.moveaxis(np.indices((5, 5, 5)) - 2, 0, -1).reshape(-1, 3)
_NUDGES = np.concatenate([np.zeros((1, 3)), np.eye(3), -np.eye(3)])


@dataclass(frozen=True)
class Reading:
    """Another coordinate frame that landmarks may be in, and how well they match in it."""

    frame: str
    sides: tuple[int, ...]
    """Which lists are read so: 0 is the fixed one."""
    matching: float
    as_given: float
    """Fractions of the pairs that mark the same anatomy."""


def in_open_air(points: Array, scan: Volume) -> Array:
    """Test which points lie in air from which at least two of the ways left, right, front and back meet no tissue."""
    ways = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
    rays = ways[:, None] * np.arange(0, 500, 4)[:, None]
    airy = _values(scan, points[:, None] + 3 * _NUDGES).max(1) < -900
    airy[airy] = (_values(scan, points[airy, None, None] + rays).max(2) < -500).sum(1) >= 2
    return np.asarray(airy)


def better_reading(lists: Sequence[Array], scans: Sequence[Volume]) -> Reading | None:
    """Find another frame in which most pairs of landmarks match, if few do as they are given."""
    if len(lists[0]) < _FEWEST_PAIRS:
        return None
    lists = [points[:: len(points) // _MOST_PAIRS + 1] for points in lists]
    as_given, readings = _matching(lists, scans), []
    least = max(0.6, as_given + 0.25, as_given + 1.2 / np.sqrt(len(lists[0])))  # few pairs may differ by chance
    if least > 1:
        return None
    for frame, convert in _FRAMES.items():
        for sides in ((0, 1), (0,), (1,)):
            read = [convert(lists[side], scans[side].grid) if side in sides else lists[side] for side in (0, 1)]
            readings.append(Reading(frame, sides, _matching(read, scans), as_given))
    best = max(readings, key=lambda reading: reading.matching)
    return best if best.matching >= least else None


def _matching(lists: Sequence[Array], scans: Sequence[Volume]) -> float:
    """The fraction of pairs whose surroundings correlate well, and better than if one point were nudged."""
    step = np.maximum(2.0, np.maximum(*(scan.grid.reoriented().spacing for scan in scans)))
    fixed = _values(scans[0], lists[0][:, None, None] + step * _PATCH)
    moving = _values(scans[1], lists[1][:, None, None] + step * (_NUDGES[:, None] + _PATCH))
    fixed, moving = (values - values.mean(-1, keepdims=True) for values in (fixed, moving))
    correlation = (fixed * moving).sum(-1) / (np.linalg.norm(fixed, axis=-1) * np.linalg.norm(moving, axis=-1) + 1)
    return float(((correlation.argmax(1) == 0) & (correlation[:, 0] > 0.5)).mean())


def _values(scan: Volume, points: Array) -> Array:
    from scipy.ndimage import map_coordinates

    indices = np.moveaxis(scan.grid.to_index(points), -1, 0)
    return np.asarray(map_coordinates(scan.array, indices, np.float32, order=1, cval=-1000)).clip(-1000, 1200)
