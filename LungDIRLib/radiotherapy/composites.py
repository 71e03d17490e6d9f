"""Images made of all the phases of a 4D CT. Phases are added one at a time, and count equally."""

import numpy as np
import torch

from ..fields.fading import fade_out
from ..fields.inversion import invert
from ..fields.sampling import grid_points, mapped_points, warp
from ..fields.unfolding import unfold
from ..geometry import AIR_HU, Array, Grid, Transform, Volume
from ..registration.result import Registration

_NODE_MM = 3
_UNREACHED = -30_000


class Composites:
    """On the reference phase's grid."""

    def __init__(self, reference: Volume, registered: Grid, device: torch.device) -> None:
        """`registered` is the upright box within which the phases are registered."""
        self._grid, self._device, self._count = reference.grid, device, 0
        self._in_place, self._warped = _Mean(reference.grid), _Mean(reference.grid)
        self._maximum = np.full(reference.grid.shape, _UNREACHED, np.int16, order="F")
        self._nodes = registered.resized(_NODE_MM)
        self._landings = torch.zeros(3, *self._nodes.shape, device=device)

    def add(self, registration: Registration) -> None:
        phase = registration.moving
        if not phase.grid.same_as(self._grid):
            phase = self._pulled(Volume(_whole(phase.array), phase.grid), Transform.from_matrix(np.eye(4)))
        hu = _whole(phase.array)
        np.maximum(self._maximum, hu, out=self._maximum)
        self._in_place.add(hu, hu != _UNREACHED)
        warped = _whole(registration.warped().array)
        self._warped.add(warped, warped != AIR_HU)  # so that what breathed out of the scan does not count as air
        self._landings += mapped_points(registration.fixed_to_moving, self._nodes, self._device)
        self._count += 1

    def average(self) -> Volume:
        return Volume(self._in_place.result(), self._grid, "average")

    def maximum(self) -> Volume:
        return Volume(self._maximum, self._grid, "mip")

    def mid_position(self) -> tuple[Volume, Transform, Transform]:
        """Each piece of tissue at its mean position, with its mean value; and the transforms there and back."""
        field, grid = fade_out(self._landings / self._count - grid_points(self._nodes, self._device), self._nodes)
        forward = Transform(np.eye(4), unfold(field, grid).cpu().numpy(), grid)
        backward = invert(forward, self._device)
        hu = self._pulled(Volume(self._warped.result(), self._grid), backward).array
        np.copyto(hu, self._in_place.result(), where=hu == _UNREACHED)
        return Volume(hu, self._grid, "mid-position"), forward, backward

    def _pulled(self, volume: Volume, transform: Transform) -> Volume:
        return warp(volume, transform, self._grid, self._device, fill=_UNREACHED)


class _Mean:
    def __init__(self, grid: Grid) -> None:
        self._sum, self._count = (np.zeros(grid.shape, kind, order="F") for kind in (np.int32, np.uint8))

    def add(self, hu: Array, known: Array) -> None:
        self._sum += hu * known
        self._count += known

    def result(self) -> Array:
        mean = np.empty(self._sum.shape, np.int16, order="F")
        for plane, total, count in zip(mean.T, self._sum.T, self._count.T, strict=True):
            plane[:] = np.where(count, np.rint(total / np.maximum(count, 1)), AIR_HU)
        return mean


def _whole(hu: Array) -> Array:
    return hu if hu.dtype == np.int16 else hu.clip(_UNREACHED + 1, -_UNREACHED).round().astype(np.int16)
