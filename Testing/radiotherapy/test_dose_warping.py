import pickle
from dataclasses import replace

import numpy as np
import pytest
from doses import DOSE_GRID, SCAN_GRID, dose_of, ramp, rigid_registration, scan, value_at
from helpers import bump_transform, distances, random_grid, random_rigid, seeds, voxel_points
from hypothesis import given, settings
from numpy.testing import assert_allclose

from LungDIRLib import InputError
from LungDIRLib.core import Grid, ImageInfo, ImageReference, Overrides, Volume, apply_matrix, reader_of, rigid_matrix
from LungDIRLib.fields.inversion import invert
from LungDIRLib.radiotherapy.dose.dose import COVERED, UNKNOWN, UNREGISTERED
from LungDIRLib.radiotherapy.dose.warping import energy_and_mass
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.workflows.propagate import warp_dose

A, B = scan("a"), scan("b")


@settings(max_examples=8)
@given(seeds)
def test_any_grid_lands_whole_where_a_rigid_motion_takes_it(seed):
    dose, matrix = dose_of(ramp, random_grid(seed)), random_rigid(seed + 1)
    carried = warp_dose(dose, rigid_registration(A, B, matrix), side="fixed")
    origins = apply_matrix(np.linalg.inv(matrix), voxel_points(carried.grid))
    inner, known = dose.grid.padded(-0.5).contains(origins), carried.coverage > UNKNOWN
    assert_allclose(carried.volume.array[inner], ramp(origins)[inner], atol=0.002)
    assert np.mean(known != dose.grid.contains(origins)) < 1e-3
    assert known.sum() * carried.grid.voxel_ml == pytest.approx(np.prod(dose.grid.shape) * dose.grid.voxel_ml, rel=0.02)
    assert not carried.volume.array[~known].any()


def test_a_shift_keeps_every_voxel_and_runs_the_other_way_from_the_other_side():
    dose, shift = dose_of(ramp, units="RELATIVE"), np.array([1.1, -7.3, 4.4])
    for side, sign in (("fixed", 1), ("moving", -1)):
        carried = pickle.loads(
            pickle.dumps(warp_dose(dose, rigid_registration(A, B, rigid_matrix((0, 0, 0), shift)), side=side))
        )
        assert_allclose(carried.grid.origin, dose.grid.origin + sign * shift)
        assert_allclose(carried.volume.array, dose.volume.array, atol=1e-3)
        assert carried.units == "RELATIVE"


def test_direct_mapping_is_not_scaled_where_tissue_shrinks_or_grows(cpu):
    forward = bump_transform(SCAN_GRID.resized(3), 1, size_mm=12)
    spatial = SpatialRegistration(A, B, forward, invert(forward, cpu))
    carried = warp_dose(dose_of(20), spatial, side="fixed")
    assert_allclose(carried.volume.array[carried.coverage > UNKNOWN], 20, rtol=1e-5)
    carried = warp_dose(dose_of(ramp), spatial, side="fixed")
    assert value_at(carried, forward.map_points([0, 0, 0])) == pytest.approx(30, abs=0.5)


def test_coverage_tells_unseen_from_unknown_and_survives_a_second_warp():
    small = scan("small", Grid.filling(np.full(3, -20.0), np.full(3, 20.0), 2))
    wide = Grid.filling(np.full(3, -50.0), np.full(3, 50.0), 2)
    carried = warp_dose(dose_of(20), rigid_registration(A, small), side="fixed", grid=wide)
    again = warp_dose(carried, rigid_registration(A, B, rigid_matrix((0, 0, 0.01), 0.7)), side="fixed")
    for dose in (carried, again):
        assert [value_at(dose, (x, 0, 0), dose.coverage) for x in (0, 30, 46)] == [COVERED, UNREGISTERED, UNKNOWN]
        assert_allclose(dose.volume.array[dose.coverage > UNKNOWN], 20, rtol=1e-5)


def test_the_direction_is_never_guessed():
    dose = dose_of(2, image_reference=ImageReference("dose", frame="1"))
    one, same, other = (
        scan(name, FrameOfReferenceUID=uid) for name, uid in (("one", "1"), ("same", "1"), ("other", "2"))
    )
    assert dose.direction(rigid_registration(other, one)).source is one
    with pytest.raises(InputError, match="side="):
        dose.direction(rigid_registration(one, same))
    with pytest.raises(InputError, match="another frame"):
        dose.direction(rigid_registration(other, one), "fixed")
    with pytest.raises(InputError, match="side="):
        dose_of(2).direction(rigid_registration(A, other))
    with pytest.raises(InputError, match="wholly outside"):
        warp_dose(dose_of(2, DOSE_GRID.moved(rigid_matrix((0, 0, 0), 500))), rigid_registration(A, B), side="fixed")


def test_a_failed_result_and_another_patient_need_consent_which_is_recorded():
    dose = dose_of(2, image_reference=ImageReference("dose", "P2"))
    spatial = rigid_registration(scan("a", PatientID="P1"), B, failures=("folding",))
    with pytest.raises(InputError, match="allow_failed=True"):
        warp_dose(dose, spatial, side="fixed")
    with pytest.raises(InputError, match="same_patient=True"):
        warp_dose(dose, spatial, side="fixed", overrides=Overrides(allow_failed=True))
    carried = warp_dose(dose, spatial, side="fixed", overrides=Overrides(True, True))
    assert "folding" in carried.remarks[0] and carried.provenance.failed and carried.provenance.confirmed


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_energy_and_mass_are_conserved_over_a_breath(phantom, registration, side):
    spatial = SpatialRegistration.of(registration).starting_at(side)
    ct = getattr(registration, side)
    grid = ct.grid.cropped(ct.grid.box_around(phantom.tumour_centre_mm + np.array([[-55], [55]])))
    dose = dose_of(lambda points: 60 * np.exp(-((distances(points, phantom.tumour_centre_mm) / 25) ** 2)), grid)
    density = np.maximum(1 + ct.cropped(ct.grid.box_around(grid.corners)).array / 1000, 0)
    before = float((dose.volume.array * density).sum()) * grid.voxel_ml
    carried, direct = (warp_dose(dose, spatial, side=side, energy=each) for each in (True, False))
    mass = energy_and_mass(dose, ct, spatial, carried.grid)[1]
    assert float((carried.volume.array * mass).sum()) == pytest.approx(before, rel=0.005)
    assert np.abs(carried.volume.array - direct.volume.array).max() > 0.3


def test_merged_voxels_get_the_mass_weighted_mean():
    grid = Grid.create((8, 8, 8), spacing=1.5)
    dense = np.broadcast_to(np.arange(8)[:, None, None] % 2 == 0, grid.shape)
    ct = Volume(np.where(dense, 0, -750), grid, "ct")
    dose = dose_of(lambda points: np.where(dense, 10.0, 2.0), grid)
    spatial = rigid_registration(ImageInfo.of(ct), scan("b", grid), read=reader_of(ct))
    merged = warp_dose(dose, spatial, side="fixed", energy=True, grid=grid.resized(3))
    assert_allclose(merged.volume.array, (10 * 1 + 2 * 0.25) / 1.25, rtol=1e-4)
    with pytest.raises(InputError, match="one 4D CT"):
        warp_dose(dose, replace(spatial, destination=B), side="fixed", energy=True)
