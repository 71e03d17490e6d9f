"""What registration compares: local texture and outlines, whose squared difference stands in for local correlation.

Each texture takes its mean and contrast from one kind of tissue alone. So it ignores changes of lung density, contrast
agent and cone-beam shading, and a rib leaves no trace in the lung that slides past it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps

import numpy as np
import torch
from torch import Tensor

from ..core import Grid
from ..fields.separable import as_float, blur, gaussian, interpolation
from . import shapes
from .thorax import Thorax

COARSE_ABOVE_MM = 4.5
_BLUR_VOXELS = 0.6
_LUNG_FLOOR_HU, _SOFT_FLOOR_HU, _WALL_FLOOR_HU = 20, 12, 25  # fainter texture than this is not amplified
_MUSCLE_FLOOR_HU, _MUSCLE_TOP_HU = 6, 100
_SOFT_WEIGHT, _LUNG_OUTLINE_WEIGHT = 1.5, 2.0

_CAVITY_MARGIN_MM = 10
_FAT_HU = -200  # solid tissue is clamped to this from below
_SOFT_TOP_HU = 300
_SOLID_TOP_HU = 500
_WINDOW_VOXELS = 1.5  # of the local mean and contrast
_SOFT_WINDOW_VOXELS = 2
_LEAST_SHRINK = 1.1  # a level that is coarser by less than this factor is not resampled
_SAMPLES_PER_WINDOW = 1.2  # local statistics need no finer grid
_SIGMA_PER_WINDOW = 0.95
_INSIDE_FRACTION = 0.7
_NOISE_FLOOR_FACTOR = 4  # times the variance of the noise
_NOISE_QUANTILE = 0.2  # the flattest organs show nothing but noise
_Maker = Callable[[Thorax, Sequence[float]], list["Features"]]


@dataclass(frozen=True, eq=False)
class Features:
    """The feature image of one region of one scan at one resolution. The masks are fractions of a voxel."""

    grid: Grid
    values: Tensor
    field_of_view: Tensor
    region: Tensor
    solid: Tensor
    """The part of the region that is not lung."""


def _remembered(make: _Maker) -> _Maker:
    """Keep what is made with the scan, by voxel size."""

    @wraps(make)
    def recall(thorax: Thorax, voxels_mm: Sequence[float]) -> list[Features]:
        keys = [(make, voxel) for voxel in voxels_mm]
        if len(known := [each for each in map(thorax.features.get, keys) if each]) < len(keys):
            known = make(thorax, voxels_mm)
            thorax.features.update(zip(keys, known, strict=True))
        return known

    return recall


@_remembered
def cavity_features(thorax: Thorax, voxels_mm: Sequence[float]) -> list[Features]:
    """Make the cavity's features at each voxel size, coarse to fine: lung and soft texture, and the lung outline."""
    box = thorax.grid.box_around(shapes.bounding_box(thorax.cavity, thorax.grid, _CAVITY_MARGIN_MM))
    hu, field_of_view, lungs, cavity = thorax.hu[box], thorax.compared[box], thorax.lungs[box], thorax.cavity[box]
    aerated, solid = as_float(lungs & field_of_view), _core(cavity & ~lungs, field_of_view)
    weighted = [hu.clamp(max=0).mul_(aerated), aerated, hu.clamp(_FAT_HU, _SOFT_TOP_HU).mul_(solid), solid]
    channels = [*weighted, thorax.masses[box] & field_of_view, field_of_view, cavity]
    levels = []
    for voxel, grid, shrunk in _pyramid(channels, thorax.grid.cropped(box), voxels_mm):
        lung_hu, aerated, solid_hu, solid, masses, field_of_view, cavity = shrunk
        # Coarse outlines leave tumours out, so that vessels are matched before anyone asks whether a tumour changed.
        outline = aerated + masses if voxel > COARSE_ABOVE_MM else aerated
        detail = max(voxel, thorax.scan_voxel_mm)
        values = _texture(lung_hu, aerated, grid, _WINDOW_VOXELS * detail, _LUNG_FLOOR_HU)
        if thorax.has_wall:  # otherwise what surrounds the lungs may be filling, and not anatomy
            soft = _texture(solid_hu, solid, grid, _SOFT_WINDOW_VOXELS * detail, _SOFT_FLOOR_HU, above_noise=True)
            values.add_(soft, alpha=_SOFT_WEIGHT / thorax.coarseness)
        values.sub_(_outline(thorax, outline, field_of_view, grid), alpha=_LUNG_OUTLINE_WEIGHT)
        levels.append(Features(grid, values, field_of_view, cavity, solid))
    return levels[::-1]


@_remembered
def wall_features(thorax: Thorax, voxels_mm: Sequence[float]) -> list[Features]:
    """Make the wall's features at each voxel size: the texture of bone, muscle and fat, and the skin's outline."""
    return _wall_features(thorax, voxels_mm, None, _WALL_FLOOR_HU, with_skin=True)


@_remembered
def muscle_features(thorax: Thorax, voxels_mm: Sequence[float]) -> list[Features]:
    """Make features of the wall's faint texture at each voxel size, with bone subdued.

    Air is left out, so an arm that one scan lacks drags nothing.
    """
    return _wall_features(thorax, voxels_mm, _MUSCLE_TOP_HU, _MUSCLE_FLOOR_HU, with_skin=False)


