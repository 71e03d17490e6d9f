"""Scans moved in known ways, and the error of a registration against those answers and against the last run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...anatomy.thorax import Thorax
from ...core import AIR_HU, Array, Grid, Transform, Volume, rigid_matrix
from ...core.grid import slabs
from ...fields.sampling import grid_points, map_points, sample, warp
from ...fields.separable import as_float
from ...quality.error_map import spread_of
from ...report.options import Limits
from ..simulation.faults import with_bump
from ..simulation.phantom import Phantom

PHANTOM = Phantom(spacing_mm=(2.0, 2.0, 2.5))
_NOISE_HU = 10
Row = dict[str, Any]
_SLAB_VOXELS = 2_000_000


@dataclass(frozen=True)
class Motion:
    """A known motion to test with."""

    description: str
    answer: Callable[[Thorax], Transform]
    """From the moved scan, which is the fixed image, to the original."""
    is_rigid: bool = False
    needs_phantom: bool = False


def _lung_points(thorax: Thorax) -> Array:
    return thorax.grid.to_patient(thorax.lungs.nonzero().cpu().numpy())


def _shift(thorax: Thorax) -> Transform:
    return Transform.from_matrix(rigid_matrix((0, 0, 0), (10, -5, 15)))


def _rotation(thorax: Thorax) -> Transform:
    return Transform.from_matrix(rigid_matrix(np.radians([3, -4, 6]), (-4, 6, -5), _lung_points(thorax).mean(0)))


def _deformation(thorax: Thorax) -> Transform:
    points, grid = _lung_points(thorax), Grid.filling(*thorax.grid.bounds, 3).padded(12)
    answer = Transform(np.eye(4), np.zeros((3, *grid.shape), np.float32), grid)
    left = points[:, 0] > points[:, 0].mean()
    for lung, shift in ((points[~left], (2, -4, -14)), (points[left], (-3, -3, -10))):
        answer = with_bump(answer, lung[lung[:, 2] <= np.median(lung[:, 2])].mean(0), shift, 35)
    return answer


def _breath(thorax: Thorax) -> Transform:
    grid = PHANTOM.grid
    points = grid.to_patient(np.indices(grid.shape).T)
    return Transform(np.eye(4), np.ascontiguousarray((PHANTOM.exhale_to_inhale(points) - points).T, np.float32), grid)


MOTIONS = {
    "shift": Motion("10, -5 and 15 mm along left, posterior and superior", _shift, is_rigid=True),
    "rotation": Motion("7.8 degrees about an oblique axis, and a shift of 9 mm", _rotation, is_rigid=True),
    "deformation": Motion("a smooth fall of both lower lungs, by 15 and 11 mm", _deformation),
    "breath": Motion("a breath of 20 mm, in which the lungs slide along the ribs", _breath, needs_phantom=True),
}


def moved_scan(name: str, original: Volume, answer: Transform) -> Volume:
    """Make a test's fixed image, with noise of its own and no patient: it must never pass for a real scan."""
    if MOTIONS[name].needs_phantom:
        return Volume(PHANTOM.exhale().array, PHANTOM.grid, name)
    hu = warp(original, answer, original.grid, torch.device("cpu"), fill=AIR_HU).array
    noise = _NOISE_HU * np.random.default_rng(0).standard_normal(hu.shape[::-1], np.float32).T
    return Volume(hu + (noise * (hu > AIR_HU)).round().astype(hu.dtype), original.grid, name)


@dataclass(frozen=True)
class Tolerances(Limits):
    """The limits on the error, in millimetres."""

    mean_mm: float = 1.0
    p95_mm: float = 2.0
    drift_mm: float = 0.2
    """How much the mean or the 95th percentile may grow from one run to the next."""


def voxel_errors(
    found: Transform, answer: Transform, grid: Grid, original: Thorax
) -> tuple[Volume, dict[str, dict[str, float]]]:
    """Map the true error on the moved scan, and measure it in the lungs and the body where both scans show them."""
    masks = as_float(torch.stack([original.lungs, original.body]) & original.field_of_view)
    errors, inside = np.empty(grid.shape, np.float32, order="F"), np.empty((2, *grid.shape), bool)
    for slab, part in slabs(grid, _SLAB_VOXELS):
        points = grid_points(part, masks.device)
        truth = map_points(answer, points)
        errors[slab] = map_points(found, points).sub_(truth).square_().sum(0).sqrt_().cpu().numpy()
        inside[:, *slab] = (sample(masks, original.grid, truth, "zeros") > 0.5).cpu().numpy()
    figures = {region: spread_of(errors[mask]) for region, mask in zip(("lungs", "body"), inside, strict=True)}
    return Volume(errors, grid), figures


def judged(test: str, region: str, figures: Mapping[str, float], earlier: list[Row], limits: Tolerances) -> Row:
    """Make a row of the results: a test's figures against the limits and against the last run."""
    last = next((row for row in earlier if (row["test"], row["region"]) == (test, region)), None)
    row: Row = {"test": test, "region": region, **figures}
    row |= {f"last_{key}": last and last[key] for key in ("mean_mm", "p95_mm")}
    row["drift_mm"] = last and max(figures[key] - last[key] for key in ("mean_mm", "p95_mm"))
    within = figures["mean_mm"] <= limits.mean_mm and figures["p95_mm"] <= limits.p95_mm
    return row | {"passed": within and (last is None or row["drift_mm"] <= limits.drift_mm)}
