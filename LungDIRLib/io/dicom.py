"""Reading a DICOM CT series, with every slice where its own header puts it."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.misc import is_dicom
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage

from ..errors import InputError
from ..geometry import Array, Grid, Volume
from ..inputs import require_plausible_grid
from .itk import reading

_SERIES_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
_TAGS = [*_SERIES_UIDS, *_GEOMETRY, "SOPClassUID", "SOPInstanceUID", "ImageType", "SeriesDescription"]
_SAME_PLACE_MM = 0.05
_LONGEST_GAP_MM = 15


def read_ct_series(folder: Path) -> Volume:
    """A tilted series keeps its sheared grid. Unevenly spaced slices are interpolated to an even spacing."""
    headers = _one_series(folder)
    across, down = np.array(headers[0].ImageOrientationPatient, float).reshape(2, 3)
    normal = np.cross(across, down)
    headers.sort(key=lambda header: float(np.array(header.ImagePositionPatient, float) @ normal))
    corners = np.array([header.ImagePositionPatient for header in headers], float)
    heights = (corners - corners[0]) @ normal
    even_heights = _even_heights(heights, folder)
    stacking = (corners[-1] - corners[0]) / heights[-1]
    if np.abs(corners[0] + heights[:, None] * stacking - corners).max() > 0.25:
        raise InputError(f"{folder}: the slices are shifted against each other, and form no straight stack.")

    affine = np.eye(4)
    row_step, column_step = map(float, headers[0].PixelSpacing)  # between rows first, as DICOM has it
    affine[:3] = np.column_stack([across * column_step, down * row_step, stacking * even_heights[1], corners[0]])
    grid = Grid((headers[0].Columns, headers[0].Rows, len(even_heights)), affine)
    require_plausible_grid(grid, str(folder))
    slices = _interpolated([_pixels(header) for header in headers], heights, even_heights)
    uids: dict[str, str | list[str]] = {keyword: str(headers[0].get(keyword, "")) for keyword in _SERIES_UIDS}
    uids["SOPInstanceUIDs"] = [str(header.SOPInstanceUID) for header in headers]
    return Volume(slices.T, grid, str(folder), uids)


def _one_series(folder: Path) -> list[pydicom.Dataset]:
    series: dict[str, dict[str, pydicom.Dataset]] = defaultdict(dict)
    for path in sorted(folder.rglob("*")):
        if path.is_file() and is_dicom(path) and (header := _slice_header(path)):
            series[header.SeriesInstanceUID][header.SOPInstanceUID] = header  # a copied file is the same slice
    stacks = [list(slices.values()) for slices in series.values() if len(slices) > 1]
    if not stacks:
        raise InputError(f"{folder}: the folder holds no DICOM CT series of two or more slices.")
    if len(stacks) > 1:
        listing = "; ".join(f"{stack[0].get('SeriesDescription', '')!r} ({len(stack)} slices)" for stack in stacks)
        raise InputError(f"{folder}: the folder holds {len(stacks)} CT series: {listing}. Give a folder with just one.")
    for keyword in _GEOMETRY[1:]:
        if np.ptp(np.array([header.get(keyword) for header in stacks[0]], float), axis=0).max() > 1e-3:
            raise InputError(f"{folder}: the slices differ in {keyword}, and so form no single volume.")
    return stacks[0]


def _slice_header(path: Path) -> pydicom.Dataset | None:
    """None for what is no CT slice: plans, doses, structure sets, scouts."""
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=_TAGS)
        kind = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
        missing = [key for key in (*_GEOMETRY, "SeriesInstanceUID", "SOPInstanceUID") if not header.get(key)]
    except Exception as error:  # pydicom has no one exception for a damaged file
        raise InputError(f"{path}: the DICOM file is damaged. {error}") from error
    if kind == EnhancedCTImageStorage:
        raise InputError(f"{path}: this is a multi-frame CT. Give the file itself, and not its folder.")
    if kind != CTImageStorage or "LOCALIZER" in header.get("ImageType", ()):
        return None
    if missing:
        raise InputError(f"{path}: the CT slice has no {', '.join(missing)}, so it cannot be placed.")
    return header


def _even_heights(heights: Array, folder: Path) -> Array:
    gaps = np.diff(heights)
    if gaps.min() < _SAME_PLACE_MM:
        raise InputError(f"{folder}: several slices lie at one position, as in a 4D CT. Give a folder with one phase.")
    if gaps.max() > _LONGEST_GAP_MM:
        raise InputError(
            f"{folder}: slices are missing; one gap is {gaps.max():.1f} mm, and the limit is {_LONGEST_GAP_MM}."
        )
    return np.linspace(0, heights[-1], round(heights[-1] / np.percentile(gaps, 20)) + 1)


def _pixels(header: pydicom.Dataset) -> Array:
    """In HU. SimpleITK decodes every usual compression, which pydicom alone does not."""
    with reading(header.filename, "a DICOM slice"):
        pixels = sitk.GetArrayFromImage(sitk.ReadImage(str(header.filename), imageIO="GDCMImageIO"))[0]
    whole = pixels.dtype.kind != "f" or (pixels == pixels.round()).all()
    return np.asarray(pixels.clip(-(2**15), 2**15 - 1).astype(np.int16) if whole else pixels.astype(np.float32))


def _interpolated(slices: list[Array], heights: Array, even_heights: Array) -> Array:
    stack = np.empty((len(even_heights), *slices[0].shape), np.result_type(*{pixels.dtype for pixels in slices}))
    for plane, height in zip(stack, even_heights, strict=True):
        nearest = int(np.abs(heights - height).argmin())
        if abs(heights[nearest] - height) < _SAME_PLACE_MM:
            plane[:] = slices[nearest]
        else:
            below, share = divmod(np.interp(height, heights, range(len(heights))), 1)
            mixed = (1 - share) * slices[int(below)] + share * slices[int(below) + 1]
            plane[:] = mixed if stack.dtype.kind == "f" else mixed.round()
    return stack
