"""An enhanced image's frames, each with the header that a single slice would have (PS3.3 C.7.6.16)."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset, uid

from .files import class_of, read_header, understanding

MULTI_FRAME = {
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.EnhancedPETImageStorage: "PET",
    uid.LegacyConvertedEnhancedPETImageStorage: "PET",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
MODALITIES: dict[str, str] = {
    uid.CTImageStorage: "CT",
    uid.PositronEmissionTomographyImageStorage: "PET",
    uid.MRImageStorage: "MR",
    **{str(sop_class): modality for sop_class, modality in MULTI_FRAME.items()},
}
"""The SOP classes that are read as stacks of slices."""
GROUPS = ("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
FRAME_NUMBER = "ReferencedFrameNumber"
"""Only a frame's header has it. It counts from 1."""

_MACROS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "PixelMeasuresSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "RespiratorySynchronizationSequence",
    "CTImageFrameTypeSequence",
    "CTXRayDetailsSequence",
    "CTReconstructionSequence",
)
_IN_A_SLICE = {
    "FrameType": "ImageType",
    "FrameAcquisitionNumber": "AcquisitionNumber",
    "FrameComments": "ImageComments",
    "TemporalPositionIndex": "TemporalPositionIdentifier",
}


def is_multi_frame(path: Path) -> bool:
    """Whether a DICOM file is an enhanced CT, PET or MR image."""
    with understanding(path):
        return class_of(read_header(path, [])) in MULTI_FRAME


def frames_of(header: Dataset, keywords: Sequence[str]) -> list[Dataset]:
    """Split a header that holds `GROUPS`. A frame's own values count before the shared ones, then the file's."""
    own = header.PerFrameFunctionalGroupsSequence
    if len(own) != header.NumberOfFrames:
        raise ValueError(f"It has {header.NumberOfFrames} frames, and describes {len(own)}.")
    common = {keyword: header[keyword].value for keyword in keywords if keyword in header}
    for shared in header.get("SharedFunctionalGroupsSequence") or ():
        common |= _values(shared, keywords)
    frames = []
    for number, groups in enumerate(own, 1):
        frame = Dataset()
        frame.filename, frame.file_meta = header.filename, header.file_meta
        for keyword, value in (common | _values(groups, keywords) | {FRAME_NUMBER: number}).items():
            setattr(frame, keyword, value)
        frames.append(frame)
    return frames


def _values(groups: Dataset, keywords: Sequence[str]) -> dict[str, object]:
    items = [groups[macro][0] for macro in _MACROS if groups.get(macro)]
    stated = {name: each for each in items for name in each.dir()}
    return {
        keyword: each[name].value
        for name, each in stated.items()
        if (keyword := _IN_A_SLICE.get(name, name)) in keywords
    }
