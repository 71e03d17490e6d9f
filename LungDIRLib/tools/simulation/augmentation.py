"""Changes that make a simulated pair differ as two real scans do, while its true field stays known."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...anatomy import shapes
from ...core import AIR_HU, Grid
from ...fields.sampling import as_tensor, grid_points, sample
from ...fields.separable import as_float, blur, interpolate
from .breathing import SimulatedPair
from .scanner import white_noise

_VESSELS_ONLY_FRACTION = 0.2


def mirrored(pair: SimulatedPair) -> SimulatedPair:
    """Swap left and right in a pair and its field."""
    hu, lungs, cavity, field = (values.flip(-3) for values in (pair.hu, pair.lungs, pair.cavity, pair.field))
    field[0].neg_()
    return SimulatedPair(pair.grid, hu, lungs, cavity, field)


def misaligned(pair: SimulatedPair, rng: np.random.Generator) -> SimulatedPair:
    """Shift the moving scan, as if rigid alignment had followed the lungs rather than the spine, or missed both."""
    device = pair.hu.device
    miss = as_tensor(10 * rng.random() ** 3 * rng.standard_normal((3, 1, 1, 1)), device)
    shift = _mean_within(pair.field, pair.cavity) * max(0, rng.uniform(-1.2, 1.3)) + miss
    spacing = as_tensor(pair.grid.spacing, device).view(3, 1, 1, 1)
    steps = (shift / spacing).round()  # whole voxels, so that the scan is not blurred
    x, y, z = (
        (torch.arange(count, device=device) + step).clamp_(0, count - 1)
        for count, step in zip(pair.grid.shape, steps.flatten().long(), strict=True)
    )
    hu, lungs = (torch.stack([both[0], both[1][x][:, y][..., z]]) for both in (pair.hu, pair.lungs))
    return replace(pair, hu=hu, lungs=lungs, field=pair.field - steps * spacing)


def roughened(pair: SimulatedPair, rng: np.random.Generator) -> SimulatedPair:
    """Add patchy motion within the cavity, since real lungs deform on a finer scale than measured patterns hold."""
    grid, device = pair.grid, pair.hu.device
    broad, fine = (smooth_noise(rng, 3, grid, knot_mm, device) for knot_mm in (50, 20))
    extra = blur(broad.add_(fine, alpha=rng.uniform(0, 0.8)), grid, 6.25)
    size = rng.random() * (0.75 + 0.17 * _mean_within(pair.field.square().sum(0).sqrt_(), pair.cavity))
    patchy = smooth_noise(rng, 1, grid, 70, device).mul_(0.4).exp_()
    return deformed(pair, extra.mul_(size * patchy * cavity_taper(pair)))


def repainted(pair: SimulatedPair, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Give each scan small vessels, trapped air, sharpness and noise of its own. Returns HU and lung masks.

    Some pairs show only their larger vessels in a vague outline, so that a network relies on neither alone.
    """
    grid, lungs, device = pair.grid, as_float(pair.lungs), pair.hu.device

    def uniform(low: float, high: float) -> Tensor:
        return as_tensor(rng.uniform(low, high, (2, 1, 1, 1)), device)

    def noise(knot_mm: float) -> Tensor:
        return smooth_noise(rng, 2, grid, knot_mm, device)

    hu, level = with_vessel_gain(pair, noise(6).mul_(rng.uniform(0, 0.6)).add_(uniform(-0.3, 0.3)))
    density = noise(30).mul_(0.4 * uniform(0, 1) ** 2).add_(uniform(-0.25, 0.25)).clamp_(-0.8, 1)
    hu.addcmul_(level.sub_(AIR_HU).mul_(lungs), density)
    hu.lerp_(blur(hu, grid, 2.5), noise(80).mul_(0.5).add_(uniform(-1, 0.6)).clamp_(0, 1))
    hu.addcmul_(white_noise(rng, device)(*hu.shape), uniform(0, 5) ** 2)
    if rng.random() >= _VESSELS_ONLY_FRACTION:
        return hu, pair.lungs
    contrast, core = vessel_contrast(hu, pair.lungs, grid)
    spread = _mean_within(contrast.square(), core).sqrt_() + 1
    vessels = ((contrast / spread - rng.uniform(0.4, 1.5)) * rng.uniform(0.3, 0.8)).clamp_(0, 1)
    outline = vague_outline(pair.lungs, grid, rng.uniform(0.03, 0.15) * noise(25), rng.uniform(0.25, 0.55))
    return vessel_tree_hu(vessels, outline, grid, -rng.uniform(800, 920)), outline


