"""Propagating contours, a dose, points or an image: in memory, or from a file to a file."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from ..core import AIR_HU, ImageInfo, InputError, Marker, Option, Overrides, Progress, Provenance, part_of, silent
from ..io import PathLike
from ..io.contours import (
    LABEL_MAP,
    RTSTRUCT,
    contour_format,
    contour_grid,
    label_map_contours,
    segmentation_header,
    write_contours,
)
from ..io.dicom import CHOICE, is_dicom
from ..io.dicom.export import export_derived_ct, export_if_not_dicom, in_dicom
from ..io.dicom.files import headers_in, read_header, text
from ..io.doses import coverage_path, describe_dose, is_rtdose_name, write_dose
from ..io.images import provenance_of_image, read_any_image, require_file, require_image_name, write_derived
from ..io.landmarks import POINT_SUFFIXES, write_landmarks
from ..io.outputs import PROPAGATION_FORMAT, Output, provenance_beside
from ..io.tables import write_table
from ..radiotherapy import ContourSet, Dose, SpatialRegistration
from ..radiotherapy.contours.labelmaps import label_values, require_no_overlap
from ..workflows import as_texts
from ..workflows import propagate as workflow
from ..workflows.outputs import Propagation
from .result import Result, ResultLike, load
from .values import ContoursLike, DoseLike, as_landmarks, as_volume, describe_input, read_contours, read_dose

_DICOM_KINDS = {"RTSTRUCT": "contours", "RTDOSE": "dose", "CT": "image", "PT": "image", "MR": "image"}
_KINDS = ("contours", "dose", "points", "image")


def propagate_contours(
    result: ResultLike,
    contours: ContoursLike,
    *,
    side: str | None = None,
    reference: ContoursLike | None = None,
    structures: str | Sequence[str] = (),
    suffix: str = "",
    allow_failed: bool = False,
    same_patient: bool = False,
) -> Propagation:
    """Propagate contours to the other scan's voxels, in memory. The arguments are those of `propagate`.

    Returns:
        The `contours`, and the `table` of what became of each.

    Example:
        >>> LungDIRLib.propagate_contours(result, "RS.dcm").contours["GTV"].volume_ml  # doctest: +SKIP
    """
    options = {"structures": structures, "suffix": suffix, "overrides": Overrides(allow_failed, same_patient)}
    return _contours(load(result), read_contours(contours), reference, side=side, **options)


def warp_dose(
    result: ResultLike,
    dose: DoseLike,
    *,
    side: str | None = None,
    energy: bool = False,
    allow_failed: bool = False,
    same_patient: bool = False,
) -> Dose:
    """Warp a dose to the other scan, in memory. The arguments are those of `propagate`.

    Example:
        >>> image = LungDIRLib.to_image(LungDIRLib.warp_dose(result, "RD.dcm"))  # doctest: +SKIP
    """
    registration, overrides = load(result).spatial_registration, Overrides(allow_failed, same_patient)
    return workflow.warp_dose(read_dose(dose), registration, side=side, energy=energy, overrides=overrides)


def propagate(
    result: ResultLike,
    input: ContoursLike | DoseLike | ArrayLike,
    output: PathLike,
    *,
    side: str | None = None,
    kind: str | None = None,
    reference: ContoursLike | None = None,
    structures: str | Sequence[str] = (),
    suffix: str = "",
    energy: bool = False,
    allow_failed: bool = False,
    same_patient: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Propagate contours, a dose, points or an image to the other scan, and write it, as `lungdir propagate` does.

    Args:
        result: A result, or its folder.
        input: A path, a `sitk.Image`, points (n, 3), or what `read_contours` or `read_dose` gave.
        output: A file, whose ending picks the format; a folder gets DICOM.
        side: "fixed" or "moving": the scan that the input is on, unless it refers to one.
        kind: "contours", "dose", "points" or "image", for an input that could be several.
        reference: Contours on the destination, to compare with by name.
        structures: The names of the contours to propagate, if not all.
        suffix: Text to add to the name of each, such as "_week3".
        energy: For a dose between phases of one 4D CT, transfer energy and mass.
        allow_failed: Use a result that failed its checks. All that is made from it is marked.
        same_patient: Confirm that differing patient IDs are one person.
        fixed_image, moving_image: Where the scans are now, if they have moved.
        progress: Gets each stage's name and the fraction done. Raise in it to cancel.

    Returns:
        The record that is left beside the output.

    Example:
        >>> LungDIRLib.propagate(result, "RS.dcm", "out.dcm")["table"][0]["flags"]  # doctest: +SKIP
    """
    progress("Reading", 0)
    opened = load(result, fixed_image=fixed_image, moving_image=moving_image)
    target = Path(output)
    name = describe_input(input)
    inputs = [input, reference, *(scan.path for scan in opened.spatial_registration.scans)]
    kind, source = (kind, input) if kind else _recognised(input)
    if kind not in _KINDS:
        raise InputError(f"Unknown kind {kind!r}: use {', '.join(_KINDS)}.")
    if energy and kind != "dose":
        raise InputError(
            f"{name}: only a dose has energy to transfer. If this is one, say so", Option("kind", "dose"), "."
        )
    if reference is not None and kind != "contours":
        raise InputError(f"{name}: only contours are compared with a reference, and this is read as {kind}.")
    if (structures or suffix) and kind != "contours":
        raise InputError(f"{name}: only contours have structures to choose and rename, and this is read as {kind}.")
    to_folder = kind != "points" and (target.is_dir() or not target.suffix)
    file = target / {"contours": "RTSTRUCT.dcm", "dose": "RTDOSE.dcm", "image": "CT"}[kind] if to_folder else target
    options: dict[str, Any] = {"side": side, "overrides": Overrides(allow_failed, same_patient)}
    of_contours = {"reference": reference, "structures": structures, "suffix": suffix}
    options |= of_contours if kind == "contours" else {"energy": energy} if kind == "dose" else {}
    record: dict[str, Any] = {"input": name, "kind": kind}
    with Output.beside(file, PROPAGATION_FORMAT, inputs).writing(record) as unfinished:
        write = {"contours": _write_contours, "dose": _write_dose, "points": _write_points, "image": _write_image}[kind]
        record |= write(opened, source, unfinished / file.name, progress=part_of(progress, 0.2, 0.8), **options)
    return record


