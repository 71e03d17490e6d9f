"""Reading a dose and its coverage between its voxels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..fields.sampling import as_tensor, grid_points, move, sample
from ..fields.separable import interpolate
from ..geometry import Grid
from .dose import UNKNOWN, Dose

_CPU = torch.device("cpu")


class DoseSampler:
    """The dose is linear between voxels, and the coverage is that of the nearest."""

    def __init__(self, dose: Dose) -> None:
        self.grid, self.values = dose.grid.transposed(), as_tensor(dose.volume.array.T, _CPU)
        levels = torch.from_numpy(np.ascontiguousarray(dose.coverage_mask().array.T, np.uint8))
        self._levels = F.pad(levels, (1,) * 6, value=UNKNOWN)
        if not levels.all():
            # Unknown voxels take the mean of their known neighbours, so that their 0 thins out no dose near them.
            known = (levels > UNKNOWN).float()
            total, count = (_neighbourhood_sum(each) for each in (self.values * known, known))
            self.values = torch.where(known > 0, self.values, total / count.clamp_(min=1))

    def __call__(self, points: Tensor) -> Tensor:
        """At points (3, ...)."""
        return sample(self.values, self.grid, points)

    def coverage(self, points: Tensor) -> Tensor:
        indices = move(np.linalg.inv(self.grid.affine), points)
        return self._levels[tuple(map(_nearest, indices, self.grid.shape))]

    def on(self, grid: Grid, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The dose and the coverage at some voxels of a transposed grid, given by their flat indices."""
        if not grid.runs_along(self.grid.direction):
            points = grid_points(grid, _CPU).flatten(1)[:, chosen]
            return self(points), self.coverage(points)
        levels, starts, steps = self._levels, self.grid.to_index(grid.origin), grid.spacing / self.grid.spacing
        for axis, count in enumerate(grid.shape):
            indices = float(starts[axis]) + float(steps[axis]) * torch.arange(count)
            levels = levels.index_select(axis, _nearest(indices, self.grid.shape[axis]))
        return interpolate(self.values, self.grid, grid).flatten()[chosen], levels.flatten()[chosen]


def _nearest(indices: Tensor, count: int) -> Tensor:
    """In an axis that has one more voxel at each end. What lies just on the grid's face is within it."""
    centred = (indices - (count - 1) / 2).mul_(1 - 1e-5)
    return centred.add_((count + 2) / 2).clamp_(0, count + 1).long()


def _neighbourhood_sum(values: Tensor) -> Tensor:
    total = F.pad(values, (1,) * 6)
    for axis, count in enumerate(values.shape):
        total = total.narrow(axis, 0, count) + total.narrow(axis, 1, count) + total.narrow(axis, 2, count)
    return total
