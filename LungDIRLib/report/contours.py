"""Reading the contours that a report measures."""

from pathlib import Path

from ..errors import InputError
from ..geometry import Scan, Structure, Volume
from ..identity import drawn_on, require_one_patient
from ..io.contours import open_contours


def read_structures(path: Path, scans: tuple[Volume, Volume], side: int, same_patient: bool) -> tuple[Structure, ...]:
    """The structures of a label map, .seg.nrrd or RTSTRUCT, which must be drawn on `scans[side]`."""
    opened, known = open_contours(path), [Scan.of(scan) for scan in scans]
    scan, citation = known[drawn_on(opened.citation, known, side, "")], opened.citation
    require_one_patient(
        [(citation.name, citation.patient_id), (scan.name, scan.dicom.get("PatientID", ""))], same_patient
    )
    structures = tuple(opened.on(scan).structures)
    if not any(scan.grid.contains(structure.samples(1000)[0]).any() for structure in structures):
        raise InputError(f"{path}: it holds no structure that lies within {scan.name}.")
    return structures