def _recognised(input: Any) -> tuple[str, Any]:
    """The kind of an input, and the input, which is loaded if that was needed to tell."""
    if isinstance(input, str | os.PathLike):
        if kind := _kind_of(Path(input)):
            return kind, input
    elif not isinstance(input, sitk.Image):
        return "dose" if isinstance(input, Dose) else "contours" if hasattr(input, "on") else "points", input
    image = as_volume(input, "the image", is_scan=False)
    return ("image", input) if label_values(image) is None else ("contours", label_map_contours(image))


def _kind_of(path: Path) -> str | None:
    """None for a plain image file, since only its voxels tell a label map from an image."""
    if CHOICE in str(path) and not path.exists():
        return "image"
    if path.is_dir():
        found = sorted({text(header, "Modality") for header in headers_in(path, ["Modality"])} & set(_DICOM_KINDS))
        found = [modality for modality in found if modality not in ("PT", "MR")]  # a series is chosen later
        if len(found) > 1:
            raise InputError(
                f"{path}: the folder holds {' and '.join(found)}. Give one file, or say which", Option("kind"), "."
            )
        return _DICOM_KINDS[found[0]] if found else "image"
    require_file(path)
    if path.suffix.lower() in POINT_SUFFIXES:
        return "points"
    if is_dicom(path):
        modality = text(read_header(path, ["Modality"]), "Modality")
        if modality not in _DICOM_KINDS:
            raise InputError(f"{path}: this is DICOM {modality}, and only {', '.join(_DICOM_KINDS)} can be propagated.")
        return _DICOM_KINDS[modality]
    if coverage_path(path).exists():
        return "dose"
    return "contours" if segmentation_header(path) else None


