"""The error map as plain values, and what it says of a region. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core import Array, Structure, Volume
from .findings import Finding, merged

FLOOR_MM = 1.0
"""Simulation cannot teach this: on real 4D CT the best published methods still miss landmarks by about as much."""
UNMATCHED_MM = 10.0
"""By rule, where there is nothing to match: lung that is solid in the other scan, and slices that were left out."""


@dataclass(frozen=True)
class Alarm:
    """A connected region in or at the lungs where the evidence points to a fault. `centre_mm` is LPS, and fixed."""

    centre_mm: tuple[float, ...]
    volume_ml: float
    mean_mm: float
    max_mm: float
    signs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """The expected error of a transform, place by place, with its alarms.

    All volumes are on one grid of about 3 mm over the fixed image's chest.
    """

    expected: Volume
    """The expected distance from where the transform puts a point to where it belongs, in millimetres."""
    inconsistency: Volume
    """How far a point misses itself after the transform and an independent reverse registration, in millimetres."""
    lungs: Volume
    alarms: tuple[Alarm, ...]
    """The largest first."""
    findings: tuple[Finding, ...] = ()
    """The alarms again, each with its region."""

    def at(self, points: Array) -> Array:
        """Interpolate the expected error at points of the fixed image; `UNMATCHED_MM` beyond the map."""
        return np.where(self.expected.grid.contains(points), values_at(self.expected, points), UNMATCHED_MM)

    def figures(self) -> dict[str, float]:
        """The mean, 95th percentile and maximum of the expected error in the lungs."""
        return spread_of(self.expected.array[self.lungs.array])


def with_alarms(findings: Sequence[Finding], alarms: Sequence[Finding]) -> tuple[Finding, ...]:
    """Merge a result's findings with those of its error map, which may be of a fault that is known already."""
    return merged(findings, alarms, any_kind=True)


def spread_of(millimetres: Array, weights: Array | None = None) -> dict[str, float]:
    """Summarise distances as `mean_mm`, `p95_mm` and `max_mm`, with weights if there are any."""
    if weights is None:
        high = np.percentile(millimetres, 95)
    else:
        order = np.argsort(millimetres)
        high = millimetres[order[np.searchsorted(np.cumsum(weights[order]), 0.95 * weights.sum())]]
    return {
        "mean_mm": float(np.average(millimetres, weights=weights)),
        "p95_mm": float(high),
        "max_mm": float(millimetres.max()),
    }


def values_at(volume: Volume, points: Array, order: int = 1) -> Array:
    """Interpolate a volume at points (..., 3): trilinear, or with order 0 the nearest. Beyond it, its edge goes on."""
    indices = np.moveaxis(volume.grid.to_index(points), -1, 0)
    return np.asarray(ndimage.map_coordinates(volume.array, indices, float, order, "nearest"))


def error_over(structure: Structure, error: Volume) -> dict[str, float]:
    """Summarise an error map within a structure on the fixed image: `mean_mm`, `p95_mm` and `max_mm`; NaN if empty.

    What lies beyond the map is left out.
    """
    return error_at(*structure.samples(), error)


def error_at(points: Array, weights: Array, error: Volume) -> dict[str, float]:
    """Summarise an error map at weighted points, as `error_over` does within a structure."""
    inside = error.grid.contains(points)
    if not inside.any():
        return dict.fromkeys(("mean_mm", "p95_mm", "max_mm"), np.nan)
    return spread_of(values_at(error, points[inside]), weights[inside])
