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

_RIM_VOXELS = 2.5
_SOFT_TOP_HU = 150
_FIRST_THRESHOLD_HU = -450.0
_THRESHOLD_ROUNDS = 5
_SHADING_VOXEL_MM = 16
_SHADING_MM = 20
_GLOBAL_LEVEL_WEIGHT = 0.02  # where there is no air or no tissue nearby, the whole scan's level stands in
_OPEN_DEPTH_MM = 8
_OPEN_DEEP_FRACTION = 0.3  # of a pocket that is cut open must lie so deep in the trunk's hull
_CLOSED_INSIDE_FRACTION = 0.9
_LOWEST_POCKET_FRACTION = 0.25  # of the largest pocket's height; a pocket centred lower is bowel
_HIGHEST_POCKET_MM = 40  # above the largest pocket
_SMALLEST_POCKET_FRACTION = 0.02  # of the largest
_RECESS_VOXELS = 6
_VESSEL_BLUR_MM = 2.5
_VESSEL_AERATED_FRACTION = 0.3
_MASS_SURROUNDINGS_MM = 12
_MASS_LUNG_FRACTION = 0.15  # of a mass's surroundings must be lung


def find_field_of_view(hu: Tensor, grid: Grid) -> Tensor:
    """Find where the scanner measured: in each slice, the circle outside which there is nothing but padding."""
    measured = hu > AIR_HU + 0.5
    if not measured.any():
        return measured
    centre = np.mean(shapes.bounding_box(measured, grid), 0)
    x, y, _ = shapes.axis_positions(grid, hu.device)
    radius = torch.hypot(x - centre[0], y - centre[1])
    rim = (radius * measured).amax((0, 1))
    margin = _RIM_VOXELS * grid.spacing[0]  # averaging has smeared the rim
    return radius < torch.where(rim > radius.max() - margin, shapes.FAR_MM, rim - margin)


def air_threshold(hu: Tensor, field_of_view: Tensor, grid: Grid) -> Tensor:
    """Find each voxel's threshold between air and tissue, in HU.

    It lies halfway between the air-like and the tissue-like values nearby, so it follows cone-beam offset and shading.
    """
    hu = hu.clamp(max=_SOFT_TOP_HU)
    values = hu[::2, ::2, ::2][field_of_view[::2, ::2, ::2]]
    level = _FIRST_THRESHOLD_HU
    for _ in range(_THRESHOLD_ROUNDS):
        dark, bright = values[values < level], values[values >= level]
        if not len(dark) or not len(bright):
            return torch.full_like(hu, level)
        level = float(dark.median() + bright.median()) / 2
    coarse = grid.resized(_SHADING_VOXEL_MM)
    window = gaussian(grid, coarse, _SHADING_MM, hu.device)
    means = [
        (window(hu * side) + _GLOBAL_LEVEL_WEIGHT * typical.median()) / (window(side) + _GLOBAL_LEVEL_WEIGHT)
        for side, typical in ((field_of_view & (hu < level), dark), (field_of_view & (hu >= level), bright))
    ]
    return interpolate((means[0] + means[1]) / 2, coarse, grid)


def body_and_lungs(hu: Tensor, airy: Tensor, field_of_view: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Find rough masks of the body and the lungs, on a grid of a few millimetres. The lungs may be empty."""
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
        is_open,
        shapes.totals(pockets, depth > _OPEN_DEPTH_MM) > _OPEN_DEEP_FRACTION * sizes,
        shapes.totals(pockets, depth > 0) > _CLOSED_INSIDE_FRACTION * sizes,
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
    lowest, highest = low[2] + _LOWEST_POCKET_FRACTION * (high[2] - low[2]), high[2] + _HIGHEST_POCKET_MM
    level_with_it = (mean_height > lowest) & (mean_height < highest)
    lungs = shapes.parts_where((sizes > _SMALLEST_POCKET_FRACTION * sizes.max()) & level_with_it, pockets)
    for _ in range(_RECESS_VOXELS):  # back into the thin recesses
        lungs = shapes.dilate(lungs) & air
    return lungs


def with_vessels(aerated: Tensor, grid: Grid) -> Tensor:
    """Add to a mask of aerated lung the vessels that it surrounds."""
    return aerated | shapes.erode(blur(aerated, grid, _VESSEL_BLUR_MM) > _VESSEL_AERATED_FRACTION)


def enclosed_masses(lungs: Tensor) -> Tensor:
    """Find solid tissue that lung surrounds in at least two planes: tumours, but not the dome of the diaphragm."""
    axial, coronal, sagittal = (shapes.holes(lungs, across) for across in (2, 1, 0))
    return (axial & (coronal | sagittal)) | (coronal & sagittal)


def lone_masses(lungs: Tensor, cavity: Tensor, grid: Grid) -> Tensor:
    """Find solid tissue in the cavity that is apart from the mediastinum and abdomen, such as a pleural tumour."""
    labels = shapes.components(shapes.erode(shapes.erode(cavity) & ~lungs))
    sizes = shapes.totals(labels) * grid.voxel_ml
    lung_nearby = shapes.totals(labels, blur(lungs, grid, _MASS_SURROUNDINGS_MM)) * grid.voxel_ml
    in_lung = lung_nearby > _MASS_LUNG_FRACTION * sizes
    return shapes.parts_where((sizes < min(_LARGEST_MASS_ML, float(sizes.max()))) & in_lung, labels)
