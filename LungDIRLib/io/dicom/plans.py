"""What an RT Dose is the dose of: its plan, and through that its structure set and its scan."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from ...core import ImageReference, InputError
from ...radiotherapy.dose.dose import Part
from . import is_dicom
from .files import read_header, text, understanding
from .structures import read_structure_set

BEAM, SETUP = "beam ", "setup "
RADIOBIOLOGICAL = "121377"
"""The derivation code "Composed with radiobiological effects"."""


def parts_of(dose: Dataset) -> frozenset[Part]:
    """List what it is the dose of, no finer than its summation type: some systems list a whole plan's beams too."""
    summation, own = text(dose, "DoseSummationType"), text(dose, "SOPInstanceUID")
    parts: set[Part] = set()
    for reference in dose.get("ReferencedRTPlanSequence", []):
        plan = text(reference, "ReferencedSOPInstanceUID")
        if "PLAN" in summation:
            parts.add((plan,))
        elif summation == "RECORD":
            parts.add((plan, f"record {own}"))
        else:
            for group in reference.get("ReferencedFractionGroupSequence") or [Dataset()]:
                start = plan, text(group, "ReferencedFractionGroupNumber") or "1"
                ends = [()] if summation.startswith("FRACTION") else _beams(group, summation) or [(own,)]
                parts |= {(*start, *end) for end in ends}
    return frozenset(part for part in parts if part[0])


def _beams(group: Dataset, summation: str) -> list[Part]:
    found: list[Part] = [
        (SETUP + text(setup, "ReferencedBrachyApplicationSetupNumber"),)
        for setup in group.get("ReferencedBrachyApplicationSetupSequence", [])
    ]
    for beam in group.get("ReferencedBeamSequence", []):
        name = BEAM + text(beam, "ReferencedBeamNumber")
        points = beam.get("ReferencedControlPointSequence", []) if summation == "CONTROL_POINT" else []
        found += [(name, text(point, "ReferencedStartControlPointIndex")) for point in points] or [(name,)]
    return found


def follow(dose: Dataset, path: Path) -> tuple[ImageReference, dict[str, int], str]:
    """Find a dose's scan, the fractions of each group that it spans, and its plan's date, in the files beside it."""
    image_reference = ImageReference(str(path), text(dose, "PatientID"), text(dose, "FrameOfReferenceUID"))
    image_reference = replace(image_reference, instances=frozenset(_referenced(dose, "ReferencedImageSequence")))
    beside = _neighbours(path)
    plans = _referenced(dose, "ReferencedRTPlanSequence")
    if len(plans) != 1 or plans[0] not in beside or is_composed(dose):
        return image_reference, {}, ""
    plan = read_header(beside[plans[0]])
    with understanding(plan.filename):
        cited = dose.ReferencedRTPlanSequence[0].get("ReferencedFractionGroupSequence", [])
        is_whole = "PLAN" in text(dose, "DoseSummationType")
        groups = set() if is_whole else {text(group, "ReferencedFractionGroupNumber") for group in cited} - {""}
        counts = {
            number: int(group.get("NumberOfFractionsPlanned") or 0)
            for index, group in enumerate(plan.get("FractionGroupSequence", []), 1)
            for number in [text(group, "FractionGroupNumber") or str(index)]
            if not groups or number in groups
        }
        date = text(plan, "RTPlanDate")
        sets = [beside[uid] for uid in _referenced(plan, "ReferencedStructureSetSequence") if uid in beside]
    # A dose that has been moved still names its plan, and no longer lies on that plan's scan.
    if sets and not image_reference.instances and text(dose, "SpatialTransformOfDose") in ("", "NONE"):
        drawn = read_structure_set(sets[0]).image_reference
        if drawn.frame == image_reference.frame:
            image_reference = replace(
                image_reference, series=drawn.series, instances=drawn.instances, listed=drawn.listed
            )
    return image_reference, counts, date


def derivation_codes(dose: Dataset) -> set[str]:
    """The values of its Derivation Code Sequence."""
    return {text(code, "CodeValue") for code in dose.get("DerivationCodeSequence", [])}


def is_composed(dose: Dataset) -> bool:
    """Whether a dose is made of prior ones, converted or weighted, so that its plan's count no longer holds."""
    return not derivation_codes(dose).isdisjoint({"121370", "121371", RADIOBIOLOGICAL, "121378"})


def _referenced(dataset: Dataset, keyword: str) -> list[str]:
    return [text(each, "ReferencedSOPInstanceUID") for each in dataset.get(keyword, [])]


def _neighbours(path: Path) -> dict[str, Path]:
    """Plans and structure sets in the same folder, by UID."""
    found = {}
    for other in sorted(path.parent.iterdir()):
        with suppress(InputError, OSError), understanding(other):  # a damaged bystander is no fault of this dose
            if other.is_file() and is_dicom(other):
                header = read_header(other, ["Modality", "SOPInstanceUID"])
                if text(header, "Modality") in ("RTPLAN", "RTSTRUCT"):
                    found[text(header, "SOPInstanceUID")] = other
    return found
