"""Making one grid of slices that may be tilted or unevenly spaced. Needs no pydicom."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core import Array, Grid, InputError

ROUNDING_MM = 0.11
"""How far slices seem to lie from even ones when their positions are rounded to a tenth of a millimetre."""
_SAME_PLACE_MM = 0.05
_LONGEST_GAP_MM = 15


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices, and the grid of even slices from the first to the last. That of a tilted stack is sheared."""

    grid: Grid
    heights: Array
    """Of each slice above the first."""
    is_even: bool
    """Whether the grid's slices are the given ones, since their positions are only rounded."""

    @classmethod
    def of(cls, corners: Array, steps: Array, pixels: tuple[int, ...], name: str, keep_rounded: bool = True) -> "Stack":
        """`corners` (n, 3) are the slices' first pixels, in order. `steps` (2, 3) go along a row and a column."""
        normal = np.cross(*steps)
        heights = np.abs((corners - corners[0]) @ normal / np.linalg.norm(normal))
        gaps = np.diff(heights)
        if gaps.min() < _SAME_PLACE_MM:
            raise InputError(
                f"{name}: several slices lie at one position, and no phase label or acquisition number tells them "
                "apart."
            )
        if gaps.max() > _LONGEST_GAP_MM:
            raise InputError(
                f"{name}: slices are missing; one gap is {gaps.max():.1f} mm, and the limit is {_LONGEST_GAP_MM}."
            )
        is_even = keep_rounded and bool(np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() < ROUNDING_MM)
        count = len(heights) if is_even else round(heights[-1] / np.percentile(gaps, 20)) + 1
        whole = corners[-1] - corners[0]
        if np.abs(corners[0] + np.outer(heights / heights[-1], whole) - corners).max() > 0.25:
            raise InputError(f"{name}: the slices are shifted against each other, and form no straight stack.")
        affine = np.eye(4)
        affine[:3] = np.column_stack([*steps, whole / (count - 1), corners[0]])
        return cls(Grid((*pixels, count), affine), heights, is_even)

    @property
    def slice_indices(self) -> list[float]:
        """Where on the grid's third axis each slice lies."""
        return list((self.heights / self.heights[-1] * (self.grid.shape[2] - 1)).round(5).tolist())

    def interpolate(self, slices: Sequence[Array] | Array, into: Array) -> Iterator[None]:
        """Fill the grid's slices from the given ones, one at each step. Both are (slice, row, column)."""
        for plane, height in zip(into, np.linspace(0, self.heights[-1], len(into)), strict=True):
            nearest = int(np.abs(self.heights - height).argmin())
            if self.is_even or abs(self.heights[nearest] - height) < _SAME_PLACE_MM:
                plane[:] = slices[nearest]
            else:
                below, fraction = divmod(np.interp(height, self.heights, range(len(self.heights))), 1)
                mixed = (1 - fraction) * slices[int(below)] + fraction * slices[int(below) + 1]
                plane[:] = mixed if into.dtype.kind == "f" else mixed.round()
            yield
