"""The surface of a mass in the lung, measured by casting rays outwards from a point inside it.

A ray ends where the density has fallen half way from the mass's to the lung's, so ground glass is measured as solid
tissue is. All that follows works on many masses at once: the first axis counts the masses, and the next the rays.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from math import pi

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import Array, Grid, Volume
from ..fields.sampling import apply_affine, as_tensor, grid_points, sample, to_unit_cube
from ..fields.separable import as_float

_RAY_STEPS, _RAY_LENGTH_IN_RADII = 22, 2.3
_DENSITY_AT_RADII = (0.6, 0.8)
_LEAST_FACING = 0.55  # the cosine between a ray and the surface's normal; a ray that grazes has met a vessel or pleura
_REGION_VOXEL_MM = 2.0
_LONGEST_RAY = 1.9  # times the median; a longer one has run along a vessel

_SPHERE_DAMPING = [0.01, 0.01, 0.01, 1e-4]  # of the centre and the radius
_LONG_RAY_EXCESS = 0.3  # a ray that is longer than the median by this fraction counts half
_RAY_EXTRA_MM = 2
_UNDER_SURFACE_MM = 2
_DARKEST_RAYS_ONE_IN = 7  # the lung's level is read from the darkest rays, since others end in solid tissue
_NORMAL_PROBE_VOXELS = 0.7
_ELLIPSOID_DAMPING = [0.005] * 6 + [1e-4]  # of the shape and the size


def spread_directions(pairs: int) -> Array:
    """Spread unit vectors (2 * pairs, 3) evenly over the sphere. The second half is opposite to the first."""
    height, angle = (np.arange(pairs) + 0.5) / pairs, np.arange(pairs) * pi * (3 - 5**0.5)
    half = np.stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height], 1)
    return np.vstack([half, -half])


@dataclass(frozen=True, eq=False)
class Surfaces:
    """The surfaces of several masses, each given by the ends of rays from its centre."""

    centres: Tensor
    directions: Tensor
    radii: Tensor
    """For a ray that is not exposed, that of an ellipsoid through the ends of the others."""
    normals: Tensor
    exposed: Tensor
    """1 for the rays that end on a surface with lung beyond it, and otherwise 0."""
    contrast_hu: Tensor
    """How much denser each mass is than the lung around it."""

    def __len__(self) -> int:
        return len(self.centres)

    def __iter__(self) -> Iterator[Surfaces]:
        return (self[index : index + 1] for index in range(len(self)))

    def __getitem__(self, chosen: Tensor | list[int] | slice) -> Surfaces:
        return Surfaces(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Surfaces]) -> Surfaces:
        """Concatenate several sets of surfaces into one."""
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def moved(self, centres: Tensor) -> Surfaces:
        """Shift the surfaces to new centres."""
        return replace(self, centres=centres)

    @property
    def points(self) -> Tensor:
        """The ends of the rays, as (masses, rays, 3)."""
        return torch.addcmul(self.centres[:, None], self.directions, self.radii[..., None])

    @property
    def radius_mm(self) -> Tensor:
        """The radius of a ball with the same volume as each mass."""
        return self.radii.pow(3).mean(1).pow(1 / 3)

    @property
    def volume_ml(self) -> Tensor:
        """The volume of each mass."""
        return self.radii.pow(3).mean(1) * (4 * pi / 3000)

    @property
    def exposure(self) -> Tensor:
        """The fraction of the surface that borders on lung."""
        return self.exposed.mean(1)

    @property
    def facing(self) -> Tensor:
        """For each ray, the cosine of its angle with the surface's normal."""
        return (self.normals * self.directions).sum(2)

    @property
    def roundness(self) -> Tensor:
        """The mean of `facing` over the exposed surface: 1 for a ball, and about 0.85 for a vessel."""
        return (self.facing * self.exposed).sum(1) / self.exposed.sum(1).clamp(min=1)

    @property
    def evenness(self) -> Tensor:
        """How well the exposed surface fixes a shift in its worst direction: 1/3 for a ball, and 0 for a ridge."""
        scatter = (self.normals * self.exposed[..., None]).mT @ self.normals
        return torch.linalg.eigvalsh(scatter)[:, 0] / self.exposed.sum(1).clamp(min=1)

    @property
    def base(self) -> Tensor:
        """Vectors towards the hidden surface, of length 1 if that is one round patch, and otherwise shorter."""
        exposure = self.exposure[:, None]
        return ((1 - self.exposed)[..., None] * self.directions).mean(1) / (exposure * (1 - exposure) + 1e-3)

    def widened_where_hidden(self, fraction: float) -> Surfaces:
        """Lengthen the rays that are not exposed, whose ends are only a guess."""
        return replace(self, radii=self.radii * (1 + fraction * (1 - self.exposed)))

    def overlapping(self, others: Surfaces) -> Tensor:
        """Test each pair of masses for whether either's centre lies within the other, as (self, others)."""
        return (self.centres[:, None] - others.centres).norm(dim=2) < self.radius_mm[:, None].maximum(others.radius_mm)

    def mask(self, grid: Grid, margin_mm: float = 0) -> Tensor:
        """Mark the voxels that lie within any of the surfaces, once those are moved outwards by the margin."""
        mask = torch.zeros(grid.shape, dtype=torch.bool, device=self.centres.device)
        for centre, directions, radii in zip(self.centres, self.directions, self.radii + margin_mm, strict=True):
            box = grid.box_around(centre.cpu().numpy() + np.array([[-1], [1]]) * float(radii.max()))
            offsets = grid_points(grid.cropped(box), mask.device).movedim(0, -1) - centre
            mask[box] |= offsets.norm(dim=-1) <= radii[(offsets @ directions.T).argmax(-1)]
        return mask

    def region(self, margin_mm: float = 0) -> Volume:
        """Make the `mask` of the surfaces on a small grid of its own."""
        points, room = self.points.flatten(0, 1).cpu().numpy(), margin_mm + _REGION_VOXEL_MM
        grid = Grid.filling(points.min(0) - room, points.max(0) + room, _REGION_VOXEL_MM)
        return Volume(self.mask(grid, margin_mm).cpu().numpy(), grid)

    def best_centres(self) -> Tensor:
        """Fit a sphere to each exposed surface, and give the centres. Long rays may follow a vessel, and count less."""
        rows, damping = F.pad(self.directions, (0, 1), value=1), self.radii.new_tensor(_SPHERE_DAMPING)
        excess = (self.radii / self.radii.median(1, keepdim=True).values - 1).relu_()
        weights = self.exposed / (1 + (excess / _LONG_RAY_EXCESS) ** 2)
        return self.centres + weighted_fit(rows, self.radii, weights, damping)[:, :3]


