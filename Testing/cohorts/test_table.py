import csv
from pathlib import Path, PureWindowsPath

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from LungDIRLib import InputError
from LungDIRLib.tools.cohorts.table import Pair, read_pairs

CLEAN = "name,fixed,moving,fixed_mask,hu_offset,initial\nMüller 1,ct/a.nii,ct/4d::50%,m.nii,1024,none\nMax,a,b,,,\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        ("Cohort A;;\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n;;;\r\n")).encode("utf-8-sig"),
        CLEAN.replace("name,fixed,moving,fixed_mask,hu_offset", "Name,FIXED,Moving ,Fixed mask,HU-Offset").encode(),
        CLEAN.replace(",", ";").replace("1024", "1024,00").replace("/", "\\").replace("none", "None").encode("cp1252"),
        (CLEAN + "Total,2,2\n").replace(",", "\t").replace("m.nii", '"""m.nii"""').encode("utf-16"),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_pairs(content, tmp_path):
    (tmp_path / "pairs.csv").write_bytes(content)
    first, second = read_pairs(tmp_path / "pairs.csv", {"hu_offset": 0})
    files = {"fixed": tmp_path / "ct/a.nii", "moving": tmp_path / "ct/4d::50%", "fixed_mask": tmp_path / "m.nii"}
    assert first == Pair("Müller 1", files | {"hu_offset": 1024, "initial": "none"}, {})
    assert second == Pair("Max", {"fixed": tmp_path / "a", "moving": tmp_path / "b", "hu_offset": 0}, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,fixed\na,b\n", "needs columns named name, fixed, moving"),
        ("name,fixed,moving\n", "holds no pairs"),
        ("name,fixed,moving\np1,a,b\nP1,c,d\n", "line 3 has the name of line 2"),
        ("name,fixed,moving,fixed landmark\np1,a,b,c\n", "If you mean fixed_landmarks"),
        ("name,fixed,moving,moving_mask_path\np1,a,b,c\n", "If you mean moving_mask"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(text, message, tmp_path):
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path / "pairs.csv", {})


def test_the_users_own_columns_are_kept(tmp_path):
    (tmp_path / "pairs.csv").write_text("name,fixed,moving,Weight,Stage\np1,a,b,81,IIIa\n")
    assert read_pairs(tmp_path / "pairs.csv", {})[0].notes == {"weight": "81", "stage": "IIIa"}


@settings(max_examples=100)
@given(st.text("a./\\:~ ü肺\n\0*", min_size=1, max_size=6) | st.text(min_size=1))
@example("..")
@example("NUL")
@example("Summary.csv")
@example(".locks")
@example("肺" * 200)
def test_any_name_is_one_folder_of_its_own(tmp_path_factory, name):
    folder, output = Pair(name, {}, {}).folder_name, tmp_path_factory.getbasetemp()
    assert (
        Path(folder).parts == PureWindowsPath(folder).parts == (folder,) and not PureWindowsPath(folder).is_reserved()
    )
    assert (output / folder).resolve().parent == output.resolve() and not folder.startswith(".")
    assert folder.lower() != "summary.csv" and folder != Pair(f"{name}/", {}, {}).folder_name


@given(st.lists(st.text('a1.,;\\/:~% "', max_size=5), min_size=5, max_size=5))
def test_any_row_gives_a_pair_or_its_fault(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["name", "fixed", "moving", "hu_offset", "initial", "method"], ["p", *cells]])
    [pair] = read_pairs(path, {})
    assert "line 2" in pair.fault or (pair.options["fixed"].is_absolute() and pair.options["moving"].is_absolute())


@pytest.mark.parametrize("offset", ["1,024", "1.024", "1 024", "1,024.0", "1.024,00", "1024.000"])
def test_an_offset_with_a_thousands_separator_and_a_numbered_name_are_kept(offset, tmp_path):
    (tmp_path / "pairs.csv").write_text(f'name,fixed,moving,hu_offset,mass\n# 7,a,b,"{offset}",81.5\n')
    (pair,) = read_pairs(tmp_path / "pairs.csv", {})
    assert (pair.name, pair.options["hu_offset"]) == ("# 7", 1024)
