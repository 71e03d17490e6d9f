"""Reading images and fields at arbitrary points: warping and composition."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Array, Grid, Transform, Volume
from .separable import interpolate

_SLAB_VOXELS = 500_000


def as_tensor(array: Array, device: torch.device) -> Tensor:
    """Convert an array to a contiguous float32 tensor on a device."""
    return torch.as_tensor(np.ascontiguousarray(array, np.float32), device=device)


def apply_linear(matrix: Array, vectors: Tensor) -> Tensor:
    """Multiply vectors (3, ...) by the linear part of a matrix."""
    return (as_tensor(matrix[:3, :3], vectors.device) @ vectors.flatten(1)).view(vectors.shape)


def apply_affine(matrix: Array, points: Tensor) -> Tensor:
    """Map points (3, ...) by a 4 x 4 matrix."""
    affine = as_tensor(matrix[:3], points.device)
    return torch.addmm(affine[:, 3:], affine[:, :3], points.flatten(1)).view(points.shape)


def grid_points(grid: Grid, device: torch.device) -> Tensor:
    """The patient coordinates of a grid's voxel centres, as (3, *grid.shape)."""
    x, y, z = (as_tensor(np.outer(grid.affine[:3, a], np.arange(n)), device) for a, n in enumerate(grid.shape))
    x = x + as_tensor(grid.origin[:, None], device)
    return (x[:, :, None] + y[:, None])[..., None] + z[:, None, None]


def to_unit_cube(grid: Grid) -> Array:
    """The matrix from patient points to `grid_sample`'s coordinates: last axis first, and -1 to 1 over the voxels."""
    scale = np.diag([*2 / np.array(grid.shape), 1])
    scale[:3, 3] = 1 / np.array(grid.shape) - 1
    return np.asarray(scale @ np.linalg.inv(grid.affine))[[2, 1, 0, 3]]


def sample_unit_cube(image: Tensor, coordinates: Tensor, padding: str = "border") -> Tensor:
    """Interpolate `image` (..., x, y, z) trilinearly at `coordinates` (3, ...), which are those of `to_unit_cube`."""
    flat = coordinates.flatten(1)
    parts, count = _parts(image, flat), flat.shape[1]
    if count % parts:
        flat = F.pad(flat, (0, -count % parts))
    channels = image.reshape(1, -1, *image.shape[-3:]).expand(parts, -1, -1, -1, -1)
    batch = flat.view(3, parts, 1, 1, -1).permute(1, 2, 3, 4, 0)
    values = F.grid_sample(channels, batch, padding_mode=padding, align_corners=False)
    return values.transpose(0, 1).flatten(1)[:, :count].reshape(*image.shape[:-3], *coordinates.shape[1:])


def sample_quickly(image: Tensor, coordinates: Tensor) -> Tensor:
    """Interpolate as `sample_unit_cube` does by default, but faster, with points rounded by up to 1/100 of a voxel.

    On a CPU only the 2D `grid_sample` is vectorised. So the slices are laid end to end, and sampled twice.
    """
    slices, rows, columns = image.shape[-3:]
    flat = coordinates.flatten(1)
    parts, count = _parts(image, flat), flat.shape[1]
    across = flat[2].mul(slices / 2).add_(slices / 2 - 0.5).clamp_(0, slices - 1)
    first = across.floor()
    places = flat.new_empty(count + -count % parts, 2)
    places[count:], places[:count, 0] = 0, flat[0]
    within = flat[1].clamp(1 / rows - 1, 1 - 1 / rows).add_(1 - slices).add_(first, alpha=2)
    torch.div(within, slices, out=places[:count, 1])
    fraction = F.pad(across.sub_(first), (0, -count % parts)).view(parts, 1, 1, -1)
    del across, first, within
    sheet, batch = image.reshape(1, -1, slices * rows, columns).expand(parts, -1, -1, -1), places.view(parts, 1, -1, 2)
    near = F.grid_sample(sheet, batch, padding_mode="border", align_corners=False)
    places[:, 1] += 2 / slices
    far = F.grid_sample(sheet, batch, padding_mode="border", align_corners=False)
    values = near.lerp_(far, fraction)
    return values.transpose(0, 1).flatten(1)[:, :count].reshape(*image.shape[:-3], *coordinates.shape[1:])


