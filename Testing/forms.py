"""One scan in the many forms in which people have it. Each takes an upright scan and an empty folder."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scanners import write_enhanced, write_slices

from LungDIRLib.core import Volume
from LungDIRLib.io.itk import volume_to_itk


def padded(scan, value):
    """As if the scanner had filled the corners of each slice with `value`."""
    x, y = np.ix_(*(np.linspace(-1, 1, count) for count in scan.grid.shape[:2]))
    corners = ((x**2 + y**2 > 1.1) & (scan.array.max(2) < -500))[..., None]
    return replace(scan, array=np.where(corners, np.array(value, np.int32), scan.array))


def image(name, orientation="LPS", kind=np.int16, padding=-1000):
    def write(scan, folder):
        stored = Volume(padded(scan, padding).array.astype(kind), scan.grid)
        sitk.WriteImage(sitk.DICOMOrient(volume_to_itk(stored), orientation), folder / name)
        return folder / name

    return write


def beside_others(scan, folder):
    write_slices(folder, padded(scan, -2048), SeriesNumber=3)
    write_slices(folder, scan.cropped(np.s_[:, :, :9]), SeriesNumber=4)
    write_slices(folder, scan.cropped(np.s_[:, :, :2]), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    return folder.with_name(f"{folder.name}::3")


def lying(position, flips, compressor=None):
    return lambda scan, folder: write_slices(
        folder, padded(scan, -3024).cropped(flips), compressor, PatientPosition=position
    )


PLAIN = image("plain.nrrd")
FORMS = {
    "DICOM beside other series": beside_others,
    "DICOM feet first, JPEG": lying("FFS", np.s_[::-1, :, ::-1], "JPEG"),
    "DICOM prone, JPEG 2000": lying("HFP", np.s_[::-1, ::-1, :], "JPEG2000"),
    "enhanced multi-frame": lambda scan, folder: write_enhanced(folder / "CT", {0: padded(scan, -1024)}),
    "NIfTI, RAS, float32, padded with 0": image("a.nii.gz", "RAS", np.float32, 0),
    "NIfTI, sagittal, int32, padded with 32767": image("a.nii", "PIR", np.int32, 32767),
    "NRRD, coronal, float64, padded with -32768": image("a.nhdr", "RIA", np.float64, -32768),
    "MetaImage, slices first, int64, padded with 3071": image("a.mhd", "SPL", np.int64, 3071),
}
