"""DICOM: CT series and their phases, structure sets and registrations. Importing this does not import pydicom."""

from pathlib import Path

from ...core import InputError

CHOICE = "::"
"""Between a folder and the number, description, phase or UID of one series in it."""

_BARE_BEGINNINGS = tuple(bytes([0x08, 0, element, 0]) for element in (0x00, 0x05, 0x08, 0x12, 0x16))


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM. Some planning systems write no preamble, and begin with the first attribute."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise InputError(f"{path}: cannot be read. {error.strerror or error}") from error
    return start[128:] == b"DICM" or start.startswith(_BARE_BEGINNINGS)
