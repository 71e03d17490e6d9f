"""Polygons in slices to shares of pixels, and back. A ring is (n, 2) pixel indices, and closes by itself."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np

from .grid import Array
from .structure import FULL, INSIDE

_LINES_PER_ROW = 5


def fill_rings(
    rings: Sequence[Array], slices: Sequence[int], shape: Sequence[int], weights: Sequence[int] | None = None
) -> Array:
    """The share of each pixel that is inside its slice's rings, which must lie a pixel inside the shape.

    Inside is where the `weights` of the rings around sum to more than 0, or without weights where their number is odd.
    """
    starts, lengths = np.concatenate(rings), np.array(list(map(len, rings)))
    following = np.arange(1, len(starts) + 1)
    following[lengths.cumsum() - 1] -= lengths
    ends, first_rows = starts[following], np.repeat(np.asarray(slices) * shape[1], lengths)
    size, owners = int(np.prod(shape)), np.repeat(np.arange(len(rings)), lengths)

    line, x, sign = _crossings(starts, ends, first_rows, _LINES_PER_ROW, owners, weights)
    column, beyond = np.divmod(x + 0.5, 1)
    place = line // _LINES_PER_ROW * shape[0] + column.astype(int)
    step = sign * FULL / _LINES_PER_ROW
    occupancy = _running_sum(np.r_[place, place + 1], np.r_[step * (1 - beyond), step * beyond], size)

    # Other programs go by a pixel's centre. To agree with them also keeps slivers.
    line, x, sign = _crossings(starts, ends, first_rows, 1, owners, weights)
    centres = _running_sum(line * shape[0] + np.ceil(x).astype(int), sign * INSIDE, size)
    return np.asarray(occupancy.clip(centres, centres + (INSIDE - 1)).reshape(shape, order="F"))


def _crossings(
    starts: Array, ends: Array, first_rows: Array, lines_per_row: int, owners: Array, weights: Sequence[int] | None
) -> tuple[Array, Array, Array]:
    """Where edges cross each scan line, in order along it, and whether they lead in (1), out (-1) or neither."""
    from_line, to_line = ((points[:, 1] + 0.5) * lines_per_row - 0.5 for points in (starts, ends))
    first = np.ceil(np.minimum(from_line, to_line)).astype(int)
    counts = np.ceil(np.maximum(from_line, to_line)).astype(int) - first
    edge = np.repeat(np.arange(len(counts)), counts)
    line = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
    x = starts[edge, 0] + (line - from_line[edge]) / (to_line - from_line)[edge] * (ends - starts)[edge, 0]
    line += first_rows[edge] * lines_per_row
    order = np.argsort(line * (x.max(initial=0) + 1) + x)
    signs = 1 - 2 * (np.arange(len(order)) % 2)
    if weights is not None:
        owner, steps = owners[edge[order]], np.empty_like(signs)
        steps[np.argsort(owner, kind="stable")] = signs  # along a line, each ring is entered and left by turns
        signs = np.diff(((steps * np.asarray(weights)[owner]).cumsum() > 0).astype(int), prepend=0)
    return line[order], x[order], signs


def _running_sum(places: Array, steps: Array, size: int) -> Array:
    order = np.argsort(places, kind="stable")
    values = np.r_[0, steps[order].cumsum()].round().clip(0, FULL).astype(np.uint8)
    return np.repeat(values, np.diff(np.r_[0, places[order], size]))


def trace_rings(occupancy: Array) -> list[Array]:
    """Trace one ring for each island of a slice. Holes hang on it by a channel of no width, as all readers allow."""
    from contourpy import contour_generator

    used = [np.flatnonzero(occupancy.max(axis)) for axis in (1, 0)]
    if not len(used[0]):
        return []
    box = tuple(slice(span[0], span[-1] + 1) for span in used)
    # Kept off the level, so that rounding a file's coordinates cannot put a pixel's centre on the other side.
    levels = np.arange(FULL + 1) - FULL / 2
    levels = np.copysign(np.abs(levels).clip(3), levels)
    tracer = contour_generator(z=levels[np.pad(occupancy[box].T, 1)], fill_type="ChunkCombinedOffsetOffset")
    [points], [offsets], [islands] = cast(Any, tracer.filled(0, FULL))
    if points is None:
        return []
    rings = _corners(points, offsets.astype(int))
    origin = np.array([used[0][0] - 1, used[1][0] - 1])
    return [_with_holes(rings[outer], rings[outer + 1 : end]) + origin for outer, end in pairwise(islands.tolist())]


def _corners(closed: Array, offsets: Array) -> list[Array]:
    """Split closed rings at `offsets`, without each one's repeated first point or the points on a straight stretch."""
    x, y = np.diff(closed, axis=0, append=closed[-1:]).T
    before = np.arange(-1, len(x) - 1)
    before[offsets[:-1]] = offsets[1:] - 2
    kept = np.abs(x[before] * y - y[before] * x) > 1e-9
    kept[offsets[1:] - 1] = False
    corners, ends = closed[kept], np.r_[0, kept.cumsum()][offsets].tolist()
    return [corners[start:stop] for start, stop in pairwise(ends)]


def _with_holes(ring: Array, holes: list[Array]) -> Array:
    # From the left, so that each channel ends on what is already joined, and crosses no hole.
    for hole in sorted(holes, key=lambda hole: hole[:, 0].min()):
        entry = int(hole[:, 0].argmin())
        away = np.where(ring[:, 0] <= hole[entry, 0], np.square(ring - hole[entry]).sum(1), np.inf)
        ring = np.concatenate([_opened(ring, int(away.argmin()), 0.21), _opened(hole, entry, 0.34)])
    return ring


def _opened(ring: Array, corner: int, along: float) -> Array:
    """From a point just past a corner round to that point. A channel between corners would run over pixel centres."""
    ring = np.roll(ring, -corner - 1, 0)
    edge = ring[0] - ring[-1]
    door = ring[-1:] + along * edge / max(1, np.linalg.norm(edge))
    return np.concatenate([door, ring, door])
