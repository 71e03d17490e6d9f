"""Sets of contours, and the table that says what became of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..geometry import Array, Contoured, Grid, Structure
from ..identity import Citation

_FINE_PIXEL_MM = 1.4
Row = dict[str, str | float | None]


@dataclass(frozen=True, eq=False)
class Contours:
    items: tuple[Contoured, ...]
    citation: Citation

    @property
    def structures(self) -> list[Structure]:
        return [item for item in self.items if isinstance(item, Structure)]


@dataclass(frozen=True, eq=False)
class Carried:
    """One structure or marker at its destination."""

    result: Contoured
    volume_before_ml: float | None
    centroid_before: Array
    centroid_after: Array
    """Where the tissue went, not rounded to slices. Both are NaN for an empty structure."""
    shift_from_bone: Array
    """How far the centroid lands from where the rigid part alone would put it, along the destination's axes."""
    mean_jacobian: float | None
    """The volume of the tissue after over that before. Unlike the contours' volumes, it is not rounded to voxels."""
    flags: tuple[str, ...]
    figures: Mapping[str, float | None] = field(default_factory=dict)

    @property
    def volume_after_ml(self) -> float | None:
        return self.result.volume_ml if isinstance(self.result, Structure) else None

    @property
    def volume_change_percent(self) -> float | None:
        before, after = self.volume_before_ml, self.volume_after_ml
        return 100 * (after / before - 1) if before and after is not None else None

    def flagged(self, flag: str) -> "Carried":
        return replace(self, flags=(*self.flags, flag))

    def row(self) -> Row:
        shift = self.centroid_after - self.centroid_before
        return {
            "name": self.result.label.name,
            "type": self.result.label.kind,
            "volume_before_ml": self.volume_before_ml,
            "volume_after_ml": self.volume_after_ml,
            "volume_change_percent": self.volume_change_percent,
            **by_axis("shift", shift),
            **by_axis("shift_from_bone", self.shift_from_bone),
            "mean_jacobian": self.mean_jacobian,
            **self.figures,
            "flags": "; ".join(self.flags),
        }


def by_axis(name: str, vector: Array) -> Row:
    """A vector's length, and its parts towards left, posterior and superior."""
    names = (f"{name}_mm", *(f"{name}_{axis}_mm" for axis in "xyz"))
    values = (np.linalg.norm(vector), *vector)
    return {key: float(value) if np.isfinite(value) else None for key, value in zip(names, values, strict=True)}


def fine_slices(grid: Grid) -> Grid:
    """The same slices, with pixels small enough for drawn outlines. Each old pixel's centre stays a centre."""
    parts = 2 * np.ceil((grid.spacing[:2] / _FINE_PIXEL_MM - 1) / 2).clip(0) + 1
    return grid.resized(grid.spacing / [*parts, 1]) if parts.max() > 1 else grid
