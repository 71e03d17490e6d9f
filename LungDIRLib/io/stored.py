"""Opening a result folder."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Scan
from ..radiotherapy.confinement import restrict_to_field_of_view
from ..radiotherapy.passage import Passage
from . import PathLike
from .findings import read_findings
from .images import read_transform, read_volume
from .itk import own_transform_from_itk
from .results import FORMAT, FORMAT_VERSION
from .scans import described_scan, read_again

CYCLE_FORMAT = "lungdir-4d"
_COMMANDS = {FORMAT: "register", CYCLE_FORMAT: "4d"}


def read_summary(folder: Path, formats: Collection[str] = (FORMAT,)) -> dict[str, Any]:
    try:
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        if summary["format"] not in formats:
            raise ValueError(f"Its format is {summary['format']!r}.")
        if summary["format_version"] > FORMAT_VERSION:
            raise ValueError("A later LungDIR wrote it.")
    except (OSError, ValueError, KeyError, TypeError) as error:
        commands = " or ".join(f"`lungdir {_COMMANDS[format]}`" for format in formats)
        raise InputError(f"{folder}: this is no result folder of {commands}. {error}") from error
    return summary


def phase_names(folder: Path) -> list[str]:
    """Of a result of `lungdir 4d`, in breathing order. A result of `lungdir register` has none."""
    try:
        return [str(phase["name"]) for phase in read_summary(folder, _COMMANDS).get("phases", [])]
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder}: its summary.json is damaged, at {error}.") from error


def open_result(folder: Path, *, fixed_image: PathLike | None = None, moving_image: PathLike | None = None) -> Passage:
    """From fixed to moving. The images say where the scans are now, if they have moved."""
    summary = read_summary(folder)
    try:
        scans = [described_scan(summary, side) for side in ("fixed", "moving")]
        method, verdict = summary["settings"]["method"], summary["verdict"]
        failures = () if verdict["passed"] is True else tuple(verdict["failures"]) or ("no cause was recorded",)
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{folder}: its summary.json is damaged, at {error}.") from error
    for index, path in enumerate((fixed_image, moving_image)):
        scan = scans[index] = replace(scans[index], path=str(path or scans[index].path))
        if path or not scan.digest:
            scans[index] = _completed(scan, required=path is not None)
    paths = folder / "transform.h5", folder / "inverse.h5"
    forward, backward = (
        own_transform_from_itk(read_transform(path), scan.grid, str(path))
        for path, scan in zip(paths, scans, strict=True)
    )
    probes = scans[0].grid.to_patient(np.random.default_rng(0).uniform(0.25, 0.75, (200, 3)) * scans[0].grid.shape)
    if not np.median(np.linalg.norm(backward.map_points(forward.map_points(probes)) - probes, axis=1)) < 0.5:
        raise InputError(f"{folder}: inverse.h5 does not undo transform.h5, so one of them has been replaced.")
    regions = read_volume(folder / "regions.nrrd") if (folder / "regions.nrrd").exists() else None
    passage = Passage(scans[0], scans[1], forward, backward, method, failures, regions, read_findings(folder, summary))
    return passage if summary.get("rigid_outside_field_of_view") else restrict_to_field_of_view(passage)


def _completed(scan: Scan, required: bool) -> Scan:
    """A summary without digests has no patient either. Both come from the scan itself, if it is at hand."""
    try:
        return replace(Scan.of(read_again(scan)), name=scan.name, hu_offset=scan.hu_offset)
    except InputError:
        if required:
            raise
        return scan