def smooth_noise(rng: np.random.Generator, channels: int, grid: Grid, knot_mm: float, device: torch.device) -> Tensor:
    """Draw noise of about unit size, interpolated between independent values that lie `knot_mm` apart."""
    knots = grid.resized(knot_mm)
    return interpolate(as_tensor(rng.standard_normal((channels, *knots.shape)), device), knots, grid)


def cavity_taper(pair: SimulatedPair) -> Tensor:
    """A weight that is 1 deep in the fixed scan's cavity, and fades to 0 at its surface."""
    return blur(pair.cavity, pair.grid, 4) ** 2


def deformed(pair: SimulatedPair, extra: Tensor) -> SimulatedPair:
    """Deform the fixed scan further, so that its point x shows what x + extra(x) did."""
    channels = torch.cat([pair.hu[:1], as_float(pair.lungs[:1]), as_float(pair.cavity)[None], pair.field])
    points = grid_points(pair.grid, extra.device).add_(extra)
    fixed, lungs, cavity, field = sample(channels, pair.grid, points).split([1, 1, 1, 3])
    hu, lungs = torch.cat([fixed, pair.hu[1:]]), torch.cat([lungs > 0.5, pair.lungs[1:]])
    return SimulatedPair(pair.grid, hu, lungs, cavity[0] > 0.5, field + extra)


def with_vessel_gain(pair: SimulatedPair, gain: Tensor) -> tuple[Tensor, Tensor]:
    """Change the small vessels' contrast: gone where `gain` is -1, and doubled where it is 1.

    Returns the HU, and the lung's level around the vessels.
    """
    lungs = as_float(pair.lungs)
    level = _local_mean(pair.hu, lungs, pair.grid, 6)
    return pair.hu + lungs * (pair.hu - level) * gain.clamp(-1, 1), level


def vessel_contrast(hu: Tensor, lungs: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Measure each scan's HU above the surrounding lung. Also gives the mask, clear of the pleura, where it does."""
    core = torch.stack([shapes.erode(mask, 2) for mask in lungs])
    return as_float(core) * (hu - _local_mean(hu, as_float(core), grid, 15)), core


def vague_outline(lungs: Tensor, grid: Grid, noise: Tensor, threshold: float) -> Tensor:
    """Make masks that follow the lungs only roughly: where their blur, with `noise`, is above `threshold`."""
    near = blur(lungs, grid, 7)
    return (near + noise > threshold) & (near > 0.05)


def vessel_tree_hu(vessels: Tensor, outline: Tensor, grid: Grid, lung_hu: float) -> Tensor:
    """Paint scans that show nothing but `vessels`, from 0 to 1, on flat lung within `outline`."""
    return lung_hu * blur(outline, grid, 3) * (1 - vessels)


def _local_mean(hu: Tensor, weight: Tensor, grid: Grid, sigma_mm: float) -> Tensor:
    return blur(hu * weight, grid, sigma_mm) / (blur(weight, grid, sigma_mm) + 1e-3)


def _mean_within(values: Tensor, mask: Tensor) -> Tensor:
    weight, axes = as_float(mask), (-3, -2, -1)
    return (values * weight).sum(axes, keepdim=True) / (weight.sum(axes, keepdim=True) + 1)
