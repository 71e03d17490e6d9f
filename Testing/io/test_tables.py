import codecs

import numpy as np

from LungDIRLib.core import Landmarks
from LungDIRLib.io.landmarks import read_landmarks, write_landmarks
from LungDIRLib.io.tables import write_table


def test_a_plain_table_has_no_byte_order_mark_and_no_formula(tmp_path):
    write_table(tmp_path / "plain.csv", [{"=heading": "-name", "mm": -1.23456, "none": None}])
    assert (tmp_path / "plain.csv").read_bytes() == b"'=heading,mm,none\r\n'-name,-1.2346,\r\n"


def test_a_table_with_other_letters_is_marked_for_excel_and_read_back(tmp_path):
    write_landmarks(tmp_path / "points.csv", Landmarks(np.array([[1.0, -2, 3]]), ("Hilus ü",)))
    assert (tmp_path / "points.csv").read_bytes().startswith(codecs.BOM_UTF8 + b"label,")
    read = read_landmarks(tmp_path / "points.csv")
    assert read.labels == ("Hilus ü",) and read.points.tolist() == [[1, -2, 3]]
