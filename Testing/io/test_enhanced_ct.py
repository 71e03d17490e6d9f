from dataclasses import replace

import numpy as np
import pydicom
import pytest
from helpers import random_grid, seeds
from hypothesis import given, settings
from numpy.testing import assert_allclose
from pydicom.uid import EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage
from scanners import write_enhanced, write_slices

from LungDIRLib import InputError
from LungDIRLib.core import ImageInfo, Volume
from LungDIRLib.io.dicom.derived import slice_references
from LungDIRLib.io.dicom.series import find_series
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.phases import find_phases
from LungDIRLib.io.scans import read_scan


def noise(seed, grid=None):
    grid = grid or random_grid(seed)
    return Volume(np.random.default_rng(seed).integers(-1024, 2000, grid.shape).astype(np.int16), grid)


def assert_same(read, written):
    read, written = read.reoriented(), written.reoriented()
    assert (read.array == written.array).all()
    assert_allclose(read.grid.affine, written.grid.affine, atol=1e-4)


@settings(max_examples=10)
@given(seeds)
def test_any_volume_comes_back_from_slices_and_from_frames(tmp_path_factory, seed):
    folder, volume = tmp_path_factory.mktemp("ct"), noise(seed)
    assert_same(read_volume(write_slices(folder / "slices", volume)), volume)
    assert_same(read_volume(write_enhanced(folder / "frames", {0: volume})), volume)


@pytest.mark.parametrize("sop_class", [EnhancedCTImageStorage, LegacyConvertedEnhancedCTImageStorage])
@pytest.mark.parametrize("compressor", [None, "JPEG", "JPEG2000"])
def test_phases_in_one_file_are_told_apart(compressor, sop_class, tmp_path):
    phases = {percent: noise(percent, random_grid(1)) for percent in (50, 0, 25)}
    path = write_enhanced(tmp_path / "4d", phases, compressor, sop_class)
    assert [series.choice for series in find_series(tmp_path)] == ["50%", "0%", "25%"]
    for place, percent in ((tmp_path, 0), (path, 25)):
        volume = read_volume(place.with_name(f"{place.name}::{percent}%"))
        assert_same(volume, phases[percent])
        assert_same(read_scan(ImageInfo.of(volume)), phases[percent])
    with pytest.raises(InputError, match=r"holds 3 CT series.*4d::50%"):
        read_volume(path)


def test_the_patient_is_kept_and_each_slice_is_cited_by_its_frame(tmp_path):
    path = write_enhanced(tmp_path / "ct", {0: noise(0)}, SpecificCharacterSet="ISO_IR 192", PatientName="Müller^肺")
    volume, stored = read_volume(path), pydicom.dcmread(path)
    assert [volume.dicom[key] for key in ("PatientID", "PatientName")] == ["P7", "Müller^肺"]
    assert volume.dicom["SeriesInstanceUID"] == stored.SeriesInstanceUID
    for index, reference in enumerate(slice_references(ImageInfo.of(volume))):
        assert reference.ReferencedSOPInstanceUID == stored.SOPInstanceUID
        assert reference.ReferencedSOPClassUID == EnhancedCTImageStorage
        groups = stored.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
        position = groups.PlanePositionSequence[0].ImagePositionPatient
        assert_allclose(position, volume.grid.to_patient([0, 0, index]), atol=1e-4)


def test_a_scan_split_over_files_is_joined(tmp_path):
    volume = noise(2)
    for number, part in enumerate((np.s_[:, :, 7:], np.s_[:, :, :7])):
        write_enhanced(tmp_path / str(number), {0: volume.cropped(part)}, SeriesInstanceUID="1.2.5")
    assert_same(read_volume(tmp_path), volume)


def test_a_saved_screen_and_a_picture_in_another_plane_are_passed_over(tmp_path):
    volume = noise(3)
    series = pydicom.dcmread(next(write_slices(tmp_path, volume).iterdir())).SeriesInstanceUID
    write_slices(tmp_path, volume.cropped(np.s_[:, :, :2]), ImagePositionPatient=None)
    turned = replace(volume, array=volume.array.T, grid=volume.grid.transposed())
    picture = next(write_slices(tmp_path / "key", turned.cropped(np.s_[:, :, :1])).iterdir())
    header = pydicom.dcmread(picture)
    header.SeriesInstanceUID = series
    header.save_as(picture)
    assert_same(read_volume(tmp_path), volume)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda ct: ct.PerFrameFunctionalGroupsSequence.pop(), "frames, and describes"),
        (lambda ct: ct.PerFrameFunctionalGroupsSequence[3].pop("PlanePositionSequence"), "ImagePositionPatient"),
        (lambda ct: ct.update({"PixelData": ct.PixelData[:-900]}), "damaged or incomplete"),
        (lambda ct: ct.update({"Rows": 30000, "Columns": 30000}), "more than the limit"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(damage, message, tmp_path):
    stored = pydicom.dcmread(write_enhanced(tmp_path / "ct", {0: noise(4)}))
    damage(stored)
    stored.save_as(tmp_path / "ct")
    with pytest.raises(InputError, match=message):
        read_volume(tmp_path / "ct")


def test_one_file_is_a_4d_ct_in_breathing_order(tmp_path):
    volumes = {percent: noise(percent, random_grid(1)) for percent in (50, 0, 25)}
    phases = find_phases([write_enhanced(tmp_path / "4d", volumes)])
    assert [phase.name for phase in phases] == ["0%", "25%", "50%"]
    assert_same(phases[2].read(), volumes[50])
