"""Images: with their voxels, and as a description without them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .grid import Array, Grid

AIR_HU = -1000
ID_HASH = "PatientIDHash"
"""Takes the place of the patient in the header of a scan that was read from a record."""
Header = Mapping[str, Any]
"""A series' DICOM attributes by keyword, as JSON holds them; empty for a scan that is not DICOM."""


@dataclass(frozen=True, eq=False)
class Volume:
    """A scalar image, indexed [x, y, z]. `name` is what messages call it, and `path` where it can be read again."""

    array: Array
    grid: Grid
    name: str = "the image"
    dicom: Header = field(default_factory=dict)
    path: str = ""

    @property
    def patient_id(self) -> str:
        """The DICOM Patient ID, or nothing."""
        return str(self.dicom.get("PatientID", ""))

    def cropped(self, box: tuple[slice, ...]) -> Volume:
        """A view of `array[box]`, with its grid."""
        return replace(self, array=self.array[box], grid=self.grid.cropped(box))

    def reoriented(self) -> Volume:
        """A view with the axes swapped and flipped to lie as near to +L, +P and +S as they can."""
        order, flips = self.grid.reorientation()
        return replace(self, array=self.array.transpose(order)[flips], grid=self.grid.reoriented())


@dataclass(frozen=True, eq=False)
class ImageInfo:
    """What is needed to put something on a scan, and to know the scan again."""

    name: str
    grid: Grid
    dicom: Header = field(default_factory=dict)
    path: str = ""
    digest: str = ""
    """Tells the phases of a 4D CT apart, which nothing else does in a plain image file."""
    hu_offset: int = 0
    """What is subtracted from the values at `path`."""
    near: tuple[str, ...] = ()
    """Where to look if it is not at `path`: the result that records it, and any places that the user has given."""

    @classmethod
    def of(cls, volume: Volume) -> ImageInfo:
        """Describe a volume, with a digest of its voxels."""
        sample = np.ascontiguousarray(volume.array[::5, ::5].T, "<f4")
        totals = volume.array.sum((0, 1), "<f8").round(2)  # so that an edit between the samples shows too
        digest = hashlib.sha256(sample.tobytes() + totals.tobytes()).hexdigest()[:32]
        return cls(volume.name, volume.grid, volume.dicom, volume.path, digest)

    @property
    def patient_id(self) -> str:
        """The DICOM Patient ID, its hash, or nothing."""
        return str(self.dicom.get("PatientID") or self.dicom.get(ID_HASH, ""))

    def same_as(self, other: ImageInfo) -> bool:
        """Whether both are one scan in one place: by their voxels, and where those are not known by name."""
        alike = self.digest == other.digest if self.digest and other.digest else self.name == other.name
        return alike and self.grid.same_as(other.grid)

    def describes(self, volume: Volume) -> bool:
        """Whether these are its voxels, in its place."""
        return volume.grid.same_as(self.grid) and self.digest in ("", ImageInfo.of(volume).digest)


ReadImage = Callable[[ImageInfo], Volume]
"""Gives the voxels of a scan, from a file, from memory or from Slicer."""


def reader_of(*volumes: Volume) -> ReadImage:
    """Read from volumes that are in memory."""
    return lambda scan: next(filter(scan.describes, volumes))
