import numpy as np
import pytest
from doses import DOSE_GRID, SCAN_GRID, dose_of, rigid_registration, scan
from helpers import voxel_points
from rt import sphere

from LungDIRLib import InputError
from LungDIRLib.core import Grid, Label, Structure, rigid_matrix
from LungDIRLib.radiotherapy.contours.expressions import combined
from LungDIRLib.radiotherapy.dose.dvh import measure_histograms
from LungDIRLib.radiotherapy.dose.histograms import Metric
from LungDIRLib.workflows.propagate import warp_dose


def block(name, low, high, grid=SCAN_GRID):
    points = voxel_points(grid)
    return Structure.from_mask(Label(name), ((points > low) & (points < high)).all(-1), grid)


def row_of(dose, structure, *metrics):
    return measure_histograms(dose, [structure])[0].row(metrics)


@pytest.mark.parametrize("grid", [DOSE_GRID, DOSE_GRID.moved(rigid_matrix((0.3, 0.2, 0.5)))])
def test_a_cube_in_a_ramp_has_the_figures_of_the_formula(grid):
    dose = dose_of(lambda points: np.maximum(35 + points[..., 2], 0), grid)
    row = row_of(dose, block("cube", -15, 15), "D95%", "D2.7cc", "d 50", "V26Gy", "V44:cc", "D0.03cc", "D28cc")
    expected = {"volume_ml": 27, "mean_gy": 35, "D95%_gy": 21.5, "D2.7cc_gy": 47, "D50%_gy": 35, "D0.03cc_gy": 49.97}
    expected |= {"V26Gy_percent": 80, "V44Gy_ml": 5.4, "outside_percent": 0}
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=0.3)
    assert row["mean_gy"] == pytest.approx(35, abs=1e-3) and row["D28cc_gy"] is None


def test_a_level_dose_reaches_its_own_threshold():
    row = row_of(dose_of(20), sphere(SCAN_GRID, 0, 20), "V20Gy", "V20.01Gy", "D100%")
    assert [row["V20Gy_percent"], row["V20.01Gy_percent"], row["D100%_gy"]] == pytest.approx([100, 0, 20])


def test_what_is_unknown_is_stated_and_is_not_zero():
    short = scan("short", Grid.filling(np.full(3, -60.0), np.array([60.0, 60, 30]), 2.5))
    dose = warp_dose(dose_of(20), rigid_registration(scan("a"), short), side="fixed")
    row = row_of(dose, block("long", (-15, -15, 10), (15, 15, 50)))
    assert [row[key] for key in ("mean_gy", "min_gy")] == pytest.approx([20, 20])
    assert [row["outside_percent"], row["outside_dose_grid_percent"]] == pytest.approx([50, 25])
    assert row["flags"].startswith("25 % has no dose")
    row = row_of(dose, block("far", 45, 55), "D95")
    assert (row["mean_gy"], row["D95%_gy"], row["outside_percent"]) == (None, None, 100)
    assert row_of(dose, block("none", 1, 0))["flags"] == "empty"


def test_structures_add_and_subtract_whatever_their_names_and_grids():
    left, right = block("Lung L", (0, -15, -15), (30, 15, 15)), block("Lung-R", (-30, -15, -15), (6, 15, 15))
    gtv = block("GTV-1", -5, 5, Grid.filling(np.full(3, -20.0), np.full(3, 20.0), 1))
    for text in ("Lung L + Lung-R - GTV-1", "lung l+lung-r-gtv-1"):
        assert combined(text, [left, right, gtv]).volume_ml == pytest.approx(54 - 1, abs=0.1)
    with pytest.raises(InputError, match="Structures: Lung L"):
        combined("Lung L - GTV", [left, gtv])
    with pytest.raises(InputError, match="several"):
        combined("Lung L", [left, left])


@pytest.mark.parametrize("text", ["D101%", "Dmax", "V20cc", "D-3", ""])
def test_a_figure_that_means_nothing_is_refused(text):
    with pytest.raises(InputError, match="no DVH figure"):
        Metric.parse(text)
