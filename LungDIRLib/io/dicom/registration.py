"""DICOM Spatial Registration and Deformable Spatial Registration (PS3.3 C.20.2 and C.20.3).

The two run opposite ways. A matrix takes its item's frame into the object's own, the registered one. A deformation
takes a point x of the registered frame to post(pre(x) + offset(x)) in its item's frame, the source.
"""

import textwrap
from dataclasses import replace
from datetime import datetime
from functools import reduce
from itertools import permutations
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import DeformableSpatialRegistrationStorage, SpatialRegistrationStorage

from ...core import Array, Grid, ImageInfo, ImageReference, InputError, Provenance, Transform, apply_matrix
from ...core.approval import NO_SIGNATURE, Approval
from ..itk import affine_transform
from .derived import decimals, identified, item, new_object, save, short, slice_references, store_provenance
from .files import class_of, read_header, text, understanding


def write_registration(
    path: Path,
    fixed_to_moving: Transform,
    fixed: ImageInfo,
    moving: ImageInfo,
    comment: str = "",
    *,
    made: Provenance = Provenance(),
    approval: Approval | None = None,
) -> None:
    """Write a deformable REG, whose registered image is the fixed one. Both scans must be `identified`."""
    title = made.marked("LungDIR deformable registration")
    dataset = new_object(DeformableSpatialRegistrationStorage, "REG", fixed, title)
    dataset.update(
        item(
            ContentDate=dataset.InstanceCreationDate,
            ContentTime=dataset.InstanceCreationTime,
            ContentLabel="LUNGDIR",
            ContentDescription=short(comment or _description(made, approval) or title),
            ContentCreatorName=None,
            BodyPartExamined="CHEST",
        )
    )
    _state_history(dataset, made, approval)
    registered, source = _registration_item(fixed), _registration_item(moving)
    # Some planning systems allow only an identity after the offsets, so the rigid part goes before them.
    source.PreDeformationMatrixRegistrationSequence = [_matrix_item(fixed_to_moving.rigid)]
    source.PostDeformationMatrixRegistrationSequence = [_matrix_item(np.eye(4))]
    source.DeformableRegistrationGridSequence = [_grid_item(fixed_to_moving, fixed.grid)]
    dataset.DeformableRegistrationSequence = [registered, source]
    for scan in (fixed, moving):
        series = item(SeriesInstanceUID=scan.dicom["SeriesInstanceUID"])
        series.ReferencedInstanceSequence = slice_references(scan)
        if (study := scan.dicom["StudyInstanceUID"]) != dataset.StudyInstanceUID:
            other = item(StudyInstanceUID=study, ReferencedSeriesSequence=[series])
            dataset.StudiesContainingOtherReferencedInstancesSequence = [other]
        else:
            dataset.ReferencedSeriesSequence = [*dataset.get("ReferencedSeriesSequence", []), series]
    save(dataset, path)


def _description(made: Provenance, approval: Approval | None) -> str:
    """The gravest first, since a description holds 64 characters."""
    review = [f"Approved, TG-132 level {approval.level}, by {approval.by}"] if approval else []
    failure = ["FAILED its checks, exported by override"] * made.failed
    if approval and approval.rejected:
        failure, review = [f"FAILED review, TG-132 level {approval.level}, exported by override"], []
    origins = [line.partition(":")[0] for line in made.corrected.splitlines()]
    return textwrap.shorten("; ".join([*failure, *origins, *review]), 64, placeholder="...")


def _state_history(dataset: Dataset, made: Provenance, approval: Approval | None) -> None:
    """The REG IODs have no Approval module, so this is said in General Reference and SOP Common (PS3.3 C.12)."""
    store_provenance(dataset, made)
    review = f"{approval}. {NO_SIGNATURE} {approval.comment}" if approval else ""
    if sentences := list(filter(None, (made.override, *made.corrected.splitlines(), review))):
        dataset.DerivationDescription = short(". ".join(sentences), 1024)
    if approval and not made.failed:
        dataset.SOPInstanceStatus, dataset.SOPAuthorizationComment = "AO", short(review, 10240)
        dataset.SOPAuthorizationDateTime = f"{datetime.fromisoformat(approval.when):%Y%m%d%H%M%S%z}"


