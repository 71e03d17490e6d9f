"""Reading and writing RT Structure Sets.

Contours go to and from bytes: a thresholded lung has tens of thousands, and pydicom would spend a minute on them.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import RTStructureSetStorage

from ...core import Array, Grid, ImageInfo, ImageReference, InputError, Provenance, apply_matrix
from ...core.inputs import MOST_VOXELS
from ...core.outlines import fill_rings, trace_rings
from ...core.structure import Contoured, Label, Marker, Structure
from ...radiotherapy import Contours, fine_slices
from ...radiotherapy.contours.labelmaps import default_colour
from .derived import item, new_object, save, short, slice_indices, slice_references, store_provenance, stored_provenance
from .files import class_of, read_header, text, understanding

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, and still what planning systems write and expect
_CODE_TAG, _CODE_PARTS = "RTROIIdentificationCode", ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")
_DESCRIPTION = "Made by LungDIR. Review before use."
_ON_SLICE = 0.2  # of the spacing; files round their coordinates
_ITEM, _SEQUENCE, _GEOMETRY, _COUNT, _DATA = 0xFFFEE000, 0x30060040, 0x30060042, 0x30060046, 0x30060050


@dataclass(frozen=True, eq=False)
class StructureSet:
    """As stored: for each ROI, its contours with their geometric types. Only a scan gives them a thickness."""

    image_reference: ImageReference
    rois: list[tuple[Label, list[tuple[str, Array]]]] = field(repr=False)
    provenance: Provenance

    def on(self, scan: ImageInfo) -> Contours:
        """Fill its outlines in the slices of a scan."""
        rings = [points for _, contours in self.rois for kind, points in contours if kind in _CLOSED]
        grid, heights = _slices_of(rings, scan, self.image_reference.name)
        items: list[Contoured] = []
        for label, contours in self.rois:
            closed = [points for kind, points in contours if kind in _CLOSED]
            others = [Marker(label, points, kind) for kind, points in contours if kind not in _CLOSED]
            items += [_filled(label, closed, grid, heights)] * bool(closed or not others) + others
        return Contours(tuple(items), self.image_reference, self.provenance)


def read_structure_set(path: Path) -> StructureSet:
    """Read an RT Structure Set."""
    dataset = read_header(path)
    with understanding(path):
        if class_of(dataset) != RTStructureSetStorage:
            raise InputError(f"{path}: this is DICOM {text(dataset, 'Modality')}, and no structure set.")
        shapes = {int(roi.ReferencedROINumber): roi for roi in dataset.get("ROIContourSequence", [])}
        notes = {int(roi.ReferencedROINumber): roi for roi in dataset.get("RTROIObservationsSequence", [])}
        rois = []
        for roi in dataset.StructureSetROISequence:
            shape, note = (found.get(int(roi.ROINumber), Dataset()) for found in (shapes, notes))
            rois.append((_label(roi, shape, note), list(read_contours(shape))))
        sentences = (part.strip(". ") for part in text(dataset, "StructureSetDescription").split(_DESCRIPTION))
        return StructureSet(_image_reference(dataset, str(path)), rois, stored_provenance(dataset, sentences))


def _label(roi: Dataset, shape: Dataset, note: Dataset) -> Label:
    number = int(roi.ROINumber)
    colour = tuple(map(int, shape.get("ROIDisplayColor") or default_colour(number)))
    codes = note.get("RTROIIdentificationCodeSequence", [])
    tags = {_CODE_TAG: "^".join(text(codes[0], part) for part in _CODE_PARTS)} if codes else {}
    return Label(text(roi, "ROIName") or f"ROI {number}", number, colour, text(note, "RTROIInterpretedType"), tags)


def _image_reference(dataset: Dataset, name: str) -> ImageReference:
    frames = {text(roi, "ReferencedFrameOfReferenceUID") for roi in dataset.StructureSetROISequence} - {""}
    if len(frames) > 1:
        raise InputError(f"{name}: its structures lie in {len(frames)} frames of reference. Export each scan's apart.")
    series = [
        series
        for frame in dataset.get("ReferencedFrameOfReferenceSequence", [])
        if not frames or text(frame, "FrameOfReferenceUID") in frames
        for study in frame.get("RTReferencedStudySequence", [])
        for series in study.get("RTReferencedSeriesSequence", [])
    ]
    # The slices that contours name are the most exact: the set as a whole may list every phase.
    contours = [each for roi in dataset.get("ROIContourSequence", []) for each in roi.get("ContourSequence", [])[:3]]
    instances = [
        frozenset(
            str(image.ReferencedSOPInstanceUID) for each in holders for image in each.get("ContourImageSequence", [])
        )
        for holders in (contours, series)
    ]
    series_uids = frozenset(text(each, "SeriesInstanceUID") for each in series)
    return ImageReference(name, text(dataset, "PatientID"), "".join(frames), series_uids, instances[0] or instances[1])


def _slices_of(rings: list[Array], scan: ImageInfo, name: str) -> tuple[Grid, Array | None]:
    """A grid whose slices the rings lie in, and the places in it of the scan's own slices if those are uneven."""
    own = slice_indices(scan)
    if np.abs(own - np.arange(len(own))).max() > 0.01 and _in_slices(rings, scan.grid, own):
        return fine_slices(scan.grid), own
    for axes in ([0, 1, 2], [0, 2, 1], [1, 2, 0]):
        if _in_slices(rings, grid := scan.grid.permuted(axes), None):
            return fine_slices(grid), None
    # The scan was resampled after it was contoured, so the contours' own planes must serve.
    widest = max(rings, key=lambda ring: np.ptp(ring, axis=0).sum())
    normal = np.linalg.svd(widest - widest.mean(0), full_matrices=False)[2][2]
    heights = np.unique(np.round([ring.mean(0) @ normal for ring in rings], 2))
    gaps = np.diff(heights)[np.diff(heights) > 0.1]
    if max(np.ptp(ring @ normal) for ring in rings) > 0.5 or not len(gaps):
        raise InputError(
            f"{name}: its contours lie neither in the slices of {scan.name} nor in several parallel planes."
        )
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    across /= np.linalg.norm(across)
    direction = np.column_stack([across, np.cross(normal, across), normal])
    grid = Grid.create(
        (2, 2, 2), spacing=(1, 1, np.percentile(gaps, 30)), origin=heights[0] * normal, direction=direction
    )
    if not _in_slices(rings, grid, None):
        raise InputError(f"{name}: its contours lie neither in the slices of {scan.name} nor in evenly spaced planes.")
    return grid, None


