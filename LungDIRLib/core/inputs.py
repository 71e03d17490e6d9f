"""Refusing volumes that are no CT scan, whichever way they came in."""

from dataclasses import replace

import numpy as np

from .errors import InputError, Option
from .grid import Grid
from .volume import Volume

MOST_VOXELS = 2**30
HU_OFFSETS = (0, 1000, 1024)
_SIDE_MM = (20, 2500)


def require_size_within_limit(shape: tuple[int, ...], name: str) -> None:
    """Refuse an image with too many voxels, from its header."""
    if np.prod(shape, dtype=float) > MOST_VOXELS:
        raise InputError(f"{name}: {' x '.join(map(str, shape))} voxels is more than the limit of {MOST_VOXELS:,}.")


def require_valid_grid(grid: Grid, name: str) -> None:
    """Refuse a grid that is too large or degenerate."""
    require_size_within_limit(grid.shape, name)
    if not np.isfinite(grid.affine).all() or grid.voxel_ml <= 1e-4 * np.prod(grid.spacing):
        raise InputError(f"{name}: the spacing, origin or direction in its header is not valid.")


def require_plausible_grid(grid: Grid, name: str) -> None:
    """Refuse a grid that cannot be a scan's: one that is 2D, or not of a patient's size."""
    if min(grid.shape) < 2:
        size = " x ".join(map(str, grid.shape))
        raise InputError(f"{name}: the image is 2D or empty ({size} voxels), and a 3D volume is needed.")
    require_valid_grid(grid, name)
    sides = grid.spacing * grid.shape
    if sides.min() < _SIDE_MM[0] or sides.max() > _SIDE_MM[1]:
        raise InputError(
            f"{name}: its header makes it {' x '.join(f'{side:.4g}' for side in sides)} mm, and each side must be "
            f"{_SIDE_MM[0]} to {_SIDE_MM[1]} mm. Is the spacing in millimetres?"
        )


def require_ct(scan: Volume) -> None:
    """Refuse a volume whose size or values are not those of a chest CT in Hounsfield units."""
    require_plausible_grid(scan.grid, scan.name)
    lowest, highest = float(scan.array.min()), float(scan.array.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError(f"{scan.name}: the image holds NaN or infinite values.")
    if lowest == highest:
        raise InputError(f"{scan.name}: the image is empty; every voxel is {lowest:g}.")
    if stored_with_offset(scan):
        raise InputError(
            f"{scan.name}: the values are not Hounsfield units; soft tissue lies near 1000, so they seem to be stored "
            "with an offset of 1000 or 1024. It must be subtracted first",
            *map(Option, ("hu_offset", "fixed_hu_offset", "moving_hu_offset")),
            ".",
        )
    if lowest > -500 or highest < -300:
        raise InputError(
            f"{scan.name}: the values run from {lowest:g} to {highest:g}, so they are not the Hounsfield units of a "
            "chest CT (air -1000, water 0)."
        )


def without_offset(scan: Volume, offset: int) -> Volume:
    """The scan in Hounsfield units, if it is stored as those plus `offset`."""
    if not offset:
        return scan
    if offset not in HU_OFFSETS:
        raise InputError(f"{scan.name}: an offset of {offset} was given, and only 1000 and 1024 are in use.")
    if not stored_with_offset(scan):
        raise InputError(
            f"{scan.name}: an offset of {offset} was given, but soft tissue does not lie near 1000 in this scan. If "
            "only the other scan has one, give it for that scan alone",
            *map(Option, ("fixed_hu_offset", "moving_hu_offset")),
            ".",
        )
    fits = scan.array.dtype.kind in "iu" and scan.array.min() >= offset - 2**15 and scan.array.max() < 2**15
    return replace(scan, array=scan.array.astype(np.int16 if fits else np.float32) - offset)


def stored_with_offset(scan: Volume) -> bool:
    """Whether soft tissue lies near 1000, and nothing lies where lung would."""
    values = scan.array[tuple(slice(None, None, max(1, count // 48)) for count in scan.grid.shape)]
    tissue, lung = (((values > low) & (values < high)).mean() for low, high in ((850, 1200), (-950, -300)))
    return bool(tissue > 0.1 * (values > -200).mean() and lung < 0.01)
