"""Correcting a finished registration by hand: a new result that differs from it only near the guides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core import InputError, Landmarks, Option, Overrides, Volume
from ..core.approval import transform_digest
from ..core.methods import EDITED
from ..core.progress import Progress, part_of, silent
from ..quality.landmarks import LandmarkPairs
from ..quality.verdict import Verdict
from ..radiotherapy import SIDES, ContourSet, SpatialRegistration
from ..registration.correction import correct_registration
from ..registration.importing import restore_registration
from ..registration.settings import DEFAULT_SETTINGS, adjusted
from .guides import GuideInputs
from .register import RegistrationRun, measured, prepared


def reopen(
    fixed: Volume,
    moving: Volume,
    made: SpatialRegistration,
    listed: Mapping[str, Any],
    *,
    landmarks: LandmarkPairs | None = None,
    **options: Any,
) -> RegistrationRun:
    """Make a stored result ready to be corrected. `listed` are its settings, and `options` its masks and the device."""
    for side, scan, registered in zip(SIDES, (fixed, moving), made.scans, strict=True):
        if not registered.describes(scan):
            raise InputError(f"{scan.name}: this is not the result's {side} scan, {registered.name}.")
        if listed.get(f"{side}_mask") and options.get(f"{side}_mask") is None:
            message = f"The result was made with a lung mask for the {side} scan. Give it again"
            raise InputError(message, Option(f"{side}_mask"), ".")
    made = made.starting_at("fixed")
    restored = restore_registration(
        fixed, moving, made.forward, made.backward, EDITED if made.edited else made.method, made.guides, **options
    )
    settings = adjusted(DEFAULT_SETTINGS, listed.get("stiffness"), listed.get("lesion_search"))
    restored = replace(restored, verdict=Verdict((), findings=made.findings), settings=settings)
    kept = {name: value for name, value in listed.items() if name not in ("method", "device")}
    return RegistrationRun(restored, measured(restored, landmarks), kept | {"patient": str(made.patient)})


def correct(
    earlier: RegistrationRun,
    guides: GuideInputs,
    *,
    source: str | None = None,
    stiffness: float | None = None,
    landmarks: LandmarkPairs | None = None,
    error_map: bool = False,
    report: bool = False,
    contours: Sequence[ContourSet | None] = (None, None),
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    report_points: Landmarks | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> RegistrationRun:
    """Solve again near the guides. The `earlier` result stays as it is, and `source` says where it is stored.

    Its guides, stiffness and landmarks carry over, unless new ones take their place.
    """
    made = earlier.registration
    if guides.focus:
        raise InputError("A rigid match on one structure is no correction: register again", Option("focus"), ".")
    for_report = {"tolerances": tolerances, "anonymous": anonymous, "points": report_points}
    steering, asked = prepared((made.fixed, made.moving), guides, contours, report, for_report, overrides, made.guides)
    if not steering:
        raise InputError(
            "Nothing says what to correct. Give guide points, guide contours, or structures to keep rigid or ignore."
        )
    end = 0.15 if error_map or report else 1
    corrected = correct_registration(made, steering, stiffness, part_of(progress, 0, end))
    origin = {"path": source, "transform_sha256": transform_digest(made.fixed_to_moving)}
    corrected = replace(corrected, corrected_from=origin | {"new_guides": steering.summary()})
    settings = {**earlier.settings, **({} if stiffness is None else {"stiffness": stiffness})}
    landmarks = earlier.tre.pairs if earlier.tre and not landmarks else landmarks
    run = RegistrationRun(corrected, measured(corrected, landmarks), settings)
    return run.reviewed(asked, part_of(progress, end, 1)) if error_map or report else run
