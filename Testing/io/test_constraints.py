"""Tables of constraints, as people write them and spreadsheets save them."""

import pytest

from LungDIRLib import InputError
from LungDIRLib.io.constraints import read_constraints
from LungDIRLib.io.doses import read_entries
from LungDIRLib.radiotherapy.dose.constraints import Constraint


@pytest.mark.parametrize(
    ("metric", "limit", "meaning"),
    [
        ("Dmax", "45", "Dmax at most 45 Gy"),
        ("Max dose", "< 4500 cGy", "Dmax at most 45 Gy"),
        ("D_max (Gy)", "≤45,5", "Dmax at most 45.5 Gy"),
        ("maximum", "4,500 cGy", "Dmax at most 45 Gy"),
        ("max", "4 500 cGy", "Dmax at most 45 Gy"),
        ("Dmax", "45.000", "Dmax at most 45 Gy"),
        ("Mean", "<= 20 Gy (EQD₂)", "Dmean at most 20 Gy"),
        ("D0.03cc", "50Gy(RBE)", "D0.03cc at most 50 Gy"),
        ("D 0,035 cm³", 50, "D0.035cc at most 50 Gy"),
        ("d2 %", "5.0E+01", "D2% at most 50 Gy"),
        ("D1500mL", "12.5 gy", "D1500cc at most 12.5 Gy"),
        ("V20", "30%", "V20Gy at most 30 %"),
        ("V20Gy [%]", "30", "V20Gy at most 30 %"),
        ("V20Gy:cc", "30", "V20Gy at most 30 cc"),
        ("V20 [cc]", "30", "V20Gy at most 30 cc"),
        ("V1250cGy", "1,500.0 cc", "V12.5Gy at most 1500 cc"),
        ("V100Gy", "0.500 ml", "V100Gy at most 0.5 cc"),
    ],
)
def test_metrics_and_units_are_read_as_they_are_written(metric, limit, meaning):
    assert str(Constraint.parse("Cord", metric, limit)) == f"Cord {meaning}"


@pytest.mark.parametrize(
    ("metric", "limit", "message"),
    [
        ("D2", "50 Gy", "Write D2% or D2cc"),
        ("V20Gy", "30", "Write 30 % or 30 cc"),
        ("V95%", "30 %", "relative to a prescription"),
        ("V107", "2 cc", "relative to a prescription"),
        ("Dmax", "4500", "Write 4500 Gy or 4500 cGy"),
        ("Dmax", "4,500", "Gy or in cGy"),
        ("Dmax", "107 %", "must be in Gy or cGy"),
        ("V20Gy", "30 Gy", "must be in % or cc"),
        ("V20Gy:cc", "30 %", "is in % and cc"),
        ("V20Gy", "1.500 cc", "thousands"),
        ("V20Gy", "130 %", "more than 100 %"),
        ("D95%", "≥ 50 Gy", "Only upper limits"),
        ("Dmax", "45-50 Gy", "one number"),
        ("Dmax", "45 (50)", "one number"),
        ("Dmax", "4 5", "one number"),
        ("Dmax", "100 Gy3", "one number"),
        ("Dmax", "-5", "one number"),
        ("Dmax", "1e999 Gy", "too large"),
        ("Dmax", "", "one number"),
        ("gEUD", "5", "no metric"),
    ],
)
def test_what_could_mean_two_things_is_refused(metric, limit, message):
    with pytest.raises(InputError, match=message):
        Constraint.parse("Cord", metric, limit)


def test_a_table_may_have_a_title_units_alpha_beta_and_notes(tmp_path):
    path = tmp_path / "limits.csv"
    text = (
        "Limits;;\r\n\r\nOrgan;Metric;Limit (cGy);Unit;Alpha/beta;Source\r\nRückenmark;D0,03cc;4550;;2,5;ours\r\n;;\r\n"
    )
    path.write_bytes((text + "1;mean;2000\r\nLungs;V20Gy;30,5;%\r\n").encode("cp1252"))
    assert [(str(each), each.alpha_beta) for each in read_constraints(path)] == [
        ("Rückenmark D0.03cc at most 45.5 Gy", 2.5),
        ("1 Dmean at most 20 Gy", None),
        ("Lungs V20Gy at most 30.5 %", None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("structure,metric,limit\nCord,Dmax,45\n,Dmean,20", "line 3 .* structure is missing"),
        ("structure,metric,limit\nCord,Dmax,45,5", "line 2 has more values"),
        ("structure,metric,limit,recovery\nCord,Dmax,45,0.5", "no column 'recovery'"),
        ("structure,metric,limit,limit (Gy)\nCord,Dmax,45,50", "mean the same"),
        ("structure,metric,limit\n", "lists no constraint"),
        ("structure,limit\nCord,45", "structure, metric and limit"),
    ],
)
def test_a_table_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "limits.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_constraints(path)


def test_a_table_of_doses_gives_recovery_as_a_fraction_or_a_percentage(tmp_path):
    (path := tmp_path / "doses.csv").write_text("dose;recovery;date\na.dcm;0,25;1.2.2024\nb.dcm;12,5 %;\nc.dcm;;")
    assert [(each.recovery, each.date) for each in read_entries(path)] == [(0.25, "1.2.2024"), (0.125, ""), (None, "")]
