"""Reading and writing RT Dose."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRBigEndian, ImplicitVRLittleEndian, RTDoseStorage, RTPlanStorage, generate_uid

from ...core import Array, Grid, ImageInfo, InputError, Volume
from ...core.inputs import require_valid_grid
from ...radiotherapy.dose.dose import (
    BED,
    CONVERTED,
    DESCRIBED_AS_EQD2,
    EFFECTIVE,
    EQD2,
    EQD2_OR_BED,
    ERROR,
    PHYSICAL,
    RBE_WEIGHTED,
    UNKNOWN,
    WITH_RECOVERY,
    Dose,
    Part,
    alpha_beta_in,
)
from . import attributes
from .derived import decimals, item, new_object, save, short, slice_references, store_provenance, stored_provenance
from .files import class_of, read_header, text, understanding
from .plans import BEAM, RADIOBIOLOGICAL, SETUP, derivation_codes, follow, is_composed, parts_of

COMMENT = "LungDIR: "
"""Begins the Image Comments of a dose of ours, whose notes follow, one to a line."""
_SAME_PLACE_MM = 0.02
_FINEST_MM = 0.5
_DESCRIPTIONS = ("DoseComment", "SeriesDescription", "DerivationDescription", "ImageComments")
_NAMES = {
    EQD2: re.compile(r"(?<![a-z])EQD[ _-]?2(?![.,]?\d)", re.IGNORECASE),
    BED: re.compile(r"(^|; )BED(?![A-Za-z])|(?<![A-Za-z])BED[ _(,]*(\d|a/?b|alpha)"),  # and no "TUMOUR BED"
}


def read_rtdose(path: Path) -> Dose:
    """Read an RT Dose, with what the plan and the structure set beside it say."""
    header = read_header(path)
    with understanding(path):
        if class_of(header) != RTDoseStorage and text(header, "Modality") != "RTDOSE":
            raise InputError(f"{path}: this is DICOM {text(header, 'Modality')}, and no dose.")
        if int(header.get("NumberOfFrames") or 0) < 2:
            raise InputError(f"{path}: it holds one plane or no dose grid at all, and a 3D dose is needed.")
        scaling = float(header.DoseGridScaling)
        if not 0 < scaling < 1e6:
            raise InputError(f"{path}: its Dose Grid Scaling is {scaling:g}.")
        grid, offsets, even = _geometry(header, str(path))
        dataset = pydicom.dcmread(path, force=True)
        found = ImplicitVRLittleEndian if dataset.original_encoding[1] else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = dataset.file_meta.get("TransferSyntaxUID", found)
        planes = _evened((dataset.pixel_array * scaling).astype(np.float32), offsets, even)
        image_reference, groups, date = follow(header, path)
        comments = text(header, "ImageComments")
        notes = comments.removeprefix(COMMENT).splitlines() if comments.startswith(COMMENT) else []
        quantity, descriptions = _quantity(header, str(path)), [text(header, each) for each in _DESCRIPTIONS]
        if quantity == PHYSICAL and not comments.startswith(COMMENT) and any(map(_NAMES[EQD2].search, descriptions)):
            notes.append(DESCRIBED_AS_EQD2)
        sources = [text(each, "ReferencedSOPInstanceUID") for each in header.get("ReferencedInstanceSequence", [])]
        return Dose(
            Volume(planes.T, grid, str(path), _kept(header) | {"RTPlanDate": date}, str(path.absolute())),
            image_reference,
            units=text(header, "DoseUnits").upper(),
            quantity=quantity,
            alpha_beta=alpha_beta_in(notes or descriptions) if quantity in CONVERTED else None,
            summation=text(header, "DoseSummationType").upper(),
            parts=parts_of(header),
            fractions=(sum(groups.values()) or None) if len(groups) == 1 else None,
            fraction_groups=groups if len(groups) > 1 else {},
            origins=frozenset({text(header, "SOPInstanceUID"), *sources} - {""}),
            notes=tuple(notes),
            provenance=replace(stored_provenance(header, notes), summed=max(len(sources), 1) * is_composed(header)),
            scaling=scaling,
        )


def _kept(header: Dataset) -> dict[str, Any]:
    keywords = (*attributes.PATIENT, *attributes.STUDY, *attributes.OPTIONAL, *attributes.FRAME)
    plans = header.get("ReferencedRTPlanSequence", [])
    classes = {text(plan, "ReferencedSOPInstanceUID"): text(plan, "ReferencedSOPClassUID") for plan in plans}
    return {keyword: text(header, keyword) for keyword in keywords} | {"PlanClasses": classes}


def _quantity(header: Dataset, name: str) -> str:
    quantity, comment = text(header, "DoseType").lower(), text(header, "DoseComment")
    if quantity not in (PHYSICAL, EFFECTIVE, ERROR):
        raise InputError(
            f"{name}: its Dose Type is {quantity.upper() or 'missing'}, so its values cannot be understood."
        )
    is_converted = RADIOBIOLOGICAL in derivation_codes(header)
    if quantity == ERROR or (quantity == PHYSICAL and not is_converted):
        return quantity
    if text(header, "ImageComments").startswith(COMMENT.strip()):  # our notes name files, which may be called anything
        return next((each for each in (EQD2_OR_BED, EQD2, BED, RBE_WEIGHTED) if comment.startswith(each)), quantity)
    descriptions = "; ".join(text(header, each) for each in _DESCRIPTIONS)
    named = [each for each, pattern in _NAMES.items() if pattern.search(descriptions)]
    return named[0] if len(named) == 1 else EQD2_OR_BED if is_converted or named else quantity


def _geometry(header: Dataset, name: str) -> tuple[Grid, Array, Array]:
    """An even grid; and how far the stored planes and its own lie from the first stored, along their normal."""
    along, down = np.array(header.ImageOrientationPatient, float).reshape(2, 3)
    corner, offsets = (np.array(each, float) for each in (header.ImagePositionPatient, header.GridFrameOffsetVector))
    if offsets.shape != (int(header.NumberOfFrames),):
        raise InputError(f"{name}: it has {header.NumberOfFrames} planes, and {offsets.size} grid frame offsets.")
    if abs(offsets[0]) > _SAME_PLACE_MM:  # they are then z coordinates, which only plain axial planes may use
        if abs(offsets[0] - corner[2]) > 0.1 or not np.allclose([along, down], np.eye(2, 3), atol=1e-4):
            raise InputError(
                f"{name}: its grid frame offsets begin at {offsets[0]:g}, which is neither 0 nor the height of an "
                "axial first plane, so the planes cannot be placed."
            )
        offsets = offsets - offsets[0]
    gaps = np.diff(offsets) * np.sign(offsets[-1] - offsets[0])
    if not (gaps > _SAME_PLACE_MM).all():
        raise InputError(f"{name}: its grid frame offsets neither rise nor fall throughout.")
    even = _even_offsets(np.sort(offsets))
    normal, spacing = np.cross(along, down), [*map(float, header.PixelSpacing[::-1]), even[1] - even[0]]
    shape, direction = (header.Columns, header.Rows, len(even)), np.column_stack([along, down, normal])
    grid = Grid.create(shape, spacing=spacing, origin=corner + even[0] * normal, direction=direction)
    require_valid_grid(grid, name)
    return grid, offsets, even


def _even_offsets(rising: Array) -> Array:
    """The fewest even planes that include the stored ones, or else fine ones."""
    most = max(len(rising), min(int(np.ptp(rising) / _FINEST_MM) + 1, 20 * len(rising), 2000))
    for count in range(len(rising), most + 1):
        even, step = np.linspace(rising[0], rising[-1], count, retstep=True)
        places = (rising - rising[0]) / step
        if np.abs(places - places.round()).max() * step < 3 * _SAME_PLACE_MM:  # files round to 0.1 mm
            break
    return even


def _evened(planes: Array, offsets: Array, even: Array) -> Array:
    order = np.argsort(offsets)
    if len(even) == len(offsets):
        return np.asarray(planes[order])
    places = np.interp(even, offsets[order], np.arange(len(offsets)))
    below = places.astype(int).clip(0, len(offsets) - 2)
    fraction = (places - below).astype(np.float32)[:, None, None]
    return np.asarray(planes[order[below]] * (1 - fraction) + planes[order[below + 1]] * fraction)


def write_rtdose(path: Path, dose: Dose, scan: ImageInfo) -> None:
    """Write an RT Dose in the patient, study and frame of `scan`, which is `identified` or the dose's own."""
    volume = dose.volume.reoriented()
    grid = volume.grid
    if not np.allclose(grid.direction.T @ grid.direction, np.eye(3), atol=1e-4):
        raise InputError(f"{path.name}: the dose's grid is sheared, which RTDOSE cannot hold. Write a .nrrd.")
    converted, is_sum = dose.quantity in CONVERTED, bool(dose.provenance.summed)
    labels = [dose.quantity_label] if converted or dose.quantity == RBE_WEIGHTED else []
    labels += [WITH_RECOVERY] * bool(dose.recovery_notes)
    title = dose.provenance.marked(f"LungDIR {'summed' if is_sum else 'warped'} dose")
    dataset = new_object(RTDoseStorage, "RTDOSE", scan, _series_description(title, labels))
    has_gaps = dose.coverage is not None and bool((dose.coverage == UNKNOWN).any())
    notes = dict.fromkeys(
        [
            *[dose.uniform_note] * bool(dose.alpha_beta),
            *dose.remarks,
            *["0 also stands for unknown: see the coverage mask"] * has_gaps,
        ]
    )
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
            DoseType=(EFFECTIVE if labels else dose.quantity).upper(),
            DoseSummationType=dose.summation,
            DoseComment=short("; ".join([*labels, title, *notes])),
            ImageComments=COMMENT + "\r\n".join(short(note, 500) for note in notes)[:2500],
            ContentDate=dataset.InstanceCreationDate,
            ContentTime=dataset.InstanceCreationTime,
            ReferencedRTPlanSequence=_plan_references(dose),
        )
    )
    _describe_derivation(dataset, dose, converted, is_sum)
    store_provenance(dataset, dose.provenance)
    if scan.dicom.get("SOPInstanceUIDs"):  # its plan leads to the scan that it came from, so it names its own
        dataset.ReferencedImageSequence = slice_references(scan)
    save(dataset, path)


