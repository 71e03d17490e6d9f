"""A structure as signed distances to its outlines, which can be read between its slices."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..fields.sampling import move
from ..geometry import Array, Structure
from ..geometry.structure import FULL

_STEPS = (1, 2, 4, 8)
FAR = sum(_STEPS)  # pixels; distances stop here
MARGIN = FAR // 2 + 1  # so that in memory the next row or slice is far too
CHUNK_PIXELS = 200_000


class Distances:
    """Distances within each slice, in pixels and positive inside."""

    def __init__(self, structure: Structure) -> None:
        self.grid = structure.grid.padded((MARGIN, MARGIN, 2))
        self.share = np.pad(structure.share.T, ((2, 2), (MARGIN, MARGIN), (MARGIN, MARGIN)))
        self.values = np.empty(self.share.shape, np.float32)
        count = max(1, CHUNK_PIXELS // self.share[0].size)
        for start in range(0, len(self.share), count):
            self.values[start : start + count] = _signed_distances(self.share[start : start + count])
        self.pixel_mm = float(self.grid.spacing[:2].mean())
        self._to_index = np.linalg.inv(self.grid.affine)
        # A mask moved by exactly half a voxel must neither grow nor shrink, so ties all break one way.
        self._to_index[:3, 3] += [0.009 * structure.is_mask, 0.013 * structure.is_mask, 0.002]

    def around(self, points: Tensor, rigid: Array, steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        """At rigid(points): the distances in the slices so many steps up from the one below, and the way to the next.

        The slices are sampled as one tall picture, since 2D sampling is far faster than 3D.
        """
        x, y, z = move(self._to_index @ rigid, points).flatten(1)
        columns, rows, slices = self.grid.shape
        below = z.clamp_(1, slices - 2).floor().clamp_(max=slices - 3)
        between, row = z.sub_(below), 2 / (slices * rows - 1)
        places = x.new_empty(len(steps), 1, len(x), 2)
        places[..., 0] = x.mul_(2 / (columns - 1)).sub_(1)
        y.clamp_(0, rows - 1).add_(below, alpha=rows).mul_(row).sub_(1)
        for place, step in zip(places, steps, strict=True):
            place[0, :, 1] = y + step * rows * row
        picture = torch.from_numpy(self.values).view(1, 1, -1, columns).expand(len(steps), -1, -1, -1)
        values = F.grid_sample(picture, places, padding_mode="border", align_corners=True)
        return values.view(len(steps), *points.shape[1:]), between.view(points.shape[1:])


def _signed_distances(share: Array) -> Array:
    """Chamfer distances, in steps that double. The work is in whole numbers, on slices laid end to end."""
    flat, columns = share.ravel().astype(np.int16), share.shape[2]
    ways = [(dx + dy * columns, np.hypot(dx, dy)) for dx, dy in ((1, 0), (0, 1), (1, 1), (-1, 1))]

    def spread(distances: Array, step: int) -> Array:
        for offset, length in ways:
            further = distances + np.int16(2 * FULL * step * length)
            np.minimum(distances[step * offset :], further[: -step * offset], out=distances[step * offset :])
            np.minimum(distances[: -step * offset], further[step * offset :], out=distances[: -step * offset])
        return distances

    level, far = 2 * flat - np.int16(FULL), np.int16(2 * FULL * FAR)
    depth = spread(np.maximum(level, (flat == FULL) * far - (flat < FULL) * far), 1)
    height = spread(np.maximum(-level, (flat == 0) * far - (flat > 0) * far), 1)
    distances = np.maximum(depth, height)
    for step in _STEPS:
        spread(distances, step)
    return np.asarray((distances * np.sign(level) * np.float32(0.5 / FULL)).reshape(share.shape))
