"""Maps from one patient space to another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .grid import Array, Grid, apply_matrix


@dataclass(frozen=True, eq=False)
class Transform:
    """x -> rigid(x + displacement(x)), in LPS millimetres.

    `displacement` is (3, *grid.shape), linear between nodes and zero outside `grid`.
    """

    rigid: Array
    displacement: Array
    grid: Grid

    @classmethod
    def from_matrix(cls, rigid: Array) -> Transform:
        """Make a transform that is a rigid matrix alone."""
        return cls(rigid, np.zeros((3, 2, 2, 2), np.float32), Grid.create((2, 2, 2), spacing=3))

    @property
    def is_rigid(self) -> bool:
        """Whether it has no displacement."""
        return not self.displacement.any()

    def map_points(self, points: ArrayLike) -> Array:
        """Apply it to points (..., 3)."""
        from scipy.ndimage import map_coordinates

        points = np.asarray(points, float)
        indices = self.grid.to_index(points).reshape(-1, 3).T
        shifts = [map_coordinates(part, indices, float, order=1, mode="grid-constant") for part in self.displacement]
        return apply_matrix(self.rigid, points + np.stack(shifts, -1).reshape(points.shape))


def rigid_matrix(rotation: ArrayLike, translation: ArrayLike = 0, centre: ArrayLike = (0, 0, 0)) -> Array:
    """Rotate about `centre` by a rotation vector (its length is the angle in radians), then shift."""
    matrix = np.eye(4)
    if np.any(rotation):  # a mere shift does without the import
        from scipy.spatial.transform import Rotation

        matrix[:3, :3] = Rotation.from_rotvec(np.array(rotation, float)).as_matrix()
    matrix[:3, 3] = np.asarray(centre) - matrix[:3, :3] @ np.asarray(centre) + np.asarray(translation)
    return matrix


def best_rigid_fit(source: Array, target: Array) -> Array:
    """The rigid matrix that takes points `source` nearest to `target`, by least squares (Kabsch)."""
    left, _, right = np.linalg.svd((target - target.mean(0)).T @ (source - source.mean(0)))
    matrix = np.eye(4)
    matrix[:3, :3] = left @ np.diag([1, 1, np.sign(np.linalg.det(left @ right))]) @ right
    matrix[:3, 3] = target.mean(0) - matrix[:3, :3] @ source.mean(0)
    return matrix
