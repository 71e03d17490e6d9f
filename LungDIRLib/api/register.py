"""Registering two scans, and reviewing any transform between them."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from ..core import InputError, Option, Overrides, Progress, Transform, Volume, silent
from ..core.inputs import without_offset
from ..core.methods import EDITED
from ..io import PathLike
from ..io.images import read_transform_between
from ..io.itk import transform_from_itk
from ..io.outputs import Output
from ..io.results import write_review, write_tre
from ..quality.landmarks import pair_landmarks
from ..radiotherapy import SIDES
from ..report.options import Report
from ..workflows import register as workflow
from ..workflows.guides import GuideInputs
from .result import Result, ResultLike, load
from .values import ContoursLike, ImageLike, as_landmarks, as_volume, describe_input, read_contours

_OF_REGISTERING = {
    *("method", "initial", "weights", "error_map", "report", "stiffness", "lesion_search"),
    *("guide_points", "guide_contours", "guide_structures", "rigid_structures", "ignore_structures", "focus"),
}


def register(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    method: str = "auto",
    device: str = "auto",
    initial: sitk.Transform | PathLike | None = None,
    weights: PathLike | None = None,
    error_map: bool = False,
    report: bool = False,
    guide_points: tuple[ArrayLike | PathLike, ArrayLike | PathLike] | None = None,
    guide_contours: tuple[ContoursLike, ContoursLike] | None = None,
    guide_structures: Sequence[str] = (),
    rigid_structures: Sequence[str] = (),
    ignore_structures: Sequence[str] = (),
    focus: str | None = None,
    stiffness: float = 1.0,
    lesion_search: bool = True,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    fixed_landmarks: ArrayLike | PathLike | None = None,
    moving_landmarks: ArrayLike | PathLike | None = None,
    fixed_contours: ContoursLike | None = None,
    moving_contours: ContoursLike | None = None,
    hu_offset: int = 0,
    fixed_hu_offset: int | None = None,
    moving_hu_offset: int | None = None,
    report_points: ArrayLike | PathLike | None = None,
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    same_patient: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Register two chest CTs. Bad input raises `InputError`; a bad result does not, so look at `result.verdict`.

    Args:
        fixed, moving: Each a `sitk.Image`, an image file or a DICOM folder. The moving one is warped to the fixed.
        method: "auto", "mjcnn", "gdl-fire" or "rigid".
        device: "auto", "cpu", "cuda" or "cuda:N".
        initial: A transform from fixed to moving, in place of the automatic pre-alignment; "none" trusts the headers.
        weights: A file from `lungdir train`, in place of the bundled weights.
        error_map: Also map the expected error.
        report: Also make the QA report, and the error map.
        guide_points: Points of the fixed scan, and those of the moving scan that they must go to.
        guide_contours: Contours on each scan. The surfaces of those that have the same name are brought together.
        guide_structures: The names of the guide contours to use, if not all.
        rigid_structures: The names of structures in `fixed_contours` that keep their shape.
        ignore_structures: The names of structures, on either scan, in which the images are not compared.
        focus: With the "rigid" method, the name of the structure to align in place of the spine.
        stiffness: A factor on the regulariser, from 0.1 to 10.
        lesion_search: Find lesions, and move each as a rigid body.
        fixed_mask, moving_mask: Lung masks, in place of the automatic ones.
        fixed_landmarks, moving_landmarks: Files, or arrays (n, 3) in LPS millimetres. They only measure the error.
        fixed_contours, moving_contours: Structures for the options above to name, and for the report to measure.
        hu_offset: 1000 or 1024, for scans that are stored as Hounsfield units plus that.
        fixed_hu_offset, moving_hu_offset: The same for one scan.
        report_points: Places on the fixed scan for the report to picture.
        tolerances: The report's limits by name, such as `{"landmark_mm": 2}`.
        anonymous: Leave patient identifiers and file names out of the report's page.
        same_patient: Confirm that DICOM scans with differing patient IDs show one person.
        progress: Gets each stage's name and the fraction done. Raise in it to cancel.

    Example:
        >>> result = LungDIRLib.register("exhale.nrrd", "inhale.nrrd")  # doctest: +SKIP
    """
    given = locals().copy()
    scans, options = _read(given)
    options["listed"] |= {"initial": describe_input(initial), "weights": describe_input(weights)}
    start = Transform.from_matrix(np.eye(4)) if initial == "none" else None
    start = start or (None if initial is None else _transform(initial, *scans))
    options |= {"stiffness": stiffness, "lesion_search": lesion_search}
    options |= {"initial": start, "weights": None if weights is None else Path(weights)}
    return Result(
        workflow.register(*scans, method=method, error_map=error_map, report=report, **options), given.values()
    )