@dataclass(frozen=True, eq=False)
class Density:
    """A CT in which bone, and whatever is not the patient, count as soft tissue."""

    hu: Tensor
    grid: Grid
    voxel_mm: float
    """The size of the finest detail."""

    def at(self, points: Tensor) -> Tensor:
        """Interpolate the HU at points (..., 3)."""
        return sample(self.hu, self.grid, points.movedim(-1, 0))

    def cast_rays(self, centres: Tensor, directions: Tensor, radius_mm: Tensor) -> Surfaces:
        """Measure masses of about these radii, by rays from centres (n, 3) along directions (n, rays, 3)."""
        step = ((_RAY_LENGTH_IN_RADII * radius_mm + _RAY_EXTRA_MM) / _RAY_STEPS)[:, None]
        along = step[..., None] * torch.arange(_RAY_STEPS, device=centres.device)
        profiles = sample(self.hu, self.grid, centres.T[..., None, None] + directions.movedim(-1, 0)[..., None] * along)
        # Its density is read a little under the surface, since a mass may be hollow, or have a solid core.
        depths = (
            ((radius_mm[:, None] - _UNDER_SURFACE_MM).clamp(min=1) * radius_mm.new_tensor(_DENSITY_AT_RADII) / step)
            .round_()
            .long()
        )
        core = (
            profiles[:, ::2]
            .gather(2, depths[:, None].expand(-1, directions.shape[1] // 2, -1))
            .flatten(1)
            .median(1)
            .values
        )
        lung = profiles[..., _RAY_STEPS // 2 :].mean(2).kthvalue(profiles.shape[1] // _DARKEST_RAYS_ONE_IN, 1).values
        above = profiles.sub_(((core + lung) / 2)[:, None, None])
        ended, index = ((above[..., :-1] > 0) & (above[..., 1:] <= 0)).max(2, keepdim=True)
        before, after = above.gather(2, index)[..., 0], above.gather(2, index + 1)[..., 0]
        radii = (index[..., 0] + before / (before - after).clamp(min=1e-3)).clamp_(0.5, _RAY_STEPS) * step

        sides = np.vstack([-np.eye(3), np.eye(3)])
        probes = as_tensor(sides * self.grid.spacing.mean() * _NORMAL_PROBE_VOXELS, centres.device)
        ends = torch.addcmul(centres[:, None], directions, radii[..., None])
        around = self.at(ends[:, :, None] + probes)
        normals = F.normalize(around[..., :3] - around[..., 3:], dim=2)
        exposed = ended[..., 0] & ((normals * directions).sum(2) > _LEAST_FACING)
        exposed &= apply_affine(to_unit_cube(self.grid), ends.movedim(-1, 0)).abs_().amax(0) < 1
        typical = radii.where(exposed, torch.nan).nanmedian(1, keepdim=True).values.nan_to_num(1)
        exposed = as_float(exposed & (radii < _LONGEST_RAY * typical))
        ellipsoid = _ellipsoid(directions, (radii / typical).log_(), exposed).exp_().mul_(typical)
        return Surfaces(centres, directions, ellipsoid.lerp_(radii, exposed), normals, exposed, core - lung)


def weighted_fit(rows: Tensor, values: Tensor, weights: Tensor, damping: Tensor) -> Tensor:
    """Fit rows (n, rays, unknowns) to values (n, rays) by least squares. `damping` draws each unknown towards 0."""
    weighted = (rows * weights[..., None]).mT / rows.shape[1]
    return torch.linalg.solve(weighted @ rows + damping.diag_embed(), weighted @ values[..., None])[..., 0]


def _ellipsoid(directions: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """The values as a constant and a quadratic form of the direction give them."""
    rows = F.pad(torch.cat([directions * directions.roll(1, 2), directions.square() - 1 / 3], 2), (0, 1), value=1)
    return (rows @ weighted_fit(rows, values, weights, values.new_tensor(_ELLIPSOID_DAMPING))[..., None])[..., 0]
