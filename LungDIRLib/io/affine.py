"""Matrices from other systems."""

import numpy as np

from ..errors import InputError
from ..geometry import Array, Grid, Transform, apply_matrix, best_rigid_fit

SAMPLING_MM = 3


def affine_transform(matrix: Array, over: Grid, name: str) -> Transform:
    """A rigid matrix exactly; one that scales or shears as sampled over a grid's extent."""
    if not np.linalg.det(matrix) > 0:
        raise InputError(f"{name}: the transform mirrors or flattens the patient, or is not finite.")
    if np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=1e-3):  # files round their matrices
        return Transform.from_matrix(best_rigid_fit(over.corners, apply_matrix(matrix, over.corners)))
    grid = Grid.filling(*over.bounds, SAMPLING_MM)
    nodes = grid.to_patient(np.indices(grid.shape).T)
    return Transform(np.eye(4), np.ascontiguousarray((apply_matrix(matrix, nodes) - nodes).T, np.float32), grid)
