"""What several test files share."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from LungDIRLib.core import Grid, Transform, rigid_matrix

seeds = st.integers(0, 2**31)


def random_rigid(seed):
    rng = np.random.default_rng(seed)
    return rigid_matrix(rng.normal(size=3), rng.uniform(-200, 200, 3))


def random_grid(seed):
    """Anisotropic, oblique and of either handedness, around the origin."""
    rng = np.random.default_rng(seed)
    direction = random_rigid(seed)[:3, :3] * rng.choice([-1, 1], 3)
    shape, spacing = rng.integers(15, 26, 3), rng.uniform(2, 4, 3)
    return Grid.create(shape, spacing=spacing, origin=-direction @ (shape * spacing / 2), direction=direction)


def voxel_points(grid):
    return grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))


def bump_transform(grid, seed, size_mm=4, rigid=None):
    """A smooth displacement that is zero at the edge of the grid."""
    x, y, z = np.ix_(*(np.sin(np.linspace(0, np.pi, count)).round(9) ** 2 for count in grid.shape))
    vector = np.random.default_rng(seed).normal(size=(3, 1, 1, 1))
    field = size_mm * vector / np.linalg.norm(vector) * x * y * z
    return Transform(np.eye(4) if rigid is None else rigid, field.astype(np.float32), grid)


def distances(a, b):
    return np.linalg.norm(np.asarray(a) - np.asarray(b), axis=-1)


def through_itk(transform, points):
    return np.array([transform.TransformPoint(point) for point in np.asarray(points, float).tolist()])


def group_errors(phantom, transform):
    """Mean error in millimetres for each of the phantom's groups of points."""
    groups = phantom.landmarks().items()
    return {name: distances(transform.map_points(p), phantom.exhale_to_inhale(p)).mean() for name, p in groups}


def painted(scan, where, hu):
    """`where` takes patient x, y and z."""
    mask = where(*np.moveaxis(voxel_points(scan.grid), -1, 0))
    return replace(scan, array=np.where(mask, hu, scan.array).astype(scan.array.dtype))


def ball(centre, radius):
    return lambda *axes: distances(np.stack(axes, -1), centre) < radius


def expansion(phantom, points):
    """The volume that the phantom gains on inhaling, for each unit of volume at points of the exhale scan."""
    move = phantom.exhale_to_inhale
    columns = [move(points + 0.005 * axis) - move(points - 0.005 * axis) for axis in np.eye(3)]
    return np.linalg.det(np.stack(columns, -1) / 0.01) - 1
