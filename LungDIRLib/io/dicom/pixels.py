"""The voxels of CT slices. SimpleITK decodes every usual compression, which pydicom alone does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from ...core import Array, InputError
from ..itk import reading
from .files import read_header, understanding
from .frames import FRAME_NUMBER, GROUPS, frames_of

RESCALE = ("RescaleSlope", "RescaleIntercept")


def hounsfield_slices(headers: Sequence[Dataset]) -> list[Array]:
    """Decode slices or frames into Hounsfield units."""
    files: dict[str, list[Dataset]] = defaultdict(list)
    for header in headers:
        files[str(header.filename)].append(header)
    slices = {}
    for path, own in files.items():
        planes = _frames(path, own) if FRAME_NUMBER in own[0] else _decoded(path)[:1]
        for header, plane in zip(own, planes, strict=True):
            if plane.shape != (header.Rows, header.Columns):
                raise InputError(f"{path}: its pixels are not the {header.Rows} x {header.Columns} values of a slice.")
            slices[id(header)] = _compact(plane)
    return [slices[id(header)] for header in headers]


def _decoded(path: str) -> Array:
    """Every frame, rescaled as the first one is."""
    with reading(path, "a DICOM slice"):
        return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO")))


def _frames(path: str, frames: Sequence[Dataset]) -> Iterator[Array]:
    with understanding(path):
        indices = [frame.ReferencedFrameNumber - 1 for frame in frames]
        syntax = frames[0].file_meta.TransferSyntaxUID
        if syntax.is_compressed or syntax.is_deflated:
            stored = _decompressed(path, indices)
        else:
            stored = iter_pixels(path, indices=indices)  # one phase, without reading the rest
        for frame, values in zip(frames, stored, strict=True):
            slope, intercept = _rescale(frame)
            yield values * slope + intercept


def _decompressed(path: str, indices: Sequence[int]) -> Iterator[Array]:
    slope, intercept = _rescale(frames_of(read_header(Path(path), [*GROUPS, *RESCALE]), RESCALE)[0])
    decoded = _decoded(path)
    for index in indices:
        yield ((decoded[index] - intercept) / slope).round()


def _rescale(header: Dataset) -> tuple[float, float]:
    return float(header.get("RescaleSlope", 1)), float(header.get("RescaleIntercept", 0))


def _compact(pixels: Array) -> Array:
    whole = pixels.dtype.kind != "f" or (pixels == pixels.round()).all()
    return np.asarray(pixels.clip(-(2**15), 2**15 - 1).astype(np.int16) if whole else pixels.astype(np.float32))