def _registration_item(scan: ImageInfo) -> Dataset:
    method = item(CodeValue="125024", CodingSchemeDesignator="DCM", CodeMeaning="Image Content-based Alignment")
    return item(
        SourceFrameOfReferenceUID=scan.dicom["FrameOfReferenceUID"],
        ReferencedImageSequence=slice_references(scan),
        RegistrationTypeCodeSequence=[method],
    )


def _matrix_item(matrix: Array) -> Dataset:
    values = decimals(matrix.round(10).ravel())
    return item(FrameOfReferenceTransformationMatrix=values, FrameOfReferenceTransformationMatrixType="RIGID")


def _grid_item(transform: Transform, image: Grid) -> Dataset:
    grid, field = transform.grid, transform.displacement
    if transform.is_rigid:  # readers may take what lies beyond the grid as undefined
        grid = Grid.filling(*image.bounds, 20).padded(1)
        field = np.zeros((3, *grid.shape), np.float32)
    if np.linalg.det(grid.affine) < 0:  # the third axis is the cross product of the first two
        grid, field = grid.cropped(np.s_[:, :, ::-1]), field[..., ::-1]
    return item(
        ImagePositionPatient=decimals(grid.origin),
        ImageOrientationPatient=decimals(grid.direction.T[:2].round(10).ravel()),
        GridDimensions=list(grid.shape),
        GridResolution=grid.spacing.tolist(),
        VectorGridData=(field.T @ transform.rigid[:3, :3].T.astype(np.float32)).astype("<f4").tobytes(),
    )


def read_registration(path: Path, fixed: ImageInfo, moving: ImageInfo) -> Transform:
    """Read a REG as from fixed to moving, however it is stored. Without DICOM scans, fixed is the registered one."""
    dataset = read_header(path)
    for relatives in ((fixed, moving), (moving, fixed)):  # it may be our own export of these very scans
        exported = [identified(scan, relatives) for scan in (fixed, moving)]
        if text(dataset, "FrameOfReferenceUID") in (scan.dicom["FrameOfReferenceUID"] for scan in exported):
            fixed, moving = (
                replace(scan, dicom=twin.dicom) for scan, twin in zip((fixed, moving), exported, strict=True)
            )
            break
    with understanding(path):
        if class_of(dataset) == SpatialRegistrationStorage:
            return _rigid(dataset, fixed, moving)
        if class_of(dataset) == DeformableSpatialRegistrationStorage:
            return _deformable(dataset, fixed, moving)
    raise InputError(f"{path}: this DICOM file is no spatial registration.")


def _image_reference(entry: Dataset) -> ImageReference:
    frame = text(entry, "FrameOfReferenceUID") or text(entry, "SourceFrameOfReferenceUID")
    instances = frozenset(str(image.ReferencedSOPInstanceUID) for image in entry.get("ReferencedImageSequence", []))
    return ImageReference("", frame=frame, instances=instances)


def _entries_for(dataset: Dataset, entries: list[Dataset], fixed: ImageInfo, moving: ImageInfo) -> list[Dataset | None]:
    """The item for each scan; None where the scan is in the registered frame and has no item."""
    places: list[Dataset | None] = list(entries)
    own = ImageReference("", frame=text(dataset, "FrameOfReferenceUID"))
    references = list(map(_image_reference, entries))
    if not any(c.frame == own.frame and _is_identity(e) for c, e in zip(references, entries, strict=True)):
        places, references = [None, *places], [own, *references]

    def fit(image_reference: ImageReference, scan: ImageInfo) -> float:
        if not image_reference.fits_frame_of(scan):
            return -np.inf
        return 2 * image_reference.refers_to(scan) + (image_reference.frame == scan.dicom.get("FrameOfReferenceUID"))

    pairs = permutations(range(len(places)), 2)
    scores = {(a, b): fit(references[a], fixed) + fit(references[b], moving) for a, b in pairs}
    best = [pair for pair, score in scores.items() if score == max(scores.values()) > -np.inf]
    if not best:
        raise InputError(
            f"{dataset.filename}: it does not join the frames of reference of {fixed.name} and {moving.name}."
        )
    if not fixed.dicom and not moving.dicom:
        best = [(a, b) for a, b in best if _is_identity(places[a]) and references[a].frame == own.frame][
            : len(places) - 1
        ]
    if len(best) != 1:
        raise InputError(
            f"{dataset.filename}: its references do not tell which image is {fixed.name} and which {moving.name}. "
            "Give the DICOM series that it was made for."
        )
    return [places[index] for index in best[0]]


