"""Recovery, allowances and ranges, against values that follow from the linear-quadratic formulas."""

import re
from dataclasses import replace

import numpy as np
import pytest
from doses import DOSE_GRID, SCAN_GRID, dose_of, rigid_registration, scan, value_at
from helpers import distances, voxel_points
from pytest import approx

from LungDIRLib import DoseEntry, InputError
from LungDIRLib.core import Grid, ImageReference, Label, Structure, Transform, Volume, rigid_matrix
from LungDIRLib.radiotherapy import Contours
from LungDIRLib.radiotherapy.dose.constraints import Constraint
from LungDIRLib.workflows.dose import accumulate

NEW, OLD = scan("new"), scan("old")
STILL = rigid_registration(NEW, OLD)
CENTRE = (1.25, 1.25, 1.25)


def box(name, low, high):
    grid = Grid.filling(np.broadcast_to(low, 3), np.broadcast_to(high, 3), 2.5)
    return Structure.from_mask(Label(name), np.ones(grid.shape, bool), grid)


CUBE = box("Cord", -5, 5)


def old(gy, result=STILL, grid=DOSE_GRID, **fields):
    fields = {"fractions": 30, "course": "first", "expected_error": 0, "side": "moving"} | fields
    return DoseEntry(dose_of(gy, grid, "old.dcm"), result, **fields)


def new(gy, grid=DOSE_GRID, **fields):
    return DoseEntry(dose_of(gy, grid, "new.dcm"), **{"fractions": 5, "course": "second"} | fields)


def summed(entries, *limits, structures=(CUBE,), **options):
    constraints = [Constraint.parse(structures[0].name, *limit) for limit in limits]
    contours = Contours(tuple(structures), ImageReference("contours"))
    return accumulate(entries, contours=contours, constraints=constraints, **options)


def checked(entries, *limit, **options):
    return summed(entries, limit, **options).constraints[0]


def eqd2(gy, fractions, alpha_beta=3):
    return gy * (gy / fractions + alpha_beta) / (2 + alpha_beta)


def test_a_course_counts_as_one_minus_its_recovery_of_its_eqd2_or_bed():
    # 45 Gy in 30 is 40.5 Gy EQD2 and 67.5 Gy BED; 20 Gy in 5 is 28 Gy and 46.67 Gy.
    assert value_at(accumulate([old(45), new(20)]).dose, CENTRE) == approx(68.5)
    total = accumulate([old(45, recovery=0.25), new(20)])
    assert value_at(total.dose, CENTRE) == approx(0.75 * 40.5 + 28)
    assert total.dose.unit_label == "Gy (EQD2, with recovery)"
    assert total.dose.notes[0] == "with recovery: first counts as 75 % of its EQD2"
    assert [row["recovery"] for row in total.table] == [0.25, 0]
    bed = accumulate([old(45, recovery=0.25), new(20)], quantity="BED").dose
    assert value_at(bed, CENTRE) == approx(0.75 * 67.5 + 140 / 3)
    assert value_at(accumulate([old(45, recovery=1), new(20)]).dose, CENTRE) == approx(28)


def test_recovery_converts_alike_courses_holds_for_a_whole_course_and_is_nothing_at_zero():
    alike = new(48, fractions=30)
    assert accumulate([old(45, recovery=0), alike]).dose.unit_label == "Gy"
    assert value_at(accumulate([old(45, recovery=0.5), alike]).dose, CENTRE) == approx(20.25 + eqd2(48, 30))
    days = [old(45, delivered=10, recovery=0.5), old(48, delivered=20)]
    assert value_at(accumulate(days).dose, CENTRE) == approx(0.5 * (40.5 / 3 + eqd2(48, 30) * 2 / 3))
    converted = [old(40, dose_type="EQD2", recovery=0.25), new(10, dose_type="EQD2")]
    assert value_at(accumulate(converted).dose, CENTRE) == approx(40)


