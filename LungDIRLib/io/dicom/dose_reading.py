"""Reading RT Dose."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTDoseStorage

from ...errors import InputError
from ...geometry import Array, Grid, Volume
from ...inputs import require_valid_grid
from ...radiotherapy.dose import BED, EFFECTIVE, EQD2, ERROR, PHYSICAL, Dose
from . import attributes
from .files import class_of, read_header, text, understanding
from .plans import follow, is_composed, parts_of

COMMENT = "LungDIR: "
"""Begins the Image Comments of a dose of ours, whose notes follow, one to a line."""
_SAME_PLACE_MM = 0.02
_FINEST_MM = 0.5


def read_rtdose(path: Path) -> Dose:
    header = read_header(path)
    with understanding(path):
        if class_of(header) != RTDoseStorage:
            raise InputError(f"{path}: this is DICOM {text(header, 'Modality')}, and no dose.")
        if int(header.get("NumberOfFrames") or 0) < 2:
            raise InputError(f"{path}: it holds one plane or no dose grid at all, and a 3D dose is needed.")
        scaling = float(header.DoseGridScaling)
        if not 0 < scaling < 1e6:
            raise InputError(f"{path}: its Dose Grid Scaling is {scaling:g}.")
        grid, offsets, even = _geometry(header, str(path))
        dataset = pydicom.dcmread(path, force=True)
        dataset.file_meta.TransferSyntaxUID = dataset.file_meta.get("TransferSyntaxUID", ImplicitVRLittleEndian)
        planes = _evened((dataset.pixel_array * scaling).astype(np.float32), offsets, even)
        citation, fractions = follow(header, path)
        comments = text(header, "ImageComments")
        sources = [text(each, "ReferencedSOPInstanceUID") for each in header.get("ReferencedInstanceSequence", [])]
        return Dose(
            Volume(planes.T, grid, str(path), _kept(header), str(path.absolute())),
            citation,
            units=text(header, "DoseUnits").upper(),
            quantity=_quantity(header, str(path)),
            summation=text(header, "DoseSummationType").upper(),
            parts=parts_of(header),
            fractions=fractions,
            origins=frozenset({text(header, "SOPInstanceUID"), *sources} - {""}),
            notes=tuple(comments.removeprefix(COMMENT).splitlines()) if comments.startswith(COMMENT) else (),
            record={"sum": str(len(sources))} if is_composed(header) else {},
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
    return next((each for each in (EQD2, BED) if quantity == EFFECTIVE and comment.startswith(each)), quantity)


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
    grid = Grid.create(
        (header.Columns, header.Rows, len(even)),
        spacing=spacing,
        origin=corner + even[0] * normal,
        direction=np.column_stack([along, down, normal]),
    )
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
    share = (places - below).astype(np.float32)[:, None, None]
    return np.asarray(planes[order[below]] * (1 - share) + planes[order[below + 1]] * share)
