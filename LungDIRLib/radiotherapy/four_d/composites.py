"""Images made of all the phases of a 4D CT. Phases are added one at a time, and count equally."""

import numpy as np
import torch

from ...core import AIR_HU, Array, Grid, Transform, Volume
from ...fields.fading import fade_out
from ...fields.inversion import invert
from ...fields.sampling import grid_points, mapped_points, warp
from ...fields.unfolding import unfold
from ...registration.result import Registration

_NODE_MM = 3
_UNREACHED = -30_000


class Composites:
    """On the reference phase's grid."""

    def __init__(self, reference: Volume, registered: Grid, device: torch.device) -> None:
        """`registered` is the axis-aligned box within which the phases are registered."""
        self._grid, self._device, self._count = reference.grid, device, 0
        self._in_place, self._warped = _Mean(reference.grid), _Mean(reference.grid)
        self._maximum = np.full(reference.grid.shape, _UNREACHED, np.int16, order="F")
        self._nodes = registered.resized(_NODE_MM)
        self._landings = torch.zeros(3, *self._nodes.shape, device=device)

    def add(self, registration: Registration) -> None:
        """Add a registered phase."""
        phase = registration.moving
        if not phase.grid.same_as(self._grid):
            phase = self._pulled(Volume(_whole(phase.array), phase.grid), Transform.from_matrix(np.eye(4)))
        hu = _whole(phase.array)
        np.maximum(self._maximum, hu, out=self._maximum)
        self._in_place.add(hu, _UNREACHED)
        self._warped.add(_whole(registration.warped().array), AIR_HU)  # or what breathed out of the scan would be air
        self._landings += mapped_points(registration.fixed_to_moving, self._nodes, self._device)
        self._count += 1

    def average(self) -> Volume:
        """The mean of the phases as they are. It can be taken once, and before `mid_position`."""
        return Volume(self._in_place.result(), self._grid, "average")

    def maximum(self) -> Volume:
        """The maximum intensity projection over the phases."""
        return Volume(self._maximum, self._grid, "mip")

    def mid_position(self) -> tuple[Volume, Transform, Transform]:
        """Each piece of tissue at its mean position, with its mean value; and the transforms there and back."""
        field, grid = fade_out(self._landings / self._count - grid_points(self._nodes, self._device), self._nodes)
        forward = Transform(np.eye(4), unfold(field, grid).cpu().numpy(), grid)
        backward = invert(forward, self._device)
        hu = self._pulled(Volume(self._warped.result(), self._grid), backward).array
        for plane, average in zip(hu.T, self._in_place.result().T, strict=True):
            np.copyto(plane, average, where=plane == _UNREACHED)
        return Volume(hu, self._grid, "mid-position"), forward, backward

    def _pulled(self, volume: Volume, transform: Transform) -> Volume:
        return warp(volume, transform, self._grid, self._device, fill=_UNREACHED)


class _Mean:
    """Slice by slice, since temporaries as large as a scan cost more than the sums."""

    def __init__(self, grid: Grid) -> None:
        self._sums = [np.zeros(grid.shape[1::-1], np.int32) for _ in range(grid.shape[2])]
        self._missing: list[Array | int] = [0] * grid.shape[2]
        self._count = 0
        self._mean = np.empty(grid.shape, np.int16, order="F")

    def add(self, hu: Array, unknown: int) -> None:
        self._count += 1
        for index, plane in enumerate(hu.T):
            self._sums[index] += plane
            if (missing := plane == unknown).any():
                self._sums[index] -= missing * np.int32(unknown)
                self._missing[index] = self._missing[index] + missing.view(np.uint8)

    def result(self) -> Array:
        """The sums are given up for it."""
        while self._sums:
            total, count = self._sums.pop().astype(np.float32), self._count - np.float32(self._missing.pop())
            self._mean.T[len(self._sums)] = np.where(count, np.rint(total / np.maximum(count, 1)), AIR_HU)
        return self._mean


def _whole(hu: Array) -> Array:
    return hu if hu.dtype == np.int16 else hu.clip(_UNREACHED + 1, -_UNREACHED).round().astype(np.int16)
