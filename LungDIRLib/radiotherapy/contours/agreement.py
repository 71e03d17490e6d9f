"""How well two structures agree, by the measures of AAPM TG-132."""

import numpy as np

from ...core import Array, Grid, Structure
from ...core.grid import covering
from ...core.structure import FULL, INSIDE
from .interpolation import resampled

MEASURES = ("dice", "mean_distance_mm", "hausdorff_95_mm", "hausdorff_mm")


def agreement(structure: Structure, reference: Structure) -> dict[str, float | None]:
    """Compare on the reference's voxels. Distances run both ways between the surfaces, and are None if one is empty."""
    from scipy.spatial import cKDTree  # slow to import, and few commands compare contours

    grid = covering(reference.grid, np.r_[structure.grid.corners, reference.grid.corners], margin=2)
    if not structure.volume_ml or not reference.volume_ml:
        return dict.fromkeys(MEASURES) | {"dice": 0.0 if structure.volume_ml or reference.volume_ml else None}
    occupancies = [resampled(each, grid).occupancy_on(grid) for each in (structure, reference)]
    masks = [occupancy >= min(INSIDE, occupancy.max()) for occupancy in occupancies]
    dice = 2 * np.count_nonzero(masks[0] & masks[1]) / sum(map(np.count_nonzero, masks))
    surfaces = [
        _surface(np.maximum(occupancy, mask * np.uint8(INSIDE)), grid)
        for occupancy, mask in zip(occupancies, masks, strict=True)
    ]
    distances, means = [], []
    for (points, areas), (others, _) in zip(surfaces, surfaces[::-1], strict=True):
        lengths = cKDTree(others, balanced_tree=False).query(points, workers=-1)[0]
        order = lengths.argsort()
        distances.append((lengths[order[np.searchsorted(areas[order].cumsum(), 0.95 * areas.sum())]], lengths.max()))
        means.append(np.average(lengths, weights=areas))
    values = (dice, np.mean(means), *np.max(distances, axis=0))
    return {name: float(value) for name, value in zip(MEASURES, values, strict=True)}


def _surface(occupancy: Array, grid: Grid) -> tuple[Array, Array]:
    """A point on each face between an inner and an outer voxel, and the face's area."""
    inside, points, areas = occupancy >= INSIDE, [], []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        faces = np.column_stack(np.nonzero(np.diff(inside, axis=axis).T)[::-1])
        here, there = (occupancy[tuple(indices.T)].astype(float) for indices in (faces, faces + step))
        along = (here - FULL / 2) / (here - there) if axis < 2 else np.full(len(faces), 0.5)
        points.append(faces + along[:, None] * step)
        areas.append(np.full(len(faces), 1 / grid.spacing[axis]))
    return grid.to_patient(np.concatenate(points)), np.concatenate(areas)
