"""A registration's result: new, or opened from its folder."""

import shutil
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from ..core import Array, PatientCheck
from ..core.approval import Approval
from ..io import PathLike
from ..io.approvals import write_approval
from ..io.images import read_volume
from ..io.itk import placed, transform_to_itk, volume_to_itk
from ..io.results import (
    RESULT_FILES,
    open_result,
    read_summary,
    result_output,
    stored_verdict,
    upgraded,
    write_result,
    write_review,
)
from ..quality.error_map import ErrorMap
from ..quality.findings import Finding
from ..radiotherapy import SIDES, SpatialRegistration
from ..radiotherapy.contours.labelmaps import label_values
from ..registration.error_map import on_scan
from ..registration.result import Registration
from ..report.options import Report
from ..workflows.propagate import warp_image
from ..workflows.register import RegistrationRun
from .values import ImageLike, as_landmarks, as_volume, paths_among


class Result:
    """What `register` found, or `load` opened. Images and transforms are made when they are first asked for.

    Attributes:
        verdict: Whether it passed its checks: `passed`, `failures` and `figures`. It prints as a message.
        summary: The content of summary.json.
        error_map: The error map with its alarms, if this run made one.
        report: The QA report, if this run made one.
        inputs: The files and folders that it was made from, which saving it never overwrites.
    """

    def __init__(
        self, origin: RegistrationRun | Path, inputs: Iterable[object] = (), **images: PathLike | None
    ) -> None:
        self._origin = origin
        self.inputs = paths_among(inputs)
        self.error_map: ErrorMap | None = None
        self.report: Report | None = None
        if isinstance(origin, Path):
            self.spatial_registration = open_result(origin, near=(), **images)
            self.summary = read_summary(origin)
            self.verdict = stored_verdict(self.summary, self.spatial_registration)
        else:
            self.summary, self.verdict = origin.summary, origin.registration.verdict
            self.error_map, self.report = origin.error_map, origin.report

    def __repr__(self) -> str:
        scans, method = (self.summary[side]["name"] for side in SIDES), self.summary["settings"]["method"]
        outcome = "passed" if self.verdict.passed else "FAILED"
        return "<Result from {!r} to {!r}: {}, {}, findings: {}>".format(*scans, method, outcome, len(self.findings))

    @cached_property
    def spatial_registration(self) -> SpatialRegistration:
        """The result as the workflows take it."""
        assert isinstance(self._origin, RegistrationRun)
        return SpatialRegistration.of(self._origin.registration, PatientCheck.parse(self._origin.settings["patient"]))

    @property
    def run(self) -> RegistrationRun | None:
        """What the workflow gave. A result that was loaded has none."""
        return None if isinstance(self._origin, Path) else self._origin

    @property
    def registration(self) -> Registration | None:
        """The solver's own result, with its working images. A result that was loaded has none."""
        return self.run.registration if self.run else None

    @property
    def folder(self) -> Path | None:
        """The folder that it was loaded from, if it was."""
        return self._origin if isinstance(self._origin, Path) else None

    @property
    def approval(self) -> Approval | None:
        """The latest review of this very transform, if there is one: `by`, `when`, `level` and `comment`."""
        return self.spatial_registration.approval

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The places where the result is in doubt, those of its error map included. They do not fail the verdict."""
        return self.verdict.findings

    @cached_property
    def transform(self) -> sitk.Transform:
        """From fixed to moving: `sitk.Resample(moving, fixed, transform)` is the warped image."""
        return transform_to_itk(self.spatial_registration.forward)

    @cached_property
    def inverse(self) -> sitk.Transform:
        """From moving to fixed."""
        return transform_to_itk(self.spatial_registration.backward)

    @property
    def displacement(self) -> sitk.Image:
        """The vector from each voxel of the fixed image to its partner, in LPS millimetres, rigid part included."""
        grid = self.spatial_registration.source.grid  # a new image each time, since ITK's transforms empty theirs
        place = (each.ravel().tolist() for each in (grid.origin, grid.spacing, grid.direction))
        return sitk.TransformToDisplacementField(self.transform, sitk.sitkVectorFloat64, grid.shape, *place)

    @cached_property
    def warped(self) -> sitk.Image:
        """The moving image on the fixed grid; -1000 where it does not reach."""
        return self._image("warped")

    @cached_property
    def jacobian(self) -> sitk.Image:
        """On the fixed grid: above 1 where tissue is larger in the moving image."""
        return self._image("jacobian")

    @cached_property
    def error(self) -> sitk.Image | None:
        """The expected error in millimetres on the fixed grid, if an error map was asked for."""
        return self._image("error")

    @cached_property
    def spread(self) -> sitk.Image | None:
        """Of "gdl-fire" alone: how far its answers scatter under dropout, in millimetres. It is not an error."""
        return self._image("spread")

    def map_points(self, points: ArrayLike, *, inverse: bool = False) -> Array:
        """Take points from the fixed image to the moving one.

        Args:
            points: An array (n, 3), or one point, in LPS millimetres.
            inverse: Go from the moving image to the fixed one.

        Example:
            >>> result.map_points([[-70, 20, -15]])  # doctest: +SKIP
        """
        array, registration = np.asarray(points, float), self.spatial_registration
        checked = as_landmarks(array, "the points").points
        return (registration.backward if inverse else registration.forward).map_points(checked).reshape(array.shape)

    def warp(self, image: ImageLike, *, inverse: bool = False, labels: bool | None = None) -> sitk.Image:
        """Resample an image of the moving scan on the fixed grid. Where it does not reach, a CT gets -1000, others 0.

        Args:
            image: Any image in the moving scan's space, on any grid.
            inverse: Take an image of the fixed scan to the moving grid.
            labels: Take the nearest voxel, and do not interpolate; by default that is done for what looks like a
                label map. `propagate` gives smoother outlines.

        Example:
            >>> result.warp(sitk.ReadImage("pet.nrrd"))  # doctest: +SKIP
        """
        registration = self.spatial_registration.starting_at("fixed" if inverse else "moving")
        if not (isinstance(image, sitk.Image) and image.GetNumberOfComponentsPerPixel() > 1):
            volume = as_volume(image, "the image", is_scan=False)
            if not (labels := label_values(volume) is not None if labels is None else labels):
                return volume_to_itk(warp_image(volume, registration))
            image = volume_to_itk(volume)
        like = placed(sitk.Image(registration.destination.grid.shape, sitk.sitkUInt8), registration.destination.grid)
        interpolator = sitk.sitkNearestNeighbor if labels else sitk.sitkLinear
        return sitk.Resample(image, like, self.inverse if inverse else self.transform, interpolator)

    def correct(self, **options: Any) -> "Result":
        """Make a new result that follows some guides, and differs from this one only near them.

        Args:
            options: Those of `LungDIRLib.correct`.

        Example:
            >>> better = result.correct(guide_points=([[-70, 20, -15]], [[-68, 22, -27]]))  # doctest: +SKIP
        """
        from .correct import correct  # which builds on this class

        return correct(self, **options)

    def save(self, folder: PathLike) -> None:
        """Write what `lungdir register` writes.

        Args:
            folder: Gets the files, in place of an earlier result. No input, edit or other file is overwritten.

        Example:
            >>> result.save("result")  # doctest: +SKIP
        """
        summary = upgraded(self.summary, self.spatial_registration) if isinstance(self._origin, Path) else self.summary
        with result_output(Path(folder), self.inputs).writing(summary) as unfinished:
            self.write_into(unfinished)

    def write_into(self, folder: Path) -> None:
        """Write the files into a folder that is staged already."""
        if isinstance(run := self._origin, Path):
            for name in filter(lambda name: (run / name).exists(), RESULT_FILES):
                shutil.copyfile(run / name, folder / name)
        else:
            write_review(folder, run.registration.fixed, run.error_map, run.report.html if run.report else None)
            write_result(folder, run.registration, run.tre, self.summary)
            if approval := "spatial_registration" in vars(self) and self.approval:  # making that takes time
                write_approval(folder, approval, folder)

    def volume(self, name: str) -> Any:
        """Give "warped", "jacobian", "error" or "spread" as a `Volume`. The last two may be None."""
        if isinstance(run := self._origin, Path):
            path = run / f"{name}.nrrd"
            return read_volume(path) if path.exists() or name in ("warped", "jacobian") else None
        if name == "error":
            return run.error_map and on_scan(run.error_map, run.registration.fixed.grid)
        return run.registration.spread if name == "spread" else getattr(run.registration, name)()

    def _image(self, name: str) -> sitk.Image:
        return (volume := self.volume(name)) and volume_to_itk(volume)


ResultLike: TypeAlias = Result | PathLike


def load(result: ResultLike, *, fixed_image: PathLike | None = None, moving_image: PathLike | None = None) -> Result:
    """Open a result folder. A result that is open already is given back.

    Args:
        result: A folder of `lungdir register` or `Result.save`, or one of a 4D result's `phases`.
        fixed_image: Where the fixed scan is now, if it has moved and its voxels are needed.
        moving_image: The same for the moving scan.

    Example:
        >>> LungDIRLib.load("result").verdict.passed  # doctest: +SKIP
    """
    if not isinstance(result, Result):
        return Result(Path(result).absolute(), fixed_image=fixed_image, moving_image=moving_image)
    moved = isinstance(result._origin, Path) and (fixed_image or moving_image)
    return load(result._origin, fixed_image=fixed_image, moving_image=moving_image) if moved else result  # type: ignore[arg-type]
