"""Training pairs with known motion: one patient's anatomy, breathing as another patient did."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...anatomy import shapes
from ...anatomy.thorax import Thorax
from ...core import Array, Grid, rigid_matrix
from ...fields.jacobian import determinant, dot, gradient
from ...fields.sampling import apply_affine, as_tensor, grid_points, sample
from ...fields.separable import as_float, blur, gaussian, shrink
from .motion import PATTERN_GRID
from .scanner import random_field, random_voxel_mm, scanned

DEEPEST_BREATH_MM = 60
_MOTION_VOXEL_MM = 6


@dataclass(frozen=True, eq=False)
class Anatomy:
    """One patient's scan and masks, ready to be deformed by a simulated breath."""

    grid: Grid
    channels: Tensor
    """HU, lungs and cavity."""
    coarse_grid: Grid
    inwardness: Tensor
    """On `coarse_grid`: rises smoothly across the cavity's surface."""
    lung_bounds: tuple[Array, Array]

    @classmethod
    def of(cls, thorax: Thorax) -> Anatomy:
        """Take what the simulation needs from a thorax."""
        coarse = thorax.grid.resized(_MOTION_VOXEL_MM)
        channels = torch.stack([thorax.hu, as_float(thorax.lungs), blur(thorax.cavity, thorax.grid, 1.5)])
        inwardness = blur(shrink(thorax.cavity, thorax.grid, coarse), coarse, 12)
        return cls(thorax.grid, channels, coarse, inwardness, shapes.bounding_box(thorax.lungs, thorax.grid))


@dataclass(frozen=True, eq=False)
class SimulatedPair:
    """Two simulated scans, and the true field between them.

    All on one grid. The first axis of `hu` and `lungs` is fixed, moving.
    """

    grid: Grid
    hu: Tensor
    lungs: Tensor
    cavity: Tensor
    """Of the fixed scan."""
    field: Tensor
    """Fixed point x is moving point x + field(x), in millimetres. It jumps at the surface of `cavity`."""


def deep_amplitude_mm(rng: np.random.Generator) -> float:
    """Draw the amplitude of a breath from full to empty or back, which `Breather` seldom or never draws itself."""
    return float(rng.choice([1, -0.9]) * rng.uniform(30, 80))


class Breather:
    """Simulates pairs by deforming an anatomy with measured breathing patterns.

    `grid_around` gives the grid for a pair from the box of its lungs.
    """

    def __init__(
        self, patterns: Sequence[Array], grid_around: Callable[[Array, Array], Grid], device: torch.device
    ) -> None:
        self._patterns = [as_tensor(pattern, device) for pattern in patterns]
        self._grid_around, self._device = grid_around, device

    def __call__(self, anatomy: Anatomy, rng: np.random.Generator, amplitude_mm: float | None = None) -> SimulatedPair:
        """Simulate one pair.

        A positive amplitude makes the fixed scan the exhale. By default it is random, and of either sign.
        """
        if amplitude_mm is None:
            amplitude_mm = rng.choice([1, -0.7]) * DEEPEST_BREATH_MM * rng.beta(1.2, 2)
        low, high = anatomy.lung_bounds
        scale = rng.uniform(0.92, 1.22, 3) * [rng.choice([-1, 1]), 1, 1]
        to_anatomy = rigid_matrix(rng.normal(0, 0.06, 3), (low + high) / 2) @ np.diag([*scale, 1])
        half = (high - low) / 2 / np.abs(scale)
        grid = self._grid_around(-half - [10, 10, 10 + max(0, -amplitude_mm)], half + 10)
        slack = np.maximum(half - grid.spacing * grid.shape / 2, 0)  # a patch may lie anywhere in the lungs
        grid = grid.moved(rigid_matrix((0, 0, 0), rng.uniform(-1, 1, 3) * (slack + np.array([8, 8, 20]))))
        coarse = grid.resized(_MOTION_VOXEL_MM)
        coarse_fields = self._motion(anatomy, to_anatomy, half, coarse, amplitude_mm, rng)
        expansion = determinant(coarse_fields[0], coarse).clamp(0.4, 2.5) ** rng.uniform(0.3, 1)
        stacked = torch.cat([*coarse_fields, expansion[None]])[None]
        inner, wall, expansion = F.interpolate(stacked, grid.shape, mode="trilinear")[0].split(3)

        points = grid_points(grid, self._device)
        still, slid, rode = (
            sample(anatomy.channels, anatomy.grid, apply_affine(to_anatomy, points + u)) for u in (0, inner, wall)
        )
        cavity = torch.maximum(slid[2], slid[1])
        # Lung keeps its mass, so it is denser where it is smaller. Where lung has slid away, the wall shows no lung.
        slid_hu = slid[0] + slid[1] * (slid[0] + 1000) * (expansion[0] - 1) * (slid[0] < -400)
        hu = [rode[0].lerp(torch.zeros_like(cavity), rode[1]).lerp(slid_hu, cavity), still[0]]
        voxel_mm, cone_beam = random_voxel_mm(rng), rng.random(2) < 0.15
        hu = [
            scanned(image, grid, rng, voxel_mm=voxel_mm, cone_beam=on) for image, on in zip(hu, cone_beam, strict=True)
        ]
        inside = cavity > 0.5
        lungs = torch.stack([slid[1], still[1]]) > 0.5
        return SimulatedPair(grid, torch.stack(hu), lungs, inside, torch.where(inside, inner, wall))

    def _motion(
        self,
        anatomy: Anatomy,
        to_anatomy: Array,
        half: Array,
        grid: Grid,
        amplitude_mm: float,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """The cavity's field and the wall's, which agree on where the cavity's surface goes."""
        points, smooth = grid_points(grid, self._device), gaussian(grid, grid, 9, self._device)
        first, second = (self._patterns[index] for index in rng.integers(len(self._patterns), size=2))
        lifted = np.array([0, 0, 0.3 * amplitude_mm])  # the pattern spans the fixed scan's lungs, which end elsewhere
        places = apply_affine(
            np.linalg.inv(Grid.create((1, 1, 1), spacing=half - lifted, origin=lifted).affine), points
        )
        inner = amplitude_mm * sample(first.lerp(second, rng.uniform(0, 0.5)), PATTERN_GRID, places)
        size = 0.5 + 0.05 * abs(amplitude_mm)
        wobble = random_field(rng, 3, 5, inner) + rng.uniform(0, 1) * random_field(rng, 3, 11, inner)
        inner += smooth(size * rng.uniform(0.3, 1.5) * wobble)
        with_ribs = rng.random() ** 2  # most breathing is by the diaphragm
        wall = smooth(smooth(inner)) * as_tensor(np.array([1, 1, 0.2]) * with_ribs, self._device).view(3, 1, 1, 1)

        def inwardness(field: Tensor) -> Tensor:
            return sample(anatomy.inwardness, anatomy.coarse_grid, apply_affine(to_anatomy, points + field))

        wanted = inwardness(wall)
        normal = gradient(wanted, grid)
        steepness = dot(normal, normal)
        for _ in range(4):
            inner += smooth(normal * (wanted - inwardness(inner))) / (smooth(steepness) + 5e-5)
        setup = as_tensor(rng.normal(0, 1.5, (3, 1, 1, 1)), self._device)
        return inner + setup, wall + setup
