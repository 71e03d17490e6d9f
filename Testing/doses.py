"""Doses whose value is known at every point."""

from dataclasses import replace

import numpy as np
from helpers import voxel_points

from LungDIRLib.cli.main import main
from LungDIRLib.core import Grid, ImageInfo, Transform, Volume
from LungDIRLib.radiotherapy.dose.dose import Dose
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration

SCAN_GRID = Grid.filling(np.full(3, -60.0), np.full(3, 60.0), (1.5, 1.5, 2.5))
DOSE_GRID = Grid.filling(np.full(3, -40.0), np.full(3, 40.0), 2.5)


def ramp(points):
    return 30 + np.asarray(points) @ [0.3, -0.1, 0.2]


def dose_of(gy, grid=DOSE_GRID, name="dose", **fields):
    """`gy` is a number, or a function of points."""
    values = gy(voxel_points(grid)) if callable(gy) else np.full(grid.shape, gy)
    return replace(Dose.of(Volume(values, grid, name)), **fields)


def scan(name, grid=SCAN_GRID, **dicom):
    return ImageInfo(name, grid, dicom, digest=name)


def rigid_registration(fixed, moving, matrix=None, **fields):
    matrix = np.eye(4) if matrix is None else matrix
    return SpatialRegistration(fixed, moving, *map(Transform.from_matrix, (matrix, np.linalg.inv(matrix))), **fields)


def value_at(dose, point, array=None):
    return (dose.volume.array if array is None else array)[tuple(dose.grid.to_index(point).round().astype(int))]


def lungdir(*arguments):
    return main(list(map(str, arguments)))
