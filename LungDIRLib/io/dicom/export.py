"""Writing CT series, and results on a scan. A scan that did not come as DICOM is exported with them."""

from pathlib import Path

import numpy as np
from pydicom.uid import CTImageStorage, generate_uid

from ...core import Header, ImageInfo, InputError, Provenance, ReadImage, Volume
from ...radiotherapy import SpatialRegistration
from . import attributes
from .derived import copy_attributes, decimals, identified, is_dicom_scan, item, new_object, save
from .registration import write_registration


def in_dicom(registration: SpatialRegistration) -> tuple[ImageInfo, ImageInfo]:
    """Give the source and the destination the identities that they are exported under."""
    return identified(registration.source, registration.scans), identified(registration.destination, registration.scans)


def export_if_not_dicom(folder: Path, scan: ImageInfo, as_dicom: ImageInfo, read: ReadImage | None) -> None:
    """Write a scan as the series `as_dicom`, unless it came as DICOM."""
    if not is_dicom_scan(scan):
        assert read is not None
        write_ct(folder, read(scan), as_dicom, Path(scan.name).name, scanner={}, how="converted, with unchanged values")


def export_derived_ct(
    folder: Path, volume: Volume, on: ImageInfo, source: ImageInfo, title: str, made: Provenance
) -> ImageInfo:
    """Write a new series with the values of `source`, in the frame of `on`, which is `identified`."""
    volume = volume if volume.grid.same_as(on.grid) else volume.reoriented()
    scan, title = derived_scan(volume, on), made.marked(title)
    write_ct(folder, volume, scan, title, scanner=source.dicom, how=f"{title}. {made.override}")
    return scan


def export_registration(folder: Path, registration: SpatialRegistration, warped: Volume, made: Provenance) -> None:
    """Write REG.dcm, the warped CT, and each scan that is not DICOM. The registration runs from fixed to moving."""
    fixed, moving = in_dicom(registration)
    write_registration(
        folder / "REG.dcm", registration.forward, fixed, moving, made=made, approval=registration.approval
    )
    export_if_not_dicom(folder / "fixed", registration.source, fixed, registration.read)
    export_if_not_dicom(folder / "moving", registration.destination, moving, registration.read)
    export_derived_ct(folder / "warped", warped, fixed, registration.destination, "LungDIR warped CT", made)


def phase_in_dicom(scan: ImageInfo, reference: ImageInfo) -> ImageInfo:
    """Give a phase of a 4D CT the identity that it is exported under, in the frame of the reference phase."""
    first = identified(reference)
    return first if scan.name == first.name else identified(scan, [reference], first)


def derived_scan(volume: Volume, on: ImageInfo) -> ImageInfo:
    """The identity of a new series that shares the patient, study and frame of reference of `on`."""
    dropped = ("SliceIndices", "SharesSeries", "FrameNumbers", "SOPClassUID")
    dicom = {key: value for key, value in on.dicom.items() if key not in dropped}
    dicom["SeriesInstanceUID"] = generate_uid(None)
    dicom["SOPInstanceUIDs"] = [generate_uid(None) for _ in range(volume.grid.shape[2])]
    return ImageInfo(volume.name, volume.grid, dicom)


def write_ct(
    folder: Path, volume: Volume, scan: ImageInfo, description: str, *, scanner: Header, how: str = ""
) -> None:
    """Write `volume` as the series `scan`, which is `identified` or a `derived_scan`.

    `scanner` is the header of the CT that the values came from, and `how` says what was done to them.
    """
    volume = volume if volume.grid.same_as(scan.grid) else volume.reoriented()
    grid, limits = scan.grid, np.iinfo(np.int16)
    assert volume.grid.same_as(grid)
    if volume.array.min() < limits.min or volume.array.max() > limits.max:
        raise InputError(f"{volume.name}: its values are beyond what a DICOM CT can hold.")
    dataset = new_object(CTImageStorage, "CT", scan, description)
    copy_attributes(scan.dicom, ["SeriesInstanceUID", "PatientPosition"], dataset)
    if scanner.get("Manufacturer"):
        del dataset.ManufacturerModelName, dataset.DeviceSerialNumber
    copy_attributes(scanner, ["KVP", *filter(scanner.get, attributes.SCANNER)], dataset)
    normal = np.cross(*grid.direction.T[:2])
    dataset.update(
        item(
            ImageType=["DERIVED", "SECONDARY", "AXIAL"],
            DerivationDescription=f"LungDIR: {how or description}"[:1000],
            BodyPartExamined="CHEST",
            ContentDate=dataset.InstanceCreationDate,
            ContentTime=dataset.InstanceCreationTime,
            AcquisitionNumber=None,
            ImageOrientationPatient=decimals(grid.direction.T[:2].ravel()),
            PixelSpacing=decimals(grid.spacing[1::-1]),
            SliceThickness=decimals([abs(grid.affine[:3, 2] @ normal)]),
            RescaleIntercept=0,
            RescaleSlope=1,
            RescaleType="HU",
            WindowCenter=-500,
            WindowWidth=1400,
        )
    )
    folder.mkdir(exist_ok=True)
    for index, (uid, plane) in enumerate(zip(scan.dicom["SOPInstanceUIDs"], volume.array.T, strict=True)):
        corner = grid.to_patient([0, 0, index])
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid, index + 1
        dataset.ImagePositionPatient, dataset.SliceLocation = decimals(corner), decimals([corner @ normal])
        dataset.set_pixel_data(plane.round().astype("<i2"), "MONOCHROME2", 16, generate_instance_uid=False)
        save(dataset, folder / f"CT{index + 1:04}.dcm")