def _contours(result: Result, contours: ContourSet, reference: ContoursLike | None, **options: Any) -> Propagation:
    options |= {"reference": None if reference is None else read_contours(reference), "error": result.volume("error")}
    return workflow.propagate_contours(contours, result.spatial_registration, **options)


def _write_contours(result: Result, source: Any, file: Path, **options: Any) -> dict[str, Any]:
    contours, format = read_contours(source), contour_format(file)
    registration = result.spatial_registration.for_data(contours.image_reference, options["side"])
    if format == LABEL_MAP:
        if options["suffix"]:
            raise InputError(f"{file.name}: a label map holds no names to add a suffix to. Write .seg.nrrd or .dcm.")
        contours = contours.on(registration.source).chosen(as_texts(options["structures"]))
        require_no_overlap(contours.structures, require_image_name(file).name)
    done = _contours(result, contours, grid_of=partial(contour_grid, format), **options)
    unwritten = "not written: only RTSTRUCT holds points"
    table = [
        (each.flagged(unwritten) if format != RTSTRUCT and isinstance(each.result, Marker) else each).row()
        for each in done.propagated
    ]
    destination = _as_series(registration, f"{file.stem}-CT", file) if format == RTSTRUCT else registration.destination
    write_contours(file, done.contours.items, destination, "LungDIR", done.provenance)
    write_table(file.with_name(f"{file.name}.csv"), table)
    return done.record() | {"table": table}


def _write_dose(result: Result, source: Any, file: Path, **options: Any) -> dict[str, Any]:
    as_dicom, dose = is_rtdose_name(file), read_dose(source)
    registration = dose.direction(result.spatial_registration, options["side"])
    warped = workflow.warp_dose(dose, registration, **options)
    write_dose(
        file, warped, _as_series(registration, f"{file.stem}-CT", file) if as_dicom else registration.destination
    )
    return {**warped.provenance.record(), "dose": describe_dose(warped)}


def _write_points(result: Result, source: Any, file: Path, **options: Any) -> dict[str, Any]:
    points = as_landmarks(source, "the points")
    made = provenance_beside(Path(source)) if isinstance(source, str | os.PathLike) else Provenance()
    done = workflow.propagate_points(points, result.spatial_registration, made, error=result.volume("error"), **options)
    write_landmarks(file, replace(points, points=np.array([each.centroid_after for each in done.propagated])))
    return done.record() | {"table": done.table}


def _write_image(result: Result, source: Any, file: Path, **options: Any) -> dict[str, Any]:
    image = as_volume(source, "the image") if isinstance(source, sitk.Image) else read_any_image(Path(source))
    if file.suffix:
        require_image_name(file)
    elif workflow.fill_for(image) != AIR_HU:
        raise InputError(f"{image.name}: only a CT can be written as DICOM. Name an image file, such as out.nrrd.")
    made = provenance_of_image(Path(image.path)) if image.path else Provenance()
    done = workflow.propagate_image(image, result.spatial_registration, made, **options)
    if file.suffix:
        write_derived(file, done.image, done.provenance)
    else:
        series = _as_series(result.spatial_registration.starting_at(done.side), "destination", file)
        export_derived_ct(
            file.with_name("warped"), done.image, series, ImageInfo.of(image), "LungDIR warped CT", done.provenance
        )
    return done.record() | {"fill": workflow.fill_for(image)}


def _as_series(registration: SpatialRegistration, name: str, beside: Path) -> ImageInfo:
    """The destination as a DICOM series, which is written too if it did not come as one."""
    series = in_dicom(registration)[1]
    export_if_not_dicom(beside.with_name(name), registration.destination, series, registration.read)
    return series
