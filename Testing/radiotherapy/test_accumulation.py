from dataclasses import replace

import numpy as np
import pytest
from doses import DOSE_GRID, SCAN_GRID, dose_of, ramp, rigid_registration, scan, value_at
from helpers import voxel_points
from numpy.testing import assert_allclose
from rt import sphere

from LungDIRLib import InputError
from LungDIRLib.core import ImageReference, Overrides, rigid_matrix
from LungDIRLib.radiotherapy.dose.accumulation import sum_contributions
from LungDIRLib.radiotherapy.dose.courses import STATIC, AlphaBeta, over_phases
from LungDIRLib.radiotherapy.dose.courses import Contribution as Term
from LungDIRLib.radiotherapy.dose.dose import COVERED, PARTIAL, UNKNOWN
from LungDIRLib.radiotherapy.dose.dvh import measure_histograms

REFERENCE = scan("reference")
PHASES = [rigid_registration(REFERENCE, scan(f"phase{z}"), rigid_matrix((0, 0, 0), (0, 0, z))) for z in (0, 5, 10)]
DAYS = [spatial.reversed() for spatial in PHASES]
CENTRE = (1.25, 1.25, 1.25)


def gy(*terms, **options):
    return float(value_at(sum_contributions(terms, **options).dose, CENTRE))


def of_plan(value, summation, *part, **fields):
    return dose_of(value, summation=summation, parts=frozenset({("1.2", *part)}), **fields)


def test_fractions_add_in_proportion():
    assert gy(Term(dose_of(60), planned=30, delivered=12)) == pytest.approx(24)
    assert gy(Term(dose_of(60, fractions=30), delivered=10), Term(dose_of(63), DAYS[1], 30, 20)) == pytest.approx(62)
    assert gy(Term(of_plan(2, "FRACTION_SESSION", "1"), delivered=7)) == pytest.approx(14)
    assert gy(
        *(Term(of_plan(2 + n, "FRACTION_SESSION", "1"), DAYS[n], delivered=1) for n in range(3))
    ) == pytest.approx(9)
    assert gy(*(Term(of_plan(20 + n, "BEAM", "1", f"beam {n}")) for n in range(3))) == pytest.approx(63)


def test_a_static_dose_is_seen_from_each_phase_and_labelled():
    total = sum_contributions(over_phases([dose_of(ramp)], PHASES, [0.5, 0.3, 0.2])).dose
    assert value_at(total, CENTRE) == pytest.approx(ramp(CENTRE) + 0.2 * (0.3 * 5 + 0.2 * 10), abs=1e-3)
    assert STATIC in total.notes
    assert [value_at(total, (0, 0, z), total.coverage) for z in (0, 36)] == [COVERED, PARTIAL]
    each = sum_contributions(over_phases([dose_of(value) for value in (10, 20, 60)], PHASES)).dose
    assert value_at(each, CENTRE) == pytest.approx(30) and STATIC not in each.notes


def test_courses_that_differ_are_converted_voxel_by_voxel():
    courses = Term(dose_of(ramp), planned=30, delivered=25), Term(dose_of(40), planned=5)
    size = ramp(voxel_points(DOSE_GRID)) / 30
    total = sum_contributions(courses).dose
    assert_allclose(total.volume.array, 25 * size * (size + 3) / 5 + 88, rtol=1e-5)
    assert total.unit_label == "Gy (EQD2)" and "EQD2, alpha/beta 3 Gy throughout" in total.notes
    total = sum_contributions(courses, quantity="BED", alpha_beta=AlphaBeta(10)).dose
    assert_allclose(total.volume.array, 25 * size * (1 + size / 10) + 72, rtol=1e-5)
    plain = sum_contributions(courses, quantity="physical").dose
    assert_allclose(plain.volume.array, 25 * size + 40, rtol=1e-5)
    assert "plain sum" in plain.notes[0]
    assert gy(Term(dose_of(60), planned=30), Term(dose_of(30), planned=30)) == pytest.approx(60 + 24)


def test_beams_and_phases_add_within_a_fraction_before_the_conversion():
    beams = [Term(of_plan(value, "BEAM", "1", f"beam {value}", fractions=5)) for value in (15, 25)]
    assert gy(*beams, quantity="EQD2") == pytest.approx(88)
    assert gy(*(Term(dose_of(value), planned=5, session="x") for value in (15, 25)), quantity="EQD2") == pytest.approx(
        88
    )
    phases = over_phases([dose_of(value) for value in (20, 40, 60)], PHASES, planned=5)
    assert gy(*phases, quantity="EQD2") == pytest.approx(88)


