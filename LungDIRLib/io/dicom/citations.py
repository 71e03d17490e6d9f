"""Which CT an RT Structure Set was drawn on: what it cites, and the series that lies beside it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pydicom import Dataset

from ...core import ImageInfo, ImageReference, InputError
from . import is_dicom
from .files import read_header, text, understanding
from .series import series_among

_IMAGES = 0x30060016
_SAMPLED_FILES = 8


def image_reference(dataset: Dataset, rois: Sequence[tuple[str, Dataset]], name: str) -> ImageReference:
    """Read what a set cites. `rois` gives each ROI's name with its item of the ROI Contour Sequence."""
    frames = {text(roi, "ReferencedFrameOfReferenceUID") for roi in dataset.StructureSetROISequence} - {""}
    if len(frames) > 1:
        raise InputError(f"{name}: its structures lie in {len(frames)} frames of reference. Export each scan's apart.")
    lists = [
        (text(series, "SeriesInstanceUID"), _cited([series]))
        for frame in dataset.get("ReferencedFrameOfReferenceSequence", [])
        if not frames or text(frame, "FrameOfReferenceUID") in frames
        for study in frame.get("RTReferencedStudySequence", [])
        for series in study.get("RTReferencedSeriesSequence", [])
    ]
    parts = []
    for roi_name, shape in rois:
        if own := _cited(shape.get("ContourSequence", [])):
            parts.append(ImageReference(roi_name, series=frozenset(u for u, s in lists if s & own), instances=own))
    cited = frozenset[str]().union(*(part.instances for part in parts))
    # The slices that contours cite are the most exact, since a set may list every phase. But they may be stale.
    confirmed = [(uid, slices) for uid, slices in lists if slices & cited]
    series_uids = frozenset(uid for uid, _ in confirmed or lists) - {""}
    listed = frozenset[str]().union(*(slices for _, slices in confirmed or lists))
    instances = cited if confirmed else cited | listed
    patient = text(dataset, "PatientID")
    return ImageReference(name, patient, "".join(frames), series_uids, instances, listed, tuple(parts))


def _cited(holders: Sequence[Dataset]) -> frozenset[str]:
    """Thousands of contours may cite one slice, so equal bytes are parsed once."""
    distinct = {}
    for holder in holders:
        if (stored := holder.get_item(_IMAGES)) is not None:
            distinct[stored.value if isinstance(stored.value, bytes) else id(holder)] = holder
    images = (image for holder in distinct.values() for image in holder.ContourImageSequence or ())
    return frozenset(text(image, "ReferencedSOPInstanceUID") for image in images) - {""}


def scan_beside(path: Path, reference: ImageReference) -> ImageInfo | None:
    """Find a set's CT in its own folder or in one directly within. A set that cites none takes its frame's only one."""
    scans = []
    with suppress(InputError):
        for series in series_among(path.parent, list(_files_beside(path, reference))):
            with suppress(InputError):  # a damaged bystander is no fault of this set
                scans.append(series.scan())
    if reference.series or reference.instances:
        scans = [scans[index] for index in reference.named_among(scans)]
    return scans[0] if scans and all(scans[0].grid.same_as(scan.grid) for scan in scans) else None


def _files_beside(path: Path, reference: ImageReference) -> Iterator[Path]:
    """The slices that may be its CT's. A folder within is known by a few of its files."""

    def belongs(file: Path) -> bool:
        with suppress(InputError), understanding(file):
            if file != path and file.is_file() and is_dicom(file):
                header = read_header(file, ["Modality", "FrameOfReferenceUID"])
                frame = text(header, "FrameOfReferenceUID")
                return text(header, "Modality") == "CT" and bool(frame) and frame == reference.frame
        return False

    def entries(folder: Path) -> list[Path]:
        with suppress(OSError):
            return sorted(folder.iterdir())
        return []

    for entry in entries(path.parent):
        within = entries(entry)
        if belongs(entry):
            yield entry
        elif any(map(belongs, islice(within, 0, None, len(within) // _SAMPLED_FILES + 1))):
            yield from filter(belongs, within)
