"""Moving a structure on to another grid, by shape-based interpolation.

To interpolate a mask and cut it at a half would move outlines only by whole slices. So each slice becomes a map of the
signed distance to its outline, and those are interpolated.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ..fields.sampling import grid_points, sample
from ..geometry import Array, Grid, Structure, Transform
from ..geometry.structure import FULL
from .distances import CHUNK_PIXELS, FAR, Distances
from .thin_parts import restore_thin_parts

_BLOCK = 4
_CPU = torch.device("cpu")


def resampled(structure: Structure, grid: Grid) -> Structure:
    """The same shape in the same place, on a part of `grid`."""
    still = Transform.from_matrix(np.eye(4))
    return structure if structure.lies_on(grid) else moved(structure, still, still, grid)


@torch.no_grad()
def moved(structure: Structure, forward: Transform, backward: Transform, grid: Grid) -> Structure:
    """On a part of `grid`, whose third axis is taken as that of the slices."""
    if not structure.volume_ml:
        return replace(structure, share=np.zeros((1, 1, 1), np.uint8), grid=grid.cropped(np.s_[:1, :1, :1]))
    landed = forward.map_points(_hull(structure.grid))
    box = grid.box_around(landed + np.array([-3, 3])[:, None, None])
    distances, target = Distances(structure), grid.cropped(box)
    result = replace(structure, share=_pulled(distances, backward, target), grid=target)
    restore_thin_parts(distances, forward, result)
    return result.trimmed()


def _hull(grid: Grid) -> Array:
    """Points all over the faces of a grid. What lies between them cannot pass them."""
    lines = [
        np.linspace(-1, count, int(count * mm / 4) + 3) for count, mm in zip(grid.shape, grid.spacing, strict=True)
    ]
    faces = (np.meshgrid(*lines[:axis], lines[axis][[0, -1]], *lines[axis + 1 :]) for axis in range(3))
    return grid.to_patient(np.concatenate([np.reshape(face, (3, -1)) for face in faces], 1).T)


def _pulled(distances: Distances, backward: Transform, grid: Grid) -> Array:
    """The shares on `grid`. Blocks of pixels far from the outline are settled by their centre alone."""
    field = torch.from_numpy(backward.displacement)
    scale = distances.pixel_mm / float(grid.spacing[:2].mean())

    def levels(points: Tensor) -> Tensor:
        if not backward.is_rigid:
            points = sample(field, backward.grid, points, "zeros").add_(points)
        return distances(points, backward.rigid).mul_(scale)

    counts = (-(-grid.shape[0] // _BLOCK), -(-grid.shape[1] // _BLOCK), grid.shape[2])
    centres = Grid(counts, grid.affine @ Grid.create(counts, spacing=(_BLOCK, _BLOCK, 1), origin=(1.5, 1.5, 0)).affine)
    points = grid_points(centres.transposed(), _CPU)
    coarse = levels(points)
    inside = (coarse > 0).numpy()
    unsure = (coarse.abs() < min(_BLOCK, 0.9 * FAR * scale)).numpy()
    for axis in (1, 2):
        changes = np.moveaxis(np.diff(inside, axis=axis), axis, 0)
        np.moveaxis(unsure, axis, 0)[1:] |= changes
        np.moveaxis(unsure, axis, 0)[:-1] |= changes
    share = np.repeat(np.repeat(inside * np.uint8(FULL), _BLOCK, 2), _BLOCK, 1)
    blocks = share.reshape(counts[2], counts[1], _BLOCK, counts[0], _BLOCK).transpose(0, 1, 3, 2, 4)
    within = np.array([(x - 1.5, y - 1.5) for y, x in product(range(_BLOCK), repeat=2)])
    offsets = torch.from_numpy(grid.affine[:3, :2] @ within.T).float()
    chosen = np.flatnonzero(unsure)
    for part in np.array_split(chosen, len(chosen) * _BLOCK**2 // CHUNK_PIXELS + 1):
        fine = levels(points.flatten(1)[:, part, None] + offsets[:, None]).add_(0.5).clamp_(0, 1).mul_(FULL).round_()
        blocks[np.unravel_index(part, unsure.shape)] = fine.byte().view(-1, _BLOCK, _BLOCK).numpy()
    return share[:, : grid.shape[1], : grid.shape[0]].T
