"""The Python interface: SimpleITK objects or paths in, SimpleITK objects and result folders out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk

from .errors import InputError
from .geometry import Array, Landmarks, Transform, Volume
from .identity import require_one_patient
from .io.folders import staged
from .io.images import read_transform_between, read_volume
from .io.itk import transform_from_itk, transform_to_itk, volume_from_itk, volume_to_itk
from .io.landmarks import read_landmarks
from .io.results import RESULT_FILES, require_room, summarise, write_result
from .progress import Progress, silent
from .quality.landmarks import LandmarkErrors, landmark_errors, pair_landmarks
from .quality.verdict import Verdict
from .registration.pipeline import register_volumes
from .registration.result import Registration

PathLike = str | os.PathLike[str]
ImageLike: TypeAlias = sitk.Image | PathLike


@dataclass(frozen=True, eq=False)
class Result:
    """What `register` found. Images and transforms are made when first asked for."""

    registration: Registration
    tre: LandmarkErrors | None
    _settings: Mapping[str, str | None]
    _input_files: tuple[Path, ...]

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

    @property
    def verdict(self) -> Verdict:
        return self.registration.verdict

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return summarise(self.registration, self.tre, self._settings)

    def save(self, folder: PathLike) -> None:
        """Write what `lungdir register` writes."""
        require_room(Path(folder), self._input_files)
        with staged(Path(folder), RESULT_FILES) as unfinished:
            write_result(unfinished, self.registration, self.tre, self.summary)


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
    same_patient: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Register two chest CTs. Bad input raises `InputError`; a bad result does not, so look at `result.verdict`.

    Masks replace the automatic lung masks. `initial`, from fixed to moving, replaces the automatic pre-alignment, and
    "none" keeps the scans where their headers put them. Landmarks, (n, 3) in LPS millimetres, only measure.
    `same_patient` confirms that DICOM scans with differing patient IDs show one person.
    """
    progress = progress or silent
    progress("Reading", 0)
    scans = _volume(fixed, "the fixed image"), _volume(moving, "the moving image")
    patient = require_one_patient(((scan.name, scan.dicom.get("PatientID", "")) for scan in scans), same_patient)
    lists = _landmarks(fixed_landmarks, "the fixed landmarks"), _landmarks(moving_landmarks, "the moving landmarks")
    pairs = pair_landmarks(*lists, scans)
    registration = register_volumes(
        *scans,
        method=method,
        fixed_mask=None if fixed_mask is None else _volume(fixed_mask, "the fixed mask"),
        moving_mask=None if moving_mask is None else _volume(moving_mask, "the moving mask"),
        initial=_initial(initial, *scans),
        weights=None if weights is None else Path(weights),
        device=device,
        progress=progress,
    )
    options = {"fixed_mask": fixed_mask, "moving_mask": moving_mask, "initial": initial, "weights": weights}
    given = (fixed, moving, fixed_landmarks, moving_landmarks, *options.values())
    return Result(
        registration,
        None if pairs is None else landmark_errors(pairs, registration.fixed_to_moving),
        {name: _describe(value) for name, value in options.items()} | {"patient": patient},
        tuple(Path(value).absolute() for value in given if isinstance(value, str | os.PathLike)),
    )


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
