"""Reading scans, masks and transforms from files."""

import gzip
import os
import zlib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..core import ImageInfo, InputError, Provenance, Transform, Volume
from ..core.inputs import require_plausible_grid, require_size_within_limit, require_valid_grid
from .dicom import CHOICE, is_dicom
from .itk import ends_at, grid_of, reading, transform_from_itk, volume_from_itk, volume_to_itk, write_image
from .outputs import provenance_beside
from .staging import settled

_IMAGE_SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".mha")
_PROVENANCE, _OF_0_2 = "LungDIR_provenance", "LungDIR_override"
DOSE_GRID_SCALING = "3004|000e"
"""The key under which ITK keeps that attribute of an RTDOSE."""
_TRANSFORM_SUFFIXES = (".h5", ".hdf5", ".tfm", ".txt", ".mat")


def read_volume(path: Path, *, is_scan: bool = True) -> Volume:
    """Read any image file that SimpleITK reads, a DICOM CT series in a folder or one file, or `FOLDER::SERIES`.

    What is not a scan may be as small as a nodule.
    """
    if is_series(path):
        from .dicom.series import choose_series

        return choose_series(path).read()
    reader = open_image(path)
    with reading(path, "an image"):
        if reader.GetSize()[2:] == (1,) and reader.HasMetaDataKey("0008|0018"):
            raise InputError(f"{path}: this is one 2D slice of a DICOM series. Give the folder that holds them all.")
        (require_plausible_grid if is_scan else require_valid_grid)(grid_of(reader, str(path)), str(path))
        volume = volume_from_itk(reader.Execute(), str(path))
    if path.name.lower().endswith((".nii", ".nii.gz")):
        _require_sound_nifti(path, reader, volume)
    return replace(volume, path=str(path.absolute()))


class ReadAhead(os.PathLike[str]):
    """The path of a scan that another thread is already reading."""

    def __init__(self, path: str, reader: Executor) -> None:
        self._path, self.volume = path, reader.submit(read_volume, Path(path))

    def __fspath__(self) -> str:
        return self._path


def read_any_image(path: Path) -> Volume:
    """Read an image that is only to be resampled, which may also be a DICOM PET or MR series, in its own units."""
    if not is_series(path):
        return read_volume(path, is_scan=False)
    from .dicom.series import choose_series

    return choose_series(path, ("CT", "PET", "MR")).read()


def is_series(path: Path) -> bool:
    """Whether it names DICOM slices that are placed by their own headers."""
    if not path.is_file():
        return path.is_dir() or CHOICE in str(path)
    if not is_dicom(path):
        return False
    from .dicom.frames import is_multi_frame

    return is_multi_frame(path)


def itk_takes_for_dicom(path: Path) -> bool:
    """Whether ITK would read a file as DICOM, which it also tries with some that break the standard."""
    return bool(sitk.ImageFileReader.GetImageIOFromFileName(str(path)) == "GDCMImageIO")


def open_image(path: Path, what: str = "an image") -> sitk.ImageFileReader:
    """Read an image file's header, and refuse one that is too large."""
    require_file(path)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with reading(path, what):
        reader.ReadImageInformation()
    if reader.HasMetaDataKey(DOSE_GRID_SCALING) and itk_takes_for_dicom(path):  # ITK may miss its scaling and planes
        raise InputError(f"{path}: this is an RTDOSE, which is read only as a dose, and not as {what}.")
    require_size_within_limit(reader.GetSize(), str(path))
    return reader


def require_image_name(path: Path) -> Path:
    """Refuse all but the formats that keep the geometry, in one file."""
    if not path.name.endswith(_IMAGE_SUFFIXES):
        raise InputError(f"{path.name}: an image is written as {', '.join(_IMAGE_SUFFIXES)}.")
    return path


def write_volume(
    path: Path, volume: Volume, *, compress: bool = False, header: Mapping[str, str] | None = None
) -> None:
    """Write an image file, with `header` in it if its format has room for that."""
    skewed = not np.allclose(volume.grid.direction.T @ volume.grid.direction, np.eye(3), atol=1e-4)
    if skewed and ".nii" in path.suffixes:
        raise InputError(
            f"{path.name}: the scan was made with a tilted gantry, which NIfTI cannot hold. Write a .nrrd."
        )
    image = volume_to_itk(volume)
    for key, text in (header or {}).items():
        image.SetMetaData(key, text)
    write_image(path, image, compress=compress)


def write_derived(
    path: Path, volume: Volume, made: Provenance, *, compress: bool = False, header: Mapping[str, str] | None = None
) -> None:
    """Write an image or a label map with its safety state, and with any further entries of its `header`."""
    state = {_PROVENANCE: made.dumps()} if made.dumps() else {}
    write_volume(path, volume, compress=compress, header={**(header or {}), **state})


def provenance_of_image(path: Path) -> Provenance:
    """Read the safety state of an image file: from its header, and from the record beside it, as NIfTI needs."""
    if is_series(path):
        return Provenance()
    reader = open_image(path)
    stated, old = (reader.GetMetaData(key) if reader.HasMetaDataKey(key) else "" for key in (_PROVENANCE, _OF_0_2))
    return Provenance.loads(stated, str(path)).including(Provenance(old), provenance_beside(path))


def read_transform_between(path: Path, fixed: Volume, moving: Volume) -> Transform:
    """Read a transform from fixed to moving. An ITK file must run that way; a DICOM REG says which way it runs."""
    require_file(path)
    if is_dicom(path):
        from .dicom.registration import read_registration

        return read_registration(path, ImageInfo.of(fixed), ImageInfo.of(moving))
    return transform_from_itk(read_transform(path), fixed.grid, str(path))


def read_transform(path: Path) -> sitk.Transform:
    """Read an ITK transform file, or an image of displacement vectors."""
    require_file(path)
    with reading(path, "a transform"):
        if path.suffix.lower() in _TRANSFORM_SUFFIXES:
            return sitk.ReadTransform(str(path))
        field = open_image(path, "a transform")
        if field.GetDimension() != 3 or field.GetNumberOfComponents() != 3:
            raise InputError(f"{path}: this image is no transform, since its voxels are not 3D displacement vectors.")
        return sitk.DisplacementFieldTransform(sitk.Cast(field.Execute(), sitk.sitkVectorFloat64))


def require_file(path: Path) -> None:
    """Refuse a path that is no file."""
    with settled(path.parent):
        if not path.is_file():
            raise InputError(f"{path}: there is no such file.")


def _require_sound_nifti(path: Path, header: sitk.ImageFileReader, volume: Volume) -> None:
    """ITK's NIfTI reader says nothing of a file that is cut short, and reads NaN as 0, which is water."""
    offset, voxel_bytes = int(float(header.GetMetaData("vox_offset"))), int(header.GetMetaData("bitpix")) // 8
    expected, zipped = offset + voxel_bytes * volume.array.size, path.suffix.lower() == ".gz"
    has_floats = header.GetMetaData("datatype") in ("16", "64")
    if ends_at(path, expected, zipped) and not has_floats:
        return
    try:
        content = gzip.decompress(path.read_bytes()) if zipped else path.read_bytes()
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path}: the file is damaged or cut short. {error}.") from error
    if len(content) < expected:
        raise InputError(f"{path}: the file is cut short, at {len(content):,} of {expected:,} bytes.")
    order = "<" if content[0] else ">"  # the header begins with its own length, 348
    if (
        has_floats
        and not np.isfinite(np.frombuffer(content, f"{order}f{voxel_bytes}", volume.array.size, offset)).all()
    ):
        raise InputError(f"{path}: the image holds NaN or infinite values.")
