"""Which of a slice's outlines are holes, islands or copies of others. A ring is (n, 2) millimetres."""

from collections.abc import Sequence

import numpy as np

from .grid import Array

_TOUCHING_MM = 0.1
_THINNEST_WALL_MM = 0.15  # two outlines that are closer on average are one outline, stored twice
_LEAST_SAMPLES = 64


def ring_weights(rings: Sequence[Array]) -> Array:
    """Weigh one slice's rings so that a point is inside where the weights of the rings around it sum to more than 0.

    A ring within another is a hole, and one within a hole an island. Rings that cross are united. A copy weighs 0.
    """
    weights, depths = np.ones(len(rings), int), np.zeros(len(rings), int)
    if len(rings) < 2:
        return weights
    low, high = np.array([ring.min(0) for ring in rings]), np.array([ring.max(0) for ring in rings])
    boxed = ((low[:, None] > low - 2 * _TOUCHING_MM) & (high[:, None] < high + 2 * _TOUCHING_MM)).all(2)
    if boxed.sum() == len(rings):
        return weights
    areas, settled = np.array(list(map(_area, rings))), np.zeros(len(rings), bool)
    for inner in np.argsort(-areas, kind="stable").tolist():
        around, is_copy = [], False
        for outer in np.flatnonzero(boxed[inner] & settled).tolist():
            is_close = boxed[outer, inner] and areas[outer] - areas[inner] < _THINNEST_WALL_MM * _length(rings[outer])
            if _lies_within(rings[inner], rings[outer], or_on=bool(is_close)):
                around.append(outer)
                is_copy |= is_close
        depths[inner] = depths[around].max(initial=-1) + 1
        weights[inner] = 0 if is_copy else (depths[inner] % 2 == 0) - weights[around].sum()
        settled[inner] = not is_copy
    return weights


def _edges(ring: Array) -> Array:
    return np.asarray(np.concatenate([ring[1:], ring[:1]]) - ring)


def _area(ring: Array) -> float:
    edges = _edges(ring)
    return abs(float(ring[:, 0] @ edges[:, 1] - ring[:, 1] @ edges[:, 0])) / 2


def _length(ring: Array) -> float:
    return float(np.linalg.norm(_edges(ring), axis=1).sum())


def _lies_within(inner: Array, outer: Array, *, or_on: bool) -> bool:
    """It may touch the outer ring, and with `or_on` it may run along that all the way."""
    from matplotlib.path import Path

    if len(outer) < 3:
        return False
    steps = np.linspace(0, 1, -(-_LEAST_SAMPLES // len(inner)), endpoint=False)
    points = (inner + steps[:, None, None] * _edges(inner)).reshape(-1, 2)
    polygon = Path(outer)

    def all_touch(some: Array) -> bool:
        return all(_distance(point, outer) <= _TOUCHING_MM for point in some)

    if not (polygon.contains_point(points[0]) or all_touch(points[:1])):
        return False
    inside = polygon.contains_points(points)
    return all_touch(points[~inside]) and (or_on or not all_touch(points[inside]))


def _distance(point: Array, ring: Array) -> float:
    edges, offsets = _edges(ring), point - ring
    along = ((offsets * edges).sum(1) / np.square(edges).sum(1).clip(1e-12)).clip(0, 1)
    return float(np.sqrt(np.square(offsets - along[:, None] * edges).sum(1).min()))
