"""Grids, volumes, transforms and points, in numpy.

There is one frame, LPS patient millimetres, and one axis order: shapes, indices, spacings, points and vectors are all
(x, y, z). ITK and VTK hand out arrays as (z, y, x), so `.T` converts, without a copy, in either direction.
"""

from .grid import Array, Grid, apply_matrix
from .structure import Contoured, Label, Landmarks, Marker, Structure
from .transform import Transform, best_rigid_fit, rigid_matrix
from .volume import AIR_HU, Header, ImageInfo, ReadImage, Volume, reader_of

__all__ = [
    "AIR_HU",
    "Array",
    "Contoured",
    "Grid",
    "Header",
    "ImageInfo",
    "Label",
    "Landmarks",
    "Marker",
    "ReadImage",
    "Structure",
    "Transform",
    "Volume",
    "apply_matrix",
    "best_rigid_fit",
    "reader_of",
    "rigid_matrix",
]
