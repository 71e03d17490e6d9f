from dataclasses import replace

import numpy as np
import pytest

from LungDIRLib import InputError
from LungDIRLib.core import Grid, Landmarks
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.quality.landmarks import pair_landmarks, require_within

RAS = np.array([-1, -1, 1])


@pytest.fixture(scope="module")
def points(phantom):
    fixed = phantom.landmarks()["vessel"]
    return fixed, phantom.exhale_to_inhale(fixed)


def paired(lists, scans):
    sides = zip(lists, ("a.csv", "b.csv"), strict=True)
    return pair_landmarks(*(Landmarks(each, ("",) * len(each), name) for each, name in sides), scans)


@pytest.mark.parametrize(("signs", "names"), [((RAS, RAS), "a.csv and b.csv"), ((1, RAS), "b.csv")])
def test_ras_points_that_land_in_the_other_lung_are_refused(signs, names, points, scans):
    with pytest.raises(InputError, match=f"^{names}: the points seem to be RAS.*name them r, a, s"):
        paired([each * sign for each, sign in zip(points, signs, strict=True)], scans)


@pytest.mark.parametrize("first", [0, 1])
def test_voxel_indices_that_land_in_the_patient_are_refused(first, points, scans):
    grid = scans[0].grid
    indices = [grid.to_index(each) + first for each in points]
    near_zero = Grid.create(grid.shape, spacing=grid.spacing, origin=(-90, -70, -80))
    with pytest.raises(InputError, match="seem to be voxel indices"):
        paired(indices, [replace(scan, grid=near_zero) for scan in scans])


def test_points_in_the_air_around_the_patient_are_refused(scans):
    corners = np.array([[150.0, 110, 0], [-150, -110, 30], [0, -124, -40], [60, 0, 0]])
    with pytest.raises(InputError, match="3 of 4 points lie outside the patient in phantom-exhale"):
        require_within(Landmarks(corners, ("",) * 4), scans[0])


@pytest.mark.parametrize("error_mm", [0, 1.5, 10])
def test_true_points_are_taken_however_badly_they_are_placed(error_mm, phantom, scans):
    rng = np.random.default_rng(0)
    for fixed in phantom.landmarks().values():
        for count in (1, 5, 8, 40):
            moving = phantom.exhale_to_inhale(fixed[:count]) + rng.normal(0, error_mm, fixed[:count].shape)
            assert (paired([fixed[:count], moving], scans).moving == moving).all()


def test_real_landmarks_are_taken_at_every_phase(data):
    scans, lists = (
        [read(data / "popi" / f"phase{phase}0{suffix}") for phase in range(10)]
        for read, suffix in ((read_volume, ".nii.gz"), (read_landmarks, ".csv"))
    )
    for scan, landmarks in zip(scans, lists, strict=True):
        assert len(pair_landmarks(lists[1], landmarks, [scans[1], scan]).fixed) == 40
