"""DICOM: CT series and their phases, structure sets and registrations. Importing this does not import pydicom."""

from pathlib import Path

from ...errors import InputError

CHOICE = "::"
"""Between a folder and the number, description, phase or UID of one series in it."""

_BARE_BEGINNINGS = (
    b"\x08\x00\x00\x00",
    b"\x08\x00\x05\x00",
    b"\x08\x00\x08\x00",
    b"\x08\x00\x12\x00",
    b"\x08\x00\x16\x00",
)


def is_dicom(path: Path) -> bool:
    """Some planning systems write no preamble, and begin with the first attribute."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise InputError(f"{path}: cannot be read. {error.strerror or error}") from error
    return start[128:] == b"DICM" or start.startswith(_BARE_BEGINNINGS)
