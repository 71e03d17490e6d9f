"""A user's structures as masks on the working grids."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core import Grid, Structure, Volume
from ..core.structure import INSIDE
from ..fields.sampling import grid_points, sample

EDGE_MARGIN_MM = 3.0
"""Takes in the whole of a structure's blurred edge."""
_VOXEL_MM = 2.0


def region_of(structure: Structure, margin_mm: float = 0) -> Volume:
    """Make a mask of a structure and a margin, on a small axis-aligned grid. However thin it is, none is lost."""
    structure = structure.trimmed()
    room, (low, high) = margin_mm + _VOXEL_MM, structure.grid.bounds
    grid = Grid.filling(low - room, high + room, _VOXEL_MM)
    occupancy = torch.from_numpy(structure.occupancy.astype(np.float32))
    mask = (sample(occupancy, structure.grid, grid_points(grid, occupancy.device), "zeros") >= INSIDE).numpy()
    mask[tuple(grid.to_index(structure.samples()[0]).round().astype(int).T)] = True
    return Volume(ndimage.distance_transform_edt(~mask, grid.spacing) <= margin_mm if margin_mm else mask, grid)


def mask_on(regions: Iterable[Volume], grid: Grid, device: torch.device) -> Tensor:
    """Mark the voxels of an axis-aligned grid that lie in any of the regions."""
    mask = torch.zeros(grid.shape, dtype=torch.bool, device=device)
    for region in regions:
        box, values = grid.box_around(region.grid.corners), torch.from_numpy(region.array).to(device).float()
        mask[box] |= sample(values, region.grid, grid_points(grid.cropped(box), device), "zeros") > 0.25
    return mask
