"""Converting between SimpleITK's objects and the library's."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..core import Array, Grid, InputError, Transform, Volume, apply_matrix, best_rigid_fit

_NIFTI_HEADER, _HDF5_HEADERS = 352, 2**16
SAMPLING_MM = 3


@contextmanager
def reading(name: object, what: str) -> Iterator[None]:
    """Turn ITK's report of its own source lines into a message about the file."""
    try:
        yield
    except RuntimeError as error:
        raise InputError(f"{name}: cannot be read as {what}. {_cause(error)}") from error


@contextmanager
def writing() -> Iterator[None]:
    """Turn ITK's failure to write into an `OSError`."""
    try:
        yield
    except RuntimeError as error:  # how ITK reports a full disk
        raise OSError(f"Is the disk full? {_cause(error)}") from error


def write_image(path: Path, image: sitk.Image, *, compress: bool = False) -> None:
    """Write an image, and see that it is whole: on a full disk ITK cuts NIfTI and NRRD short, and says nothing."""
    with writing():
        sitk.WriteImage(image, str(path), useCompression=compress, compressionLevel=1)
    is_nrrd, expected = path.suffix == ".nrrd", sitk.GetArrayViewFromImage(image).nbytes
    if not is_nrrd and not path.name.endswith((".nii", ".nii.gz")):
        return
    with path.open("rb") as file:
        header = sum(map(len, takewhile(bytes.strip, file))) + 1 if is_nrrd else 0
    zipped = compress if is_nrrd else path.suffix == ".gz"
    if not ends_at(path, expected + (header * (not zipped) if is_nrrd else _NIFTI_HEADER), zipped):
        raise OSError(f"Is the disk full? {path.name} was cut short.")


def write_transform(path: Path, transform: Transform) -> None:
    """Write an ITK transform file, once there is room for it: on a full disk HDF5 ends the process with a crash."""
    size = 8 * transform.displacement.size + _HDF5_HEADERS
    if shutil.disk_usage(path.parent).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if hasattr(os, "posix_fallocate"):  # which also knows of quotas
        with path.open("wb") as file:
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
        path.unlink()
    with writing():
        sitk.WriteTransform(transform_to_itk(transform), str(path))


