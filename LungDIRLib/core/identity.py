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
    listed: frozenset[str] = frozenset()
    """All the slices of its series, where `instances` are only those that have contours."""
    rois: tuple["ImageReference", ...] = ()
    """What each ROI of a structure set cites. Its series is known only if the set lists those slices too."""

    @classmethod
    def of_scan(cls, scan: ImageInfo) -> "ImageReference":
        """The reference of a scan to itself."""
        frame, instances = scan.dicom.get("FrameOfReferenceUID", ""), scan.dicom.get("SOPInstanceUIDs", ())
        return cls(scan.name, scan.patient_id, frame, instances=frozenset(instances))

    def refers_to(self, scan: ImageInfo) -> bool:
        """Whether it names this scan: by its slices, or, since their UIDs may be stale, by a series that is all its."""
        if self.instances and scan.dicom.get("SharesSeries"):
            return self._cites_slices_of(scan)
        return self._cites_slices_of(scan) or scan.dicom.get("SeriesInstanceUID") in self.series

    def named_among(self, scans: Sequence[ImageInfo]) -> list[int]:
        """Find the scans that it names. Slices count before series, since one series may hold every phase."""
        by_slices = [index for index, scan in enumerate(scans) if self._cites_slices_of(scan)]
        return by_slices or [index for index, scan in enumerate(scans) if self.refers_to(scan)]

    def _cites_slices_of(self, scan: ImageInfo) -> bool:
        return not self.instances.isdisjoint(scan.dicom.get("SOPInstanceUIDs", ()))

    def refers_elsewhere(self, scan: ImageInfo) -> bool:
        """Whether it names a scan, and not this one."""
        return bool(self.series or self.instances) and not self.refers_to(scan)

    def fits_frame_of(self, scan: ImageInfo) -> bool:
        """Whether the frames of reference agree, as far as both are known."""
        return not self.frame or scan.dicom.get("FrameOfReferenceUID", "") in ("", self.frame)

    def conflicts_with(self, other: "ImageReference") -> bool:
        """Whether the two say that they lie on different scans."""
        if self.frame and other.frame and self.frame != other.frame:
            return True
        mine, theirs = (each.instances | each.listed for each in (self, other))
        if not mine.isdisjoint(theirs):
            return False
        if self.series and other.series:  # whole lists that differ within one series are those of two phases
            return self.series.isdisjoint(other.series) or bool(self.listed and other.listed)
        return bool(mine and theirs)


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
    named = reference.named_among(scans)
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
    index = named[0] if chosen is None else chosen
    strays = [
        roi.name
        for roi in reference.rois
        if index not in (own := roi.named_among(scans)) and (own or (roi.series and index in named))
    ]
    if strays:
        raise InputError(
            f"{reference.name}: its structures lie on more than one scan, and these are not on {scans[index].name}: "
            f"{', '.join(strays)}. Export each scan's apart."
        )
    return index
