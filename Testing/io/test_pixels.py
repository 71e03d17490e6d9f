"""Stored values come out as their headers scale them, whatever the modality and the way of showing them."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from pydicom import uid
from rt import known_result
from scanners import write_enhanced, write_slices

from LungDIRLib import InputError, propagate
from LungDIRLib.core import Grid, Volume, rigid_matrix
from LungDIRLib.io.images import read_any_image, read_volume

GRID = Grid.create((16, 12, 6), spacing=(2, 3, 5))
CT = Volume(np.random.default_rng(0).integers(-1000, 900, GRID.shape), GRID)
PET = replace(CT, array=CT.array * 40)


def rewritten(folder, change):
    for path in folder.iterdir():
        change(dataset := pydicom.dcmread(path))
        dataset.save_as(path)
    return folder


@pytest.mark.parametrize("compressor", [None, "JPEG", "JPEG2000"])
def test_monochrome1_is_not_inverted(tmp_path, compressor):
    write_slices(tmp_path / "slices", CT, compressor)
    (tmp_path / "frames").mkdir()
    write_enhanced(tmp_path / "frames" / "ct", {0: CT}, compressor)
    for folder in (tmp_path / "slices", tmp_path / "frames"):
        rewritten(folder, lambda dataset: dataset.update({"PhotometricInterpretation": "MONOCHROME1"}))
        assert (read_volume(folder).array == CT.array).all()


@pytest.mark.parametrize("compressor", [None, "JPEG"])
@pytest.mark.parametrize(
    ("modality", "sop_class"), [("PT", uid.PositronEmissionTomographyImageStorage), ("MR", uid.MRImageStorage)]
)
def test_a_pet_or_mr_series_is_propagated_in_its_own_units(tmp_path, modality, sop_class, compressor):
    def scale(dataset):
        dataset.RescaleSlope, dataset.RescaleIntercept = dataset.RescaleSlope * 40, dataset.RescaleIntercept * 40

    folder = rewritten(write_slices(tmp_path / "in", CT, compressor, Modality=modality, SOPClassUID=sop_class), scale)
    result = known_result(tmp_path / "result", CT, CT, rigid_matrix((0, 0, 0), (0, 0, 5)))
    record = propagate(result, folder, tmp_path / "out.nrrd", side="fixed")
    warped = read_volume(tmp_path / "out.nrrd").array
    assert_allclose(warped[:, :, 1:], PET.array[:, :, :-1], atol=0.5)
    assert record["fill"] == 0 and not warped[:, :, 0].any()
    with pytest.raises(InputError, match="only a CT can be written as DICOM"):
        propagate(result, folder, tmp_path / "dicom", side="fixed")
    with pytest.raises(InputError, match="no DICOM CT series"):
        read_volume(folder)


def test_an_enhanced_mr_is_read_frame_by_frame(tmp_path):
    path = write_enhanced(tmp_path / "mr", {0: CT}, sop_class=uid.EnhancedMRImageStorage, Modality="MR")
    assert (read_any_image(path).array == CT.array).all()
