"""Where voxels lie in the patient."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def apply_matrix(matrix: Array, points: ArrayLike) -> Array:
    """Apply a 4 x 4 matrix to points (..., 3)."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres. `affine` takes an index to LPS millimetres; it may flip, turn and shear.

    >>> Grid.create((4, 4, 2), spacing=(1, 1, 2.5), origin=(10, 0, 0)).to_patient([1, 0, 1]).tolist()
    [11.0, 0.0, 2.5]
    """

    shape: tuple[int, ...]
    affine: Array

    @classmethod
    def create(
        cls, shape: ArrayLike, *, spacing: ArrayLike, origin: ArrayLike = 0, direction: ArrayLike | None = None
    ) -> Grid:
        """The columns of `direction` are the index axes' directions, as in ITK."""
        affine = np.eye(4)
        affine[:3, :3] = (np.eye(3) if direction is None else np.reshape(direction, (3, 3))) * np.asarray(spacing)
        affine[:3, 3] = origin
        return cls(tuple(int(count) for count in np.asarray(shape)), affine)

    @classmethod
    def filling(cls, low: Array, high: Array, spacing: ArrayLike) -> Grid:
        """The axis-aligned grid whose voxels exactly fill a box, at about this spacing."""
        shape = np.maximum(2, np.round((high - low) / np.asarray(spacing) + 1e-3))
        exact = (high - low) / shape
        return cls.create(shape, spacing=exact, origin=low + exact / 2)

    @property
    def spacing(self) -> Array:
        """The voxel size along each axis, in millimetres."""
        return np.sqrt(np.square(self.affine[:3, :3]).sum(0))

    @property
    def origin(self) -> Array:
        """The centre of the first voxel."""
        return self.affine[:3, 3]

    @property
    def direction(self) -> Array:
        """The directions of the index axes, as columns."""
        return self.affine[:3, :3] / self.spacing

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return float(abs(np.linalg.det(self.affine))) / 1000

    @property
    def axis_aligned(self) -> bool:
        """Whether the index axes run along +L, +P and +S."""
        return self.runs_along(np.eye(3))

    @property
    def corners(self) -> Array:
        """The eight outer corners of the voxels."""
        return self.to_patient(list(product(*((-0.5, count - 0.5) for count in self.shape))))

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and the highest corner of the axis-aligned box around it."""
        corners = self.corners
        return corners.min(0), corners.max(0)

    def to_patient(self, indices: ArrayLike) -> Array:
        """Convert indices (..., 3) to LPS millimetres."""
        return apply_matrix(self.affine, indices)

    def to_index(self, points: ArrayLike) -> Array:
        """Convert points (..., 3) to continuous indices."""
        return apply_matrix(np.linalg.inv(self.affine), points)

    def contains(self, points: ArrayLike) -> Array:
        """Which points (..., 3) lie within its voxels."""
        indices = self.to_index(points)
        return np.asarray(((indices >= -0.5) & (indices <= np.array(self.shape) - 0.5)).all(-1))

    def runs_along(self, direction: Array) -> bool:
        """Whether the index axes have these directions, to a hundredth of a millimetre over the whole grid."""
        return bool(np.abs((self.direction - direction) * self.spacing * self.shape).max() < 0.01)

    def transposed(self) -> Grid:
        """The grid of `array.T`."""
        return self.permuted([2, 1, 0])

    def permuted(self, axes: list[int]) -> Grid:
        """The grid of `array.transpose(axes)`."""
        return Grid(tuple(self.shape[axis] for axis in axes), self.affine[:, [*axes, 3]])

    @property
    def slicewise_axes(self) -> list[int]:
        """The order of axes that puts the slices last: the coarsest axis, or of equals the most head to foot."""
        across = int(np.argmax(self.spacing * (1 + 0.5 * np.abs(self.direction[2]))))
        return [*(axis for axis in range(3) if axis != across), across]

    def slicewise(self) -> Grid:
        """The same voxels, with the slices along the last axis."""
        return self.permuted(self.slicewise_axes)

    def reorientation(self) -> tuple[list[int], tuple[slice, ...]]:
        """The order of axes, and then the flips, that bring them as near to +L, +P and +S as they can be."""
        direction = self.direction
        order = list(max(permutations(range(3)), key=lambda axes: np.abs(direction[:, axes].diagonal()).sum()))
        return order, tuple(slice(None, None, -1 if along < 0 else 1) for along in direction[:, order].diagonal())

    def reoriented(self) -> Grid:
        """The same voxels, with the axes as near to +L, +P and +S as they can be."""
        order, flips = self.reorientation()
        return self.permuted(order).cropped(flips)

    def padded(self, voxels: ArrayLike) -> Grid:
        """Add this many voxels at both ends of each axis."""
        margin = np.broadcast_to(voxels, 3)
        origin = self.to_patient(-margin)
        return Grid.create(self.shape + 2 * margin, spacing=self.spacing, origin=origin, direction=self.direction)

    def same_as(self, other: Grid) -> bool:
        """Whether both have the same voxels in the same order, to a hundredth of a millimetre."""
        return self.shape == other.shape and bool(np.abs(self.corners - other.corners).max() < 0.01)

    def moved(self, matrix: Array) -> Grid:
        """Move it by a 4 x 4 matrix."""
        return Grid(self.shape, matrix @ self.affine)

    def resized(self, spacing: ArrayLike) -> Grid:
        """The same block of space along the same axes, at about this spacing."""
        local = Grid.filling(-self.spacing / 2, self.spacing * self.shape - self.spacing / 2, spacing)
        return local.moved(self.affine @ np.diag([*1 / self.spacing, 1]))

    def cropped(self, box: tuple[slice, ...]) -> Grid:
        """The grid of `array[box]`."""
        spans = [range(count)[part] for count, part in zip(self.shape, box, strict=True)]
        step = np.diag([*(float(span.step) for span in spans), 1])
        step[:3, 3] = [span.start for span in spans]
        return Grid(tuple(map(len, spans)), self.affine @ step)

    def box_around(self, points: ArrayLike) -> tuple[slice, ...]:
        """The slices that cover these points, cut to the grid and at least two voxels thick."""
        indices = self.to_index(points).reshape(-1, 3)
        starts = np.clip(np.floor(indices.min(0) + 0.501), 0, np.array(self.shape) - 2).astype(int)
        stops = np.clip(np.ceil(indices.max(0) + 0.499), starts + 2, self.shape).astype(int)
        return tuple(map(slice, starts.tolist(), stops.tolist()))


def slabs(grid: Grid, voxels: int = 500_000) -> Iterator[tuple[tuple[slice, ...], Grid]]:
    """Go through a grid a few slices at a time, so that memory stays small."""
    step = max(1, voxels // (grid.shape[0] * grid.shape[1]))
    for start in range(0, grid.shape[2], step):
        box = np.s_[:, :, start : start + step]
        yield box, grid.cropped(box)


def subdivided(grid: Grid, parts: Array) -> Grid:
    """Cut each voxel into so many parts along each axis."""
    within = Grid.create(grid.shape * parts, spacing=1 / parts, origin=0.5 / parts - 0.5)
    return within.moved(grid.affine)


def covering(base: Grid, points: Array, margin: int = 0) -> Grid:
    """The part of a grid, continued without end, whose voxels hold these points, and `margin` voxels more."""
    indices = base.to_index(points)
    low, high = np.floor(indices.min(0) + 0.51) - margin, np.ceil(indices.max(0) - 0.51) + margin
    shape = np.maximum(high - low + 1, 2)
    return Grid.create(shape, spacing=base.spacing, origin=base.to_patient(low), direction=base.direction)


def axis_aligned_after(grid: Grid, rigid: Array) -> Grid:
    """An axis-aligned grid with the spacing of a moved grid, and its first voxel."""
    moved = grid.moved(rigid).reoriented()
    return Grid.create(moved.shape, spacing=moved.spacing, origin=moved.origin)