def _parts(image: Tensor, points: Tensor) -> int:
    """On a CPU, `grid_sample` spreads only its batch over threads."""
    return torch.get_num_threads() if image.is_cpu and points.shape[1] > 4096 and not image.requires_grad else 1


def sample(image: Tensor, grid: Grid, points: Tensor, padding: str = "border") -> Tensor:
    """Interpolate an image trilinearly at patient points (3, ...).

    Outside, "border" repeats the edge and "zeros" fades to nothing.
    """
    return sample_unit_cube(image, apply_affine(to_unit_cube(grid), points), padding)


def mapped_points(transform: Transform, grid: Grid, device: torch.device) -> Tensor:
    """Map each voxel centre of `grid` by a transform."""
    points = grid_points(grid, device)
    field = torch.from_numpy(transform.displacement).to(device)
    if grid.runs_along(transform.grid.direction):  # the field is zero at its edge, so repeating the edge is right
        points += interpolate(field, transform.grid, grid)
    else:
        points += sample(field, transform.grid, points, "zeros")
    return apply_affine(transform.rigid, points)


def map_points(transform: Transform, points: Tensor) -> Tensor:
    """Map points (3, ...) by any transform. As in ITK, its field holds to the outer faces of its voxels."""
    coordinates = apply_affine(to_unit_cube(transform.grid), points)
    field = sample_unit_cube(torch.from_numpy(transform.displacement).to(points.device), coordinates)
    return apply_affine(transform.rigid, field.mul_(coordinates.abs_().amax(0) <= 1.001).add_(points))


def compose(first: Tensor, then: Tensor, grid: Grid) -> Tensor:
    """Compose two displacement fields: a point moves by `first` and, from where it lands, by `then`."""
    return first + sample(then, grid, grid_points(grid, first.device) + first)


def warp(volume: Volume, transform: Transform, grid: Grid, device: torch.device, *, fill: float) -> Volume:
    """Resample `volume` on to `grid`, whose points `transform` takes into the volume. The type is kept."""
    if not volume.grid.same_as(grid) or (transform.rigid != np.eye(4)).any():
        return _pulled(volume, transform, grid, device, fill)
    # Between the phases of a 4D CT nothing moves beyond the field, and that is half of most scans.
    warped, box = volume.array.copy("F"), grid.box_around(transform.grid.padded(1).corners)
    if not transform.is_rigid:
        reach = max(transform.displacement.max(), -transform.displacement.min()) * 2 / grid.spacing + 1
        source = volume.cropped(grid.box_around(grid.cropped(box).padded(np.ceil(reach)).corners))
        warped[box] = _pulled(source, transform, grid.cropped(box), device, fill).array
    return Volume(warped, grid, volume.name)


def _pulled(volume: Volume, transform: Transform, grid: Grid, device: torch.device, fill: float) -> Volume:
    # Scans lie in memory slice by slice, so everything is transposed: walking them in that order is twice as fast.
    image, to_cube = as_tensor(volume.array.T, device), to_unit_cube(volume.grid.transposed())
    field = np.ascontiguousarray(transform.displacement.transpose(0, 3, 2, 1))
    into_cube, slices = Transform(to_cube @ transform.rigid, field, transform.grid.transposed()), grid.transposed()
    warped = np.empty(slices.shape, volume.array.dtype)
    step = max(1, _SLAB_VOXELS // warped[0].size)
    for start in range(0, len(warped), step):
        slab = np.s_[start : start + step, :, :]
        coordinates = mapped_points(into_cube, slices.cropped(slab), device)
        values = sample_unit_cube(image, coordinates)
        values.lerp_(values.new_tensor(fill), coordinates.abs_().amax(0).gt_(1))
        warped[slab] = (values if warped.dtype.kind == "f" else values.round_()).cpu().numpy()
    return Volume(warped.T, grid, volume.name)
