"""What is one voxel thick can slip between the new voxels. It is put on the nearest of them."""

from itertools import product

import numpy as np

from ..geometry import Array, Structure, Transform
from ..geometry.structure import FULL, INSIDE
from .distances import MARGIN, Distances

_COARSER_ABOVE = 1.3


def restore_thin_parts(source: Distances, forward: Transform, result: Structure) -> None:
    """Wires, sheets and specks, and such holes. Changes `result.share`."""
    inside, coarser = source.share.ravel() >= INSIDE, result.grid.spacing / source.grid.spacing
    voxels = _thin_voxels(source, inside, coarser)
    indices = np.column_stack(np.unravel_index(voxels, source.share.shape)[::-1])
    points = forward.map_points(source.grid.to_patient(indices - 0.005))
    nearest = _nearest(result, points)
    wanted, found = inside[voxels] * FULL, result.share[tuple(nearest.T)]
    lost = result.grid.contains(points) & (np.abs(wanted - found) >= INSIDE)
    nearest, wanted = nearest[lost], wanted[lost]
    if coarser.max() > _COARSER_ABOVE:  # a small hole must not swell into a large voxel
        result.share[tuple(_fewest(nearest[wanted > 0], result).T)] = FULL
    else:
        result.share[tuple(nearest.T)] = wanted
    if result.share.max() < INSIDE:
        deepest = np.unravel_index(source.values.argmax(), source.values.shape)[::-1]
        points = forward.map_points(source.grid.to_patient([deepest]))
        result.share[tuple(_nearest(result, points[result.grid.contains(points)]).T)] = FULL


def _nearest(result: Structure, points: Array) -> Array:
    return np.asarray(result.grid.to_index(points).round().astype(int).clip(0, np.array(result.grid.shape) - 1))


def _thin_voxels(source: Distances, inside: Array, coarser: Array) -> Array:
    """Flat indices. A sheet can only be missed by thicker slices."""
    columns, rows, slices = source.grid.shape
    reach = np.ceil(coarser + 1 - _COARSER_ABOVE).clip(1, [MARGIN, MARGIN, slices - 1]).astype(int)
    across, down, up = reach * [1, columns, columns * rows]

    def thin(offset: int) -> Array:
        changes = np.concatenate([inside[:offset], inside[offset:] != inside[:-offset], inside[-offset:]])
        return np.asarray(changes[offset:] & changes[:-offset])

    narrow = thin(across) | thin(down)
    wires = np.flatnonzero(narrow)
    beside = (wires + np.array([across, -across, down, -down])[:, None]).clip(0, len(inside) - 1)
    wires = wires[(narrow[beside] | (inside[beside] != inside[wires])).all(0)]  # and not the edge of something thick
    return np.union1d(wires, np.flatnonzero(thin(up))) if coarser[2] > _COARSER_ABOVE else wires


def _fewest(nearest: Array, result: Structure) -> Array:
    """On a coarser grid: only where nothing near has survived, and only the voxels that most of it fell into."""
    if not len(nearest):
        return nearest
    votes = np.pad(result.share >= INSIDE, 1) * np.float32(1e9)
    places, counts = np.unique(nearest + 1, axis=0, return_counts=True)
    votes[tuple(places.T)] = counts
    rivals = np.max([votes[tuple((places + step).T)] for step in product((-1, 0, 1), repeat=3)], axis=0)
    return np.asarray(places[counts > 0.7 * rivals] - 1)
