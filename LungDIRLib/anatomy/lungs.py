"""The field of view, the body and the lungs, from intensities and shape alone."""

import numpy as np
import torch
from torch import Tensor

from ..core import AIR_HU, Grid
from ..fields.separable import blur, gaussian, interpolate
from . import shapes

SMALLEST_LUNG_ML = 100
_LARGEST_MASS_ML = 150
_NARROWEST_THORAX_MM = 160
_GAS_HU = -975  # vessels lift the mean of even an emphysematous lung above this


def find_field_of_view(hu: Tensor, grid: Grid) -> Tensor:
    """Where the scanner measured: in each slice, the circle outside which there is nothing but padding."""
    measured = hu > AIR_HU + 0.5
    if not measured.any():
        return measured
    centre = np.mean(shapes.bounding_box(measured, grid), 0)
    x, y, _ = shapes.axis_positions(grid, hu.device)
    radius = torch.hypot(x - centre[0], y - centre[1])
    rim = (radius * measured).amax((0, 1))
    margin = 2.5 * grid.spacing[0]  # averaging has smeared the rim
    return radius < torch.where(rim > radius.max() - margin, shapes.FAR_MM, rim - margin)


def air_threshold(hu: Tensor, field_of_view: Tensor, grid: Grid) -> Tensor:
    """Halfway between the air-like and the tissue-like values nearby, which follows cone-beam offset and shading."""
    hu = hu.clamp(max=150)
    values = hu[::2, ::2, ::2][field_of_view[::2, ::2, ::2]]
    level = -450.0
    for _ in range(5):
        dark, bright = values[values < level], values[values >= level]
        if not len(dark) or not len(bright):
            return torch.full_like(hu, level)
        level = float(dark.median() + bright.median()) / 2
    coarse = grid.resized(16)
    window = gaussian(grid, coarse, 20, hu.device)
    means = [
        (window(hu * side) + 0.02 * typical.median()) / (window(side) + 0.02)
        for side, typical in ((field_of_view & (hu < level), dark), (field_of_view & (hu >= level), bright))
    ]
    return interpolate((means[0] + means[1]) / 2, coarse, grid)


def body_and_lungs(hu: Tensor, airy: Tensor, field_of_view: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Rough masks on a grid of a few millimetres. The lungs are empty where there are none."""
    tissue = field_of_view & ~airy
    trunk = shapes.dilate(shapes.largest_part(shapes.erode(tissue)), 2) & tissue  # erosion cuts the couch loose
    enclosed = _enclosed_air(airy & field_of_view, trunk, field_of_view, grid)
    if max((grid.spacing * grid.shape)[:2]) < _NARROWEST_THORAX_MM:  # a crop from inside the chest
        enclosed = airy & field_of_view
    body = trunk | enclosed
    return body | shapes.holes(body, 2), _lungs_among(enclosed, hu, grid)


def _enclosed_air(air: Tensor, trunk: Tensor, field_of_view: Tensor, grid: Grid) -> Tensor:
    """Air within the trunk. Its convex hull decides, since the field of view may have cut a lung open."""
    depth = shapes.depth_in_hull(shapes.reach(trunk, grid), grid)
    pockets = shapes.components(air, across=2)
    sizes = shapes.totals(pockets)
    is_open = (
        shapes.totals(pockets, shapes.slice_edges(air, 2) | shapes.dilate(~field_of_view & field_of_view.any(0).any(0)))
        > 0
    )
    inside = torch.where(
        is_open, shapes.totals(pockets, depth > 8) > 0.3 * sizes, shapes.totals(pockets, depth > 0) > 0.9 * sizes
    )
    return shapes.parts_where(inside, pockets)


def _lungs_among(air: Tensor, hu: Tensor, grid: Grid) -> Tensor:
    """The largest pocket with vessels in it, and its fellows at the same height. Bowel gas is darker, and lower."""
    pockets = shapes.components(shapes.erode(air))  # erosion parts the stomach and colon from the lung above
    sizes = shapes.totals(pockets)
    sizes *= shapes.totals(pockets, hu) > _GAS_HU * sizes
    if not sizes.any():
        return torch.zeros_like(air)
    low, high = shapes.bounding_box(pockets == sizes.argmax(), grid)
    height = shapes.axis_positions(grid, air.device)[2].expand(grid.shape)
    mean_height = shapes.totals(pockets, height) / sizes
    level_with_it = (mean_height > low[2] + 0.25 * (high[2] - low[2])) & (mean_height < high[2] + 40)
    lungs = shapes.parts_where((sizes > 0.02 * sizes.max()) & level_with_it, pockets)
    for _ in range(6):  # back into the thin recesses
        lungs = shapes.dilate(lungs) & air
    return lungs


def with_vessels(aerated: Tensor, grid: Grid) -> Tensor:
    """Aerated lung and the vessels that it surrounds."""
    return aerated | shapes.erode(blur(aerated, grid, 2.5) > 0.3)


def enclosed_masses(lungs: Tensor) -> Tensor:
    """Solid tissue that lung surrounds in at least two planes: tumours, but not the dome of the diaphragm."""
    axial, coronal, sagittal = (shapes.holes(lungs, across) for across in (2, 1, 0))
    return (axial & (coronal | sagittal)) | (coronal & sagittal)


def lone_masses(lungs: Tensor, cavity: Tensor, grid: Grid) -> Tensor:
    """Solid tissue in the cavity that is not joined to the mediastinum or the abdomen, as a tumour on the pleura is."""
    labels = shapes.components(shapes.erode(shapes.erode(cavity) & ~lungs))
    sizes = shapes.totals(labels) * grid.voxel_ml
    in_lung = shapes.totals(labels, blur(lungs, grid, 12)) * grid.voxel_ml > 0.15 * sizes
    return shapes.parts_where((sizes < min(_LARGEST_MASS_ML, float(sizes.max()))) & in_lung, labels)