def test_a_sum_with_recovery_keeps_its_label_and_is_not_reduced_again():
    reduced = accumulate([old(45, recovery=0.25)]).dose
    again = accumulate([DoseEntry(reduced), new(10, dose_type="EQD2")]).dose
    assert again.unit_label == "Gy (EQD2, with recovery)" and again.notes[0].endswith("75 % of its EQD2")
    with pytest.raises(InputError, match="reduced twice"):
        accumulate([DoseEntry(reduced, recovery=0.1)])


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        ([old(45, recovery=25)], {}, "For 25 %, write 0.25"),
        ([old(45, recovery=-0.1)], {}, "from 0 to 1"),
        ([old(45, recovery=np.nan)], {}, "from 0 to 1"),
        ([old(45, recovery=0.2)], {"quantity": "physical"}, "no part in a plain sum"),
        ([old(45, recovery=0.2, fractions=None)], {}, "number of fractions is not known"),
        ([old(45, delivered=9, recovery=0.2), old(46, delivered=9, recovery=0.3)], {}, "are one course"),
        ([old(45), new(20, recovery=0.2)], {"new_course": "second"}, "it is the new course"),
        ([old(45, date="2024-01"), new(20, recovery=0.2, date="2026")], {}, "the earlier course first has none"),
        ([old(45), new(20)], {"new_course": "third"}, "Courses: first, second"),
        ([old(45), new(20)], {"new_course": "second", "new_fractions": 3}, "Either"),
        ([old(45)], {"new_fractions": 0}, "no number of fractions"),
        ([old(45, expected_error=-1)], {}, "expected error must be"),
    ],
)
def test_what_makes_no_sense_is_refused(entries, options, message):
    with pytest.raises(InputError, match=message):
        checked(entries, "Dmax", 50, **options)


def test_value_and_allowance_follow_the_formulas():
    # With alpha/beta 2, 45 Gy in 30 is 39.375 Gy EQD2, and 20 Gy in 5 is 30 Gy.
    row = checked([old(45, recovery=0.2), new(20)], "D0.03cc", "71.5 Gy EQD2", "", 2)
    assert (row["value"], row["margin"], row["earlier_value"]) == approx((61.5, 10, 31.5), abs=0.002)
    assert row["value_without_recovery"] == approx(69.375, abs=0.002)
    assert (row["met"], row["outcome"], row["new_course"], row["new_fractions"]) == (True, "met", "second", 5)
    # 40 Gy EQD2 is left: 5 d (d + 2) / 4 = 40 gives d = sqrt(33) - 1.
    assert (row["allowance_eqd2_gy"], row["allowance_physical_gy"]) == approx((40, 5 * (33**0.5 - 1)), abs=0.002)

    row = checked([old(45), new(20)], "Dmean", 40)
    assert (row["met"], row["outcome"], row["allowance_eqd2_gy"], row["allowance_physical_gy"]) == (
        False,
        "not met",
        0,
        0,
    )
    row = checked([old(45), new(20)], "Dmax", "187.5 Gy BED", quantity="BED")
    assert (row["allowance_eqd2_gy"], row["allowance_physical_gy"]) == approx((72, 35.584), abs=0.01)
    row = checked([old(45), new(20)], "Dmax", 70, quantity="physical")
    assert (row["value"], row["allowance_eqd2_gy"], row["allowance_physical_gy"]) == (65, None, approx(25))


def test_limits_are_read_in_eqd2_even_if_the_courses_are_alike_and_must_fit_the_sum():
    alike = [old(45), new(48, fractions=30)]
    assert checked(alike, "Dmax", 90)["value"] == approx(40.5 + eqd2(48, 30), abs=0.002)
    with pytest.raises(InputError, match="the limit is BED dose, and the sum is EQD2"):
        checked(alike, "Dmax", "90 Gy BED")
    with pytest.raises(InputError, match="for alpha/beta 2 Gy, and the structure's dose has 3 Gy"):
        checked(alike, "Dmax", 90, "", 2, alpha_beta={"cord": 3})


