import contextlib
import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from LungDIRLib import InputError
from LungDIRLib.io.doses import read_entries
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.io.tables import MAX_TEXT_BYTES, read_table

CLEAN = "label,x,y,z\nLäsion,-12.5,30.25,-1104.5\nMax,45.75,-8,-990.125\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN.encode(),
    "Excel's CSV UTF-8": GERMAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's CSV": GERMAN.encode("cp1252"),
    "Excel's Unicode Text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "accents as macOS stores them": CLEAN.replace("ä", "a\u0308").encode(),
    "titles": ("sep=;\nStudy 7, reader 2;;;\n;;;\n" + GERMAN).encode(),
    "empty rows and columns": (";" + GERMAN.replace("\n", ";\n;;;\n;")).encode(),
    "letter case and units": CLEAN.replace("label,x,y,z", "Label ,X (mm),Y [mm],Z_MM").encode(),
    "a row of units": CLEAN.replace("z\n", "z\n,mm,mm,mm\n").encode(),
    "a repeated header": CLEAN.replace("Max", "label,x,y,z\nMax").encode(),
    "a commented header": ("# " + CLEAN + "# the end\n").replace(",", " ").encode(),
    "row numbers": CLEAN.replace("label", "#,label").replace("Läs", "1,Läs").replace("Max", "2,Max").encode(),
    "thousands": GERMAN.replace("-1104,5", "\N{MINUS SIGN}1.104,5").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(form, tmp_path):
    (tmp_path / "a.csv").write_bytes(SAVED[form])
    landmarks = read_landmarks(tmp_path / "a.csv")
    assert landmarks.labels == ("Läsion", "Max")
    assert landmarks.points.tolist() == [[-12.5, 30.25, -1104.5], [45.75, -8, -990.125]]


@pytest.mark.parametrize("footer", ["Total,4,6,8", "Mean:,2,3,4\nMax,3,4,5\nSD,1.4,1.4,1.4", "MITTELWERT,2,3,4"])
def test_totals_are_no_landmarks(footer, tmp_path):
    (tmp_path / "a.csv").write_text(f"label,x,y,z\na,1,2,3\nb,3,4,5\n\n{footer}\n")
    assert read_landmarks(tmp_path / "a.csv").labels == ("a", "b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'x,y,z\n1.5,2.5,"1,104"\n', "line 2 has '1,104' in column z, which may or may not be thousands"),
        (b"x;y;z\n1,5;2;1.104\n", "may or may not be thousands"),
        (b'x,y,z\n12,30,"1,104"\n', "may or may not be thousands"),
        (b"x;y;z\n12;30;1.104\n", "may or may not be thousands"),
        (b"1 2 3\n# 4 5 6\n", "line 2 .* never a comment"),
        (b"x,y,z\ncm,cm,cm\n1,2,3\n", "line 2 has 'cm'"),
        (b"x (voxel),y (voxel),z (voxel)\n1,2,3\n", "needs columns named"),
        (b"x,y,z,x\n1,2,3,4\n", "more than one column named x"),
        (b'x,y,z,label\n1,2,3,"a\n4,5,6,b\n', "line 2 opens a quotation"),
        (b"x,y,z\n1,2,1e999\n", "where a number should be"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        pytest.param(b"1" * (MAX_TEXT_BYTES + 1), "larger than the limit", id="huge"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_landmarks(tmp_path / "a.csv")


texts = st.text('ab ü,;"\t\n/', max_size=8).map(lambda text: f"<{text}>")
numbers = st.floats(-1e6, 1e6)


@given(st.lists(st.tuples(texts, numbers), min_size=1), st.sampled_from(",;\t"), st.sampled_from(".,"))
def test_any_text_and_numbers_come_back_with_their_lines(tmp_path_factory, rows, delimiter, mark):
    saved, path = io.StringIO(), tmp_path_factory.mktemp("table") / "a.csv"
    cells = [(text, repr(value).replace(".", mark)) for text, value in rows]
    csv.writer(saved, delimiter=delimiter).writerows([["A title"], ["Name", "Dose (Gy)"], *cells])
    path.write_bytes(saved.getvalue().encode())
    table = read_table(path, ["name", "dose_gy"])
    assert [(row["name"], row.number("dose_gy")) for row in table.rows] == rows
    assert table.rows[-1].line == 2 + len(rows) + sum(text.count("\n") for text, _ in rows[:-1])


@settings(max_examples=200)
@given(st.sampled_from(list(SAVED.values())), st.integers(0, 80), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_table_gives_points_or_a_message(tmp_path_factory, content, start, lost, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(content[:start] + inserted + content[start + lost :])
    with contextlib.suppress(InputError):
        assert read_landmarks(path).points.shape[1] == 3


@pytest.mark.parametrize("name", ["# 13-30", "#13", "#", "# boost"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_row_that_holds_data_is_no_comment(name, delimiter, tmp_path):
    text = (
        f"name,dose,fractions,delivered\n# Checked by Kim, who signed\nfirst,a.dcm,30,12\n{name},b,30,18\n# the end\n"
    )
    (tmp_path / "doses.csv").write_text(text.replace(",", delimiter))
    assert [entry.delivered for entry in read_entries(tmp_path / "doses.csv")] == [12, 18]
    (tmp_path / "a.csv").write_text(f"label,x,y,z\n# May 3, 2024\n{name},1,2,3\n".replace(",", delimiter))
    assert read_landmarks(tmp_path / "a.csv").labels == (name,)
    (tmp_path / "a.fcsv").write_text(f"# CoordinateSystem = LPS\n# columns = id,x,y,z\n{name},1,2,3\n")
    assert read_landmarks(tmp_path / "a.fcsv").points.tolist() == [[1, 2, 3]]


def test_a_dose_is_not_passed_over_for_its_name(tmp_path):
    for name in ("#2", "sum"):
        (tmp_path / name).mkdir()
    (tmp_path / "doses.csv").write_text("dose,fractions\n#2\nsum,5\nTotal,35\n")
    assert [entry.dose.name for entry in read_entries(tmp_path / "doses.csv")] == ["#2", "sum"]
    (tmp_path / "doses.csv").write_text("dose\nnew.dcm\n# old.dcm\n")
    with pytest.raises(InputError, match=r"line 3 .* never a comment"):
        read_entries(tmp_path / "doses.csv")


def test_a_course_is_one_however_its_accents_are_stored(tmp_path):
    (tmp_path / "doses.csv").write_text("dose,course,Remarks\na.dcm,früh\nb.dcm,fru\u0308h,from a Mac\n", "utf-8")
    assert {entry.course for entry in read_entries(tmp_path / "doses.csv")} == {"früh"}
