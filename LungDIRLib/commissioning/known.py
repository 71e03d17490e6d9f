"""Scans moved in known ways."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ..anatomy.thorax import Thorax
from ..fields.sampling import warp
from ..geometry import AIR_HU, Array, Grid, Transform, Volume, rigid_matrix
from ..simulation.faults import with_bump
from ..simulation.phantom import Phantom

PHANTOM = Phantom(spacing_mm=(2.0, 2.0, 2.5))
_NOISE_HU = 10


@dataclass(frozen=True)
class Motion:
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
    answer, left = (
        Transform(np.eye(4), np.zeros((3, *grid.shape), np.float32), grid),
        points[:, 0] > points[:, 0].mean(),
    )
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
    """With noise of its own, and no patient: it must never pass for a real scan."""
    if MOTIONS[name].needs_phantom:
        return Volume(PHANTOM.exhale().array, PHANTOM.grid, name)
    hu = warp(original, answer, original.grid, torch.device("cpu"), fill=AIR_HU).array
    noise = _NOISE_HU * np.random.default_rng(0).standard_normal(hu.shape[::-1], np.float32).T
    return Volume(hu + (noise * (hu > AIR_HU)).round().astype(hu.dtype), original.grid, name)
