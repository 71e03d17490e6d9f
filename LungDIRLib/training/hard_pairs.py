"""Simulated pairs with known motion, roughened so that registration errs on them about as it does on real scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..anatomy import shapes
from ..core import AIR_HU, Array, Grid, Volume
from ..fields.sampling import grid_points
from ..fields.separable import blur, shrink
from ..tools.simulation import augmentation
from ..tools.simulation.breathing import Anatomy, Breather

KINDS = ("plain", "lungs only", "rough", "coarse", "cut off", "lungs only", "sorted wrongly")
_POINTS = {"lung": 1500, "subpleural": 500, "soft": 500, "bone": 500, "other": 300}


@dataclass(frozen=True, eq=False)
class HardPair:
    """Two simulated scans that are hard to register, with points whose true partners are known."""

    kind: str
    scans: tuple[Volume, Volume]
    masks: tuple[Volume | None, Volume | None]
    """Only scans that show nothing but lung come with masks."""
    fixed_points: Array
    moving_points: Array


def hard_pair(anatomy: Anatomy, patterns: Sequence[Array], kind: str, rng: np.random.Generator) -> HardPair:
    """Simulate a pair with the difficulty that `kind`, one of `KINDS`, names."""
    deep = kind == "lungs only"
    amplitude = rng.choice([1, -0.7]) * (rng.uniform(25, 55) if deep else rng.uniform(6, 35))
    margin = np.array([15, 15, 10] if deep else [40, 40, 25])
    breather = Breather(
        patterns, lambda low, high: Grid.filling(low - margin, high + margin, 2), anatomy.channels.device
    )
    pair = breather(anatomy, rng, amplitude)
    grid, points = pair.grid, grid_points(pair.grid, pair.hu.device)

    def noise(channels: int, knot_mm: float) -> Tensor:
        return augmentation.smooth_noise(rng, channels, grid, knot_mm, points.device)

    # Real lungs deform on a finer scale than measured patterns hold.
    roughness = abs(amplitude) * (rng.uniform(0, 0.01) if kind == "plain" else rng.uniform(0.015, 0.05))
    patchy = noise(1, 60).mul_(0.5).exp_()
    extra = noise(3, rng.uniform(12, 24)) * roughness * patchy * augmentation.cavity_taper(pair)
    if kind == "sorted wrongly":  # one couch position shows another phase of the breath
        low = shapes.bounding_box(pair.lungs[0], grid)[0][2] + rng.uniform(15, 60)
        extra[2] += rng.choice([-1, 1]) * rng.uniform(6, 15) * (pair.cavity & ((points[2] - low - 10).abs() < 10))
    pair = augmentation.deformed(pair, extra)
    hu, lungs = pair.hu, pair.lungs
    chosen = _scattered(hu[0], lungs[0], pair.cavity, grid, rng, lungs_only=deep)

    if kind != "plain":  # nor do two real scans show quite the same small vessels
        hu, _ = augmentation.with_vessel_gain(pair, noise(2, 6).mul_(rng.uniform(0.2, 0.7)))
    if deep:
        hu, lungs = _vessels_alone(hu, lungs, grid, rng)
    if kind == "cut off":
        across = points[:2] - points[:2].mean((1, 2, 3), keepdim=True)
        hu[rng.integers(2), torch.hypot(*across) > rng.uniform(105, 135)] = AIR_HU
    sizes = {"coarse": rng.uniform(3, 5.5) * np.array([1, 1, 1.2]), "lungs only": rng.uniform(1.6, 2.4)}
    coarse = grid.resized(sizes.get(kind, (2, 2, rng.uniform(2, 3))))
    first, second = (Volume(scan.cpu().numpy().astype(np.int16), coarse) for scan in shrink(hu, grid, coarse))
    masks = [Volume(mask.cpu().numpy(), grid) if deep else None for mask in lungs]
    start, shift = (values.flatten(1)[:, chosen].T.cpu().numpy() for values in (points, pair.field))
    return HardPair(kind, (first, second), (masks[0], masks[1]), start, start + shift)


def _vessels_alone(hu: Tensor, lungs: Tensor, grid: Grid, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Scans and masks with the larger vessels and a vague outline: the rest of the lung gives nothing to match."""
    contrast, core = augmentation.vessel_contrast(hu, lungs, grid)
    contrast, fraction = blur(contrast, grid, 1.5), rng.uniform(0.015, 0.06)
    least = torch.stack([part[mask].quantile(1 - fraction) for part, mask in zip(contrast, core, strict=True)])
    vessels = (2 * contrast / least.view(2, 1, 1, 1) - 1.5).clamp_(0, 1)
    noise = rng.uniform(0.03, 0.12) * augmentation.smooth_noise(rng, 2, grid, 25, hu.device)
    outline = augmentation.vague_outline(lungs, grid, noise, rng.uniform(0.25, 0.45))
    return augmentation.vessel_tree_hu(vessels, outline, grid, -850), outline


def _scattered(
    hu: Tensor, lungs: Tensor, cavity: Tensor, grid: Grid, rng: np.random.Generator, *, lungs_only: bool
) -> Tensor:
    """Flat indices in each kind of tissue. The voxels where the true field jumps are left out."""
    core, wall = shapes.erode(lungs), ~shapes.dilate(cavity) & (hu > -300)
    regions = {"lung": shapes.erode(core, 3), "subpleural": core & ~shapes.erode(core, 3)}
    if not lungs_only:
        near = shapes.grow(lungs, grid, 25)
        regions |= {"soft": shapes.erode(cavity) & ~lungs & near, "bone": wall & (hu > 150), "other": wall}
    indices = ((name, mask.flatten().nonzero()[:, 0]) for name, mask in regions.items())
    return torch.cat([found[rng.integers(len(found), size=_POINTS[name])] for name, found in indices if len(found)])
