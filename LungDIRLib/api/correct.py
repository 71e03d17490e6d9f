"""Correcting a result by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..core import Overrides, Progress, Volume, silent
from ..io import PathLike
from ..io.paths import places_of
from ..io.results import read_tre_pairs
from ..radiotherapy import SIDES
from ..workflows import correct as workflow
from ..workflows.register import RegistrationRun
from .register import read_guidance
from .result import Result, ResultLike, load
from .values import ContoursLike, ImageLike, as_volume, describe_input


def correct(
    result: ResultLike,
    *,
    guide_points: tuple[ArrayLike | PathLike, ArrayLike | PathLike] | None = None,
    guide_contours: tuple[ContoursLike, ContoursLike] | None = None,
    guide_structures: Sequence[str] = (),
    rigid_structures: Sequence[str] = (),
    ignore_structures: Sequence[str] = (),
    stiffness: float | None = None,
    fixed_contours: ContoursLike | None = None,
    moving_contours: ContoursLike | None = None,
    fixed_landmarks: ArrayLike | PathLike | None = None,
    moving_landmarks: ArrayLike | PathLike | None = None,
    error_map: bool = False,
    report: bool = False,
    report_points: ArrayLike | PathLike | None = None,
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    same_patient: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    fixed_mask: ImageLike | None = None,
    moving_mask: ImageLike | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Result:
    """Make a new result that follows some guides, and is the same as `result` everywhere but near them.

    The options are those of `register`. The result's own guides, stiffness and landmarks carry over.

    Args:
        result: A result or its folder. It stays as it is.
        fixed_image, moving_image: Where a stored result's scans are now, if they have moved.
        fixed_mask, moving_mask: Likewise its lung masks, if it was made with any.

    Example:
        >>> better = LungDIRLib.correct("result", guide_points=("fixed.csv", "moving.csv"))  # doctest: +SKIP
    """
    given, progress = locals().copy(), progress or silent
    progress("Reading", 0)
    result = load(result, fixed_image=fixed_image, moving_image=moving_image)
    earlier = result.run or _reopened(result, given)
    options = read_guidance(given, (earlier.registration.fixed, earlier.registration.moving))
    options |= {key: given[key] for key in ("stiffness", "error_map", "report", "tolerances", "anonymous")}
    source, overrides = describe_input(result.folder), Overrides(same_patient=same_patient)
    run = workflow.correct(earlier, source=source, overrides=overrides, progress=progress, **options)
    return Result(run, [*given.values(), result.folder and result.folder / "transform.h5", *result.inputs])


def _reopened(result: Result, given: Mapping[str, Any]) -> RegistrationRun:
    assert result.folder is not None
    made, listed = result.spatial_registration, result.summary["settings"]
    fixed, moving = (replace(made.starting_at(side).source_ct(), name=result.summary[side]["name"]) for side in SIDES)
    masks = {f"{side}_mask": _mask(given[f"{side}_mask"], listed.get(f"{side}_mask"), side) for side in SIDES}
    landmarks = None if given["fixed_landmarks"] is not None else read_tre_pairs(result.folder, result.summary)
    return workflow.reopen(fixed, moving, made, listed, landmarks=landmarks, device=given["device"], **masks)


def _mask(given: ImageLike | None, recorded: str | None, side: str) -> Volume | None:
    found = next(iter(places_of(Path(recorded))), None) if given is None and recorded else given
    return None if found is None else as_volume(found, f"the {side} mask")
