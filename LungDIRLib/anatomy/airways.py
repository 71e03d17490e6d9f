"""The trachea and the main bronchi, which hold air but are not lung."""

import torch
from torch import Tensor

from ..core import Grid
from ..fields.separable import blur
from . import shapes

_HALF_WIDTH_MM = 80  # of the slab around the midline that is searched
_LUMEN_LEVELS = (0.4, 0.28, 0.18, 0.1)  # from air, 0, to soft tissue, 1
_SOFT_TISSUE_HU = 0
_SHORTEST_MM, _WIDEST_MM2 = 30, 900
_OFF_MIDLINE_MM = 40
_LEAST_WALLED = 0.5
_NARROW_WINDOW_MM, _NARROW_AERATED = 6, 0.33  # at the edge of a lung, half of the window is aerated
_RIM_VOXELS = 2
_AIR_QUANTILE = 0.01  # of the aerated voxels, which gives this scan's level for air


def central_airways(hu: Tensor, aerated: Tensor, grid: Grid) -> Tensor:
    """Find the trachea and the large bronchi within `aerated`; nothing if no such tube stands apart from the lung.

    The threshold for the lumen is lowered until the airway's thin wall parts it from the lung beside it.
    """
    low, high = shapes.bounding_box(aerated, grid)
    middle = (low[0] + high[0]) / 2
    low[0], high[0] = middle - _HALF_WIDTH_MM, middle + _HALF_WIDTH_MM
    box, airways = grid.box_around([low, high]), torch.zeros_like(aerated)
    hu, aerated, grid = hu[box], aerated[box], grid.cropped(box)
    if not len(values := hu[::2, ::2, ::2][aerated[::2, ::2, ::2]]):
        return airways
    air = float(values.quantile(_AIR_QUANTILE))
    for level in _LUMEN_LEVELS:
        dark = aerated & (hu < air + level * (_SOFT_TISSUE_HU - air))
        tube = _longest_tube(shapes.erode(dark), aerated, middle, grid)  # erosion cuts off the small bronchi
        if tube is not None:
            airways[box] = _filled_out(tube, dark, aerated, grid)
            break
    return airways


def _filled_out(tube: Tensor, dark: Tensor, aerated: Tensor, grid: Grid) -> Tensor:
    """The eroded lumen, carried on through a narrow bronchus in the mediastinum and grown out to its wall."""
    tube = shapes.dilate(tube)
    narrow = dark & (blur(aerated & ~tube, grid, _NARROW_WINDOW_MM) < _NARROW_AERATED)
    tube = shapes.joined_to(tube | narrow, tube)
    # Airway and lung grow at the same pace, so that they meet in the wall.
    lung = shapes.erode(aerated & ~shapes.dilate(tube))
    for _ in range(_RIM_VOXELS):
        tube = shapes.dilate(tube) & aerated & ~lung
        lung = shapes.dilate(lung) & aerated & ~tube
    return tube


def _longest_tube(lumen: Tensor, aerated: Tensor, middle: float, grid: Grid) -> Tensor | None:
    """Of the connected parts that run from head to foot near the midline, are narrow, and lie in the mediastinum."""
    labels = shapes.components(lumen)
    x, _, z = lumen.nonzero().T
    parts, count, slices = labels[lumen].long(), int(labels.max()) + 1, grid.shape[2]
    areas = torch.bincount(parts * slices + z, minlength=count * slices).view(count, slices)
    length_mm = (areas > 0).sum(1) * grid.spacing[2]
    centre = torch.bincount(parts, x.float(), count) / areas.sum(1) * grid.spacing[0] + grid.origin[0]
    length_mm *= areas.amax(1) * grid.spacing[0] * grid.spacing[1] < _WIDEST_MM2
    length_mm *= (centre - middle).abs() < _OFF_MIDLINE_MM
    if length_mm.max() < _SHORTEST_MM:
        return None
    tube = labels == length_mm.argmax()
    near = shapes.dilate(tube, _RIM_VOXELS + 1)
    around = shapes.dilate(near) & ~near
    return tube if (around & ~aerated).sum() > _LEAST_WALLED * around.sum() else None
