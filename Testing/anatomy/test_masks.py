from dataclasses import replace

import numpy as np
import pytest
from helpers import ball, painted, voxel_points

from LungDIRLib import InputError
from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Grid, Volume
from LungDIRLib.io.images import read_volume

RIGHT_LUNG, LEFT_LUNG, HEART, LIVER = (-70, -20, 40), (80, 30, 30), (20, -30, -35), (-50, 0, -110)
VERTEBRA, WALL = (0, 62, 0), (138, 0, 0)


def holds(thorax, mask, *points):
    indices = thorax.grid.to_index(points).round().astype(int)
    return [
        bool(thorax.grid.contains(p) and getattr(thorax, mask)[tuple(i)]) for p, i in zip(points, indices, strict=True)
    ]


def lung_ml(thorax):
    return float(thorax.lungs.sum()) * thorax.grid.voxel_ml


def test_the_phantom_is_divided_into_its_parts(phantom, scans, cpu):
    thorax = find_thorax(scans[1], cpu)
    places = RIGHT_LUNG, LEFT_LUNG, phantom.tumour_centre_mm, HEART, LIVER, VERTEBRA, WALL
    assert holds(thorax, "lungs", *places) == [1, 1, 0, 0, 0, 0, 0]
    assert holds(thorax, "masses", *places) == [0, 0, 1, 0, 0, 0, 0]
    assert holds(thorax, "cavity", *places) == [1, 1, 1, 1, 1, 0, 0]
    assert holds(thorax, "spine", *places) == [0, 0, 0, 0, 0, 1, 0]
    assert holds(thorax, "body", *places, (140, 100, 0)) == [1] * 7 + [0]


def with_couch(scan):
    shell = painted(scan, lambda x, y, z: (y > 112) & (y < 126), 100)
    return painted(shell, lambda x, y, z: (y > 116) & (y < 123) & (abs(x) < 150), -900)


CHANGES = {
    "couch": with_couch,
    "bowel gas": lambda scan: painted(scan, ball((50, -10, -115), 28), -990),
    "emphysema": lambda scan: replace(
        scan, array=np.where(scan.array < -700, (scan.array + 1000) / 4 - 1000, scan.array)
    ),
    "cone beam": lambda scan: replace(scan, array=0.7 * scan.array + 50 - 0.8 * voxel_points(scan.grid)[..., 0]),
    "padding": lambda scan: painted(scan, lambda x, y, z: np.hypot(x, y) > 165, -3024),
    "metal": lambda scan: painted(scan, ball((12, 80, 0), 6), 30_000),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_lungs_stay_the_same_despite(change, scans, cpu):
    thorax = find_thorax(CHANGES[change](scans[1]), cpu)
    assert lung_ml(thorax) == pytest.approx(lung_ml(find_thorax(scans[1], cpu)), rel=0.02)
    assert holds(thorax, "lungs", RIGHT_LUNG, LEFT_LUNG, (50, -10, -115), (0, 120, 0)) == [1, 1, 0, 0]


def test_lungs_cut_open_by_the_field_of_view_are_found(scans, cpu):
    thorax = find_thorax(painted(scans[1], lambda x, y, z: np.hypot(x, y) > 112, -1000), cpu)
    assert holds(thorax, "lungs", RIGHT_LUNG, LEFT_LUNG, (100, 0, 30)) == [1, 1, 1]
    assert holds(thorax, "field_of_view", (100, 0, 30), (95, 75, 30)) == [1, 0]


def test_a_collapsed_lobe_and_a_tumour_on_the_pleura_are_in_the_cavity(scans, cpu):
    scan = painted(painted(scans[1], ball((45, 30, 10), 30), 20), ball((-115, 0, 10), 16), 20)
    thorax = find_thorax(scan, cpu)
    assert holds(thorax, "cavity", (45, 30, 10), (-113, 0, 10)) == [1, 1]
    assert holds(thorax, "masses", (-113, 0, 10)) == [1]


def test_a_given_mask_on_another_grid_replaces_the_lungs(scans, cpu):
    grid = Grid.create((40, 40, 40), spacing=3, origin=(-10, 50, -20), direction=np.diag([-1, -1, 1]))
    mask = Volume(7 * ball(RIGHT_LUNG, 40)(*np.moveaxis(voxel_points(grid), -1, 0)), grid, "my mask")
    assert lung_ml(find_thorax(scans[1], cpu, mask)) == pytest.approx(4 / 3 * np.pi * 4**3, rel=0.03)
    with pytest.raises(InputError, match="my mask: the mask covers 0 mL"):
        find_thorax(scans[1], cpu, replace(mask, array=0 * mask.array))


@pytest.mark.parametrize("case", ["breathing-large", "conebeam", "popi-10-60"])
def test_real_lungs_agree_with_their_reference_masks(case, data, cpu):
    scan, mask = (read_volume(data / "cases" / case / f"{name}.nii.gz") for name in ("fixed", "fixed_lungs"))
    ours = find_thorax(scan, cpu)
    lungs = ours.grid.to_patient(ours.lungs.nonzero().numpy())
    shared_ml = (mask.array[tuple(mask.grid.to_index(lungs).round().astype(int).T)] > 0).sum() * ours.grid.voxel_ml
    assert shared_ml > 0.95 * (mask.array > 0).sum() * mask.grid.voxel_ml
    assert shared_ml > 0.8 * lung_ml(ours)  # the cone-beam reference leaves out the denser lung
