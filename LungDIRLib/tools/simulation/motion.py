"""Breathing patterns measured in patients, as smooth fields that fit any other patient's lungs."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ...core import Array, Grid, InputError

PATTERN_GRID = Grid.filling(np.full(3, -1.5), np.full(3, 1.5), 0.125)
"""The lungs' box is -1 to 1 along each axis."""
_ANCHOR = (0, 0.6, 0.7)  # behind and between the apices, where breathing moves nothing
_KERNEL = 0.25
_MOST_POINTS = 800


def read_motion(path: Path) -> list[Array]:
    """Read measured motion, and give each patient's breathing pattern.

    An .npz with one (n, 6) array for each patient: x, y, z in one scan, then in the other; z points to the head.
    """
    try:
        with np.load(path) as archive:
            tables = [np.asarray(table, float) for table in archive.values()]
    except (OSError, ValueError, TypeError, BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as an .npz of measured motion. {error}") from error
    if not tables or not all(t.shape[1:] == (6,) and len(t) >= 50 and np.isfinite(t).all() for t in tables):
        raise InputError(f"{path}: each array of measured motion must hold 50 or more finite rows of 6 numbers.")
    return [breathing_pattern(table) for table in tables]


def breathing_pattern(table: Array) -> Array:
    """Fit a smooth field (3, *PATTERN_GRID.shape) to one patient's pairs of points.

    It is the motion towards inhale, scaled so that its fastest twentieth moves by 1.
    """
    start, end = np.split(table[:: -(-len(table) // _MOST_POINTS)], 2, axis=1)
    if np.cov(start[:, 1], start[:, 2])[0, 1] > 0:  # lungs reach lowest at the back, which must be +y
        start, end = start * [1, -1, 1], end * [1, -1, 1]
    low, high = start.min(0), start.max(0)
    places, shifts = (2 * start - low - high) / (high - low), end - start
    nodes = np.vstack([PATTERN_GRID.to_patient(np.indices(PATTERN_GRID.shape).reshape(3, -1).T), _ANCHOR])

    trend = np.linalg.lstsq(np.c_[places, np.ones(len(places))], shifts, rcond=None)[0]
    bumps = np.linalg.solve(_kernel(places, places) + 0.3 * np.eye(len(places)), shifts - places @ trend[:3] - trend[3])
    field = nodes.clip(-1.1, 1.1) @ trend[:3] + trend[3] + _kernel(nodes, places) @ bumps
    size = np.percentile(np.linalg.norm(shifts - field[-1], axis=1), 95) + 1e-6
    towards_inhale = 1 if trend[2, 2] > 0 else -1
    return np.asarray((towards_inhale * (field[:-1] - field[-1]) / size).T.reshape(3, *PATTERN_GRID.shape), np.float32)


def _kernel(a: Array, b: Array) -> Array:
    squared = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    return np.asarray(np.exp(squared / (-2 * _KERNEL**2)))