def ends_at(path: Path, length: int, zipped: bool) -> bool:
    """Whether a file holds this many bytes. gzip ends with the length of what it holds."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - 4))
        return int.from_bytes(file.read(), "little") == length % 2**32 if zipped else size == length


def _cause(error: RuntimeError) -> str:
    return " ".join(re.sub(r"^.*ERROR: (\w+\(0x\w+\): )?", "", str(error), flags=re.DOTALL).split())


def grid_of(image: sitk.Image | sitk.ImageFileReader, name: str) -> Grid:
    """The grid of a scalar 3D image, or of a file whose header has been read."""
    size, dimensions = image.GetSize(), image.GetDimension()
    if dimensions < 3 or any(count > 1 for count in size[3:]):
        shape = " x ".join(map(str, size))
        raise InputError(f"{name}: the image is {dimensions}D ({shape} voxels), and one 3D volume is needed.")
    parts = image.GetNumberOfComponentsPerPixel() if isinstance(image, sitk.Image) else image.GetNumberOfComponents()
    if parts > 1:
        raise InputError(
            f"{name}: each voxel holds {parts} values (4D, colour or vectors), and one 3D volume is needed."
        )
    direction = np.reshape(image.GetDirection(), (dimensions, dimensions))[:3, :3]
    return Grid.create(size[:3], spacing=image.GetSpacing()[:3], origin=image.GetOrigin()[:3], direction=direction)


def volume_from_itk(image: sitk.Image, name: str) -> Volume:
    """Copy a scalar SimpleITK image into a volume."""
    grid = grid_of(image, name)
    return Volume(sitk.GetArrayFromImage(image).reshape(grid.shape[::-1]).T, grid, name)


def volume_to_itk(volume: Volume) -> sitk.Image:
    """Copy a volume into a SimpleITK image."""
    return placed(sitk.GetImageFromArray(volume.array.T, isVector=False), volume.grid)


def placed(image: sitk.Image, grid: Grid) -> sitk.Image:
    """Give an image the origin, spacing and direction of a grid."""
    image.SetOrigin(grid.origin.tolist())
    image.SetSpacing(grid.spacing.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    return image


def transform_to_itk(transform: Transform) -> sitk.Transform:
    """Convert a transform into an affine one, after a displacement field if it has any."""
    rigid = sitk.AffineTransform(transform.rigid[:3, :3].ravel().tolist(), transform.rigid[:3, 3].tolist())
    if transform.is_rigid:
        return rigid
    vectors = np.empty(transform.displacement.T.shape)
    for axis, component in enumerate(transform.displacement):  # twice as quick as transposing all four axes
        vectors[..., axis] = component.T
    field = sitk.DisplacementFieldTransform(placed(sitk.GetImageFromArray(vectors, isVector=True), transform.grid))
    return sitk.CompositeTransform([rigid, field])  # ITK applies the last one first


def own_transform_from_itk(transform: sitk.Transform, over: Grid, name: str) -> Transform:
    """Exactly undoes `transform_to_itk`. What that did not make is taken as any other transform is."""
    parts = sitk.CompositeTransform(transform)
    parts.FlattenTransform()
    kinds = [parts.GetNthTransform(number).GetTransformEnum() for number in range(parts.GetNumberOfTransforms())]
    if kinds != [sitk.sitkAffine, sitk.sitkDisplacementField]:
        return transform_from_itk(transform, over, name)
    rigid = _matrix_of(parts.GetNthTransform(0))
    field = sitk.DisplacementFieldTransform(parts.GetNthTransform(1)).GetDisplacementField()
    grid = Grid.create(
        field.GetSize(), spacing=field.GetSpacing(), origin=field.GetOrigin(), direction=field.GetDirection()
    )
    return Transform(rigid, np.ascontiguousarray(sitk.GetArrayViewFromImage(field).T, np.float32), grid)


def _matrix_of(linear: sitk.Transform) -> Array:
    origin, *axes = (np.array(linear.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([*(axis - origin for axis in axes), origin])
    return matrix


def transform_from_itk(transform: sitk.Transform, over: Grid, name: str) -> Transform:
    """A rigid transform exactly; any other as sampled over a grid's extent."""
    if transform.GetDimension() != 3:
        raise InputError(f"{name}: the transform is {transform.GetDimension()}D, and a 3D one is needed.")
    if transform.IsLinear():
        return affine_transform(_matrix_of(transform), over, name)
    grid = Grid.filling(*over.bounds, SAMPLING_MM)
    field = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat32, grid.shape, grid.origin.tolist(), grid.spacing.tolist()
    )
    displacement = np.ascontiguousarray(sitk.GetArrayViewFromImage(field).T)
    if not np.isfinite(displacement).all():
        raise InputError(f"{name}: the transform holds NaN or infinite values.")
    return Transform(np.eye(4), displacement, grid)


def affine_transform(matrix: Array, over: Grid, name: str) -> Transform:
    """A rigid matrix exactly; one that scales or shears as sampled over a grid's extent."""
    if not np.linalg.det(matrix) > 0:
        raise InputError(f"{name}: the transform mirrors or flattens the patient, or is not finite.")
    if np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=1e-3):  # files round their matrices
        return Transform.from_matrix(best_rigid_fit(over.corners, apply_matrix(matrix, over.corners)))
    grid = Grid.filling(*over.bounds, SAMPLING_MM)
    nodes = grid.to_patient(np.indices(grid.shape).T)
    return Transform(np.eye(4), np.ascontiguousarray((apply_matrix(matrix, nodes) - nodes).T, np.float32), grid)
