"""Padding that looks like tissue: the 0 that resampling leaves, or a negative number stored without its sign."""

from dataclasses import replace

import numpy as np

from ..core import AIR_HU, Volume

_LEAST_TISSUE = 0.2  # a scan that was blanked to its lungs has less, and its background must stand in for the wall

_LEAST_CORNERS = 4
_TISSUE_FROM_HU = -200
_TISSUE_TO_HU = 300
_AIR_BELOW_HU = -950
_LEAST_AIR_FRACTION = 0.01
_LEAST_PADDING_FRACTION = 0.01


def with_air_for_padding(scan: Volume) -> Volume:
    """Replace the padding of a reoriented scan by air.

    Padding is the one value that most corners hold, as far as it runs in from the sides.
    """
    array = scan.array
    values, counts = np.unique(array[np.ix_([0, -1], [0, -1], [0, -1])], return_counts=True)
    value = values[counts.argmax()]
    if counts.max() < _LEAST_CORNERS or value <= AIR_HU:
        return scan
    rest = array[::4, ::4, ::4]
    rest = rest[rest != value]
    if (
        not rest.size
        or ((rest > _TISSUE_FROM_HU) & (rest < _TISSUE_TO_HU)).mean() < _LEAST_TISSUE
        or (rest < _AIR_BELOW_HU).mean() < _LEAST_AIR_FRACTION
    ):
        return scan
    same = array == value
    padding = np.logical_and.accumulate(same) | np.logical_and.accumulate(same[::-1])[::-1]
    if padding.mean() <= _LEAST_PADDING_FRACTION:
        return scan
    return replace(scan, array=np.where(padding, np.int16(AIR_HU), array))