def _series_description(title: str, labels: list[str]) -> str:
    """It holds 64 characters, and neither a warning in the title nor alpha/beta may be cut off."""
    whole = ", ".join([title, *labels])
    return whole if len(whole) <= 64 else whole.replace("alpha/beta", "a/b").replace("LungDIR ", "")


def _code(value: str, meaning: str) -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def _describe_derivation(dataset: Dataset, dose: Dose, converted: bool, is_sum: bool) -> None:
    codes = [_code("121370", "Composed from prior doses")] * is_sum
    codes += [_code(RADIOBIOLOGICAL, "Composed with radiobiological effects")] * converted
    if codes:
        dataset.DerivationCodeSequence = codes
    if dose.provenance.method:
        dataset.SpatialTransformOfDose = "RIGID" if dose.provenance.method == "rigid" else "NON_RIGID"
        dataset.ReferencedSpatialRegistrationSequence = []
    purpose = [_code("121372", "Source dose for composing current dose")]
    if sources := sorted(origin for origin in dose.origins if origin.replace(".", "").isdigit()):
        source = partial(item, ReferencedSOPClassUID=RTDoseStorage, PurposeOfReferenceCodeSequence=purpose)
        dataset.ReferencedInstanceSequence = [source(ReferencedSOPInstanceUID=uid) for uid in sources]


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
