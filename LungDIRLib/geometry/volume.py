"""Values on a grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .grid import Array, Grid

AIR_HU = -1000
Header = Mapping[str, Any]
"""A series' DICOM attributes by keyword, as JSON holds them; empty for a scan that is not DICOM."""


@dataclass(frozen=True, eq=False)
class Volume:
    """A scalar image, indexed [x, y, z]. `name` is what messages call it, and `path` where it can be read again."""

    array: Array
    grid: Grid
    name: str = "the image"
    dicom: Header = field(default_factory=dict)
    path: str = ""

    def cropped(self, box: tuple[slice, ...]) -> Volume:
        return replace(self, array=self.array[box], grid=self.grid.cropped(box))

    def reoriented(self) -> Volume:
        """A view with the axes swapped and flipped to lie as near to +L, +P and +S as they can."""
        order, flips = self.grid.reorientation()
        return replace(self, array=self.array.transpose(order)[flips], grid=self.grid.reoriented())
