"""Writing RT Dose."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import RTDoseStorage, RTPlanStorage, generate_uid

from ...errors import InputError
from ...geometry import Scan
from ...radiotherapy.dose import BED, EFFECTIVE, EQD2, ERROR, UNKNOWN, Dose, Part
from .derived import decimals, item, new_object, save, short, slice_references
from .dose_reading import COMMENT
from .plans import BEAM, SETUP


def write_rtdose(path: Path, dose: Dose, scan: Scan) -> None:
    """In the patient, study and frame of `scan`, which is `identified` or the dose's own."""
    volume = dose.volume.reoriented()
    grid = volume.grid
    if not np.allclose(grid.direction.T @ grid.direction, np.eye(3), atol=1e-4):
        raise InputError(f"{path.name}: the dose's grid is sheared, which RTDOSE cannot hold. Write a .nrrd.")
    converted, is_sum = dose.quantity in (EQD2, BED), "sum" in dose.record
    title = "FAILED " * bool(dose.override) + f"LungDIR {'summed' if is_sum else 'warped'} dose"
    dataset = new_object(RTDoseStorage, "RTDOSE", scan, title + f", {dose.quantity}" * converted)
    has_gaps = dose.coverage is not None and bool((dose.coverage == UNKNOWN).any())
    notes = dict.fromkeys([*dose.notes, *["0 also stands for unknown: see the coverage mask"] * has_gaps])
    highest = float(np.abs(volume.array).max()) or 1
    stored = np.iinfo(np.int16 if dose.quantity == ERROR else np.uint16)  # 32 bits are more than some readers take
    (scaling,) = decimals([max(dose.scaling or 0, highest / stored.max)])
    pixels = np.rint(volume.array.T / np.float64(scaling)).clip(stored.min, stored.max).astype(stored.dtype)
    dataset.update(
        item(
            OperatorsName=None,
            ImagePositionPatient=decimals(grid.origin),
            ImageOrientationPatient=decimals(grid.direction.T[:2].ravel()),
            PixelSpacing=decimals(grid.spacing[1::-1]),
            SliceThickness=decimals(grid.spacing[2:]),
            GridFrameOffsetVector=decimals(grid.spacing[2] * np.arange(grid.shape[2])),
            FrameIncrementPointer=Tag("GridFrameOffsetVector"),
            NumberOfFrames=grid.shape[2],
            Rows=grid.shape[1],
            Columns=grid.shape[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=int(dose.quantity == ERROR),
            PixelData=pixels.tobytes(),
            DoseGridScaling=scaling,
            DoseUnits=dose.units,
            DoseType=(EFFECTIVE if converted else dose.quantity).upper(),
            DoseSummationType=dose.summation,
            DoseComment=short("; ".join([*[dose.quantity] * converted, title, *notes])),
            ImageComments=COMMENT + "\r\n".join(short(note, 500) for note in notes)[:2500],
            ContentDate=dataset.InstanceCreationDate,
            ContentTime=dataset.InstanceCreationTime,
            ReferencedRTPlanSequence=_plan_references(dose),
        )
    )
    _describe_derivation(dataset, dose, converted, is_sum)
    if scan.dicom.get("SOPInstanceUIDs"):  # its plan leads to the scan that it came from, so it names its own
        dataset.ReferencedImageSequence = slice_references(scan)
    save(dataset, path)


def _code(value: str, meaning: str) -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def _describe_derivation(dataset: Dataset, dose: Dose, converted: bool, is_sum: bool) -> None:
    codes = [_code("121370", "Composed from prior doses")] * is_sum
    codes += [_code("121377", "Composed with radiobiological effects")] * converted
    if codes:
        dataset.DerivationCodeSequence = codes
    if "method" in dose.record:
        dataset.SpatialTransformOfDose = "RIGID" if dose.record["method"] == "rigid" else "NON_RIGID"
        dataset.ReferencedSpatialRegistrationSequence = []
    purpose = [_code("121372", "Source dose for composing current dose")]
    if sources := sorted(origin for origin in dose.origins if origin.replace(".", "").isdigit()):
        dataset.ReferencedInstanceSequence = [
            item(
                ReferencedSOPClassUID=RTDoseStorage,
                ReferencedSOPInstanceUID=uid,
                PurposeOfReferenceCodeSequence=purpose,
            )
            for uid in sources
        ]


def _plan_references(dose: Dose) -> list[Dataset]:
    """RTDOSE must name a plan, so a dose that had none names one that follows from its origin and does not exist."""
    parts = dose.parts or {(str(generate_uid(entropy_srcs=["plan", *sorted(dose.origins or dose.identities)])),)}
    references = []
    for plan, groups in _by_first(parts).items():
        sop_class = dose.volume.dicom.get("PlanClasses", {}).get(plan) or RTPlanStorage
        references.append(item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=plan))
        if numbered := [_group(number, beams) for number, beams in _by_first(groups).items() if number.isdigit()]:
            references[-1].ReferencedFractionGroupSequence = numbered
    return references


def _group(number: str, parts: Iterable[Part]) -> Dataset:
    group, beams, setups = item(ReferencedFractionGroupNumber=number), [], []
    for name, points in _by_first(parts).items():
        if name.startswith(SETUP):
            setups.append(item(ReferencedBrachyApplicationSetupNumber=name.removeprefix(SETUP)))
        elif name.startswith(BEAM):
            beams.append(item(ReferencedBeamNumber=name.removeprefix(BEAM)))
            if starts := [int(start) for start in _by_first(points) if start.isdigit()]:
                beams[-1].ReferencedControlPointSequence = [
                    item(ReferencedStartControlPointIndex=start, ReferencedStopControlPointIndex=start + 1)
                    for start in starts
                ]
    if beams:
        group.ReferencedBeamSequence = beams
    if setups:
        group.ReferencedBrachyApplicationSetupSequence = setups
    return group


def _by_first(parts: Iterable[Part]) -> dict[str, list[Part]]:
    rests: dict[str, list[Part]] = {}
    for part in sorted(filter(None, parts)):
        rests.setdefault(part[0], []).append(part[1:])
    return rests
