"""What every DICOM object of ours has: new UIDs, and the patient, study and frame of the scan that it lies on."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.uid import CTImageStorage, ImplicitVRLittleEndian, generate_uid
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from ... import __version__
from ...core import Grid, Header, ImageInfo, InputError, Option, Provenance
from ..scans import with_patient
from . import attributes

_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_PRIVATE = 0x0009, "LungDIR"


def item(**values: Any) -> Dataset:
    """Make a data set from keywords and their values."""
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values: Iterable[float]) -> list[str]:
    """Format numbers to fit a decimal string's 16 characters."""
    return [f"{value:.9g}" for value in values]


def short(text: str, length: int = 64) -> str:
    """A user's text as one DICOM value, which a backslash would split. Validators count bytes."""
    return re.sub(r"[\x00-\x1f]", " ", text).replace("\\", "/").strip().encode()[:length].decode(errors="ignore")


def copy_attributes(header: Header, keywords: Iterable[str], dataset: Dataset) -> None:
    """Copy attributes as they are: a planning system matches them to the letter, valid or not."""
    for keyword in keywords:
        dataset.add(DataElement(keyword, dictionary_VR(keyword), header.get(keyword) or None, validation_mode=IGNORE))


def new_object(sop_class: str, modality: str, scan: ImageInfo, description: str) -> Dataset:
    """The first instance of a new series. `scan` must be `identified`."""
    now = datetime.now()
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(None),
        InstanceCreationDate=f"{now:%Y%m%d}",
        InstanceCreationTime=f"{now:%H%M%S}",
        InstanceNumber=1,
        Modality=modality,
        SeriesInstanceUID=generate_uid(None),
        SeriesNumber=900,
        SeriesDescription=short(description),
        Manufacturer="LungDIR",
        ManufacturerModelName="LungDIR",
        DeviceSerialNumber="none",
        SoftwareVersions=f"LungDIR {__version__}",
    )
    stated = filter(scan.dicom.get, attributes.OPTIONAL)
    copy_attributes(scan.dicom, (*attributes.PATIENT, *attributes.STUDY, *attributes.FRAME, *stated), dataset)
    return dataset


def store_provenance(dataset: Dataset, provenance: Provenance) -> None:
    """Keep the safety state in a private attribute. The object's descriptions say the same to people."""
    if text := provenance.dumps():
        dataset.private_block(*_PRIVATE, create=True).add_new(1, "UT", text)


def stored_provenance(dataset: Dataset, sentences: Iterable[str]) -> Provenance:
    """Read the safety state. `sentences` are those of its description, for an object without the private attribute."""
    try:
        value = dataset.private_block(*_PRIVATE)[1].value
    except KeyError:
        return Provenance.from_release_0_2(sentences)
    return Provenance.loads(value.decode() if isinstance(value, bytes) else value, str(dataset.filename))


def slice_references(scan: ImageInfo) -> list[Dataset]:
    """Make a reference to each slice of a scan."""
    sop_class = scan.dicom.get("SOPClassUID", CTImageStorage)
    references = [
        item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=uid) for uid in scan.dicom["SOPInstanceUIDs"]
    ]
    for reference, frame in zip(references, scan.dicom.get("FrameNumbers", ()), strict=False):
        reference.ReferencedFrameNumber = frame
    return references


def save(dataset: Dataset, path: Path) -> None:
    """Write an object in implicit VR, which every planning system takes, and which has room for long contours."""
    texts = "".join(str(element.value) for element in dataset.iterall() if element.VR in CUSTOMIZABLE_CHARSET_VR)
    dataset.SpecificCharacterSet = "ISO_IR 100" if max(texts) <= "\xff" else "ISO_IR 192"  # not all of them read UTF-8
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def is_dicom_scan(scan: ImageInfo) -> bool:
    """Whether a scan has all the UIDs that other objects refer to it by."""
    return all(map(scan.dicom.get, (*_UIDS, "SOPInstanceUIDs")))


def identified(scan: ImageInfo, relatives: Sequence[ImageInfo] = (), frame_of: ImageInfo | None = None) -> ImageInfo:
    """A DICOM scan as it is. Any other as it will be exported, in axial slices, with its relatives' patient.

    The UIDs follow from the voxels, so that objects exported at different times refer to one and the same CT.
    """
    if not scan.digest:
        message = f"{scan.name}: the result does not record this scan's patient. Say where the scan is"
        raise InputError(message, Option("fixed_image"), Option("moving_image"), ".")
    if is_dicom_scan(scan):
        return with_patient(scan)
    kin = next((with_patient(other) for other in (scan, *relatives) if other.patient_id), None)
    eldest = (*relatives, scan)[0].digest
    patient = {key: kin.dicom.get(key, "") for key in attributes.PATIENT} if kin else {}
    patient = patient or {"PatientID": f"LungDIR-{eldest[:8]}", "PatientName": f"LungDIR^{eldest[:8]}"}

    def uid(*parts: object) -> str:
        return str(generate_uid(entropy_srcs=[patient["PatientID"], eldest, *map(str, parts)]))

    grid = axial_grid(scan)
    own = scan.digest, grid.affine.round(3).tolist(), frame_of and frame_of.dicom["FrameOfReferenceUID"]
    dicom = patient | {
        "StudyInstanceUID": uid("study"),
        "StudyID": "LungDIR",
        "FrameOfReferenceUID": uid("frame", own),
        "PatientPosition": "HFS",
        "SeriesInstanceUID": uid("series", own),
        "SOPInstanceUIDs": [uid("slice", own, number) for number in range(grid.shape[2])],
    }
    if frame_of is not None:
        dicom |= {key: frame_of.dicom.get(key, "") for key in (*attributes.STUDY, *attributes.FRAME)}
    return replace(scan, grid=grid, dicom=dicom)


def axial_grid(scan: ImageInfo) -> Grid:
    """The same voxels, ordered as DICOM slices that are as nearly axial as they can be."""
    grid = scan.grid.reoriented()
    if abs(grid.direction[:, 0] @ grid.direction[:, 1]) > 1e-3:
        raise InputError(f"{scan.name}: its rows and columns are not at right angles, which DICOM cannot hold.")
    return grid


def slice_indices(scan: ImageInfo) -> np.ndarray:
    """Where on the grid's third axis each of the scan's own slices lies. Uneven slices lie between whole numbers."""
    return np.array(scan.dicom.get("SliceIndices", range(scan.grid.shape[2])), float)
