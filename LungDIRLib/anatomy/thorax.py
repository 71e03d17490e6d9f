"""One scan, made ready to register: an axis-aligned working copy of its chest, with masks."""

from collections.abc import Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core import AIR_HU, Array, Grid, InputError, Volume
from ..fields.sampling import grid_points, sample
from ..fields.separable import interpolate, resample_volume, shrink
from . import cavity, lungs, shapes
from .airways import central_airways
from .lesions import Lesions, find_lesions
from .padding import with_air_for_padding

_METAL_HU = 1200.0  # denser voxels are clamped, so that metal weighs no more than bone
_VOXEL_MM = (2.0, 3.0)  # thin slices are averaged up to the first; thick ones interpolated down to the second
_ROUGH_VOXEL_MM = 4.0
_QUANTUM_MM = 0.005
_ABOVE_LUNGS_MM, _BELOW_LUNGS_MM = 60, 100

_NEAR_LUNGS_VOXELS = 2
_LEAST_WALL_BONE_ML = 20  # a scan with less bone outside the cavity has no chest wall
_MASS_MARGIN_VOXELS = 2
_ROUNDING_OFFSET = 0.43  # 0.5 would make ties common
_OBLIQUE_VOXEL_FACTOR = 0.7  # so that the second interpolation blurs little
_BODY_MARGIN_MM = 6


@dataclass(frozen=True, eq=False)
class Thorax:
    """The working copy of one scan's chest: Hounsfield units and boolean masks, all on `grid`."""

    grid: Grid
    hu: Tensor
    field_of_view: Tensor
    """Inside the scanner's field of view."""
    body: Tensor
    lungs: Tensor
    """All that is aerated, with its vessels and the trachea, but without tumours and collapsed parts."""
    masses: Tensor
    """Solid tissue within the lungs."""
    cavity: Tensor
    spine: Tensor
    """The vertebrae and the muscles around them, which do not breathe."""
    scan_voxel_mm: float
    """The side of a cube as large as the original scan's voxels."""
    has_wall: bool
    """False for scans that were cropped or blanked to the lungs."""
    features: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """Those that were made ahead of their use, or are kept for the other phases of a 4D CT."""
    ignored: Tensor | None = None
    """What the user has left out of the match."""

    @cached_property
    def compared(self) -> Tensor:
        """Where the images are compared: the field of view, without what is ignored."""
        return self.field_of_view if self.ignored is None else self.field_of_view & ~self.ignored

    def cropped(self, box: tuple[slice, ...]) -> "Thorax":
        """View a part of it."""
        images = {each.name: getattr(self, each.name) for each in fields(self)}
        parts = {name: image[box] for name, image in images.items() if isinstance(image, Tensor)}
        return replace(self, grid=self.grid.cropped(box), features={}, **parts)  # type: ignore[arg-type]

    def holds(self, mask: Tensor, points: Array) -> Array:
        """Test which points (n, 3) lie in one of its masks."""
        indices = self.grid.to_index(points).round().astype(int).clip(0, np.array(self.grid.shape) - 1)
        return np.asarray(mask[tuple(torch.from_numpy(indices.T))].cpu().numpy() & self.grid.contains(points))

    @property
    def coarseness(self) -> float:
        """How many times larger the scan's voxels are than the finest working voxels; at least 1."""
        return max(1, self.scan_voxel_mm / _VOXEL_MM[0])

    @cached_property
    def airways(self) -> Tensor:
        """The part of `lungs` that is the trachea and the large bronchi."""
        return central_airways(self.hu, self.lungs, self.grid)

    @cached_property
    def lesions(self) -> Lesions:
        """The rounded masses in and at the lungs, found on first use."""
        found = find_lesions(
            self.hu, self.lungs, self.cavity, self.body & self.field_of_view, self.grid, self.scan_voxel_mm
        )
        if self.ignored is None:
            return found
        heeded = ~self.holds(self.ignored, found.surfaces.centres.cpu().numpy())
        return replace(found, surfaces=found.surfaces[np.flatnonzero(heeded).tolist()])

    @property
    def parenchyma(self) -> Tensor:
        """The lungs without the airways: what is reported as lung. Matching uses `lungs`, for the airways' outline."""
        return self.lungs & ~self.airways


