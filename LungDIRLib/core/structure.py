"""Contoured regions and marked points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError
from .grid import Array, Grid
from .volume import Volume

FULL = 255
INSIDE = 128
"""The least share of a voxel whose centre is inside."""
CODE_TAG, PROPERTIES_TAG, MATERIAL_TAG = "RTROIIdentificationCode", "ROIPhysicalProperties", "MaterialID"
"""The tags of a label that hold an ROI's code, and the densities and the material that it is assigned."""


@dataclass(frozen=True)
class Label:
    """All that is said of a structure besides its shape."""

    name: str
    number: int = 1
    """The value in a label map, or the ROI number."""
    colour: tuple[int, ...] = (230, 80, 80)
    kind: str = ""
    """DICOM's RT ROI Interpreted Type, such as GTV or ORGAN."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """As Slicer keeps them for a segment."""


@dataclass(frozen=True, eq=False)
class Marker:
    """Points (n, 3) that enclose nothing: an isocentre, a clip or a wire."""

    label: Label
    points: Array
    geometry: str = "POINT"
    """DICOM's Contour Geometric Type."""


@dataclass(frozen=True, eq=False)
class Structure:
    """A stack of slices along the grid's third axis, each as thick as their spacing.

    `occupancy` is how much of each pixel is inside, from 0 to `FULL`, and holds the outline to a fraction of a pixel.
    """

    label: Label
    occupancy: Array
    grid: Grid
    flags: tuple[str, ...] = ()
    """What was doubtful when it was read."""

    @classmethod
    def from_mask(cls, label: Label, mask: Array, grid: Grid) -> Structure:
        """Make a structure of a mask's non-zero voxels."""
        tight = cls(label, mask, grid).trimmed()
        occupancy = (tight.occupancy != 0) * np.uint8(FULL)
        return cls(label, np.asfortranarray(occupancy.transpose(grid.slicewise_axes)), tight.grid.slicewise())

    @property
    def name(self) -> str:
        """The name in its label."""
        return self.label.name

    @cached_property
    def volume_ml(self) -> float:
        """Its volume, in which border pixels count in part."""
        return float(self.occupancy.sum(dtype=np.int64)) / FULL * self.grid.voxel_ml

    @cached_property
    def is_mask(self) -> bool:
        """Whether every pixel is wholly in or out."""
        return bool((self.occupancy - np.uint8(1)).min() >= FULL - 1)

    def trimmed(self) -> Structure:
        """Cut off the empty margins of its grid."""
        planes = self.occupancy.max(2)
        spans = [np.flatnonzero(used) for used in (planes.any(1), planes.any(0), self.occupancy.max((0, 1)))]
        box = tuple(slice(span[0], span[-1] + 1) if len(span) else slice(0, 1) for span in spans)
        return replace(self, occupancy=np.array(self.occupancy[box], order="F"), grid=self.grid.cropped(box))

    def samples(self, most: int = 30_000) -> tuple[Array, Array]:
        """Evenly spread voxel centres within it, and their weights, which sum to 1 unless it is empty."""
        step = max(1, int(np.sqrt(self.volume_ml / self.grid.voxel_ml / most)))
        thinned = Volume(self.occupancy, self.grid).cropped(np.s_[step // 2 :: step, step // 2 :: step, :])
        if not thinned.array.any():
            thinned = Volume(self.occupancy, self.grid)
        indices = np.nonzero(thinned.array.T)[::-1]
        weights = thinned.array[indices].astype(float)
        return thinned.grid.to_patient(np.column_stack(indices)), weights / max(weights.sum(), 1)

    def lies_on(self, grid: Grid) -> bool:
        """Whether its voxels are voxels of `grid`, continued without end, in any axis order."""
        into = np.linalg.inv(grid.affine) @ self.grid.affine
        drift = np.abs(into - into.round())[:3] @ [*self.grid.shape, 1]
        return bool(drift.max() < 0.01 and np.abs(into[:3, :3].round()).sum() == 3)

    def within(self, volume: Volume) -> tuple[Array, Array]:
        """View the voxels that it has in common with a volume that it `lies_on`: its own, and the volume's."""
        assert self.lies_on(volume.grid)
        into = (np.linalg.inv(volume.grid.affine) @ self.grid.affine).round().astype(int)
        order = np.abs(into[:3, :3]).argmax(1)
        signs, occupancy = into[range(3), order], self.occupancy.transpose(order)
        occupancy = occupancy[tuple(slice(None, None, sign) for sign in signs)]
        start = into[:3, 3] + np.minimum(signs, 0) * (np.array(occupancy.shape) - 1)
        low, high = (np.clip(corner, 0, volume.grid.shape) for corner in (start, start + occupancy.shape))
        own = map(slice, np.maximum(low - start, 0), np.maximum(high - start, 0))
        return occupancy[tuple(own)], volume.array[tuple(map(slice, low, high))]

    def occupancy_on(self, grid: Grid) -> Array:
        """Its occupancy on the whole of a grid that it `lies_on`."""
        whole = Volume(np.zeros(grid.shape, np.uint8, order="F"), grid)
        occupancy, place = self.within(whole)
        place[...] = occupancy
        return whole.array

    def mask_on(self, grid: Grid) -> Array:
        """Which voxels of a grid that it `lies_on` have their centre inside it."""
        return self.occupancy_on(grid) >= INSIDE


Contoured = Structure | Marker


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points (n, 3) in LPS millimetres, each with a label that may be empty. `name` is what messages call the list."""

    points: Array
    labels: tuple[str, ...]
    name: str = "the landmarks"

    @classmethod
    def of(cls, points: ArrayLike, name: str) -> Landmarks:
        """Take one point or an array of them, without labels."""
        array = np.atleast_2d(np.asarray(points, float))
        if array.shape[1:] != (3,) or not np.isfinite(array).all():
            raise InputError(f"{name}: finite points of shape (n, 3) are needed, and these have shape {array.shape}.")
        return cls(array, ("",) * len(array), name)
