"""Bending a field until the surface of one structure lands on that of another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from ..core import Array, Grid, Structure, apply_matrix
from ..core.structure import FULL
from .sampling import as_tensor, sample
from .separable import gaussian, interpolate

_MOST_POINTS = 20_000
_SMOOTHING_VOXELS = 0.5  # takes the steps off a mask
_SIGMAS_MM = (10, 10, 7, 7, 5, 5, 3.5, 3.5, 2.5, 2.5, 2.5, 2.5)
_STEP_IN_SIGMAS = 0.6
_FADE = 0.08  # of the surface's own density: where less of it is near, the field is left as it is
_MET_MM = 0.15


@dataclass(frozen=True, eq=False)
class Surface:
    """Points (n, 3) on the boundary of a structure, with their unit normals."""

    points: Array
    normals: Array

    @classmethod
    def of(cls, structure: Structure) -> Surface:
        """Find where a structure's occupancy crosses a half."""
        grid, values = structure.grid.padded(2), np.pad(structure.occupancy, 2).astype(np.float32)
        values = ndimage.gaussian_filter(values, _SMOOTHING_VOXELS * grid.spacing.min() / grid.spacing, truncate=2)
        values -= min(FULL, values.max()) / 2
        crossings = []
        for axis, step in enumerate(np.eye(3, dtype=int)):
            before = np.argwhere(np.diff(values > 0, axis=axis))
            here, there = values[tuple(before.T)], values[tuple((before + step).T)]
            crossings.append(before + (here / (here - there))[:, None] * step)
        indices = np.random.default_rng(0).permutation(np.concatenate(crossings))[:_MOST_POINTS]
        # Differences over one slice's thickness along every axis, or thick slices would show as terraces.
        probes = np.diag(grid.spacing.max() / grid.spacing)
        ahead, behind = (
            ndimage.map_coordinates(values, (indices[:, None] + side * probes).T, order=1, mode="nearest").T
            for side in (1, -1)
        )
        normals = (behind - ahead) @ grid.direction.T
        return cls(grid.to_patient(indices), normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9))

    def __getitem__(self, chosen: Array) -> Surface:
        return Surface(self.points[chosen], self.normals[chosen])

    def moved(self, rigid: Array) -> Surface:
        """Move it by a rigid matrix."""
        return Surface(apply_matrix(rigid, self.points), self.normals @ rigid[:3, :3].T)


def nearest(candidates: Array, points: Array) -> Array:
    """For each point, the index of the nearest candidate."""
    return np.asarray(KDTree(candidates, balanced_tree=False).query(points)[1])


def surface_gaps(points: Array, landed: Array, target: Surface) -> tuple[Array, Array]:
    """Pair each point, where it has landed, with the nearest of the target, and the reverse.

    Gives the pairs' `points`, and the vectors along the target's normals that would close their gaps.
    """
    ours = np.concatenate([range(len(landed)), nearest(landed, target.points)])
    theirs = np.concatenate([nearest(target.points, landed), range(len(target.points))])
    normals = target.normals[theirs]
    return points[ours], normals * ((target.points[theirs] - landed[ours]) * normals).sum(1, keepdims=True)


def pull_surface(field: Tensor, grid: Grid, points: Array, target: Surface) -> None:
    """Change `field` in place, from coarse to fine, until x + field(x) lays the surface `points` on the target."""
    for sigma in _SIGMAS_MM:
        landed = points + sample(field, grid, as_tensor(points.T, field.device)).T.cpu().numpy()
        places, gaps = surface_gaps(points, landed, target)
        lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
        if np.percentile(lengths, 95) < max(_MET_MM, (sigma - _SIGMAS_MM[-1]) / 3):
            continue
        gaps *= np.minimum(1, _STEP_IN_SIGMAS * sigma / (lengths + 1e-9))
        box = grid.box_around(np.array([places.min(0) - 3 * sigma, places.max(0) + 3 * sigma]))
        near = grid.cropped(box)
        nodes = np.ravel_multi_index(near.to_index(places).round().astype(int).T, near.shape, mode="clip")
        counted = np.stack([np.bincount(nodes, each, np.prod(near.shape)) for each in (*gaps.T, None)])
        coarse = near.resized(np.maximum(sigma / 2, near.spacing))
        sums = gaussian(near, coarse, sigma, field.device)(as_tensor(counted, field.device).view(4, *near.shape))
        density = sample(sums[3], coarse, as_tensor(places.T, field.device)).median()
        field[:, *box] += interpolate(sums[:3] / (sums[3] + _FADE * density), coarse, near)