def find_thorax(scan: Volume, device: torch.device, lung_mask: Volume | None = None) -> Thorax:
    """Resample a scan's chest to a working grid, and find its masks.

    `lung_mask`, on any grid, replaces the automatic lungs.
    """
    scan = _without_rounding_noise(with_air_for_padding(scan.reoriented()))
    hu, grid = _axis_aligned_copy(scan, device)
    rough = grid.resized(_ROUGH_VOXEL_MM)
    rough_hu = shrink(hu, grid, rough)
    field_of_view = lungs.find_field_of_view(hu, grid) & _inside(scan.grid, grid, device)
    rough_field_of_view = shrink(field_of_view, grid, rough) > 0.5
    threshold = lungs.air_threshold(rough_hu, rough_field_of_view, rough)
    body, rough_lungs = lungs.body_and_lungs(rough_hu, rough_hu < threshold, rough_field_of_view, rough)
    if lung_mask is not None:
        given = _resample_mask(lung_mask, grid, device) & field_of_view
        rough_lungs = shrink(given, grid, rough) > 0.5
        body |= rough_lungs
    _require_lungs(float(rough_lungs.sum()) * rough.voxel_ml, scan, lung_mask)

    region = _region(body, rough_lungs, rough)
    box, rough_box = grid.box_around(region), rough.box_around(region)
    grid, hu, field_of_view = grid.cropped(box), hu[box].contiguous(), field_of_view[box].contiguous()
    rough, rough_hu, threshold = rough.cropped(rough_box), rough_hu[rough_box], threshold[rough_box]
    body, rough_lungs, rough_field_of_view = body[rough_box], rough_lungs[rough_box], rough_field_of_view[rough_box]

    def refined(mask: Tensor) -> Tensor:
        return interpolate(mask, rough, grid) > 0.5

    airy = hu < interpolate(threshold, rough, grid)
    if lung_mask is None:
        near = refined(shapes.dilate(rough_lungs, _NEAR_LUNGS_VOXELS) & body)
        fine_lungs = lungs.with_vessels(near & field_of_view & airy, grid)
        rough_lungs = shrink(fine_lungs, grid, rough) > 0.5
    else:
        fine_lungs = given[box].contiguous()
    masses = lungs.enclosed_masses(rough_lungs)
    bone = cavity.bones(rough_hu, body & (rough_hu > threshold) & ~rough_lungs, rough)
    inside, spine = cavity.chest_cavity(rough_hu, rough_lungs | masses, body | ~rough_field_of_view, bone, rough)
    has_wall = float((bone & ~inside).sum()) * rough.voxel_ml > _LEAST_WALL_BONE_ML
    masses = shapes.erode(masses) | shapes.dilate(lungs.lone_masses(rough_lungs, inside, rough))
    masses = shapes.dilate(masses, _MASS_MARGIN_VOXELS)
    masses = refined(masses & inside) & ~fine_lungs
    inside = refined(inside) | fine_lungs
    body = refined(body)
    # The skin, to one voxel.
    body = shapes.erode(body | ~field_of_view, 2) & body | (shapes.dilate(body) & ~airy) | fine_lungs
    voxel_mm = 10 * scan.grid.voxel_ml ** (1 / 3)
    return Thorax(grid, hu, field_of_view, body, fine_lungs, masses, inside, refined(spine), voxel_mm, has_wall)


def _without_rounding_noise(scan: Volume) -> Volume:
    """Formats round their geometry differently, and removing folds can grow a millionth of a millimetre to tenths."""
    if not scan.grid.axis_aligned:
        return scan
    low, high = np.floor(np.array(scan.grid.bounds) / _QUANTUM_MM + _ROUNDING_OFFSET) * _QUANTUM_MM
    return replace(scan, grid=Grid.filling(low, high, scan.grid.spacing))


def _axis_aligned_copy(scan: Volume, device: torch.device) -> tuple[Tensor, Grid]:
    scan = scan.reoriented()
    grid = Grid.filling(*scan.grid.bounds, scan.grid.spacing.clip(*_VOXEL_MM))
    return _resample(scan, grid, device, (AIR_HU, _METAL_HU)), grid


def _resample(volume: Volume, grid: Grid, device: torch.device, limits: tuple[float, float]) -> Tensor:
    """A reoriented volume on an axis-aligned grid, with the lower limit wherever the volume does not reach."""
    if volume.grid.axis_aligned:
        values = resample_volume(volume, grid, device, limits)
    else:
        finer = volume.grid.resized(_OBLIQUE_VOXEL_FACTOR * grid.spacing)
        values = sample(resample_volume(volume, finer, device, limits), finer, grid_points(grid, device))
    return values.clamp_(*limits).masked_fill_(~_inside(volume.grid, grid, device), limits[0])


def _resample_mask(mask: Volume, grid: Grid, device: torch.device) -> Tensor:
    return _resample(Volume(mask.array != 0, mask.grid).reoriented(), grid, device, (0, 1)) > 0.5


def _inside(block: Grid, grid: Grid, device: torch.device) -> Tensor:
    """Which voxels of the axis-aligned `grid` lie within `block`."""
    positions = shapes.axis_positions(grid, device)
    inside = torch.ones((), dtype=torch.bool, device=device)
    for row, count in zip(np.linalg.inv(block.affine).tolist(), block.shape, strict=False):
        index = row[3] + sum(factor * axis for factor, axis in zip(row, positions, strict=False) if abs(factor) > 1e-9)
        inside = inside & (index >= -0.5) & (index <= count - 0.5)
    return inside


def _require_lungs(volume_ml: float, scan: Volume, lung_mask: Volume | None) -> None:
    if volume_ml >= lungs.SMALLEST_LUNG_ML:
        return
    if lung_mask is None:
        raise InputError(f"{scan.name}: no lungs were found. It must be a chest CT, or come with a lung mask.")
    raise InputError(
        f"{lung_mask.name}: the mask covers {volume_ml:.0f} mL of {scan.name}, and a lung mask must cover at least "
        f"{lungs.SMALLEST_LUNG_ML} mL."
    )


def _region(body: Tensor, lung_mask: Tensor, grid: Grid) -> Array:
    """The box that is registered: the whole width of the body, from the neck to the upper abdomen."""
    low, high = shapes.bounding_box(lung_mask, grid)
    height = shapes.axis_positions(grid, body.device)[2]
    level = (height > low[2] - _BELOW_LUNGS_MM) & (height < high[2] + _ABOVE_LUNGS_MM)
    return np.array(shapes.bounding_box(body & level, grid, _BODY_MARGIN_MM))