def _is_identity(entry: Dataset | None) -> bool:
    if entry is None:
        return True
    matrix = _into_registered(entry) if "MatrixRegistrationSequence" in entry else np.matmul(*_post_and_pre(entry))
    return not entry.get("DeformableRegistrationGridSequence") and np.allclose(matrix, np.eye(4))


def _product(entries: list[Dataset]) -> Array:
    """The first is applied first."""
    matrices = [np.array(entry.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) for entry in entries]
    return reduce(lambda total, matrix: matrix @ total, matrices, np.eye(4))


def _into_registered(entry: Dataset | None) -> Array:
    return _product([] if entry is None else entry.MatrixRegistrationSequence[0].MatrixSequence)


def _post_and_pre(entry: Dataset) -> list[Array]:
    return [_product(entry.get(f"{when}DeformationMatrixRegistrationSequence", [])) for when in ("Post", "Pre")]


def _rigid(dataset: Dataset, fixed: ImageInfo, moving: ImageInfo) -> Transform:
    here, there = map(_into_registered, _entries_for(dataset, list(dataset.RegistrationSequence), fixed, moving))
    return affine_transform(np.linalg.inv(there) @ here, fixed.grid, str(dataset.filename))


def _deformable(dataset: Dataset, fixed: ImageInfo, moving: ImageInfo) -> Transform:
    here, there = _entries_for(dataset, list(dataset.DeformableRegistrationSequence), fixed, moving)
    if _is_identity(here):
        return _deformation(there, fixed.grid, str(dataset.filename))
    if not _is_identity(there):
        raise InputError(f"{dataset.filename}: it registers both images to a third, and not to each other.")
    from ...fields.inversion import invert_foreign

    return invert_foreign(_deformation(here, moving.grid, str(dataset.filename)))


def _deformation(entry: Dataset | None, image: Grid, name: str) -> Transform:
    post, pre = (np.eye(4), np.eye(4)) if entry is None else _post_and_pre(entry)
    linear = affine_transform(post @ pre, image, name)
    if entry is None or not entry.get("DeformableRegistrationGridSequence"):
        return linear
    stored = entry.DeformableRegistrationGridSequence[0]
    across, down = np.array(stored.ImageOrientationPatient, float).reshape(2, 3)
    origin = np.array(stored.ImagePositionPatient, float)
    direction = np.column_stack([across, down, np.cross(across, down)])
    grid = Grid.create(stored.GridDimensions, spacing=stored.GridResolution, origin=origin, direction=direction)
    offsets = np.frombuffer(stored.VectorGridData, "<f4").reshape(*grid.shape[::-1], 3)
    offsets = _defined(offsets, name)
    undo = np.linalg.inv(linear.rigid)
    field = offsets @ (undo @ post)[:3, :3].T.astype(np.float32)
    if not linear.is_rigid:
        nodes = grid.to_patient(np.indices(grid.shape).T)
        field += apply_matrix(undo @ post @ pre, nodes) - nodes
    return Transform(linear.rigid, np.ascontiguousarray(field.T), grid)


def _defined(offsets: Array, name: str) -> Array:
    """NaN marks a node as undefined, as outside the body. It takes the nearest defined offset."""
    from scipy.ndimage import distance_transform_edt

    undefined = ~np.isfinite(offsets).all(-1)
    if undefined.all():
        raise InputError(f"{name}: none of its offsets is defined.")
    if not undefined.any():
        return offsets
    return np.asarray(offsets[tuple(distance_transform_edt(undefined, return_distances=False, return_indices=True))])
