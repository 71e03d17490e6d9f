"""DICOM: CT series and their phases, structure sets and registrations. Importing this does not import pydicom."""

import struct
from pathlib import Path

from ...core import InputError

CHOICE = "::"
"""Between a folder and the number, description, phase or UID of one series in it."""

_LONG_VRS = (b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV")
_UNDEFINED_LENGTH = 0xFFFFFFFF


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM. Some planning systems write no preamble, and begin with the first attribute."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError as error:
        raise InputError(f"{path}: cannot be read. {error.strerror or error}") from error
    return start[128:132] == b"DICM" or any(_begins_with_attributes(start, order) for order in "<>")


def _begins_with_attributes(start: bytes, order: str) -> bool:
    """Whether rising tags lead, each by its length, to the SOP Class or Instance UID or to the modality."""
    position, last = 0, (-1, -1)
    while position + 12 <= len(start):
        group, element, length = struct.unpack_from(f"{order}HHI", start, position)
        if not last < (group, element) <= (0x0008, 0x0060):
            return False
        if (last := (group, element)) in ((0x0002, 0x0002), (0x0008, 0x0016), (0x0008, 0x0018), (0x0008, 0x0060)):
            return True
        if (vr := start[position + 4 : position + 6]) in _LONG_VRS:
            position += 4
            (length,) = struct.unpack_from(f"{order}I", start, position + 4)
        elif vr.isalpha() and vr.isupper():
            (length,) = struct.unpack_from(f"{order}H", start, position + 6)
        if length == _UNDEFINED_LENGTH:
            return last == (0x0008, 0x0006)  # the one sequence that may come so early
        position += 8 + length
    return False