def test_each_alpha_beta_has_a_uniform_dose_on_which_its_structures_are_measured():
    lung, gtv = sphere(SCAN_GRID, 0, 25, "Lung"), sphere(SCAN_GRID, 0, 8, "GTV-1")
    ratios = AlphaBeta(2, {"GTV-1": 10, "lung": 3})
    total = sum_contributions([Term(dose_of(40), planned=5)], alpha_beta=ratios, structures=[lung, gtv])
    for dose, ratio, expected in zip(total.doses, (2, 10, 3), (100, 60, 88), strict=True):
        assert dose.alpha_beta == ratio and dose.notes[0] == f"EQD2, alpha/beta {ratio} Gy throughout"
        assert_allclose(dose.volume.array, expected, rtol=1e-5)
    (both,) = measure_histograms(total, [lung, gtv], ["Lung + GTV-1"])
    assert both.mean_gy == pytest.approx(100) and "parts differ in alpha/beta" in both.row()["flags"]
    with pytest.raises(InputError, match="same alpha/beta"):
        gy(Term(total.dose), Term(sum_contributions([Term(dose_of(9), planned=5)], quantity="EQD2").dose))
    rows = [each.row() for each in measure_histograms(total, [lung, gtv], ["GTV-1", "Lung - GTV-1"])]
    assert_allclose(
        [[row[key] for key in ("min_gy", "max_gy", "alpha_beta_gy")] for row in rows], [[60, 60, 10], [88, 88, 3]]
    )


def test_a_sum_is_a_lower_bound_where_a_grid_ends():
    apart = dose_of(5, DOSE_GRID.moved(rigid_matrix((0, 0, 0), (30, 30, 0))))
    total = sum_contributions([Term(dose_of(20)), Term(apart)], quantity="physical").dose
    points = (0, 0, 0), (-30, 0, 0), (60, -30, 0)
    assert [value_at(total, point, total.coverage) for point in points] == [COVERED, PARTIAL, UNKNOWN]
    assert_allclose([value_at(total, point) for point in points], [25, 20, 0], rtol=1e-5)


def test_converted_sums_add_and_are_never_converted_twice():
    first, second = (sum_contributions([Term(dose_of(value), planned=5)], quantity="EQD2").dose for value in (40, 10))
    assert gy(Term(first), Term(second)) == pytest.approx(98)
    with pytest.raises(InputError, match="not converted again"):
        gy(Term(first, planned=5), quantity="BED")


def test_an_override_stays_with_the_sum():
    failed = Term(dose_of(2), replace(DAYS[1], failures=("folding",)))
    with pytest.raises(InputError, match="allow_failed=True"):
        gy(failed)
    total = sum_contributions([failed], overrides=Overrides(allow_failed=True)).dose
    assert "folding" in sum_contributions([Term(total)]).dose.provenance.override


PLAN, BEAM = of_plan(60, "PLAN", fractions=30), of_plan(20, "BEAM", "1", "beam 1", fractions=30)
REFUSED = {
    "Export the dose in Gy": [Term(dose_of(1, units="RELATIVE"))],
    "Dose Type is ERROR": [Term(dose_of(1, quantity="error"))],
    "does not say what": [Term(dose_of(1, summation="OTHER"))],
    "hold the same dose": [Term(dose_of(60), None, 30, 1), Term(dose_of(60, name="copy"), None, 30, 1)],
    "would count 2 times": [Term(dose_of(60)), Term(dose_of(60), DAYS[1])],
    "would count 1.1 times": [Term(PLAN), Term(of_plan(61, "PLAN", fractions=30), DAYS[1], delivered=3)],
    "would count 3 times": [Term(dose_of(2, summation="FRACTION_SESSION"), day, delivered=1) for day in DAYS],
    "or its beams'": [Term(PLAN, delivered=1), Term(BEAM, DAYS[1], delivered=1)],
    "one beam or plan twice": [Term(BEAM, delivered=1), Term(replace(BEAM, volume=PLAN.volume), delivered=1)],
    "sum to 0.9": over_phases([PLAN], PHASES, [0.3] * 3),
    "between 0 and 1": over_phases([PLAN], PHASES, [1.5, -0.5, 0]),
    "only 30 planned": [Term(PLAN, delivered=31)],
    "no number of planned": [Term(PLAN, planned=0)],
    "how many were planned": [Term(dose_of(1), delivered=3)],
    "dose of one fraction": [Term(dose_of(1, summation="BEAM_SESSION"))],
    "number of fractions is not known": [Term(PLAN), Term(dose_of(1))],
    "cannot be added": [Term(PLAN), Term(dose_of(1, quantity="EQD2"))],
    "the same scan": [Term(PLAN, DAYS[1]), Term(dose_of(59), PHASES[2], 30)],
    "different scans": [
        Term(dose_of(60 + n, image_reference=ImageReference("d", frame=str(n))), None, 30) for n in (1, 2)
    ],
    "same_patient=True": [Term(dose_of(60 + n, image_reference=ImageReference("d", str(n))), None, 30) for n in (1, 2)],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_give_a_wrong_sum_is_refused(cause):
    with pytest.raises(InputError, match=cause):
        sum_contributions(REFUSED[cause])


def test_a_sum_is_not_added_to_its_own_part():
    total = sum_contributions([Term(PLAN, delivered=10)]).dose
    assert total.fractions == 10 and np.allclose(total.volume.array, 20)
    with pytest.raises(InputError, match="same dose"):
        gy(Term(total), Term(PLAN))
