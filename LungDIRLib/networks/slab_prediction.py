"""Running GDL-FIRE4D: cascaded passes, each the mean of several draws of dropout."""

import copy
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.thorax import Thorax
from ..core import Array, Grid, Progress, Volume, silent
from ..fields.sampling import as_tensor, compose, grid_points, sample
from ..fields.separable import blur, interpolate, shrink
from ..fields.spline import Spline
from .inception import fold_norms
from .slab_network import SLICES, SlabNetwork, slabs_of
from .slab_preprocessing import SlabPreprocessing
from .weights import SlabModel

_BATCH_PIXELS = 70_000  # few enough to stay in a CPU's cache
_SPREAD_POOLING_MM = 4


@dataclass(frozen=True, eq=False)
class SlabPrediction:
    """GDL-FIRE4D's field, and its spread under dropout."""

    field: Spline
    """The u for which fixed point x matches moving point rigid(x + u(x))."""
    spread: Volume
    """The root of the variance under dropout, summed over axes and passes, in millimetres. It is not an error.

    It is zero outside the region that the network was trained on.
    """


def predict_slabs(
    model: SlabModel, fixed: Thorax, moving: Thorax, rigid: Array, progress: Progress = silent
) -> SlabPrediction:
    """Run GDL-FIRE4D on two rigidly aligned scans.

    The same scans always give the same answer, since dropout has a seeded generator of its own.
    """
    preprocessing, scan = model.preprocessing, model.preprocessing.scan(fixed)
    target, source, grid = preprocessing.pair(scan, preprocessing.scan(moving), rigid)
    generator = torch.Generator(target.device).manual_seed(0)
    region = interpolate(scan.lungs, scan.grid, grid)
    field, variance, held_on = run_passes(
        model.network, preprocessing, target, source, region, grid, generator, progress
    )
    whole = fixed.grid.resized(_SPREAD_POOLING_MM)
    spread = interpolate(blur(variance, held_on, _SPREAD_POOLING_MM), held_on, whole).sqrt_()
    spread *= shapes.dilate(interpolate(scan.lungs, scan.grid, whole) > 0.2)
    return SlabPrediction(Spline(field, held_on), Volume(spread.cpu().numpy(), whole, "the dropout spread"))


@torch.no_grad()
def run_passes(
    network: SlabNetwork,
    preprocessing: SlabPreprocessing,
    target: Tensor,
    source: Tensor,
    region: Tensor,
    grid: Grid,
    generator: torch.Generator | None,
    progress: Progress = silent,
) -> tuple[Tensor, Tensor, Grid]:
    """Run all passes, for the field, its variance and their grid, in millimetres. Dropout needs a `generator`.

    Each pass sees the original source warped by the field so far, and its answer is composed with that field.
    """
    architecture, coarse = network.architecture, grid.resized(2 * grid.spacing)
    fold_norms(network := copy.deepcopy(network))
    held_on = coarse if architecture.smoothing_mm else grid
    field, variance = target.new_zeros(3, *held_on.shape), target.new_zeros(held_on.shape)

    @cache
    def view(on: Grid) -> tuple[Tensor, Tensor, Tensor]:
        here, there, weight = (v if on is grid else shrink(v, grid, on) for v in (target, source, region))
        return preprocessing.shown(here, on), preprocessing.shown(there, on), weight

    for number in range(architecture.passes):
        progress(f"Running the network, pass {number + 1}", number / architecture.passes)
        on = coarse if number < min(architecture.coarse_passes, architecture.passes - 1) else grid
        here, there, weight = view(on)
        if number:
            there = sample(there, on, interpolate(field, held_on, on).add_(grid_points(on, there.device)))
        mean, scatter = _one_pass(network, here, there, generator)
        to_mm = as_tensor(architecture.over_relaxation * on.spacing, mean.device).view(3, 1, 1, 1)
        step = torch.cat([_median_across_slices(mean).mul_(to_mm), scatter[None].mul_(to_mm.square().mean())])
        if architecture.smoothing_mm:
            step = _smoothed(step, weight, on, held_on, architecture.smoothing_mm * (1.5 if on is coarse else 1))
        elif on is coarse:
            step = interpolate(step, on, held_on)
        field = compose(step[:3], field, held_on)
        variance += step[3]
    return field, variance, held_on


def _one_pass(
    network: SlabNetwork, target: Tensor, source: Tensor, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """The Monte Carlo mean (3, x, y, z), and the variance summed over its components, in voxels."""
    mean, variance = target.new_empty(3, *target.shape), torch.zeros_like(target)
    padded = [F.pad(image, (0, 0, 0, 0, SLICES // 2, SLICES // 2)) for image in (target, source)]
    draws, count = network.architecture.samples if generator else 1, max(1, _BATCH_PIXELS // target[0].numel())
    for start in range(0, len(target), count):
        slabs = (slabs_of(image[start : start + count + SLICES - 1]) for image in padded)
        fields = network(*slabs, generator, draws).contiguous().nan_to_num_().mul_(network.sd).add_(network.mean)
        mean[:, start : start + count] = (average := fields.mean(0)).transpose(0, 1)
        if draws > 1:
            variance[start : start + count] = fields.sub_(average).square_().sum(0).sum(1) / (draws - 1)
    return mean, variance


def _median_across_slices(field: Tensor) -> Tensor:
    """Of three; the outermost slices stay."""
    before, here, after = field[:, :-2], field[:, 1:-1], field[:, 2:]
    field[:, 1:-1] = here.clamp(torch.minimum(before, after), torch.maximum(before, after))
    return field


def _smoothed(values: Tensor, region: Tensor, grid: Grid, coarse: Grid, sigma_mm: float) -> Tensor:
    """Means over the region alone. Far from it ever wider means take over, and at last zero."""
    sums = shrink(torch.cat([values.mul_(region), region[None]]), grid, coarse)
    sums = blur(sums, coarse, sigma_mm).add_(blur(sums, coarse, 4 * sigma_mm), alpha=0.01)
    return sums[:-1] / (sums[-1] + 1e-5)
