"""Writing and opening result folders and 4D folders. docs/command-line.md and docs/4d.md describe them."""

import csv
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Grid, ImageInfo, InputError, PatientCheck, Transform, Volume
from ..core.approval import current_approval
from ..core.privacy import shareable
from ..fields.parallel import side_by_side
from ..quality.error_map import ErrorMap
from ..quality.landmarks import LandmarkErrors, LandmarkPairs
from ..quality.verdict import Check, Verdict
from ..radiotherapy import SIDES, SpatialRegistration
from ..radiotherapy.field_of_view import restrict_to_field_of_view
from ..registration.error_map import on_scan
from ..registration.result import Registration
from ..report.summary import RESULT_FORMAT, RESULT_VERSION, SPREAD_MEANING
from . import PathLike
from .approvals import read_approvals
from .guides import GUIDES_FILE, read_guides, write_guides
from .images import read_transform, read_volume, write_volume
from .itk import own_transform_from_itk, volume_to_itk, write_image, write_transform
from .outputs import APPROVAL_FILE, CHECKSUMS_FILE, Output, was_changed
from .paths import with_paths_withheld
from .records import FINDINGS_FILE, read_findings, write_findings
from .scans import read_scan
from .staging import settled
from .tables import as_text, read_text, write_cells, write_json

RESULT_FILES = (
    *("transform.h5", "inverse.h5", "warped.nrrd", "jacobian.nrrd", "regions.nrrd"),
    *("spread.nrrd", "error.nrrd", "report.html", "tre.csv", FINDINGS_FILE, GUIDES_FILE, APPROVAL_FILE, "summary.json"),
)
CYCLE_FORMAT = "lungdir-4d"
_COMMANDS = {RESULT_FORMAT: "register", CYCLE_FORMAT: "4d"}


def result_output(
    folder: Path, inputs: Collection[object], extra: Collection[str] = (), receipt: Mapping[str, str] | None = None
) -> Output:
    """Give the output for a result and any `extra` files. It is refused over anything but an earlier one."""
    return Output(
        folder / "summary.json", RESULT_FORMAT, inputs, (*extra, CHECKSUMS_FILE, *RESULT_FILES), receipt
    ).with_room()


def write_result(
    folder: Path, registration: Registration, tre: LandmarkErrors | None, summary: Mapping[str, Any]
) -> None:
    """Write a result's transforms, images and tables, and last its summary."""

    def write_transforms_and_jacobian() -> None:
        write_transform(folder / "transform.h5", registration.fixed_to_moving)
        write_transform(folder / "inverse.h5", registration.moving_to_fixed)
        write_image(folder / "jacobian.nrrd", volume_to_itk(registration.jacobian()))

    side_by_side(write_transforms_and_jacobian, registration.warped)
    write_image(folder / "warped.nrrd", volume_to_itk(registration.warped()))
    write_image(folder / "regions.nrrd", volume_to_itk(registration.regions()), compress=True)
    if registration.spread is not None:
        write_volume(folder / "spread.nrrd", registration.spread, header={"LungDIR_content": SPREAD_MEANING})
    if tre is not None:
        write_tre(folder / "tre.csv", tre)
    write_findings(folder, registration.verdict.findings)
    write_guides(folder, registration.guides)
    write_json(folder / "summary.json", summary)


def write_review(folder: Path, fixed: Volume, error_map: ErrorMap | None, html: str | None) -> None:
    """Write error.nrrd and report.html, of those that there are."""
    if error_map is not None:
        header = {"LungDIR_content": "expected registration error, in mm"}
        write_volume(folder / "error.nrrd", on_scan(error_map, fixed.grid), header=header)
    if html is not None:
        (folder / "report.html").write_text(html, encoding="utf-8")


def write_tre(path: Path, tre: LandmarkErrors) -> None:
    """Write each landmark pair's error as a table, and whether it was used as a guide if any was."""
    columns = {name: [f"{value:.3f}" for value in values] for name, values in tre.columns().items()}
    if tre.used is not None:
        columns["used_as_guide"] = ["yes" if each else "no" for each in tre.used]
    write_cells(path, [["label", *columns], *zip(map(as_text, tre.pairs.labels), *columns.values(), strict=True)])


def read_tre_pairs(folder: Path, summary: Mapping[str, Any]) -> LandmarkPairs | None:
    """Read the landmarks that a result was measured with, if it was."""
    if not (path := folder / "tre.csv").exists():
        return None
    try:
        rows = list(csv.DictReader(read_text(path).splitlines()))
        here, there = (
            np.array([[float(row[f"{side}_{axis}_mm"]) for axis in "xyz"] for row in rows]) for side in SIDES
        )
        return LandmarkPairs(
            tuple(row["label"] for row in rows), here, there, summary.get("tre", {}).get("paired_by", "order")
        )
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path}: it has been changed, so give the landmarks again. {error}") from error


