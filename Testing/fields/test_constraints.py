import numpy as np
import torch
from helpers import distances, seeds, voxel_points
from hypothesis import given

from LungDIRLib.core import Grid, Transform, Volume, apply_matrix, rigid_matrix
from LungDIRLib.fields.constraints import RigidConstraint, constrain
from LungDIRLib.fields.jacobian import determinant

GRID = Grid.create((48, 48, 48), spacing=2.5, origin=-58.75)


@given(seeds)
def test_a_region_moves_as_it_is_told_without_a_fold_and_nothing_far_away_moves(seed):
    rng = np.random.default_rng(seed)
    radius, shift = rng.uniform(2, 14), rng.normal(size=3)
    shift *= rng.uniform(1, 12) / np.linalg.norm(shift)
    small = Grid.create((17, 17, 17), spacing=2, origin=-16)
    region = Volume(distances(voxel_points(small), 0) <= radius, small)
    rigid = rigid_matrix(rng.normal(0, 0.1, 3), rng.normal(0, 100, 3))
    wanted = rigid @ rigid_matrix(rng.normal(0, 0.03, 3), shift)

    field = constrain(torch.zeros(3, *GRID.shape), GRID, rigid, [RigidConstraint(region, wanted)])

    inside = voxel_points(small)[region.array]
    assert distances(Transform(rigid, field.numpy(), GRID).map_points(inside), apply_matrix(wanted, inside)).max() < 0.5
    assert determinant(field, GRID).min() > 0
    assert not field.numpy()[:, distances(voxel_points(GRID), 0) > radius + 14 + 1.8 * np.linalg.norm(shift)].any()
