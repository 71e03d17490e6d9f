"""A structure as signed distances to its outlines, which can be read between its slices."""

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
        self.grid = structure.grid.padded((MARGIN, MARGIN, 1))
        self.share = np.pad(structure.share.T, ((1, 1), (MARGIN, MARGIN), (MARGIN, MARGIN)))
        self.values = np.empty(self.share.shape, np.float32)
        count = max(1, CHUNK_PIXELS // self.share[0].size)
        for start in range(0, len(self.share), count):
            self.values[start : start + count] = _signed_distances(self.share[start : start + count])
        self.pixel_mm = float(self.grid.spacing[:2].mean())
        # Outlines farther apart than this are no two cuts through one surface: one of them is an end.
        self._end = float(np.clip(4 * self.grid.spacing[2] / self.pixel_mm, 3, FAR - 3))
        self._to_index = np.linalg.inv(self.grid.affine)
        # A mask moved by exactly half a voxel must neither grow nor shrink, so ties all break one way.
        is_mask = not ((structure.share > 0) & (structure.share < FULL)).any()
        self._to_index[:3, 3] += [0.009 * is_mask, 0.013 * is_mask, 0.002]

    def __call__(self, points: Tensor, rigid: Array) -> Tensor:
        """At rigid(points). The slices are sampled as one tall picture, since 2D sampling is far faster than 3D."""
        x, y, z = move(self._to_index @ rigid, points).flatten(1)
        columns, rows, slices = self.grid.shape
        below = z.clamp_(0, slices - 1).floor().clamp_(max=slices - 2)
        between = z.sub_(below)
        first = y.clamp_(0, rows - 1).add_(below, alpha=rows).mul_(2 / (slices * rows - 1)).sub_(1)
        x.mul_(2 / (columns - 1)).sub_(1)
        places = torch.stack([torch.stack([x, first + 2 * rows * up / (slices * rows - 1)], -1) for up in (0, 1)])
        picture = torch.from_numpy(self.values).view(1, 1, -1, columns).expand(2, -1, -1, -1)
        low, high = F.grid_sample(picture, places[:, None], padding_mode="border", align_corners=True).view(2, -1)
        between = torch.where((high - low).abs_() > self._end, between.round(), between)
        return low.lerp_(high, between).view(points.shape[1:])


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
