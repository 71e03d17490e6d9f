"""Whose data this is, and which image it lies on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from .errors import Confidential, InputError, Option
from .privacy import is_hashed, same_id
from .provenance import Overrides, PatientCheck
from .volume import ImageInfo, Volume


@dataclass(frozen=True)
class ImageReference:
    """What contours or a dose say of the image that they lie on. Files other than DICOM say nothing."""

    name: str
    patient_id: str = ""
    frame: str = ""
    series: frozenset[str] = frozenset()
    instances: frozenset[str] = frozenset()

    @classmethod
    def of_scan(cls, scan: ImageInfo) -> "ImageReference":
        """The reference of a scan to itself."""
        frame, instances = scan.dicom.get("FrameOfReferenceUID", ""), scan.dicom.get("SOPInstanceUIDs", ())
        return cls(scan.name, scan.patient_id, frame, instances=frozenset(instances))

    def refers_to(self, scan: ImageInfo) -> bool:
        """Whether it names this scan. Slices count before series, since one series may hold every phase."""
        if self.instances:
            return not self.instances.isdisjoint(scan.dicom.get("SOPInstanceUIDs", ()))
        return scan.dicom.get("SeriesInstanceUID") in self.series

    def refers_elsewhere(self, scan: ImageInfo) -> bool:
        """Whether it names a scan, and not this one."""
        return bool(self.series or self.instances) and not self.refers_to(scan)

    def fits_frame_of(self, scan: ImageInfo) -> bool:
        """Whether the frames of reference agree, as far as both are known."""
        return not self.frame or scan.dicom.get("FrameOfReferenceUID", "") in ("", self.frame)

    def conflicts_with(self, other: "ImageReference") -> bool:
        """Whether the two say that they lie on different scans."""
        marks = [({each.frame} - {""}, each.series, each.instances) for each in (self, other)]
        return any(mine and theirs and mine.isdisjoint(theirs) for mine, theirs in zip(*marks, strict=True))


def require_one_patient(data: Iterable[ImageReference | ImageInfo | Volume], overrides: Overrides) -> PatientCheck:
    """Refuse differing patient IDs, unless the user has confirmed them. An empty ID neither agrees nor disagrees."""
    stated = [(each.name, each.patient_id.strip()) for each in data]
    names = {patient_id: name for name, patient_id in reversed(stated) if patient_id}
    outcomes = [same_id(*pair) for pair in combinations(names, 2)]
    if False not in outcomes:
        compared = all(outcomes) or not all(map(is_hashed, names))
        return PatientCheck.AGREE if compared and all(patient_id for _, patient_id in stated) else PatientCheck.MISSING
    if not overrides.same_patient:
        listing: list[str] = []
        for patient_id, name in reversed(names.items()):
            if not is_hashed(patient_id):
                listing += [", and ", f"{name} has patient ID ", Confidential(repr(patient_id))]
            elif not any(same_id(patient_id, other) for other in names if other != patient_id):
                listing += [", and ", f"{name} has a patient ID of its own"]
        raise InputError(*listing[1:], ". If this is one patient, confirm it", Option("same_patient", True), ".")
    return PatientCheck.CONFIRMED


def resolve_image(
    reference: ImageReference, scans: Sequence[ImageInfo], chosen: int | None = 0, advice: Sequence[str | Option] = ()
) -> int:
    """Find which of `scans` data lies on. Its references and the user may say; a shared grid or frame never does."""
    named = [index for index, scan in enumerate(scans) if reference.refers_to(scan)]
    if chosen is not None and named and chosen not in named:
        raise InputError(f"{reference.name}: it refers to {scans[named[0]].name}, and not to {scans[chosen].name}.")
    candidates = [scans[chosen]] if chosen is not None else [scans[index] for index in named] or scans
    if not any(map(reference.fits_frame_of, candidates)):
        raise InputError(
            f"{reference.name}: it lies in another frame of reference than {' or '.join(s.name for s in candidates)}. "
            "Register the scan that it was made on."
        )
    if chosen is None and len(named) != 1:
        cause = "it does not say which image it is on"
        if reference.series or reference.instances:
            cause = f"it refers to {'more than one' if named else 'none'} of the images"
        raise InputError(f"{reference.name}: {cause}. ", *advice)
    return named[0] if chosen is None else chosen