def review(
    fixed: ImageLike,
    moving: ImageLike,
    transform: sitk.Transform | ResultLike,
    output: PathLike | None = None,
    **options: Any,
) -> Report:
    """Make the error map and the QA report for a finished transform, from any system, as `lungdir report` does.

    Args:
        fixed, moving: The two scans.
        transform: From fixed to moving: a `sitk.Transform`, an ITK file, a DICOM REG, a result or its folder.
        output: A folder to write them in. With `anonymous`, none of its files names the patient.
        options: Those of `register` from `fixed_mask` on, and `device`.

    Returns:
        The report: its `html`, `summary` and `error_map`.

    Example:
        >>> LungDIRLib.review("exhale.nrrd", "inhale.nrrd", "REG.dcm").summary["verdict"]  # doctest: +SKIP
    """
    if own := options.keys() & _OF_REGISTERING:
        raise TypeError(f"review() got an unexpected keyword argument {own.pop()!r}")
    (bound := inspect.signature(register).bind(fixed, moving, **options)).apply_defaults()
    inputs, files = [transform, *bound.arguments.values()], ("error.nrrd", "report.html", "tre.csv")
    folder = output and Output.at(Path(output) / "summary.json", "lungdir-report", inputs, files)
    scans, options = _read(bound.arguments)
    del options["guides"]
    if isinstance(transform, Result) or (not isinstance(transform, sitk.Transform) and Path(transform).is_dir()):
        result = load(transform)
        made, settings = result.spatial_registration, result.summary["settings"]
        for scan, registered in zip(scans, made.scans, strict=True):
            if not registered.describes(scan):
                raise InputError(
                    f"{scan.name}: this is not the scan that the result has in its place, {registered.name}."
                )
        options["listed"] |= {name: settings.get(name) for name in ("initial", "weights")}
        options["listed"] |= {name: settings[name] for name in ("stiffness", "lesion_search") if name in settings}
        options |= {"transform": made.forward, "method": EDITED if made.edited else made.method}
        options |= {"findings": made.findings, "patient": made.patient, "approval": made.approval}
        options |= {"guides": made.guides, "corrected_from": result.summary.get("corrected_from")}
    else:
        options["transform"] = _transform(transform, *scans)
    options["listed"]["transform"] = describe_input(transform)
    report = workflow.review(*scans, **options)
    if folder:
        with folder.writing(report.summary) as unfinished:
            write_review(unfinished, scans[0], report.error_map, report.html)
            if report.tre is not None:
                write_tre(unfinished / "tre.csv", report.tre)
    return report


def _read(given: Mapping[str, Any]) -> tuple[tuple[Volume, Volume], dict[str, Any]]:
    """Load what `register` and `review` both take: the scans, and the workflows' keywords."""
    options = {key: given[key] for key in ("device", "tolerances", "anonymous")}
    options |= {"overrides": Overrides(same_patient=given["same_patient"]), "progress": given["progress"] or silent}
    options["progress"]("Reading", 0)
    scans, listed = [], dict[str, Any]()
    for side in SIDES:
        mask, own = (given[f"{side}_{key}"] for key in ("mask", "hu_offset"))
        offset = given["hu_offset"] if own is None else own
        scans.append(without_offset(as_volume(given[side], f"the {side} image"), offset))
        options[f"{side}_mask"] = None if mask is None else as_volume(mask, f"the {side} mask")
        listed |= {f"{side}_mask": describe_input(mask), f"{side}_hu_offset": offset or None}
    return (scans[0], scans[1]), options | read_guidance(given, scans) | {"listed": listed}


def read_guidance(given: Mapping[str, Any], scans: Sequence[Volume]) -> dict[str, Any]:
    """Load the points and contours that `register` and `correct` take, as the workflows' keywords."""

    def points(value: Any, name: str) -> Any:
        return None if value is None else as_landmarks(value, name)

    def both(key: str) -> Any:
        if (pair := given[key]) is not None and (isinstance(pair, str | os.PathLike) or len(pair) != 2):
            raise InputError("Guides come in pairs, for the fixed scan and for the moving scan", Option(key), ".")
        return () if pair is None else zip(SIDES, pair, strict=True)

    def names(key: str) -> tuple[str, ...]:
        return (given[key],) if isinstance(given[key], str) else tuple(given[key] or ())

    guides = GuideInputs(
        tuple(as_landmarks(each, f"the {side} guide points") for side, each in both("guide_points")) or None,  # type: ignore[arg-type]
        tuple(read_contours(each) for _, each in both("guide_contours")) or None,  # type: ignore[arg-type]
        names("rigid_structures"),
        names("ignore_structures"),
        given.get("focus"),
        names("guide_structures"),
    )
    here, there = (points(given[f"{side}_landmarks"], f"the {side} landmarks") for side in SIDES)
    contours = [given[f"{side}_contours"] for side in SIDES]
    return {
        "guides": guides,
        "landmarks": pair_landmarks(here, there, scans),
        "contours": [None if each is None else read_contours(each) for each in contours],
        "report_points": points(given["report_points"], "the report's points"),
    }


def _transform(given: sitk.Transform | PathLike, fixed: Volume, moving: Volume) -> Transform:
    if isinstance(given, sitk.Transform):
        return transform_from_itk(given, fixed.grid, "the transform")
    return read_transform_between(Path(given), fixed, moving)
