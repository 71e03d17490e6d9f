"""Taking paths, SimpleITK objects and arrays as the library's values, and giving images back."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from ..core import Landmarks, Structure, Volume
from ..io import PathLike
from ..io.images import ReadAhead, read_volume
from ..io.itk import grid_of, volume_from_itk, volume_to_itk
from ..io.landmarks import read_landmarks
from ..radiotherapy import ContourSet, Dose
from ..radiotherapy.contours.interpolation import resampled

ImageLike: TypeAlias = sitk.Image | PathLike
ContoursLike: TypeAlias = ContourSet | ImageLike
DoseLike: TypeAlias = Dose | ImageLike


def read_contours(contours: ContoursLike) -> ContourSet:
    """Read contours, to use them several times. Every function that takes contours also reads them itself.

    Args:
        contours: An RTSTRUCT, a .seg.nrrd or a label map, as a path; or a label map as a `sitk.Image`.

    Example:
        >>> contours = LungDIRLib.read_contours("RS.dcm")  # doctest: +SKIP
    """
    from ..io.contours import label_map_contours, open_contours  # here, since registering images needs no pydicom

    if isinstance(contours, sitk.Image):
        return label_map_contours(as_volume(contours, "the label map"))
    return open_contours(Path(contours)) if isinstance(contours, str | os.PathLike) else contours


def read_dose(dose: DoseLike) -> Dose:
    """Read a dose, with its coverage and with what its plan says.

    Args:
        dose: An RTDOSE or a volume in Gy, as a path; or a `sitk.Image` in Gy.

    Example:
        >>> LungDIRLib.read_dose("RD.dcm").fractions  # doctest: +SKIP
    """
    from ..io.doses import open_dose, require_scaled

    if isinstance(dose, sitk.Image):
        require_scaled(dose, "the dose")
        return Dose.of(as_volume(dose, "the dose"))
    return open_dose(Path(dose)) if isinstance(dose, str | os.PathLike) else dose


def to_image(value: Volume | Dose | Structure, like: sitk.Image | None = None) -> sitk.Image:
    """Give a volume, a dose or a structure as a SimpleITK image. A structure is 1 inside and 0 outside.

    Args:
        value: What a function of LungDIR's gave.
        like: For a structure, the image whose grid it is put on; by default it fills a box of its own.

    Example:
        >>> mask = LungDIRLib.to_image(propagation.contours["GTV"], like=ct)  # doctest: +SKIP
    """
    if not isinstance(value, Structure):
        return volume_to_itk(value.volume if isinstance(value, Dose) else value)
    grid = value.grid if like is None else grid_of(like, "the image")
    return volume_to_itk(Volume(resampled(value, grid.slicewise()).mask_on(grid).view(np.uint8), grid))


def as_volume(image: ImageLike, name: str, *, is_scan: bool = True) -> Volume:
    """Take an image. `name` is what messages call one that has no path."""
    if isinstance(image, ReadAhead):
        return image.volume.result()
    return volume_from_itk(image, name) if isinstance(image, sitk.Image) else read_volume(Path(image), is_scan=is_scan)


def as_landmarks(points: ArrayLike | PathLike, name: str) -> Landmarks:
    """Take a file of points, or an array of them."""
    if isinstance(points, str | os.PathLike):
        return read_landmarks(Path(points))
    return Landmarks.of(points, name)


def describe_input(given: object) -> str | None:
    """What a record calls an input."""
    if given is None:
        return None
    return os.fspath(given) if isinstance(given, str | os.PathLike) else "given in memory"


def paths_among(inputs: Iterable[object]) -> list[Path]:
    """Pick the files and folders out of some arguments, those in pairs included."""
    flat = (part for each in inputs for part in (each if isinstance(each, tuple | list) and len(each) == 2 else [each]))
    return [Path(each).absolute() for each in flat if isinstance(each, str | os.PathLike)]
