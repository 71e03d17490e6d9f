"""Padding that looks like tissue: the 0 that resampling leaves, or a negative number stored without its sign."""

from dataclasses import replace

import numpy as np

from ..core import AIR_HU, Volume

_LEAST_TISSUE = 0.2  # a scan that was blanked to its lungs has less, and its background must stand in for the wall


def with_air_for_padding(scan: Volume) -> Volume:
    """For a reoriented scan. Padding is the one value that most corners hold, as far as it runs in from the sides."""
    array = scan.array
    values, counts = np.unique(array[np.ix_([0, -1], [0, -1], [0, -1])], return_counts=True)
    value = values[counts.argmax()]
    if counts.max() < 4 or value <= AIR_HU:
        return scan
    rest = array[::4, ::4, ::4]
    rest = rest[rest != value]
    if not rest.size or ((rest > -200) & (rest < 300)).mean() < _LEAST_TISSUE or (rest < -950).mean() < 0.01:
        return scan
    same = array == value
    padding = np.logical_and.accumulate(same) | np.logical_and.accumulate(same[::-1])[::-1]
    return replace(scan, array=np.where(padding, np.int16(AIR_HU), array)) if padding.mean() > 0.01 else scan
