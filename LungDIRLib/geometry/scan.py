"""A scan without its voxels."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

import numpy as np

from .grid import Grid
from .volume import Header, Volume


@dataclass(frozen=True, eq=False)
class Scan:
    """What is needed to put something on a scan, and to know the scan again."""

    name: str
    grid: Grid
    dicom: Header = field(default_factory=dict)
    path: str = ""
    digest: str = ""
    """Tells the phases of a 4D CT apart, which nothing else does in a plain image file."""
    hu_offset: int = 0
    """What is subtracted from the values at `path`."""

    @classmethod
    def of(cls, volume: Volume) -> Scan:
        sample = np.ascontiguousarray(volume.array[::5, ::5].T, "<f4")
        totals = volume.array.sum((0, 1), "<f8").round(2)  # so that an edit between the samples shows too
        digest = hashlib.sha256(sample.tobytes() + totals.tobytes()).hexdigest()[:32]
        return cls(volume.name, volume.grid, volume.dicom, volume.path, digest)
