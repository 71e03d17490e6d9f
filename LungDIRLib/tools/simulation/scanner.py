"""What a scanner does to a picture: voxel size, noise, and the artefacts of cone-beam and 4D CT."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...anatomy.shapes import axis_positions
from ...core import Array, Grid, Volume

_STREAK_DIRECTIONS = 6


def random_field(rng: np.random.Generator, channels: int, knots: int, like: Tensor) -> Tensor:
    """Draw smooth noise of about unit size, with this many independent values along each axis of `like`."""
    values = torch.tensor(rng.standard_normal((1, channels, knots, knots, knots), np.float32), device=like.device)
    return F.interpolate(values, like.shape[-3:], mode="trilinear", align_corners=True)[0]


def white_noise(rng: np.random.Generator, device: torch.device) -> Callable[..., Tensor]:
    """Make a function from a shape to normal noise, which `rng` seeds and the device draws."""
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
    return lambda *shape: torch.randn(shape, generator=generator, device=device)


def random_voxel_mm(rng: np.random.Generator) -> Array:
    """Draw a scanner's voxel size: mostly fine, and sometimes with thick slices or coarse all round."""
    kind = rng.random()
    in_plane = rng.uniform(2.5, 5.5) if kind < 0.2 else 1
    return np.array([in_plane, in_plane, rng.uniform(max(in_plane, 3), 6.5) if kind < 0.35 else rng.uniform(1, 3)])


def scanned(hu: Tensor, grid: Grid, rng: np.random.Generator, *, voxel_mm: Array, cone_beam: bool) -> Tensor:
    """Imitate a scan of `hu`: still on `grid`, with no more detail than `voxel_mm` holds, and noise of its own."""
    noise = white_noise(rng, hu.device)
    if cone_beam:
        x, y, _ = axis_positions(grid, hu.device)
        hu = hu * rng.uniform(0.7, 1.1) + rng.uniform(-50, 80) + rng.uniform(20, 70) * random_field(rng, 1, 4, hu)[0]
        strength = rng.uniform(10, 70) / _STREAK_DIRECTIONS**0.5
        for angle in rng.uniform(0, np.pi, _STREAK_DIRECTIONS):  # noise along a ray is smeared back along it
            rays = ((x * np.cos(angle) + y * np.sin(angle))[..., 0] / rng.uniform(2, 5)).floor().long() % 256
            hu += strength * noise(256, grid.shape[2])[rays]
    shape = np.minimum(grid.shape, np.round(grid.shape * grid.spacing / voxel_mm) + rng.integers(2, size=3))
    voxels = F.interpolate(hu[None, None], shape.astype(int).tolist(), mode=rng.choice(["trilinear", "area"]).item())
    voxels = voxels + rng.uniform(2, 7) ** 2 * noise(*voxels.shape)
    return F.interpolate(voxels, grid.shape, mode="trilinear")[0, 0].clamp_(min=-1000)


def with_sorting_artefact(scan: Volume, other_phase: Volume, low_mm: float, high_mm: float) -> Volume:
    """Imitate a 4D CT sorting artefact: between these heights, show another phase on the same grid."""
    heights = scan.grid.to_patient(np.moveaxis(np.indices(scan.grid.shape), 0, -1))[..., 2]
    return replace(scan, array=np.where((heights >= low_mm) & (heights < high_mm), other_phase.array, scan.array))
