"""The loading and storing that Slicer leaves to its worker, since that needs torch or takes long. It holds no rules."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core import (
    Contoured,
    ImageInfo,
    ImageReference,
    InputError,
    Label,
    Marker,
    Progress,
    Structure,
    Transform,
    Volume,
)
from ...core.inputs import HU_OFFSETS, without_offset
from ...core.provenance import Overrides, Provenance
from ...fields.inversion import invert
from ...io.contours import RTSTRUCT, contour_grid, open_contours, write_contours
from ...io.dicom.derived import identified
from ...io.dicom.export import export_derived_ct, export_if_not_dicom, export_registration, phase_in_dicom
from ...io.dicom.series import find_series
from ...io.dicom.stacks import ROUNDING_MM
from ...io.dicom.structures import read_structure_set
from ...io.doses import open_dose, write_dose
from ...io.images import read_transform_between
from ...io.phases import find_phases
from ...radiotherapy import Contours, Dose, Phase, SpatialRegistration
from ...radiotherapy.contours.interpolation import resampled
from ...radiotherapy.field_of_view import restrict_to_field_of_view
from ...workflows.export import objects_to_export, registration_to_export


def complete(registration: SpatialRegistration, has_inverse: bool, is_faded: bool) -> tuple[Transform, Transform]:
    """Give both transforms of a result whose nodes lack the inverse, or which release 0.2 saved without its fade."""
    faded = registration if is_faded else restrict_to_field_of_view(registration)
    has_inverse = has_inverse or faded is not registration
    return faded.forward, faded.backward if has_inverse else invert(faded.forward, torch.device("cpu"))


def contours_on(path: Path, scan: ImageInfo) -> Contours:
    """Read contours from a file, and put them on their scan."""
    return open_contours(path).on(scan)


def reference_of(path: Path) -> ImageReference:
    """Read what the contours in a file say of their scan."""
    return open_contours(path).image_reference


def rois_as_filed(
    files: Sequence[str], known: Collection[tuple[str, str]]
) -> tuple[dict[str, Label], list[Marker], Provenance]:
    """Read a structure set's labels by ROI number, its markers and its provenance; or nothing, if it is gone.

    Of a series with several, that is the one with most of the `known` numbers and names.
    """
    sets = []
    for file in files:
        with suppress(InputError):
            sets.append(read_structure_set(Path(file)))
    if not sets:
        return {}, [], Provenance()
    best = max(sets, key=lambda each: sum((str(label.number), label.name) in known for label, _ in each.rois))
    return {str(label.number): label for label, _ in best.rois}, best.markers, best.provenance


def load_phases(folder: Path, send: Callable[[str, Volume], None], progress: Progress) -> None:
    """Read the phases of a DICOM folder, and send them one at a time."""
    for number, phase in enumerate(phases := find_phases([folder])):
        progress(f"Reading phase {phase.name}", number / len(phases))
        send(phase.name, phase.read())


def load_transform(path: Path, fixed: Volume, moving: Volume) -> Transform:
    """Read a DICOM REG or an ITK file, from fixed to moving."""
    return read_transform_between(path, *(replace(each, dicom=_as_filed(each)[1].dicom) for each in (fixed, moving)))


def dose_as_filed(volume: Volume, files: Sequence[str]) -> Dose | None:
    """Read what the file with these values says of them. A series may hold the doses of many beams."""
    ours = volume.reoriented().array
    are_unscaled = False
    for file in files:
        with suppress(InputError):
            dose = open_dose(Path(file))
            theirs = dose.volume.reoriented().array
            are_unscaled |= bool(dose.scaling and theirs.any() and np.isclose(ours.max() * dose.scaling, theirs.max()))
            if ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-4, atol=1e-6):
                voxels = replace(volume, array=np.asarray(volume.array, np.float32), dicom=dose.volume.dicom)
                coverage = None if dose.coverage is None else _ordered_like(dose.coverage_mask(), volume)
                moved = volume.grid.reoriented().affine @ np.linalg.inv(dose.grid.reoriented().affine)
                findings = tuple(each.moved_by(moved) for each in dose.findings)
                image_reference = replace(dose.image_reference, name=volume.name)
                return replace(
                    dose, volume=voxels, coverage=coverage, image_reference=image_reference, findings=findings
                )
    if are_unscaled:
        raise InputError(f"{volume.name}: it holds an RTDOSE's stored values, and no Gy. Load that file with LungDIR.")
    return None


def _ordered_like(mask: Volume, volume: Volume) -> np.ndarray:
    array = np.empty(volume.grid.shape, mask.array.dtype)
    replace(volume, array=array).reoriented().array[...] = mask.reoriented().array
    return array


def _as_filed(volume: Volume) -> tuple[Volume, ImageInfo]:
    """Its DICOM series, if that still holds these voxels in this place. Otherwise the volume, as no series."""
    own, uids = ImageInfo.of(volume), set(volume.dicom.get("SOPInstanceUIDs", ()))
    if not uids:
        return volume, own
    try:
        found = find_series(Path(volume.path)) if volume.path else []
        series = next((each for each in found if {header.SOPInstanceUID for header in each.headers} == uids), None)
        filed = series and series.read()
    except InputError:
        filed = None
    if filed and (offset := _offset_from(volume.reoriented(), filed)) is not None:
        return without_offset(filed, offset), replace(own, grid=filed.grid, dicom=filed.dicom)
    cause = "it has been edited or moved since it was loaded" if filed else "its DICOM files were not found"
    logging.getLogger(__name__).warning("%s counts as a new series: %s.", volume.name, cause)
    return volume, own


def _offset_from(ours: Volume, filed: Volume) -> int | None:
    """The HU offset by which alone a series differs from our volume; None if it differs otherwise."""
    theirs = filed.reoriented()
    if ours.grid.shape != theirs.grid.shape or np.abs(ours.grid.corners - theirs.grid.corners).max() > 2 * ROUNDING_MM:
        return None
    slack = int("SliceIndices" in ours.dicom)  # of uneven slices, the interpolated values may round either way
    first = float(theirs.array[0, 0, 0]) - float(ours.array[0, 0, 0])
    offset = min(HU_OFFSETS, key=lambda each: abs(each - first))
    planes = zip(theirs.array.T, ours.array.T, strict=True)
    return offset if all(np.abs(a.astype(np.float32) - b - offset).max() <= slack for a, b in planes) else None


def write_registration(
    folder: Path, registration: SpatialRegistration, overrides: Overrides, progress: Progress
) -> dict[str, Any]:
    """Export a registration with its warped CT, and give the record."""
    progress("Comparing the scans with their files", 0)
    (fixed, source), (moving, destination) = (
        _as_filed(each.source_ct()) for each in (registration, registration.reversed())
    )
    registration = replace(
        registration, source=source, destination=destination, read=lambda scan: fixed if scan is source else moving
    )
    progress("Writing", 0.4)
    done = registration_to_export(registration, overrides=overrides)
    export_registration(folder, registration, done.image, done.provenance)
    return done.record()


def write_objects(
    folder: Path,
    frame: Volume,
    relatives: Sequence[ImageInfo],
    others: Sequence[ImageInfo],
    derived: tuple[Volume, ImageInfo, Provenance] | None,
    objects: Sequence[Contours | Dose],
    overrides: Overrides,
    progress: Progress,
) -> dict[str, Any]:
    """Export on `frame`, or on a CT that was `derived` in its frame: its voxels, their source, and its provenance."""
    checked = objects_to_export(ImageInfo.of(frame), others, objects, overrides=overrides)
    progress("Comparing the scan with its files", 0)
    frame, scan = _as_filed(frame)
    series, made = identified(scan, relatives), Provenance()
    progress("Writing", 0.3)
    export_if_not_dicom(folder / ("CT" if derived is None else "frame-CT"), scan, series, lambda _: frame)
    if derived is not None:
        volume, source, made = derived
        series = export_derived_ct(folder / "CT", volume, series, source, f"LungDIR {volume.name}", made)
    for each in objects:
        own = each.provenance.including(made, Provenance(patient=checked.patient))
        if isinstance(each, Dose):
            write_dose(folder / "RTDOSE.dcm", replace(each, provenance=own), series)
        else:
            write_contours(folder / "RTSTRUCT.dcm", _on_slices(each.items, series), series, "LungDIR", own)
    return made.record() | checked.including(made).record()


def write_phases(
    folder: Path, phases: Sequence[Phase], reference: int, made: Provenance, progress: Progress
) -> dict[str, Any]:
    """Export each phase's contours. A phase's `read` gives its voxels and its contours."""
    first = None
    for done, index in enumerate(sorted(range(len(phases)), key=lambda index: index != reference)):
        progress(f"Writing phase {phases[index].name}", done / len(phases))
        volume, contours = phases[index].read()
        volume, scan = _as_filed(volume)
        first = first or scan
        if contours.items:
            (place := folder / f"phase-{index + 1:02}").mkdir()
            series, title = phase_in_dicom(scan, first), f"LungDIR {phases[index].name}"
            items, provenance = _on_slices(contours.items, series), made.including(contours.provenance)
            write_contours(place / "contours.dcm", items, series, title, provenance)
            export_if_not_dicom(place / "CT", scan, series, lambda _: volume)  # noqa: B023 (it is called at once)
    return made.record()


def _on_slices(items: Sequence[Contoured], scan: ImageInfo) -> list[Contoured]:
    grid = contour_grid(RTSTRUCT, scan)
    return [resampled(item, grid) if isinstance(item, Structure) else item for item in items]
