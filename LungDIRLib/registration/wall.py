"""Matching the chest wall: the ribs and spine, the shoulders and the skin."""

from ..anatomy.features import wall_features
from ..fields.spline import Spline
from ..geometry import Array
from ..quality.pair import Pair
from .solver import Level, stages

_WALL_LEVELS = (
    Level(voxel_mm=12, cell_mm=30, steps=8, stiffness=0.6),
    Level(voxel_mm=7, cell_mm=18, steps=6, stiffness=0.6),
    Level(voxel_mm=4, cell_mm=12, steps=4, stiffness=0.5),
)


def match_wall(pair: Pair, rigid: Array, field: Spline) -> Spline:
    for stage in stages(pair, rigid, wall_features, _WALL_LEVELS):
        field = stage.solve(field)
    return field
