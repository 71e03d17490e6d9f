"""Reading and writing RT Structure Sets.

Contours go to and from bytes: a thresholded lung has tens of thousands, and pydicom would spend a minute on them.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import RTStructureSetStorage

from ...core import Array, Grid, ImageInfo, ImageReference, InputError, Provenance
from ...core.outlines import trace_rings
from ...core.structure import Contoured, Label, Marker, Structure
from ...radiotherapy import Contours, fine_slices
from ...radiotherapy.contours.labelmaps import default_colour
from ...radiotherapy.contours.planes import Outlined, fill_outlines
from .citations import image_reference, scan_beside
from .derived import item, new_object, save, short, slice_indices, slice_references, store_provenance, stored_provenance
from .files import class_of, read_header, text, understanding
from .observations import observation, read_observations
from .stacks import ROUNDING_MM

_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _XOR, "INTERPOLATED_PLANAR")  # the last is not in the standard, and is written all the same
_OPEN = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, and still what planning systems write and expect
_DESCRIPTION = "Made by LungDIR. Review before use."
_ITEM, _SEQUENCE, _GEOMETRY, _COUNT, _DATA = 0xFFFEE000, 0x30060040, 0x30060042, 0x30060046, 0x30060050


@dataclass(frozen=True, eq=False)
class StructureSet:
    """As stored: for each ROI, its contours with their geometric types. Only a scan gives them a thickness."""

    image_reference: ImageReference
    rois: list[tuple[Label, list[tuple[str, Array]]]] = field(repr=False)
    provenance: Provenance
    path: Path

    @property
    def markers(self) -> list[Marker]:
        """Its points and open lines, which need no scan."""
        return [Marker(label, at, kind) for label, contours in self.rois for kind, at in contours if kind in _OPEN]

    def on(self, scan: ImageInfo | None) -> Contours:
        """Fill its outlines in the slices of its CT: the given scan, or the one that lies beside the file."""
        reference = self.image_reference
        cited = scan if scan and reference.refers_to(scan) else self._scan_beside
        outlined = [
            Outlined(label, [points for kind, points in contours if kind in _CLOSED], _XOR in dict(contours))
            for label, contours in self.rois
        ]
        place = (known.grid, slice_indices(known)) if (known := cited or scan) else ()
        structures = fill_outlines(outlined, reference.name, *place, cited=cited is not None)
        spans = len({roi.series for roi in reference.rois if roi.series}) > 1 and scan is None
        doubts = ("the set's structures lie on several series, and the dose on only one",) * spans
        items, every_marker = list[Contoured](), self.markers
        for (label, contours), structure in zip(self.rois, structures, strict=True):
            markers = [each for each in every_marker if each.label is label]
            if len(markers) < len(contours) or not markers:
                items.append(replace(structure, flags=structure.flags + doubts))
            items += markers
        return Contours(tuple(items), reference, self.provenance)

    @cached_property
    def _scan_beside(self) -> ImageInfo | None:
        return scan_beside(self.path, self.image_reference)


def read_structure_set(path: Path) -> StructureSet:
    """Read an RT Structure Set."""
    dataset = read_header(path)
    with understanding(path):
        if class_of(dataset) != RTStructureSetStorage:
            raise InputError(f"{path}: this is DICOM {text(dataset, 'Modality')}, and no structure set.")
        _require_distinct(path, dataset.StructureSetROISequence, "ROINumber", "ROIs")
        _require_distinct(path, dataset.get("ROIContourSequence", []), "ReferencedROINumber", "lists of contours")
        shapes = {int(roi.ReferencedROINumber): roi for roi in dataset.get("ROIContourSequence", [])}
        notes = defaultdict(list)
        for note in dataset.get("RTROIObservationsSequence", []):
            notes[int(note.ReferencedROINumber)].append(note)
        rois, named = [], []
        for roi in dataset.StructureSetROISequence:
            shape = shapes.get(number := int(roi.ROINumber), Dataset())
            colour = tuple(map(int, shape.get("ROIDisplayColor") or default_colour(number)))
            label = Label(text(roi, "ROIName") or f"ROI {number}", number, colour, *read_observations(notes[number]))
            contours = list(read_contours(shape))
            if unknown := sorted(set(dict(contours)) - {*_CLOSED, *_OPEN}):
                raise InputError(
                    f"{path}: {label.name} has contours of the unknown type {unknown[0]!r}. "
                    f"Known are {', '.join(_CLOSED + _OPEN)}."
                )
            rois.append((label, contours))
            named.append((label.name, shape))
        sentences = (part.strip(". ") for part in text(dataset, "StructureSetDescription").split(_DESCRIPTION))
        reference = image_reference(dataset, named, str(path))
        return StructureSet(reference, rois, stored_provenance(dataset, sentences), path.absolute())


def _require_distinct(path: Path, items: Sequence[Dataset], keyword: str, what: str) -> None:
    for number, count in Counter(int(each[keyword].value) for each in items).items():
        if count > 1:
            names = ", ".join(text(each, "ROIName") for each in items if each.get("ROINumber") == number)
            raise InputError(
                f"{path}: {count} {what} have the ROI number {number}{f' ({names})' if names else ''}, so it is not "
                "known which contours are whose. Export the set again with a number for each ROI."
            )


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
        dataset.RTROIObservationsSequence.append(observation(label, number))
    save(dataset, path)


def _contours_of(part: Contoured, scan: ImageInfo, places: list[bytes]) -> Iterator[tuple[bytes, str, Array]]:
    if isinstance(part, Marker):
        yield b"", "POINT" if part.geometry == "POINT" else "OPEN_NONPLANAR", part.points
        return
    fine = fine_slices(scan.grid)
    into, in_plane = np.linalg.inv(fine.affine) @ part.grid.affine, fine.affine[:3, :2].T
    assert np.allclose(into[:3, :3], np.eye(3), atol=1e-4)
    for height, place in zip(slice_indices(scan), places, strict=True):
        piece, plane = part, height - round(into[2, 3])
        if abs(plane - round(plane)) * fine.spacing[2] > ROUNDING_MM and -1 < plane < part.grid.shape[2]:
            piece, plane = _between_slices(part, plane), 0
        if 0 <= round(plane) < piece.grid.shape[2]:
            corner = fine.to_patient([*fine.to_index(piece.grid.origin)[:2], height])
            for ring in trace_rings(piece.occupancy[:, :, round(plane)]):
                yield place, "CLOSED_PLANAR", ring @ in_plane + corner


def _between_slices(structure: Structure, plane: float) -> Structure:
    """Cut a structure where a slice of an uneven series lies."""
    from ...radiotherapy.contours.interpolation import resampled  # needs torch, which reading does not

    box = np.s_[:, :, max(0, int(plane) - 2) : int(plane) + 4]
    near = replace(structure, occupancy=structure.occupancy[box], grid=structure.grid.cropped(box))
    affine = structure.grid.affine.copy()
    affine[:3, 3] = structure.grid.to_patient([0, 0, plane])
    return resampled(near, Grid((*structure.grid.shape[:2], 1), affine))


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
