"""Operations on masks that are quick at any radius."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core import Array, Grid
from ..fields.sampling import as_tensor
from ..fields.separable import blur

_ANGLES = np.arange(32) * 2 * np.pi / 32
HULL_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
FAR_MM = 1e4
_ONE_SIGMA_OUTSIDE = 0.16
_ONE_SIGMA_INSIDE = 0.84  # the values of a blurred edge, one sigma to either side of it


def grow(mask: Tensor, grid: Grid, mm: float) -> Tensor:
    """Move a flat boundary outwards by `mm`, or inwards where negative. Thin parts grow less than thick ones."""
    return blur(mask, grid, abs(mm)) > (_ONE_SIGMA_OUTSIDE if mm > 0 else _ONE_SIGMA_INSIDE)


def dilate(mask: Tensor, steps: int = 1) -> Tensor:
    """Add the six face neighbours of every voxel, `steps` times."""
    for _ in range(steps):
        grown = mask.clone()
        for axis, count in enumerate(mask.shape):
            grown.narrow(axis, 1, count - 1).logical_or_(mask.narrow(axis, 0, count - 1))
            grown.narrow(axis, 0, count - 1).logical_or_(mask.narrow(axis, 1, count - 1))
        mask = grown
    return mask


def erode(mask: Tensor, steps: int = 1) -> Tensor:
    """Remove every voxel that has a face neighbour outside the mask, `steps` times."""
    return ~dilate(~mask, steps)


def components(mask: Tensor, *, across: int | None = None) -> Tensor:
    """Number the connected parts from 1; with `across`, separately in each slice across that axis."""
    neighbours = ndimage.generate_binary_structure(3, 1)
    if across is not None:
        np.moveaxis(neighbours, across, 0)[[0, 2]] = False
    return torch.from_numpy(ndimage.label(mask.cpu().numpy(), neighbours)[0]).to(mask.device)


def totals(labels: Tensor, values: Tensor | None = None) -> Tensor:
    """Sum `values` over each label, or count its voxels; 0 for the background."""
    sums = torch.bincount(labels.flatten(), None if values is None else values.flatten().float()).float()
    sums[0] = 0
    return sums


def parts_where(chosen: Tensor, labels: Tensor) -> Tensor:
    """Make a mask of the labelled parts for which `chosen`, indexed by label, is true."""
    return chosen.index_select(0, labels.flatten()).view(labels.shape)


def joined_to(mask: Tensor, seeds: Tensor) -> Tensor:
    """Keep the connected parts of a mask that hold a seed."""
    labels = components(mask)
    return parts_where(totals(labels, seeds) > 0, labels)


def large_parts(mask: Tensor, grid: Grid, least_ml: float) -> Tensor:
    """Keep the connected parts of a mask whose volume is at least `least_ml`."""
    labels = components(mask)
    return parts_where(totals(labels) * grid.voxel_ml >= least_ml, labels)


def largest_part(mask: Tensor) -> Tensor:
    """Keep the largest connected part of a mask."""
    labels = components(mask)
    return (labels == totals(labels).argmax()) & mask


def slice_edges(mask: Tensor, across: int) -> Tensor:
    """Mark the outermost voxels of every slice across an axis, in an array shaped like `mask`."""
    edges = torch.zeros_like(mask)
    for axis in {0, 1, 2} - {across}:
        edges.movedim(axis, 0)[[0, -1]] = True
    return edges


def holes(mask: Tensor, across: int) -> Tensor:
    """Find what a mask encloses within the slices across an axis."""
    labels = components(~mask, across=across)
    return parts_where(totals(labels, slice_edges(mask, across)) == 0, labels) & ~mask


def bounding_box(mask: Tensor, grid: Grid, margin_mm: float = 0) -> tuple[Array, Array]:
    """The lowest and highest corner of a mask on an axis-aligned grid."""
    counts = mask.to(torch.uint8)
    plane = counts.amax(0)
    spans = [line.nonzero()[[0, -1], 0].tolist() for line in (counts.flatten(1).amax(1), plane.amax(1), plane.amax(0))]
    low, high = grid.to_patient(np.transpose(spans) + np.array([[-0.5], [0.5]]))
    return low - margin_mm, high + margin_mm


def axis_positions(grid: Grid, device: torch.device) -> list[Tensor]:
    """The x, y and z of an axis-aligned grid's voxels, shaped to broadcast."""
    lines = (grid.origin[axis] + grid.spacing[axis] * np.arange(count) for axis, count in enumerate(grid.shape))
    return [as_tensor(line, device) for line in np.ix_(*lines)]


def reach(mask: Tensor, grid: Grid) -> Tensor:
    """Measure a mask's axial convex hulls: how far it extends in each of `HULL_DIRECTIONS`, as (direction, slice)."""
    x, y, _ = axis_positions(grid, mask.device)
    ends = torch.stack([torch.where(mask, x, FAR_MM).amin(0), torch.where(mask, x, -FAR_MM).amax(0)])
    cosines, sines = as_tensor(HULL_DIRECTIONS.T, mask.device)[..., None, None, None]
    return torch.where(ends.abs() < FAR_MM, cosines * ends + sines * y, -FAR_MM).amax((1, 2))


def depth_in_hull(reaches: Tensor, grid: Grid) -> Tensor:
    """Each voxel's distance inside the convex hull of its slice; negative outside."""
    x, y, _ = axis_positions(grid, reaches.device)
    depth = torch.full(grid.shape, FAR_MM, device=reaches.device)
    for (cosine, sine), limit in zip(HULL_DIRECTIONS.tolist(), reaches, strict=True):
        torch.minimum(depth, limit - (cosine * x + sine * y), out=depth)
    return depth