def _wall_features(
    thorax: Thorax, voxels_mm: Sequence[float], top_hu: float | None, floor_hu: float, *, with_skin: bool
) -> list[Features]:
    wall = _core(thorax.body & ~thorax.lungs, thorax.compared).mul_(as_float(~thorax.cavity))
    tissue = thorax.body & thorax.compared
    compared = thorax.compared if with_skin else tissue
    channels = [thorax.hu.clamp(_FAT_HU, top_hu).mul_(wall), wall, tissue, compared]
    levels = []
    for voxel, grid, (wall_hu, wall, body, field_of_view) in _pyramid(channels, thorax.grid, voxels_mm):
        values = _texture(wall_hu, wall, grid, _WINDOW_VOXELS * voxel, floor_hu)
        if with_skin:
            values.add_(_outline(thorax, body, field_of_view, grid))
        levels.append(Features(grid, values, field_of_view, wall, wall))
    return levels[::-1]


def solid_features(thorax: Thorax, voxel_mm: float) -> Features:
    """Make features of all tissue but lung, in the cavity or not, and of the lung outline. The region is the cavity."""
    return _solid_features(thorax, [voxel_mm])[0]


@_remembered
def _solid_features(thorax: Thorax, voxels_mm: Sequence[float]) -> list[Features]:
    [voxel_mm] = voxels_mm
    solid = _core(thorax.body & ~thorax.lungs, thorax.compared)
    weighted_hu = thorax.hu.clamp(_FAT_HU, _SOLID_TOP_HU).mul_(solid)
    channels = [weighted_hu, solid, thorax.lungs, thorax.compared, thorax.cavity]
    [(_, grid, (solid_hu, solid, lungs, field_of_view, cavity))] = _pyramid(channels, thorax.grid, [voxel_mm])
    values = _texture(solid_hu, solid, grid, _WINDOW_VOXELS * voxel_mm, _SOFT_FLOOR_HU)
    values.sub_(lungs, alpha=_LUNG_OUTLINE_WEIGHT)
    return [Features(grid, values, field_of_view, cavity, solid)]


def plain_texture(thorax: Thorax, mask: Tensor, voxel_mm: float) -> Features:
    """Make features of the texture well inside a mask, without outlines, which can match between any two patients."""
    box = thorax.grid.box_around(shapes.bounding_box(mask, thorax.grid))
    core = _core(mask[box], thorax.compared[box])
    channels = [thorax.hu[box] * core, core, thorax.compared[box]]
    [(_, grid, (hu, core, field_of_view))] = _pyramid(channels, thorax.grid.cropped(box), [voxel_mm])
    return Features(
        grid,
        _texture(hu, core, grid, _WINDOW_VOXELS * voxel_mm, _LUNG_FLOOR_HU, above_noise=True),
        field_of_view,
        core,
        core,
    )


def _outline(thorax: Thorax, tissue: Tensor, compared: Tensor, grid: Grid) -> Tensor:
    """The fraction of what is compared that is this tissue. It goes on into what is ignored, whose rim is no edge."""
    if thorax.ignored is not None:
        both = torch.stack([tissue, compared])
        tissue, compared = both.addcmul_(blur(both, grid, _WINDOW_VOXELS * grid.spacing), 1 - compared)
    return tissue / (compared + 1e-3)


def _core(mask: Tensor, field_of_view: Tensor) -> Tensor:
    """The mask without the voxels that it shares with other tissue."""
    return as_float(shapes.erode(mask | ~field_of_view) & field_of_view)


def _pyramid(
    channels: list[Tensor], grid: Grid, voxels_mm: Sequence[float]
) -> Iterator[tuple[float, Grid, list[Tensor]]]:
    """From the finest voxel size to the coarsest, each made from the one before."""
    for voxel in sorted(voxels_mm):
        coarser = grid.resized(np.maximum(voxel, grid.spacing))
        if (coarser.spacing > _LEAST_SHRINK * grid.spacing).any():
            sigma = _BLUR_VOXELS * np.sqrt(np.maximum(coarser.spacing**2 - grid.spacing**2, 0))
            channels, grid = list(map(gaussian(grid, coarser, sigma, channels[0].device), channels)), coarser
        channels = [as_float(channel) for channel in channels]
        yield voxel, grid, channels


def _texture(
    weighted_hu: Tensor, weight: Tensor, grid: Grid, window_mm: float, floor_hu: float, *, above_noise: bool = False
) -> Tensor:
    """Deviation from the local mean, over the local standard deviation; zero where the weight is."""
    smooth = grid.resized(np.maximum(window_mm / _SAMPLES_PER_WINDOW, grid.spacing))
    window = gaussian(grid, smooth, _SIGMA_PER_WINDOW * window_mm, weight.device)
    spread = interpolation(smooth, grid, weight.device)
    total = window(weight).add_(1e-3)
    texture = spread(window(weighted_hu).div_(total).neg_()).mul_(weight).add_(weighted_hu)
    variance = window(texture.square()).div_(total)
    floor = floor_hu**2
    if above_noise and len(inside := variance[::2, ::2, ::2][total[::2, ::2, ::2] > _INSIDE_FRACTION]):
        floor += _NOISE_FLOOR_FACTOR * float(inside.quantile(_NOISE_QUANTILE))
    return texture.mul_(spread(variance.add_(floor).rsqrt_()))
