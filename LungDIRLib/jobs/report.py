"""`lungdir report`: the error map and the QA report for a finished transform, from any system."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..api import read_inputs, report_options
from ..errors import InputError
from ..geometry import Scan, Transform, Volume
from ..io.images import read_transform_between
from ..io.outputs import Output
from ..io.results import write_review, write_tre
from ..io.stored import open_result, read_summary
from ..progress import Progress, part_of, silent
from ..quality.findings import Finding
from ..registration.adoption import EXTERNAL
from ..report.anonymity import without_identifiers
from ..report.review import report_for
from . import PathLike

_FILES = ("error.nrrd", "report.html", "tre.csv")
_OF_RESULT_FOLDERS = ("format", "format_version", "direction", "rigid_outside_field_of_view", "seconds")


def report(
    fixed: PathLike,
    moving: PathLike,
    transform: PathLike,
    output: PathLike,
    *,
    fixed_mask: PathLike | None = None,
    moving_mask: PathLike | None = None,
    fixed_landmarks: PathLike | None = None,
    moving_landmarks: PathLike | None = None,
    fixed_contours: PathLike | None = None,
    moving_contours: PathLike | None = None,
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    hu_offset: int = 0,
    fixed_hu_offset: int | None = None,
    moving_hu_offset: int | None = None,
    same_patient: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """`transform` is an ITK transform or displacement image from fixed to moving, a DICOM REG, or a result folder.

    The other keywords are those of `register`, but `anonymous` holds for every file. Returns the figures that are left
    in summary.json.
    """
    masks, landmarks = (fixed_mask, moving_mask), (fixed_landmarks, moving_landmarks)
    contours = fixed_contours, moving_contours
    files = [Path(file) for file in (fixed, moving, transform, *masks, *landmarks, *contours) if file]
    folder = Output.in_folder(Path(output), "lungdir-report", files)
    folder.require_room(_FILES)
    progress("Reading", 0)
    given = read_inputs((fixed, moving), masks, landmarks, hu_offset, (fixed_hu_offset, moving_hu_offset), same_patient)
    options = report_options(given.scans, contours, tolerances, anonymous, same_patient)
    fixed_to_moving, method, settings, findings = _read_transform(Path(transform), *given.scans)
    made = report_for(
        *given.scans,
        fixed_to_moving,
        method=method,
        landmarks=given.landmarks,
        findings=findings,
        options=options,
        settings=settings | given.settings | {"transform": str(transform)},
        fixed_mask=given.masks[0],
        moving_mask=given.masks[1],
        device=device,
        progress=part_of(progress, 0.05, 0.95),
    )
    progress("Writing", 0.95)
    summary = without_identifiers(made.summary) if anonymous else made.summary
    record = {key: value for key, value in summary.items() if key not in _OF_RESULT_FOLDERS}
    with folder.writing(record) as unfinished:
        write_review(unfinished, given.scans[0], made.error_map, made.html)
        if made.tre is not None:
            write_tre(unfinished / "tre.csv", made.tre)
    return record


def _read_transform(
    path: Path, fixed: Volume, moving: Volume
) -> tuple[Transform, str, dict[str, Any], tuple[Finding, ...]]:
    """With its method, settings and findings, where it is LungDIR's."""
    if not path.is_dir():
        return read_transform_between(path, fixed, moving), EXTERNAL, {}, ()
    passage, stored = open_result(path), read_summary(path)["settings"]
    for scan, registered in ((fixed, passage.source), (moving, passage.destination)):
        if not scan.grid.same_as(registered.grid) or registered.digest not in ("", Scan.of(scan).digest):
            raise InputError(f"{scan.name}: this is not the scan that {path} has in its place, {registered.name}.")
    return (
        passage.forward,
        passage.method,
        {name: stored.get(name) for name in ("initial", "weights")},
        passage.findings,
    )
