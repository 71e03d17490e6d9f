"""The Python interface: SimpleITK objects or paths in, SimpleITK objects and result folders out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk

from .errors import InputError
from .geometry import Array, Landmarks, Transform, Volume
from .identity import require_one_patient
from .inputs import without_offset
from .io import PathLike
from .io.folders import staged
from .io.images import read_transform_between, read_volume
from .io.itk import transform_from_itk, transform_to_itk, volume_from_itk, volume_to_itk
from .io.landmarks import read_landmarks
from .io.results import RESULT_FILES, require_room, summarise, write_result, write_review
from .progress import Progress, part_of, silent
from .quality.findings import Finding
from .quality.landmarks import LandmarkErrors, LandmarkPairs, landmark_errors, pair_landmarks
from .quality.trust import ErrorMap, with_alarms
from .quality.verdict import Verdict
from .registration.error_map import map_errors, on_scan
from .registration.pipeline import register_volumes
from .registration.result import Registration
from .report.options import Report, ReportOptions, Tolerances

ImageLike: TypeAlias = sitk.Image | PathLike


@dataclass(frozen=True, eq=False)
class Result:
    """What `register` found. Images and transforms are made when first asked for."""

    registration: Registration
    tre: LandmarkErrors | None
    _settings: Mapping[str, Any]
    _input_files: tuple[Path, ...]
    error_map: ErrorMap | None = None
    report: Report | None = None

    @cached_property
    def transform(self) -> sitk.Transform:
        """From fixed to moving: `sitk.Resample(moving, fixed, transform)` is the warped image."""
        return transform_to_itk(self.registration.fixed_to_moving)

    @cached_property
    def inverse(self) -> sitk.Transform:
        """From moving to fixed."""
        return transform_to_itk(self.registration.moving_to_fixed)

    @cached_property
    def warped(self) -> sitk.Image:
        return volume_to_itk(self.registration.warped())

    @cached_property
    def jacobian(self) -> sitk.Image:
        """On the fixed image: above 1 where tissue is larger in the moving image."""
        return volume_to_itk(self.registration.jacobian())

    @cached_property
    def error(self) -> sitk.Image | None:
        """The expected error in millimetres on the fixed image, if an error map was asked for."""
        return self.error_map and volume_to_itk(on_scan(self.error_map, self.registration.fixed.grid))

    @cached_property
    def spread(self) -> sitk.Image | None:
        """Of "gdl-fire" alone: how far its answers scatter under dropout, in millimetres. It is not an error."""
        return self.registration.spread and volume_to_itk(self.registration.spread)

    @property
    def verdict(self) -> Verdict:
        return self.registration.verdict

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The places where the result is in doubt, those of its error map included. They do not fail the verdict."""
        return self.verdict.findings

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        if self.report is not None:
            return self.report.summary
        return summarise(self.registration, self.tre, self._settings, self.error_map)

    def reviewed(self, report: ReportOptions | None = None, progress: Progress = silent) -> "Result":
        """The same result with its error map, and given options for one, its report."""
        pair, transform = self.registration.pair, self.registration.fixed_to_moving
        error_map = self.error_map or map_errors(pair, transform, part_of(progress, 0, 0.8))
        verdict = replace(self.verdict, findings=with_alarms(self.findings, error_map.findings))
        mapped = replace(self, registration=replace(self.registration, verdict=verdict), error_map=error_map)
        if report is None:
            return mapped
        from .report.review import report_on

        progress("Making the report", 0.8)
        made = report_on(mapped.registration, error_map, self.tre, self._settings, report)
        return replace(mapped, report=made)

    def save(self, folder: PathLike) -> None:
        """Write what `lungdir register` writes."""
        require_room(Path(folder), self._input_files)
        with staged(Path(folder), RESULT_FILES) as unfinished:
            self.write_into(unfinished)

    def write_into(self, folder: Path) -> None:
        """For a folder that is staged already."""
        write_review(folder, self.registration.fixed, self.error_map, self.report.html if self.report else None)
        write_result(folder, self.registration, self.tre, self.summary)


