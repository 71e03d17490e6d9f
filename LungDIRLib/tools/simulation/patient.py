"""The phantom as a radiotherapy patient: its scans on different days, their true contours, and made-up doses."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...core import AIR_HU, Array, Grid, Transform, Volume
from ...fields.sampling import as_tensor, warp
from .phantom import Phantom
from .scanner import scanned

_CPU = torch.device("cpu")
_UNMOVED = Transform.from_matrix(np.eye(4))
_CONE_BEAM_MM = np.array([300.0, 300.0, 200.0])
_DOSE_VOXEL_MM = 3


@dataclass(frozen=True)
class Ball:
    """A solid mass on one day's scan, such as a new tumour, a scar or a marker."""

    centre_mm: ArrayLike
    radius_mm: float
    hu: float = 30

    def depth(self, points: Array) -> Array:
        """Give how far points lie inside it, in millimetres."""
        return np.asarray(self.radius_mm - np.linalg.norm(points - self.centre_mm, axis=-1))


@dataclass(frozen=True, eq=False)
class Visit:
    """The phantom as it lies on one day."""

    phantom: Phantom
    exhaled: float
    """The phase of its breath, from 0 at inhale to 1 at exhale."""
    change: Transform = _UNMOVED
    """From this day's scan to that phase of the phantom: the setup error, and any change of anatomy."""
    masses: Mapping[str, Ball] = field(default_factory=dict)
    """Painted in this order."""

    def to_inhale(self, points: Array) -> Array:
        """Map points of this day's scan to the phantom at inhale by the true transform."""
        return self.phantom.exhale_to_inhale(self.change.map_points(points), self.exhaled)

    def from_inhale(self, points: Array) -> Array:
        """Map points the other way. They must lie clear of the pleura, where the transform jumps."""
        found = np.array(points, float)
        for _ in range(60):
            found += 0.3 * (points - self.to_inhale(found))
        return found

    @cached_property
    def depths(self) -> dict[str, Volume]:
        """How far each voxel lies inside each organ and mass, in millimetres."""
        grid = self.phantom.grid
        points = _centres(grid)
        found = self.phantom.depths(self.to_inhale(points).astype(np.float32))
        found |= {name: mass.depth(points) for name, mass in self.masses.items()}
        return {name: Volume(depth.astype(np.float32), grid, name) for name, depth in found.items()}

    def ct(self) -> Volume:
        """Make the day's CT."""
        scan = self.phantom.phase(self.exhaled)
        if self.change is not _UNMOVED:
            scan = warp(scan, self.change, scan.grid, _CPU, fill=AIR_HU)
        hu, noise = scan.array.astype(np.float32), np.random.default_rng(self.phantom.seed)
        for name, mass in self.masses.items():
            inside = occupancy(self.depths[name], max(scan.grid.spacing))
            hu += inside * (noise.normal(mass.hu, self.phantom.noise_hu, hu.shape) - hu)
        return replace(scan, array=hu.round().astype(np.int16))

    def cone_beam_ct(self, centre_mm: Array) -> Volume:
        """Make a cone-beam CT: a cylinder around this point, with streaks, shading and values that are not true HU."""
        scan = self.ct()
        scan = scan.cropped(scan.grid.box_around([centre_mm - _CONE_BEAM_MM / 2, centre_mm + _CONE_BEAM_MM / 2]))
        grid, rng = scan.grid, np.random.default_rng(self.phantom.seed)
        hu = scanned(as_tensor(scan.array, _CPU), grid, rng, voxel_mm=grid.spacing, cone_beam=True).numpy()
        seen = np.linalg.norm((_centres(grid) - centre_mm)[..., :2], axis=-1) < _CONE_BEAM_MM[0] / 2
        return Volume(np.where(seen, hu, AIR_HU).round().astype(np.int16), grid, "cone-beam CT")

    def dose(self, target: Volume, prescription_gy: float) -> Volume:
        """Make up a dose that falls with the distance from a target, given by its depths. No beam is modelled."""
        grid = self.phantom.grid.resized(_DOSE_VOXEL_MM)
        depth, body = (on_grid(each, grid).array for each in (target, self.depths["Body"]))
        outside = np.maximum(-depth, 0)
        gy = prescription_gy * (0.6 * np.exp(-((outside / 12) ** 2)) + 0.4 * np.exp(-outside / 40))
        return Volume((gy * (body > 0)).astype(np.float32), grid, "dose")


def occupancy(depths: Volume, voxel_mm: float) -> Array:
    """Give the share of each voxel that lies inside a surface, from the depth of its centre."""
    return np.asarray(np.clip(0.5 + depths.array / voxel_mm, 0, 1))


def on_grid(depths: Volume, grid: Grid) -> Volume:
    """Interpolate depths on to another grid within their own."""
    return warp(depths, _UNMOVED, grid, _CPU, fill=float(depths.array.min()))


def _centres(grid: Grid) -> Array:
    return grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
