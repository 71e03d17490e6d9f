import shutil
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import voxel_points
from numpy.testing import assert_allclose
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RLELossless, generate_uid

from LungDIRLib import InputError
from LungDIRLib.io.images import read_volume

RAMP = np.array([3.0, -2.0, 5.0])  # HU for each millimetre, so that a voxel's value tells where it is
AXIAL, PRONE = (1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0)
TILTED = (1, 0, 0, 0, round(np.cos(0.3), 6), round(np.sin(0.3), 6))
EVEN = np.arange(12) * 2.5


def write_series(folder, heights=EVEN, orientation=AXIAL, description="chest", compress=False):
    folder.mkdir(exist_ok=True)
    series, (across, down) = generate_uid(), np.reshape(orientation, (2, 3))
    for number, height in enumerate(np.random.default_rng(0).permutation(heights)):
        header = pydicom.Dataset()
        header.file_meta = pydicom.dataset.FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.SOPClassUID, header.SOPInstanceUID, header.Modality = CTImageStorage, generate_uid(), "CT"
        header.SeriesInstanceUID, header.SeriesDescription, header.InstanceNumber = series, description, number
        header.ImagePositionPatient, header.ImageOrientationPatient = [-20, 10, float(height)], list(orientation)
        header.PixelSpacing, header.RescaleSlope, header.RescaleIntercept = [3, 2], 1, -1024 - number
        rows, columns = np.indices((12, 16))[..., None]
        hu = (np.array([-20, 10, height]) + 2 * columns * across + 3 * rows * down) @ RAMP
        header.set_pixel_data((hu + 1024 + number).round().astype(np.uint16), "MONOCHROME2", 16)
        if compress:
            header.compress(RLELossless)
        header.save_as(folder / f"{description}{number}", enforce_file_format=True)
    return folder


@pytest.mark.parametrize("orientation", [AXIAL, PRONE, TILTED])
@pytest.mark.parametrize("heights", [EVEN, np.delete(EVEN, 4), [0, 2, 4, 6, 8, 13, 18, 23, 28]])
def test_every_voxel_lands_where_its_header_says(orientation, heights, tmp_path):
    volume = read_volume(write_series(tmp_path, heights, orientation))
    assert_allclose(volume.array, voxel_points(volume.grid) @ RAMP, atol=1.01)
    assert_allclose(volume.grid.to_patient([0, 0, volume.grid.shape[2] - 1]), [-20, 10, heights[-1]], atol=1e-6)


def test_compression_copies_and_stray_files_change_nothing(tmp_path):
    plain, cluttered = write_series(tmp_path / "a"), write_series(tmp_path / "b", compress=True)
    shutil.copy(cluttered / "chest3", cluttered / "chest3 - Copy")
    (cluttered / "notes.txt").write_text("not DICOM")
    assert (read_volume(cluttered).array == read_volume(plain).array).all()


@pytest.mark.parametrize(
    ("heights", "message"), [([*EVEN, *EVEN], "several slices lie at one position"), ([0, 2, 4, 40], "one gap is 36.0")]
)
def test_slices_that_form_no_volume_are_refused(heights, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_volume(write_series(tmp_path, heights))


def test_other_faults_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no DICOM CT series"):
        read_volume(tmp_path)
    write_series(tmp_path)
    with pytest.raises(InputError, match="one 2D slice of a DICOM series"):
        read_volume(tmp_path / "chest0")
    (tmp_path / "chest5").write_bytes((tmp_path / "chest5").read_bytes()[:-200])
    with pytest.raises(InputError, match="chest5"):
        read_volume(tmp_path)
    with pytest.raises(InputError, match=r"2 CT series: .*'chest' \(12 slices\).*'other'.*::"):
        read_volume(write_series(tmp_path, description="other"))


def test_a_real_series_reads_as_in_itk(data, tmp_path):
    zipfile.ZipFile(data / "dicom" / "lung1-003.zip").extractall(tmp_path)
    volume = read_volume(tmp_path)
    folder = next(path for path in tmp_path.rglob("*") if path.is_file()).parent
    image = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), volume.dicom["SeriesInstanceUID"])
    )
    assert (volume.array == sitk.GetArrayViewFromImage(image).T).all()
    assert_allclose([volume.grid.origin, volume.grid.spacing], [image.GetOrigin(), image.GetSpacing()], atol=1e-4)
