"""The voxels of DICOM slices. SimpleITK decodes every usual compression, which pydicom alone does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset
from pydicom.pixels import iter_pixels
from pydicom.uid import ImplicitVRLittleEndian, MultiFrameGrayscaleWordSecondaryCaptureImageStorage, generate_uid

from ...core import Array, InputError
from ..itk import reading
from .files import text, understanding
from .frames import FRAME_NUMBER

_RESCALE = ("RescaleSlope", "RescaleIntercept")
PIXEL_TAGS = (*_RESCALE, "PhotometricInterpretation")


def rescaled_slices(headers: Sequence[Dataset], *, is_ct: bool) -> list[Array]:
    """Decode slices or frames, each by its own rescaling: a CT to Hounsfield units, and any other to floats."""
    files: dict[str, list[Dataset]] = defaultdict(list)
    for header in headers:
        files[str(header.filename)].append(header)
    slices = {}
    for path, own in files.items():
        is_plain = is_ct and FRAME_NUMBER not in own[0] and text(own[0], "PhotometricInterpretation") != "MONOCHROME1"
        for header, plane in zip(own, _decoded(path, path)[:1] if is_plain else _frames(path, own), strict=True):
            if plane.shape != (header.Rows, header.Columns):
                raise InputError(f"{path}: its pixels are not the {header.Rows} x {header.Columns} values of a slice.")
            slices[id(header)] = _compact(plane) if is_ct else plane.astype(np.float32)
    return [slices[id(header)] for header in headers]


def _decoded(path: str, name: str) -> Array:
    """Every frame, rescaled as the first one is."""
    with reading(name, "a DICOM slice"):
        return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO")))


def _frames(path: str, frames: Sequence[Dataset]) -> Iterator[Array]:
    with understanding(path):
        indices = [frame.get(FRAME_NUMBER, 1) - 1 for frame in frames]
        syntax = frames[0].file_meta.get("TransferSyntaxUID")
        if syntax is None or syntax.is_compressed or syntax.is_deflated:
            stored = map(_stored_values(path).__getitem__, indices)
        else:
            stored = iter_pixels(path, indices=indices)  # type: ignore[assignment]  # one phase, without the rest
        for frame, values in zip(frames, stored, strict=True):
            slope, intercept = (text(frame, keyword) for keyword in _RESCALE)
            yield values * float(slope or 1) + float(intercept or 0)


def _stored_values(path: str) -> Array:
    """ITK would rescale them, and invert MONOCHROME1, which only says how to show them. So it gets the pixels alone."""
    whole = pydicom.dcmread(path, force=True)
    bare = whole.group_dataset(0x0028)
    for keyword in (*_RESCALE, "ModalityLUTSequence"):
        bare.pop(keyword, None)
    bare["PixelData"], bare.PhotometricInterpretation = whole["PixelData"], "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage, generate_uid()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = whole.file_meta.get("TransferSyntaxUID", ImplicitVRLittleEndian)
    with TemporaryDirectory() as folder:
        bare.save_as(copy := Path(folder) / "pixels.dcm", enforce_file_format=True)
        return _decoded(str(copy), path)


def _compact(pixels: Array) -> Array:
    whole = pixels.dtype.kind != "f" or (pixels == pixels.round()).all()
    return np.asarray(pixels.clip(-(2**15), 2**15 - 1).astype(np.int16) if whole else pixels.astype(np.float32))
