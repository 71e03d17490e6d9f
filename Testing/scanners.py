"""Writing DICOM CT as scanners do."""

from itertools import count

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian

from LungDIRLib.io.dicom.derived import decimals, item

_UIDS = (f"2.25.{number}" for number in count(10**20))


def new_file(sop_class, **attributes):
    header = item(SOPClassUID=sop_class, SOPInstanceUID=next(_UIDS), Modality="CT", PatientID="P7")
    header.update({"PatientName": "Phantom^Chest", "StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"})
    header.update(attributes)
    header.file_meta = pydicom.dataset.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return header


def stored_slices(volume):
    """Shuffled, and each with its own rescaling: geometry, rescaling and stored values."""
    grid = volume.grid
    for index in np.random.default_rng(0).permutation(grid.shape[2]):
        slope, intercept = (0.5, 1)[index % 2], int(volume.array.min()) - int(index)
        geometry = {
            "ImagePositionPatient": decimals(grid.to_patient([0, 0, index])),
            "ImageOrientationPatient": decimals(grid.direction.T[:2].ravel()),
            "PixelSpacing": decimals(grid.spacing[1::-1]),
        }
        values = ((volume.array[:, :, index].T.astype(float) - intercept) / slope).astype(np.uint16)
        yield geometry, {"RescaleSlope": slope, "RescaleIntercept": intercept}, values


def write_slices(folder, volume, compressor=None, **attributes):
    """Without extensions. `compressor` is one of GDCM's: JPEG (lossless) or JPEG2000."""
    folder.mkdir(exist_ok=True)
    series = next(_UIDS)
    for geometry, rescale, values in stored_slices(volume):
        header = new_file(CTImageStorage, SeriesInstanceUID=series, **geometry | rescale | attributes)
        header.set_pixel_data(values, "MONOCHROME2", 16)
        if compressor:
            compress(header, values[None], compressor, folder)
        header.save_as(folder / header.SOPInstanceUID[-8:], enforce_file_format=True)
    return folder


def write_enhanced(path, phases, compressor=None, sop_class=EnhancedCTImageStorage, **attributes):
    """`phases` has a volume for each percentage of the breath."""
    header = new_file(sop_class, **{"SeriesInstanceUID": next(_UIDS)} | attributes)
    header.PerFrameFunctionalGroupsSequence, frames = [], []
    for percent, volume in phases.items():
        for geometry, rescale, values in stored_slices(volume):
            groups = item(
                PlanePositionSequence=[item(ImagePositionPatient=geometry["ImagePositionPatient"])],
                PixelValueTransformationSequence=[item(**rescale, RescaleType="HU")],
                RespiratorySynchronizationSequence=[item(NominalPercentageOfRespiratoryPhase=percent)],
            )
            header.PerFrameFunctionalGroupsSequence.append(groups)
            frames.append(values)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=geometry["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=geometry["PixelSpacing"])],
    )
    header.SharedFunctionalGroupsSequence = [shared]
    header.set_pixel_data(np.stack(frames), "MONOCHROME2", 16)
    if compressor:
        compress(header, np.stack(frames), compressor, path.parent)
    header.save_as(path, enforce_file_format=True)
    return path


def compress(header, frames, compressor, folder):
    """pydicom cannot encode these, so the compressed pixels are taken from a file that GDCM writes."""
    scratch = folder / "scratch.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(frames), scratch, useCompression=True, compressor=compressor)
    donor = pydicom.dcmread(scratch)
    scratch.unlink()
    assert donor.file_meta.TransferSyntaxUID.is_compressed
    header["PixelData"], header.file_meta.TransferSyntaxUID = donor["PixelData"], donor.file_meta.TransferSyntaxUID
