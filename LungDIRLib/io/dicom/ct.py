"""Writing a CT series."""

from pathlib import Path

import numpy as np
from pydicom.uid import CTImageStorage, generate_uid

from ...errors import InputError
from ...geometry import Header, ImageInfo, Volume
from . import attributes
from .derived import copy_attributes, decimals, item, new_object, save


def derived_scan(volume: Volume, on: ImageInfo) -> ImageInfo:
    """The identity of a new series that shares the patient, study and frame of reference of `on`."""
    dropped = ("SliceIndices", "FrameNumbers", "SOPClassUID")
    dicom = {key: value for key, value in on.dicom.items() if key not in dropped}
    dicom["SeriesInstanceUID"] = generate_uid(None)
    dicom["SOPInstanceUIDs"] = [generate_uid(None) for _ in range(volume.grid.shape[2])]
    return ImageInfo(volume.name, volume.grid, dicom)


def write_ct(
    folder: Path, volume: Volume, scan: ImageInfo, description: str, *, scanner: Header, how: str = ""
) -> None:
    """`volume` as the series `scan`, which is `identified` or a `derived_scan`.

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
