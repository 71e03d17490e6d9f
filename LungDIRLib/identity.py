"""Whose data this is, and which scan it was drawn on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .errors import ConsentError, InputError
from .geometry import Scan


@dataclass(frozen=True)
class Citation:
    """What contours or a dose say of the scan that they lie on. Files other than DICOM say nothing."""

    name: str
    patient_id: str = ""
    frame: str = ""
    series: frozenset[str] = frozenset()
    instances: frozenset[str] = frozenset()

    @classmethod
    def of_scan(cls, scan: Scan) -> "Citation":
        """An image cites itself."""
        patient_id, frame = (scan.dicom.get(keyword, "") for keyword in ("PatientID", "FrameOfReferenceUID"))
        return cls(scan.name, patient_id, frame, instances=frozenset(scan.dicom.get("SOPInstanceUIDs", ())))

    def cites(self, scan: Scan) -> bool:
        """Slices count before series, since one series may hold every phase."""
        if self.instances:
            return not self.instances.isdisjoint(scan.dicom.get("SOPInstanceUIDs", ()))
        return scan.dicom.get("SeriesInstanceUID") in self.series

    def fits_frame_of(self, scan: Scan) -> bool:
        return not self.frame or scan.dicom.get("FrameOfReferenceUID", "") in ("", self.frame)


def require_one_patient(patient_ids: Iterable[tuple[str, str]], confirmed: bool) -> str:
    """Takes (name, ID) pairs, and gives the sentence to record. An empty ID neither agrees nor disagrees."""
    stated = [(name, patient_id.strip()) for name, patient_id in patient_ids]
    names = {patient_id: name for name, patient_id in reversed(stated) if patient_id}
    if len(names) <= 1:
        return "the IDs agree" if all(patient_id for _, patient_id in stated) else "not checked: an ID is missing"
    if not confirmed:
        listing = ", and ".join(f"{name} has patient ID {patient_id!r}" for patient_id, name in reversed(names.items()))
        raise ConsentError(f"{listing}. If this is one patient, confirm it (--same-patient).", "same_patient")
    return "the IDs differ, and the user confirmed that this is one patient"


def drawn_on(citation: Citation, scans: Sequence[Scan], chosen: int | None, how_to_choose: str) -> int:
    """Which of `scans` the data lies on. Its references and the user may say; a shared grid or frame never does."""
    cited = [index for index, scan in enumerate(scans) if citation.cites(scan)]
    if chosen is not None and cited and chosen not in cited:
        raise InputError(f"{citation.name}: it refers to {scans[cited[0]].name}, and not to {scans[chosen].name}.")
    candidates = [scans[chosen]] if chosen is not None else [scans[index] for index in cited] or scans
    if not any(map(citation.fits_frame_of, candidates)):
        raise InputError(
            f"{citation.name}: it lies in another frame of reference than {' or '.join(s.name for s in candidates)}. "
            "Register the scan that it was made on."
        )
    if chosen is None and len(cited) != 1:
        cause = "it does not say which image it is on"
        if citation.series or citation.instances:
            cause = f"it refers to {'more than one' if cited else 'none'} of the images"
        raise InputError(f"{citation.name}: {cause}. {how_to_choose}")
    return cited[0] if chosen is None else chosen