def read_summary(folder: Path, formats: Collection[str] = (RESULT_FORMAT,)) -> dict[str, Any]:
    """Read a folder's summary.json, which must be of one of these formats."""
    try:
        with settled(folder.parent.parent if folder.parent.name == "phases" else folder):
            summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        if summary["format"] not in formats:
            raise ValueError(f"Its format is {summary['format']!r}.")
        if summary["format_version"] > RESULT_VERSION:
            raise ValueError("A later LungDIR wrote it.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        commands = " or ".join(f"`lungdir {_COMMANDS[format]}`" for format in formats)
        raise InputError(f"{folder}: this is no result folder of {commands}. {error}") from error
    return summary


def phase_names(folder: Path) -> list[str]:
    """List a 4D folder's phases, in breathing order. A result of `lungdir register` has none."""
    try:
        return [str(phase["name"]) for phase in read_summary(folder, _COMMANDS).get("phases", [])]
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder}: its summary.json is damaged, at {error}.") from error


def open_result(
    folder: Path,
    *,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    near: Collection[PathLike | None] = (),
) -> SpatialRegistration:
    """Open a result folder, from fixed to moving. The images say where the scans are now, if they have moved.

    `near` are further places to look for either scan, once it is needed.
    """
    summary = read_summary(folder)
    try:
        scans = [described_scan(summary, side, [*near, folder]) for side in ("fixed", "moving")]
        method, verdict = summary["settings"]["method"], summary["verdict"]
        failures = () if verdict["passed"] is True else tuple(verdict["failures"]) or ("no cause was recorded",)
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{folder}: its summary.json is damaged, at {error}.") from error
    for index, path in enumerate((fixed_image, moving_image)):
        scan = replace(scans[index], path=str(path), near=()) if path else scans[index]
        if path or not scan.digest:
            scans[index] = _completed(scan, required=path is not None)
    forward, backward = stored_transforms(folder, scans)
    probes = scans[0].grid.to_patient(np.random.default_rng(0).uniform(0.25, 0.75, (200, 3)) * scans[0].grid.shape)
    if not np.median(np.linalg.norm(backward.map_points(forward.map_points(probes)) - probes, axis=1)) < 0.5:
        raise InputError(f"{folder}: inverse.h5 does not undo transform.h5, so one of them has been replaced.")
    regions = read_volume(folder / "regions.nrrd") if (folder / "regions.nrrd").exists() else None
    findings, patient = read_findings(folder, summary), PatientCheck.parse(summary["settings"].get("patient"))
    registration = SpatialRegistration(
        scans[0], scans[1], forward, backward, method, failures, regions, findings, patient, read_scan
    )
    registration = replace(
        registration,
        corrected="corrected_from" in summary,
        edited="edited" in summary or was_changed(folder / "transform.h5"),
        guides=read_guides(folder, summary),
        approval=current_approval(read_approvals(folder), forward, backward),
    )
    return registration if summary.get("rigid_outside_field_of_view") else restrict_to_field_of_view(registration)


def stored_transforms(folder: Path, scans: Sequence[ImageInfo]) -> list[Transform]:
    """Read a result's transform and its inverse, as their files hold them."""
    paths = folder / "transform.h5", folder / "inverse.h5"
    return [
        own_transform_from_itk(read_transform(path), scan.grid, str(path))
        for path, scan in zip(paths, scans, strict=True)
    ]


def _completed(scan: ImageInfo, required: bool) -> ImageInfo:
    """A summary without digests has no patient either. Both come from the scan itself, if it is at hand."""
    try:
        return replace(ImageInfo.of(read_scan(scan)), name=scan.name, hu_offset=scan.hu_offset)
    except InputError:
        if required:
            raise
        return scan


def described_scan(summary: Mapping[str, Any], side: str, near: Collection[PathLike | None] = ()) -> ImageInfo:
    """Read the description of a result's "fixed" or "moving" scan from its summary, and note where to look for it."""
    record, offset = summary[side], summary["settings"].get(f"{side}_hu_offset") or 0
    stored = record["grid"]
    grid = Grid.create(
        stored["size"], spacing=stored["spacing_mm"], origin=stored["origin_mm"], direction=stored["direction"]
    )
    path, places = record.get("path", record["name"]), tuple(map(str, filter(None, near)))
    return ImageInfo(record["name"], grid, record["dicom"], path, record.get("digest", ""), offset, places)


def upgraded(summary: Mapping[str, Any], registration: SpatialRegistration) -> dict[str, Any]:
    """Give an opened result's summary as it is written today: with its scans' present places, and not their patient."""
    scans = {
        side: summary[side] | {"path": scan.path, "digest": scan.digest, "dicom": shareable(scan.dicom)}
        for side, scan in zip(("fixed", "moving"), registration.scans, strict=True)
    }
    edited = {"edited": True} if registration.edited else {}  # a copy has new checksums, which no longer tell
    headers = [scan.dicom for scan in registration.scans]
    return with_paths_withheld({**summary, **scans, **edited, "format_version": RESULT_VERSION}, headers)


def stored_verdict(summary: Mapping[str, Any], registration: SpatialRegistration) -> Verdict:
    """Rebuild the verdict of an opened result from its summary."""
    stored, failures, checks = summary["verdict"], registration.failures, []
    for name, limits in stored.get("limits", {}).items():
        failure = next((each for each in failures if f" ({name} is " in each), "")
        value = summary["figures"][name]
        checks.append(
            Check(name, math.nan if value is None else value, failure.partition(f" ({name} is ")[0], **limits)
        )
    if failures and all(check.passed for check in checks):  # no figure explains it, and it must still fail
        checks.append(Check("the stored verdict", 0, "; ".join(failures), at_least=1))
    return Verdict(tuple(checks), stored.get("scope", Verdict.scope), registration.findings)
