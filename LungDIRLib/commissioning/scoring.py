"""Voxelwise error against a known answer, and against the last run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..anatomy.thorax import Thorax
from ..fields.sampling import grid_points, landing, sample
from ..fields.separable import as_float
from ..geometry import Grid, Transform, Volume
from ..geometry.grid import slabs
from ..quality.trust import spread_of
from ..report.options import Limits

Row = dict[str, Any]
_SLAB_VOXELS = 2_000_000


@dataclass(frozen=True)
class Tolerances(Limits):
    mean_mm: float = 1.0
    p95_mm: float = 2.0
    drift_mm: float = 0.2
    """How much the mean or the 95th percentile may grow from one run to the next."""


def voxel_errors(
    found: Transform, answer: Transform, grid: Grid, original: Thorax
) -> tuple[Volume, dict[str, dict[str, float]]]:
    """At each voxel of the moved scan, and its statistics in the lungs and the body, where both scans show them."""
    masks = as_float(torch.stack([original.lungs, original.body]) & original.seen)
    errors, inside = np.empty(grid.shape, np.float32, order="F"), np.empty((2, *grid.shape), bool)
    for slab, part in slabs(grid, _SLAB_VOXELS):
        points = grid_points(part, masks.device)
        truth = landing(answer, points)
        errors[slab] = landing(found, points).sub_(truth).square_().sum(0).sqrt_().cpu().numpy()
        inside[:, *slab] = (sample(masks, original.grid, truth, "zeros") > 0.5).cpu().numpy()
    figures = {region: spread_of(errors[mask]) for region, mask in zip(("lungs", "body"), inside, strict=True)}
    return Volume(errors, grid), figures


def judged(test: str, region: str, figures: Mapping[str, float], earlier: list[Row], limits: Tolerances) -> Row:
    last = next((row for row in earlier if (row["test"], row["region"]) == (test, region)), None)
    row: Row = {"test": test, "region": region, **figures}
    row |= {f"last_{key}": last and last[key] for key in ("mean_mm", "p95_mm")}
    row["drift_mm"] = last and max(figures[key] - last[key] for key in ("mean_mm", "p95_mm"))
    within = figures["mean_mm"] <= limits.mean_mm and figures["p95_mm"] <= limits.p95_mm
    return row | {"passed": within and (last is None or row["drift_mm"] <= limits.drift_mm)}
