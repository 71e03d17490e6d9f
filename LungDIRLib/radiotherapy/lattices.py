"""Choosing the grid that carried values are put on."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..geometry import Array, Grid, Transform
from ..inputs import require_valid_grid
from .passage import Passage

_COARSEST_MM = 3.0  # to resample a dose on coarser voxels would blur its penumbra a second time
_OVERHANG_MM = 15
_SLAB_VOXELS = 500_000


def slabs(grid: Grid, voxels: int = _SLAB_VOXELS) -> Iterator[tuple[tuple[slice, ...], Grid]]:
    """A few slices at a time, so that memory stays small."""
    step = max(1, voxels // (grid.shape[0] * grid.shape[1]))
    for start in range(0, grid.shape[2], step):
        box = np.s_[:, :, start : start + step]
        yield box, grid.cropped(box)


def subdivided(grid: Grid, parts: Array) -> Grid:
    """Each voxel cut into so many parts along each axis."""
    within = Grid.create(grid.shape * parts, spacing=1 / parts, origin=0.5 / parts - 0.5)
    return within.moved(grid.affine)


def covering(lattice: Grid, points: Array, margin: int = 0) -> Grid:
    """The part of a lattice, continued without end, whose voxels hold these points, and `margin` voxels more."""
    indices = lattice.to_index(points)
    low, high = np.floor(indices.min(0) + 0.51) - margin, np.ceil(indices.max(0) - 0.51) + margin
    shape = np.maximum(high - low + 1, 2)
    return Grid.create(shape, spacing=lattice.spacing, origin=lattice.to_patient(low), direction=lattice.direction)


def upright_after(grid: Grid, rigid: Array) -> Grid:
    """An upright lattice with the spacing of a moved grid, and its first voxel."""
    moved = grid.moved(rigid).reoriented()
    return Grid.create(moved.shape, spacing=moved.spacing, origin=moved.origin)


def dose_grid(ways: Sequence[tuple[Grid, Passage | None]]) -> Grid:
    """Holds all of some dose grids where they land. If they land on one lattice, that is kept and nothing blurs."""
    still = Transform.from_matrix(np.eye(4))
    moves = [(grid, passage.forward if passage else still) for grid, passage in ways]
    landed = np.concatenate([transform.map_points(_throughout(grid)) for grid, transform in moves])
    if (passage := ways[0][1]) and all(way and grid.same_as(way.source.grid) for grid, way in ways):
        scan = passage.destination.grid
        if scan.reoriented().upright and scan.padded(_OVERHANG_MM / scan.spacing).contains(landed).all():
            return scan
    shifted = [grid.moved(move.rigid) for grid, move in moves if _only_shifts(move)]
    lattice = shifted[0] if shifted else upright_after(moves[0][0], moves[0][1].rigid)
    if len(shifted) < len(moves) or not all(_on_lattice(grid, lattice) for grid in shifted):
        lattice = upright_after(lattice, np.eye(4))
        finest = np.min([grid.moved(move.rigid).reoriented().spacing for grid, move in moves], axis=0)
        parts = np.ceil(lattice.spacing / np.minimum(1.25 * finest, _COARSEST_MM) - 1e-3)
        lattice = Grid.create(lattice.shape, spacing=lattice.spacing / parts, origin=lattice.origin)
    grid = covering(lattice, landed)
    require_valid_grid(grid, "The grid that would hold the dose")
    return grid


def _throughout(grid: Grid) -> Array:
    lines = (np.linspace(-0.5, count - 0.5, 24) for count in grid.shape)
    return grid.to_patient(np.reshape(np.meshgrid(*lines), (3, -1)).T)


def _only_shifts(transform: Transform) -> bool:
    return transform.is_rigid and bool(np.allclose(transform.rigid[:3, :3], np.eye(3), atol=1e-6))


def _on_lattice(grid: Grid, lattice: Grid) -> bool:
    return covering(lattice, grid.corners).same_as(grid)
