from dataclasses import replace

import numpy as np
import pytest
import torch
from forms import FORMS, PLAIN, image, padded
from helpers import distances, painted

import LungDIRLib
from LungDIRLib import InputError
from LungDIRLib.anatomy.padding import with_air_for_padding
from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import rigid_matrix
from LungDIRLib.io.images import read_volume
from LungDIRLib.registration.pipeline import register_volumes


@pytest.fixture(scope="module")
def awkward(scans):
    """Placed where no format can state the position exactly."""
    shift = rigid_matrix((0, 0, 0), (7.123456789, -130.987654321, -1204.55555555))
    return [replace(scan, grid=scan.grid.moved(shift)) for scan in scans]


@pytest.fixture(scope="module")
def plain(awkward, tmp_path_factory):
    return LungDIRLib.register(*(PLAIN(scan, tmp_path_factory.mktemp("plain")) for scan in awkward)).registration


def largest_difference(plain, result):
    points = plain.pair.fixed.grid.to_patient(np.argwhere(plain.pair.fixed.body.numpy())[::7])
    return distances(plain.fixed_to_moving.map_points(points), result.map_points(points)).max()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_working_copy(form, awkward, plain, cpu, tmp_path):
    found, expected = find_thorax(read_volume(FORMS[form](awkward[0], tmp_path)), cpu), plain.pair.fixed
    assert (found.grid.affine == expected.grid.affine).all()
    for part in ("hu", "field_of_view", "body", "lungs", "cavity", "spine"):
        assert torch.equal(getattr(found, part), getattr(expected, part).cpu()), part


def test_two_unlike_forms_give_the_same_transform(awkward, plain, tmp_path):
    fixed = FORMS["enhanced multi-frame"](awkward[0], tmp_path)
    moving = FORMS["NIfTI, sagittal, int32, padded with 32767"](awkward[1], tmp_path)
    assert largest_difference(plain, LungDIRLib.register(fixed, moving)) < 0.2


def test_values_with_an_offset_name_the_option_and_work_with_it(awkward, plain, tmp_path):
    paths = [
        image(f"{offset}.mha", kind=np.uint16, padding=0)(
            replace(scan, array=padded(scan, -1000).array.clip(-offset) + offset), tmp_path
        )
        for scan, offset in zip(awkward, (1000, 1024), strict=True)
    ]
    with pytest.raises(InputError, match=r"1000\.mha.*offset of 1000 or 1024.*hu_offset="):
        LungDIRLib.register(*paths)
    assert largest_difference(plain, LungDIRLib.register(*paths, hu_offset=1000, moving_hu_offset=1024)) < 0.2


def test_the_background_of_a_scan_that_was_blanked_to_its_lungs_is_no_padding(scans, registration):
    thorax = registration.pair.fixed
    blanked = replace(scans[0], array=np.where(thorax.lungs.cpu(), thorax.hu.cpu(), 0), grid=thorax.grid)
    assert with_air_for_padding(blanked) is blanked


def test_metal_leaves_the_field_alone(phantom, scans, registration):
    def rod(x, y, z):
        return (np.hypot(x - 22, y - 92) < 4) & (np.abs(z) < 50)

    result = register_volumes(*(painted(scan, rod, 30000) for scan in scans))
    points = np.concatenate([*phantom.landmarks().values(), [[22, 92, z] for z in range(-60, 61, 10)]])
    moved = distances(*(each.fixed_to_moving.map_points(points) for each in (result, registration)))
    assert result.verdict.passed and moved.mean() < 0.05 and moved.max() < 0.5