def _in_slices(rings: list[Array], grid: Grid, own: Array | None) -> bool:
    if not rings:
        return True
    heights = grid.to_index(np.concatenate([ring[:: len(ring) // 8 + 1] for ring in rings]))[:, 2]
    if own is not None:
        return bool(np.abs(heights[:, None] - own).min(1).max() < _ON_SLICE)
    # Contours on only every second or third slice of the grid were drawn on thicker slices.
    gaps = np.diff(np.unique(heights.round()))
    return bool(np.abs(heights - heights.round()).max() < _ON_SLICE and (len(gaps) < 2 or gaps.min() == 1))


def _filled(label: Label, contours: list[Array], grid: Grid, own: Array | None) -> Structure:
    to_index = np.linalg.inv(grid.affine)
    rings = [apply_matrix(to_index, points) for points in {points.tobytes(): points for points in contours}.values()]
    if not rings:
        return Structure(label, np.zeros((1, 1, 1), np.uint8), grid.cropped(np.s_[:1, :1, :1]))
    slices = [round(ring[0, 2]) for ring in rings]
    if own is not None:  # each slice of the even grid shows the nearest of the scan's own
        shown = np.abs(np.arange(grid.shape[2])[:, None] - own).argmin(1)
        planes = [np.flatnonzero(shown == np.abs(own - ring[:, 2].mean()).argmin()).tolist() for ring in rings]
        rings = [ring for ring, each in zip(rings, planes, strict=True) for _ in each]
        slices = [plane for each in planes for plane in each]
        if not rings:
            return _filled(label, [], grid, own)
    points = np.concatenate(rings)
    low = np.r_[np.floor(points[:, :2].min(0)) - 1, min(slices)]
    shape = (np.r_[np.ceil(points[:, :2].max(0)) + 2, max(slices)] + 1 - low).astype(int)
    if np.prod(shape, dtype=float) > MOST_VOXELS:
        raise InputError(f"{label.name}: this structure is far larger than any patient.")
    occupancy = fill_rings([ring[:, :2] - low[:2] for ring in rings], np.array(slices) - int(low[2]), shape)
    box = Grid.create(shape, spacing=grid.spacing, origin=grid.to_patient(low), direction=grid.direction)
    return Structure(label, occupancy, box)


def write_structure_set(path: Path, items: Sequence[Contoured], scan: ImageInfo, title: str, made: Provenance) -> None:
    """Write an unapproved RTSTRUCT on `scan`, which is `identified`. Structures must lie on its `fine_slices`."""
    title, description = made.marked(title), f"{made.override}. " * made.failed + f"{_DESCRIPTION} {made.patient or ''}"
    dataset = new_object(RTStructureSetStorage, "RTSTRUCT", scan, title)
    store_provenance(dataset, made)
    images, frame = slice_references(scan), scan.dicom["FrameOfReferenceUID"]
    series = item(SeriesInstanceUID=scan.dicom["SeriesInstanceUID"], ContourImageSequence=images)
    study = item(ReferencedSOPClassUID=_STUDY_CLASS, RTReferencedSeriesSequence=[series])
    study.ReferencedSOPInstanceUID = scan.dicom["StudyInstanceUID"]
    dataset.update(
        item(
            OperatorsName=None,
            StructureSetLabel=short(title, 16),
            StructureSetName=short(title),
            StructureSetDescription=short(description, 1024),
            StructureSetDate=dataset.InstanceCreationDate,
            StructureSetTime=dataset.InstanceCreationTime,
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
            ApprovalStatus="UNAPPROVED",
        )
    )
    rois: dict[int, list[Contoured]] = defaultdict(list)
    for each in items:
        rois[id(each.label)].append(each)  # the markers of one ROI share its label
    numbers = [parts[0].label.number for parts in rois.values()]
    if len(set(numbers)) < len(numbers) or max(numbers, default=0) >= 2**31:
        numbers = list(range(1, len(numbers) + 1))
    places = list(map(on_slice, images))
    for number, parts in zip(numbers, rois.values(), strict=True):
        label = parts[0].label
        naming = {"ROINumber": number, "ROIName": short(label.name), "ROIGenerationAlgorithm": "AUTOMATIC"}
        dataset.StructureSetROISequence.append(item(ReferencedFrameOfReferenceUID=frame, **naming))
        shape = item(ReferencedROINumber=number, ROIDisplayColor=list(label.colour))
        set_contours(shape, (contour for part in parts for contour in _contours_of(part, scan, places)))
        dataset.ROIContourSequence.append(shape)
        note = item(ObservationNumber=number, ReferencedROINumber=number, ROIInterpreter=None)
        note.RTROIInterpretedType = label.kind or None
        if all(code := label.tags.get(_CODE_TAG, "").split("^", 2)) and len(code) == 3:
            note.RTROIIdentificationCodeSequence = [item(**dict(zip(_CODE_PARTS, code, strict=True)))]
        dataset.RTROIObservationsSequence.append(note)
    save(dataset, path)


def _contours_of(part: Contoured, scan: ImageInfo, places: list[bytes]) -> Iterator[tuple[bytes, str, Array]]:
    if isinstance(part, Marker):
        yield b"", "POINT" if part.geometry == "POINT" else "OPEN_NONPLANAR", part.points
        return
    fine = fine_slices(scan.grid)
    into, in_plane = np.linalg.inv(fine.affine) @ part.grid.affine, fine.affine[:3, :2].T
    assert np.allclose(into[:3, :3], np.eye(3), atol=1e-4)
    for height, place in zip(slice_indices(scan), places, strict=True):
        if 0 <= (plane := round(height) - round(into[2, 3])) < part.grid.shape[2]:
            corner = fine.to_patient([*into[:2, 3], height])
            for ring in trace_rings(part.occupancy[:, :, plane]):
                yield place, "CLOSED_PLANAR", ring @ in_plane + corner


def read_contours(roi: Dataset) -> Iterator[tuple[str, Array]]:
    """The geometric type and the points of each contour that has any."""
    for contour in roi.get("ContourSequence", []):
        stored = contour.get_item(_DATA)
        if stored is not None and stored.value:
            points = np.array(list(map(float, stored.value.rstrip(b" \0").split(b"\\")))).reshape(-1, 3)
            if not np.abs(points).max() < 1e5:
                raise ValueError("A contour has coordinates that are not finite, or beyond 100 m.")
            geometry = contour.get_item(_GEOMETRY).value
            yield (geometry.decode() if isinstance(geometry, bytes) else geometry).strip(" \0"), points


def on_slice(image: Dataset) -> bytes:
    """How a contour names the slice that it lies on."""
    holder, stream = Dataset(), DicomBytesIO()
    holder.ContourImageSequence = [image]
    stream.is_little_endian = stream.is_implicit_VR = True
    write_dataset(stream, holder)
    return bytes(stream.getvalue())


def set_contours(roi: Dataset, contours: Iterable[tuple[bytes, str, Array]]) -> None:
    """Store contours, each as `on_slice` or nothing, its geometric type and its points. Only for implicit VR."""
    items = []
    for where, geometry, points in contours:
        data = b"\\".join([b"%.3f"] * points.size) % tuple(points.ravel().tolist())
        fields = (_GEOMETRY, geometry.encode()), (_COUNT, b"%d" % len(points)), (_DATA, data)
        items.append(_element(_ITEM, where + b"".join(_element(*field) for field in fields)))
    if items:
        roi.add_new(_SEQUENCE, "OB", b"".join(items))  # an implicit VR file does not store "OB"


def _element(tag: int, value: bytes) -> bytes:
    value += b" " * (len(value) % 2)
    return struct.pack("<HHI", *divmod(tag, 2**16), len(value)) + value
