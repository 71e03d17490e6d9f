"""Moving a structure on to another grid, by shape-based interpolation.

To interpolate a mask and cut it at a half would move outlines only by whole slices. So each slice becomes a map of the
signed distance to its outline, and between two slices one outline is morphed into the other.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..fields.sampling import grid_points, sample
from ..geometry import Array, Grid, Structure, Transform
from ..geometry.structure import FULL
from .distances import CHUNK_PIXELS, FAR, Distances
from .thin_parts import restore_thin_parts

_BLOCK = 4
_SHEET_PIXELS = 1.5  # what stands out less from both its neighbours is the jitter of outlines drawn slice by slice
_END_DEAD_ZONE = 0.12  # of a slice; an end that moves less would only leave a speck in the next
_BISECTIONS = 9
_CPU = torch.device("cpu")


def resampled(structure: Structure, grid: Grid) -> Structure:
    """The same shape in the same place, on a part of `grid`."""
    still = Transform.from_matrix(np.eye(4))
    return structure if structure.lies_on(grid) else moved(structure, still, still, grid)


@torch.no_grad()
def moved(
    structure: Structure, forward: Transform, backward: Transform, grid: Grid, *, abuts: bool = False
) -> Structure:
    """On a part of `grid`, whose third axis is taken as that of the slices.

    A structure that `abuts` another is morphed evenly, as its neighbour is, so that no crack opens between them.
    """
    if not structure.volume_ml:
        return replace(structure, share=np.zeros((1, 1, 1), np.uint8), grid=grid.cropped(np.s_[:1, :1, :1]))
    landed = forward.map_points(_hull(structure.grid))
    box = grid.box_around(landed + np.array([-3, 3])[:, None, None])
    distances, target = Distances(structure), grid.cropped(box)
    result = replace(structure, share=_pulled(distances, backward, target, abuts), grid=target)
    restore_thin_parts(distances, forward, result)
    return result.trimmed()


def _hull(grid: Grid) -> Array:
    """Points all over the faces of a grid. What lies between them cannot pass them."""
    lines = [
        np.linspace(-1, count, int(count * mm / 4) + 3) for count, mm in zip(grid.shape, grid.spacing, strict=True)
    ]
    faces = (np.meshgrid(*lines[:axis], lines[axis][[0, -1]], *lines[axis + 1 :]) for axis in range(3))
    return grid.to_patient(np.concatenate([np.reshape(face, (3, -1)) for face in faces], 1).T)


def _pulled(distances: Distances, backward: Transform, grid: Grid, abuts: bool) -> Array:
    """The shares on `grid`. Blocks of pixels far from any outline are settled by their centre alone."""
    field = torch.from_numpy(backward.displacement)
    scale = distances.pixel_mm / float(grid.spacing[:2].mean())

    def around(points: Tensor, steps: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        if not backward.is_rigid:
            points = sample(field, backward.grid, points, "zeros").add_(points)
        return distances.around(points, backward.rigid, steps)

    counts = (-(-grid.shape[0] // _BLOCK), -(-grid.shape[1] // _BLOCK), grid.shape[2])
    centres = Grid(counts, grid.affine @ Grid.create(counts, spacing=(_BLOCK, _BLOCK, 1), origin=(1.5, 1.5, 0)).affine)
    points = grid_points(centres.transposed(), _CPU)
    (low, high), _ = around(points, (0, 1))
    near = min(_BLOCK / scale, 0.9 * FAR)
    inside = (low > 0).numpy()
    unsure = ((torch.minimum(low, high) < near) & (torch.maximum(low, high) > -near)).numpy()
    for axis in (1, 2):
        changes = np.moveaxis(np.diff(inside, axis=axis), axis, 0)
        np.moveaxis(unsure, axis, 0)[1:] |= changes
        np.moveaxis(unsure, axis, 0)[:-1] |= changes
    share = np.repeat(np.repeat(inside * np.uint8(FULL), _BLOCK, 2), _BLOCK, 1)

    rows, columns = np.divmod(np.arange(_BLOCK**2), _BLOCK)
    offsets = torch.from_numpy(grid.affine[:3, :2] @ (np.stack([columns, rows]) - 1.5)).float()
    slab = max(1, int(CHUNK_PIXELS / _BLOCK**2 / max(unsure.sum() / len(unsure), 1)))
    for start in range(0, len(share), slab):
        planes, (z, y, x) = share[start : start + slab], np.nonzero(unsure[start : start + slab])
        corners = np.ravel_multi_index((z, _BLOCK * y, _BLOCK * x), planes.shape)
        pixels = (corners[:, None] + rows * planes.shape[2] + columns).ravel()
        levels, between = around((points[:, start + z, y, x, None] + offsets[:, None]).flatten(1), (-1, 0, 1, 2))
        low, high = levels[1:3]
        between = torch.where((high - low).abs() > FAR / 2, between.round(), between) if abuts else between
        planes.ravel()[pixels] = (
            _morphed(levels, between, scale, pixels, planes.shape, abuts).mul_(FULL).round_().byte()
        )
    return share[:, : grid.shape[1], : grid.shape[0]].T


def _morphed(
    levels: Tensor, between: Tensor, scale: float, pixels: Array, shape: tuple[int, ...], abuts: bool
) -> Tensor:
    """The shares of pixels that lie `between` the middle two of four slices.

    Each patch in which the two slices differ is filled in proportion to that, so no volume is lost or left behind.
    """

    def filled(level: Tensor) -> Tensor:
        return (level * scale).add_(0.5).clamp_(0, 1)

    share = filled(levels[1].lerp(levels[2], between))
    change = filled(levels[2]).sub_(filled(levels[1]))
    chosen = (change.abs() > 0.1).nonzero()[:, 0]
    (lower, low, high, higher), between, change = levels[:, chosen], between[chosen], change[chosen]
    differing = np.zeros(shape, bool)
    differing.ravel()[pixels[chosen.numpy()]] = True
    labels, count = ndimage.label(differing, np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0))))
    patch = 2 * torch.from_numpy(labels.ravel()[pixels[chosen.numpy()]]).long() + (change > 0)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(2 * count + 2).index_add_(0, patch, values)

    # What lies in one slice only would shrink if it were shared between two, so it goes whole to the nearer.
    sign = change.sign()
    sheet = (torch.minimum(sign * lower, sign * high) > _SHEET_PIXELS) | (
        torch.maximum(sign * low, sign * higher) < -_SHEET_PIXELS
    )
    is_sheet = (total(sheet * change.abs()) > 0.7 * total(change.abs()))[patch]
    is_end = (high - low).abs() > FAR - 1
    between = torch.where(is_end, ((between - _END_DEAD_ZONE) / (1 - 2 * _END_DEAD_ZONE)).clamp_(0, 1), between)
    wanted, lead = total(filled(low).addcmul_(between, change)), torch.zeros(2 * count + 2)
    grows = torch.tensor([-1.0, 1.0]).repeat(count + 1)
    for step in range(1, 1 if abuts else _BISECTIONS + 1):
        found = total(filled(low.lerp(high, (between + lead[patch]).clamp_(0, 1))))
        lead += (wanted - found).mul_(20).clamp_(-1, 1).mul_(grows).mul_(0.5**step)
    share[chosen] = filled(low.lerp(high, torch.where(is_sheet, between.round(), (between + lead[patch]).clamp_(0, 1))))
    return share