@pytest.mark.parametrize(
    ("entries", "options", "course", "fractions", "left"),
    [
        ([old(45), new(20)], {"new_fractions": 3}, "a further course", 3, 11.5),
        ([old(45), new(20)], {"new_course": "first"}, "first", 30, 52),
        ([new(45, fractions=30, course="first"), new(20)], {}, "a further course", None, 11.5),
        ([old(45, date="2026-02-01"), new(20, date="2024")], {}, "a further course", None, 11.5),
        ([old(45, date="2024-02-01"), new(20, date="2024")], {}, "second", 5, 39.5),
        ([new(20)], {}, "second", 5, 80),
    ],
)
def test_the_new_course_is_never_guessed(entries, options, course, fractions, left):
    row = checked(entries, "Dmax", 80, **options)
    assert (row["new_course"], row["new_fractions"]) == (course, fractions)
    assert row["allowance_eqd2_gy"] == approx(left, abs=0.002)
    physical = row["allowance_physical_gy"]
    assert (physical and eqd2(physical, fractions)) == (approx(left, abs=0.002) if fractions else None)


@pytest.mark.parametrize("limit", [("Dmax", 70), ("Dmean", 60), ("D0.1cc", 65), ("D20%", 65), ("V60Gy", "30 %")])
def test_the_allowance_given_everywhere_just_meets_the_limit(limit):
    earlier = old(lambda points: 45 + 2 * points[..., 0].clip(-10, 10), recovery=0.1)
    allowed = checked([earlier], *limit, new_fractions=5)["allowance_physical_gy"]
    assert [checked([earlier, new(allowed + more)], *limit)["met"] for more in (-0.01, 0.05)] == [True, False]


def test_the_allowance_is_safe_where_adding_the_metrics_is_not():
    """Each course is hot in less than 30 % of the structure, and together they are in more."""
    earlier = old(lambda points: np.where(points[..., 0] > 2.5, 60.0, 0))
    later = new(lambda points: np.where(points[..., 0] < -2.5, 60.0, 0), fractions=30)
    alone = [checked([each], "D40%", 25)["value"] for each in (earlier, later)]
    row = checked([earlier, later], "D40%", 25)
    assert sum(alone) < 25 < row["value"] and row["allowance_eqd2_gy"] == approx(25 - alone[0])


SLOPE = np.array([0.6, -0.3, 0.2])
"""0.7 Gy a millimetre, along none of the fixed directions."""


def sloping(points):
    return 48 + points @ SLOPE


@pytest.mark.parametrize("error", [1.5, 6])
def test_the_range_is_the_dose_moved_by_the_error(error):
    entries = [old(sloping, expected_error=error, recovery=0.5), new(20)]
    row = checked(entries, "D50%", 60)
    low, middle, high = (0.5 * eqd2(48 + 0.7 * mm, 30) + 28 for mm in (-error, 0, error))
    assert (row["range_low"], row["value"], row["range_high"]) == approx((low, middle, high), abs=0.02)
    assert row["allowance_with_error_eqd2_gy"] == approx(60 - (high - 28), abs=0.02)
    assert eqd2(row["allowance_with_error_physical_gy"], 5) == approx(row["allowance_with_error_eqd2_gy"])
    rows = summed(
        entries, *(("D50%", each) for each in (high + 0.1, middle + 0.1, middle - 0.1, low - 0.1))
    ).constraints
    assert [(row["met"], row["outcome"]) for row in rows] == [
        (True, "met"),
        (True, "met, but the range exceeds the limit"),
        (False, "not met, but the range reaches the limit"),
        (False, "not met"),
    ]


def test_with_no_error_the_range_is_the_value():
    limits = ("Dmax", 90), ("Dmean", 70), ("D2%", 80), ("V72Gy", "0.5 cc")
    for error in (0, Volume(np.zeros(SCAN_GRID.shape), SCAN_GRID)):
        for row in summed([old(sloping, expected_error=error), new(20)], *limits).constraints:
            assert row["range_low"] == row["value"] == row["range_high"] == row["rigid_value"] > 0
            assert row["allowance_with_error_physical_gy"] == row["allowance_physical_gy"]


def test_the_range_finds_a_hot_spot_that_lies_within_the_error():
    def spot(points):
        return 60.0 * (distances(points, (11.25, 1.25, 1.25)) < 4)

    near, far = (checked([old(spot, expected_error=mm)], "Dmax", 50)["range_high"] for mm in (1, 15))
    assert near < 30 and far == approx(60, abs=0.1)