def register(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    method: str = "auto",
    device: str = "auto",
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    initial: sitk.Transform | PathLike | None = None,
    weights: PathLike | None = None,
    fixed_landmarks: Array | PathLike | None = None,
    moving_landmarks: Array | PathLike | None = None,
    hu_offset: int = 0,
    fixed_hu_offset: int | None = None,
    moving_hu_offset: int | None = None,
    same_patient: bool = False,
    error_map: bool = False,
    report: bool = False,
    fixed_contours: PathLike | None = None,
    moving_contours: PathLike | None = None,
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Register two chest CTs. Bad input raises `InputError`; a bad result does not, so look at `result.verdict`.

    Masks replace the automatic lung masks. `initial`, from fixed to moving, replaces the automatic pre-alignment, and
    "none" keeps the scans where their headers put them. Landmarks, (n, 3) in LPS millimetres, only measure.
    `same_patient` confirms that DICOM scans with differing patient IDs show one person. `hu_offset`, 1000 or 1024, is
    subtracted from scans that are stored with it, and one side's own offset takes its place.
    `report` brings the error map with it; the contours, `tolerances` and `anonymous` are for the report.
    """
    progress = progress or silent
    progress("Reading", 0)
    masks, landmarks = (fixed_mask, moving_mask), (fixed_landmarks, moving_landmarks)
    contours = fixed_contours, moving_contours
    if not report and (any(contours) or tolerances or anonymous):
        raise InputError("Contours, tolerances and --anonymous are for the report. Ask for one too (--report).")
    given = read_inputs((fixed, moving), masks, landmarks, hu_offset, (fixed_hu_offset, moving_hu_offset), same_patient)
    options = report_options(given.scans, contours, tolerances, anonymous, same_patient) if report else None
    share = 0.45 if error_map or report else 1
    registration = register_volumes(
        *given.scans,
        method=method,
        fixed_mask=given.masks[0],
        moving_mask=given.masks[1],
        initial=_initial(initial, *given.scans),
        weights=None if weights is None else Path(weights),
        device=device,
        progress=part_of(progress, 0, share),
    )
    files = (fixed, moving, *masks, *landmarks, *contours, initial, weights)
    result = Result(
        registration,
        None if given.landmarks is None else landmark_errors(given.landmarks, registration.fixed_to_moving),
        given.settings | {"initial": _describe(initial), "weights": _describe(weights)},
        tuple(Path(value).absolute() for value in files if isinstance(value, str | os.PathLike)),
    )
    return result.reviewed(options, part_of(progress, share, 1)) if error_map or report else result


@dataclass(frozen=True, eq=False)
class Inputs:
    """What is given with two scans, read and checked. Each pair is fixed, moving."""

    scans: tuple[Volume, Volume]
    masks: list[Volume | None]
    landmarks: LandmarkPairs | None
    settings: dict[str, Any]


def read_inputs(
    images: Sequence[ImageLike],
    masks: Sequence[ImageLike | None],
    landmarks: Sequence[Array | PathLike | None],
    hu_offset: int,
    own_offsets: Sequence[int | None],
    same_patient: bool,
) -> Inputs:
    settings: dict[str, Any] = {}
    scans, lungs, lists = [], [], []
    for side, image, mask, points, own in zip(("fixed", "moving"), images, masks, landmarks, own_offsets, strict=True):
        offset = hu_offset if own is None else own
        scans.append(without_offset(_volume(image, f"the {side} image"), offset))
        lungs.append(None if mask is None else _volume(mask, f"the {side} mask"))
        lists.append(_landmarks(points, f"the {side} landmarks"))
        settings |= {f"{side}_mask": _describe(mask), f"{side}_hu_offset": offset or None}
    patient = require_one_patient(((scan.name, scan.dicom.get("PatientID", "")) for scan in scans), same_patient)
    pairs = pair_landmarks(lists[0], lists[1], scans)
    return Inputs((scans[0], scans[1]), lungs, pairs, settings | {"patient": patient})


def report_options(
    scans: tuple[Volume, Volume],
    contours: Sequence[PathLike | None],
    tolerances: Mapping[str, float] | None,
    anonymous: bool,
    same_patient: bool,
) -> ReportOptions:
    from .report.contours import read_structures

    limits = Tolerances.of(tolerances or {})
    on_fixed, on_moving = (
        read_structures(Path(path), scans, side, same_patient) if path else () for side, path in enumerate(contours)
    )
    return ReportOptions(on_fixed, on_moving, limits, anonymous)


def _describe(option: object) -> str | None:
    if option is None:
        return None
    return os.fspath(option) if isinstance(option, str | os.PathLike) else "given in memory"


def _volume(image: ImageLike, name: str) -> Volume:
    return volume_from_itk(image, name) if isinstance(image, sitk.Image) else read_volume(Path(image))


def _landmarks(given: Array | PathLike | None, name: str) -> Landmarks | None:
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        return read_landmarks(Path(given))
    points = np.asarray(given, float)
    if points.shape[1:] != (3,) or not np.isfinite(points).all():
        raise InputError(f"{name}: finite points of shape (n, 3) are needed, and these have shape {points.shape}.")
    return Landmarks(points, ("",) * len(points), name)


def _initial(initial: sitk.Transform | PathLike | None, fixed: Volume, moving: Volume) -> Transform | None:
    if initial is None:
        return None
    if isinstance(initial, sitk.Transform):
        return transform_from_itk(initial, fixed.grid, "the initial transform")
    if initial == "none":
        return Transform.from_matrix(np.eye(4))
    return read_transform_between(Path(initial), fixed, moving)
