"""Moving a structure on to another grid, by shape-based interpolation.

To interpolate a mask and cut it at a half would move outlines only by whole slices. So each slice becomes a map of the
signed distance to its outline, and between two slices one outline is morphed into the other.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ...core import Array, Grid, Structure, Transform
from ...core.grid import covering
from ...core.structure import FULL, INSIDE
from ...fields.sampling import apply_affine, grid_points, sample

_BLOCK = 4
_SHEET_PIXELS = 1.5  # what stands out less from both its neighbours is the jitter of outlines drawn slice by slice
_END_DEAD_ZONE = 0.12  # of a slice; an end that moves less would only leave a speck in the next
_BISECTIONS = 9
_CPU = torch.device("cpu")
_STEPS = (1, 2, 4, 8)
FAR = sum(_STEPS)  # pixels; distances stop here
MARGIN = FAR // 2 + 1  # so that in memory the next row or slice is far too
CHUNK_PIXELS = 200_000
_COARSER_ABOVE = 1.3
_SMALL_SLICE_PIXELS = 1000
_STILL = Transform.from_matrix(np.eye(4))


class Distances:
    """A structure as signed distances to its outlines: within each slice, in pixels and positive inside."""

    def __init__(self, structure: Structure) -> None:
        self.grid = structure.grid.padded((MARGIN, MARGIN, 2))
        self.occupancy = np.pad(structure.occupancy.T, ((2, 2), (MARGIN, MARGIN), (MARGIN, MARGIN)))
        self.values = np.empty(self.occupancy.shape, np.float32)
        count = max(1, CHUNK_PIXELS // self.occupancy[0].size)
        for start in range(0, len(self.occupancy), count):
            self.values[start : start + count] = _signed_distances(self.occupancy[start : start + count])
        self.pixel_mm = float(self.grid.spacing[:2].mean())
        self._to_index = np.linalg.inv(self.grid.affine)
        # A mask moved by exactly half a voxel must neither grow nor shrink, so ties all break one way.
        self._to_index[:3, 3] += [0.009 * structure.is_mask, 0.013 * structure.is_mask, 0.002]

    def around(self, points: Tensor, rigid: Array, steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        """At rigid(points): the distances in the slices so many steps up from the one below, and the way to the next.

        The slices are sampled as one tall picture, since 2D sampling is far faster than 3D.
        """
        x, y, z = apply_affine(self._to_index @ rigid, points).flatten(1)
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


def resampled(structure: Structure, grid: Grid) -> Structure:
    """The same shape in the same place, on a part of `grid`."""
    return structure if structure.lies_on(grid) else moved(structure, _STILL, _STILL, grid)


@torch.no_grad()
def moved(
    structure: Structure, forward: Transform, backward: Transform, grid: Grid, *, abuts: bool = False
) -> Structure:
    """Move a structure on to a part of `grid`, whose third axis is taken as that of the slices.

    A structure that `abuts` another is morphed evenly, as its neighbour is, so that no crack opens between them.
    """
    if not structure.volume_ml:
        return replace(structure, occupancy=np.zeros((1, 1, 1), np.uint8), grid=grid.cropped(np.s_[:1, :1, :1]))
    landed = forward.map_points(_hull(structure.grid))
    box = grid.box_around(landed + np.array([-3, 3])[:, None, None])
    target, is_still = grid.cropped(box), forward.is_rigid and np.allclose(forward.rigid, np.eye(4))
    if is_still and structure.lies_on(grid):
        return replace(structure, occupancy=structure.occupancy_on(target), grid=target).trimmed()
    distances = Distances(structure)
    if is_still:
        _keep_volume(distances, structure, covering(grid, structure.grid.corners, 2), abuts)
    elif distances.pixel_mm > _COARSER_ABOVE * grid.spacing[:2].mean():
        finer = structure.grid.padded((1, 1, 0)).resized([*grid.spacing[:2], structure.grid.spacing[2]])
        _keep_volume(distances, structure, finer, abuts)
    result = replace(structure, occupancy=_pulled(distances, backward, target, abuts), grid=target)
    restore_thin_parts(distances, forward, result)
    return result.trimmed()


def _keep_volume(distances: Distances, structure: Structure, grid: Grid, abuts: bool) -> None:
    """Shift the outlines by a fraction of a pixel, so that unmoved they hold on `grid` the volume that they had.

    Interpolation rounds off the corners of pixels, which costs a small structure some percent of its volume.
    """
    pixels, slices = structure.volume_ml / structure.grid.voxel_ml, np.count_nonzero(structure.occupancy.max((0, 1)))
    if pixels > _SMALL_SLICE_PIXELS * slices or grid.spacing[:2].mean() > _COARSER_ABOVE * distances.pixel_mm:
        return
    perimeter, shifted = 2 * np.sqrt(np.pi * pixels * slices), 0.0  # of discs; any other shape's is longer
    perimeter = max(perimeter, 0.9 * np.count_nonzero(np.abs(distances.values - 0.01) < 0.5))
    for _ in range(4):
        found = Structure(structure.label, _pulled(distances, _STILL, grid, abuts), grid).volume_ml
        if abs(lost := 1 - found / structure.volume_ml) < 0.001:
            break
        step = float(np.clip(shifted + lost * pixels / perimeter, -0.25, 0.25)) - shifted
        distances.values += step
        shifted += step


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
    occupancy = np.repeat(np.repeat(inside * np.uint8(FULL), _BLOCK, 2), _BLOCK, 1)

    rows, columns = np.divmod(np.arange(_BLOCK**2), _BLOCK)
    offsets = torch.from_numpy(grid.affine[:3, :2] @ (np.stack([columns, rows]) - 1.5)).float()
    slab = max(1, int(CHUNK_PIXELS / _BLOCK**2 / max(unsure.sum() / len(unsure), 1)))
    for start in range(0, len(occupancy), slab):
        planes, (z, y, x) = occupancy[start : start + slab], np.nonzero(unsure[start : start + slab])
        corners = np.ravel_multi_index((z, _BLOCK * y, _BLOCK * x), planes.shape)
        pixels = (corners[:, None] + rows * planes.shape[2] + columns).ravel()
        levels, between = around((points[:, start + z, y, x, None] + offsets[:, None]).flatten(1), (-1, 0, 1, 2))
        low, high = levels[1:3]
        between = torch.where((high - low).abs() > FAR / 2, between.round(), between) if abuts else between
        planes.ravel()[pixels] = (
            _morphed(levels, between, scale, pixels, planes.shape, abuts).mul_(FULL).round_().byte()
        )
    return occupancy[:, : grid.shape[1], : grid.shape[0]].T


def _morphed(
    levels: Tensor, between: Tensor, scale: float, pixels: Array, shape: tuple[int, ...], abuts: bool
) -> Tensor:
    """The shares of pixels that lie `between` the middle two of four slices.

    Each patch in which the two slices differ is filled in proportion to that, so no volume is lost or left behind.
    """

    def filled(level: Tensor) -> Tensor:
        return (level * scale).add_(0.5).clamp_(0, 1)

    occupancy = filled(levels[1].lerp(levels[2], between))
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
    occupancy[chosen] = filled(
        low.lerp(high, torch.where(is_sheet, between.round(), (between + lead[patch]).clamp_(0, 1)))
    )
    return occupancy


def _signed_distances(occupancy: Array) -> Array:
    """Chamfer distances, in steps that double. The work is in whole numbers, on slices laid end to end."""
    flat, columns = occupancy.ravel().astype(np.int16), occupancy.shape[2]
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
    return np.asarray((distances * np.sign(level) * np.float32(0.5 / FULL)).reshape(occupancy.shape))


def restore_thin_parts(source: Distances, forward: Transform, result: Structure) -> None:
    """Put wires, sheets, specks and such holes, which can slip between new voxels, on the nearest of `result`."""
    inside, coarser = source.occupancy.ravel() >= INSIDE, result.grid.spacing / source.grid.spacing
    voxels = _thin_voxels(source, inside, coarser)
    indices = np.column_stack(np.unravel_index(voxels, source.occupancy.shape)[::-1])
    points = forward.map_points(source.grid.to_patient(indices - 0.005))
    nearest = _nearest(result, points)
    wanted, found = inside[voxels] * FULL, result.occupancy[tuple(nearest.T)]
    lost = result.grid.contains(points) & (np.abs(wanted - found) >= INSIDE)
    nearest, wanted = nearest[lost], wanted[lost]
    if coarser.max() > _COARSER_ABOVE:  # a small hole must not swell into a large voxel
        result.occupancy[tuple(_fewest(nearest[wanted > 0], result).T)] = FULL
    else:
        result.occupancy[tuple(nearest.T)] = wanted
    if result.occupancy.max() < INSIDE:
        deepest = np.unravel_index(source.values.argmax(), source.values.shape)[::-1]
        points = forward.map_points(source.grid.to_patient([deepest]))
        result.occupancy[tuple(_nearest(result, points[result.grid.contains(points)]).T)] = FULL


def _nearest(result: Structure, points: Array) -> Array:
    return np.asarray(result.grid.to_index(points).round().astype(int).clip(0, np.array(result.grid.shape) - 1))


def _thin_voxels(source: Distances, inside: Array, coarser: Array) -> Array:
    """Flat indices. A sheet can only be missed by thicker slices."""
    columns, rows, slices = source.grid.shape
    reach = np.ceil(coarser + 1 - _COARSER_ABOVE).clip(1, [MARGIN, MARGIN, slices - 1]).astype(int)
    across, down, up = reach * [1, columns, columns * rows]

    def thin(offset: int) -> Array:
        changes = np.concatenate([inside[:offset], inside[offset:] != inside[:-offset], inside[-offset:]])
        return np.asarray(changes[offset:] & changes[:-offset])

    narrow = thin(across) | thin(down)
    wires = np.flatnonzero(narrow)
    beside = (wires + np.array([across, -across, down, -down])[:, None]).clip(0, len(inside) - 1)
    wires = wires[(narrow[beside] | (inside[beside] != inside[wires])).all(0)]  # and not the edge of something thick
    return np.union1d(wires, np.flatnonzero(thin(up))) if coarser[2] > _COARSER_ABOVE else wires


def _fewest(nearest: Array, result: Structure) -> Array:
    """On a coarser grid: only where nothing near has survived, and only the voxels that most of it fell into."""
    if not len(nearest):
        return nearest
    votes = np.pad(result.occupancy >= INSIDE, 1) * np.float32(1e9)
    places, counts = np.unique(nearest + 1, axis=0, return_counts=True)
    votes[tuple(places.T)] = counts
    rivals = np.max([votes[tuple((places + step).T)] for step in product((-1, 0, 1), repeat=3)], axis=0)
    return np.asarray(places[counts > 0.7 * rivals] - 1)