@pytest.mark.parametrize("side", ["moving", "fixed"])
def test_the_error_map_is_read_on_the_fixed_image_whichever_way_the_dose_goes(side):
    up = rigid_matrix((0, 0, 0), (0, 0, 20))  # from the new scan to the old
    result = rigid_registration(NEW, OLD, up) if side == "moving" else rigid_registration(OLD, NEW, np.linalg.inv(up))
    error = Volume(np.where(voxel_points(SCAN_GRID)[..., 2] > 10, 4.0, 1.0), SCAN_GRID)
    row = checked([old(sloping, result, side=side, expected_error=error)], "D50%", 60, quantity="physical")
    assert (row["value"], row["range_high"]) == approx((52, 52 + 0.7 * (1 if side == "moving" else 4)), abs=0.05)


def test_the_rigid_value_leaves_out_the_deformation():
    shift, grid = rigid_matrix((0, 0, 0), (0, 0, 10)), SCAN_GRID.resized(10)
    field = np.zeros((3, *grid.shape), np.float32)
    field[0] = 5
    forward, backward = Transform(shift, field, grid), Transform(np.linalg.inv(shift), -field, grid)
    row = checked([old(sloping, replace(STILL, forward=forward, backward=backward))], "D50%", 60)
    assert (row["rigid_value"], row["value"]) == approx((eqd2(50, 30), eqd2(53, 30)), abs=0.05)


def test_a_flag_says_which_course_misses_a_structure_and_nothing_is_met_there():
    upper = Grid.filling(np.array([-40, -40, 0.0]), np.full(3, 40.0), 2.5)
    entries, below = [old(45, grid=upper, course=""), new(20)], box("Heart", -20, -10)
    flags = [row["flags"] for row in summed(entries, structures=(CUBE, below)).dvh.table]
    assert flags[0].endswith("lower bounds; the dose grid of old.dcm misses 50 %")
    assert flags[1].endswith("lower bounds; the dose grid of old.dcm misses 100 %")
    half, none = (checked(entries, "Dmax", 80, structures=(each,)) for each in (CUBE, below))
    assert half["met"] is none["met"] is None and half["outcome"] == "unknown, since dose is missing"
    assert half["allowance_eqd2_gy"] == approx(39.5) and "only where the earlier dose is known" in half["flags"]
    assert none["allowance_eqd2_gy"] is None
    assert checked(entries, "Dmax", 60)["met"] is False


def test_the_page_holds_the_figures_and_keeps_names_as_text():
    ct = Volume(np.zeros(SCAN_GRID.shape, np.int16), SCAN_GRID, "<ct>", {"PatientID": "<i>7"})
    entries = [old(sloping, recovery=0.5, expected_error=5, course="<script>", date="<2024>"), new(20)]
    html = summed(entries, ("D50%", 51), structures=(box("<u>Cord", -5, 5),), report=True, ct=ct).report
    text = " ".join(re.sub("<[^>]*>", " ", html).split())
    assert not re.search("<(script|u|ct|2024)>|<i>7", html) and "&lt;2024&gt;" in text and "&lt;i&gt;7" in text
    assert "≤ 51 Gy 50.1 Gy met, but the range exceeds the limit 50.1 48.0 to 52.3 72.2" in text
    assert "Met only with that recovery: &lt;u&gt;Cord D50%." in text
    assert "22.1 Gy 28.9 26.6 20.4 19.3" in text  # allowances are rounded down
    assert "counts as 50 % of its EQD2" in text and html.count("<img") == 12 and html.count("<polyline") == 3


@pytest.mark.parametrize(
    ("entries", "limits", "options", "words"),
    [
        ([new(20, fractions=None)], None, {}, "nothing was checked"),
        ([new(20), new(0, course="c"), new(9, course="d", delivered=0)], [], {}, "0 of 5"),
        ([new(40, dose_type="EQD2", recovery=1, course="a"), new(9, dose_type="EQD2")], [("V5Gy", "1%")], {}, "100.0"),
        ([new(20, grid=DOSE_GRID.moved(rigid_matrix(0, 100)))], [("Dmean", 5)], {}, "no value"),
        ([new(20)], [("D5cc", 5)], {"quantity": "physical"}, "smaller than the metric"),
    ],
)
def test_the_page_is_made_of_any_sum(entries, limits, options, words):
    options |= {"report": True}
    assert words in (accumulate(entries, **options) if limits is None else summed(entries, *limits, **options)).report
