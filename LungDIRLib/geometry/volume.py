"""Values on a grid."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from .grid import Array, Grid

AIR_HU = -1000


@dataclass(frozen=True, eq=False)
class Volume:
    """A scalar image, indexed [x, y, z]. `name` is what messages call it; `uids` are its DICOM UIDs, by keyword."""

    array: Array
    grid: Grid
    name: str = "the image"
    uids: Mapping[str, str | list[str]] = field(default_factory=dict)

    def cropped(self, box: tuple[slice, ...]) -> Volume:
        return replace(self, array=self.array[box], grid=self.grid.cropped(box))

    def reoriented(self) -> Volume:
        """A view with the axes swapped and flipped to lie as near to +L, +P and +S as they can."""
        direction = self.grid.direction
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(direction[:, axes].diagonal()).sum()))
        array = self.array.transpose(order)
        swapped = replace(self, array=array, grid=Grid(array.shape, self.grid.affine[:, [*order, 3]]))
        flips = tuple(slice(None, None, -1 if along < 0 else 1) for along in direction[:, order].diagonal())
        return swapped.cropped(flips)
