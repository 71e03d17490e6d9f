"""`lungdir commission`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...anatomy.thorax import find_thorax
from ...core import ImageInfo, InputError, Progress, Transform, Volume, part_of, silent
from ...core.inputs import require_ct, without_offset
from ...core.methods import EXTERNAL, LUNG_ONLY_METHODS, METHODS
from ...fields.devices import choose_device
from ...io import PathLike
from ...io.dicom.derived import identified
from ...io.dicom.export import write_ct
from ...io.dicom.registration import write_registration
from ...io.images import read_transform_between, read_volume, write_volume
from ...io.itk import write_transform
from ...io.outputs import Output
from ...io.tables import write_table
from ...registration.pipeline import register_volumes
from ...report.figures import versions
from ...report.pages import render
from .known import MOTIONS, PHANTOM, Tolerances, judged, moved_scan, voxel_errors

FORMAT = "lungdir-commissioning"


@torch.no_grad()
def commission(
    output: PathLike,
    *,
    ct: PathLike | None = None,
    hu_offset: int = 0,
    tests: Sequence[str] | None = None,
    method: str = "auto",
    weights: PathLike | None = None,
    transforms: PathLike | None = None,
    tolerances: Mapping[str, float] | None = None,
    last_run: PathLike | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Move the phantom, or `ct`, in known ways; export that as DICOM; register it; and score every voxel.

    Args:
        output: The folder for the scans, the answers and the results. Its summary is returned.
        ct: A chest CT of your own, in place of the phantom.
        tests: Some of "shift", "rotation", "deformation" and "breath"; by default all.
        transforms: A folder with another system's result for each test, which is scored in place of LungDIR's.
        tolerances: Limits by name: "mean_mm", "p95_mm" and "drift_mm".
        last_run: The folder of the run to compare with; by default `output`.
        hu_offset, method, weights, device, progress: As for `register`.

    Example:
        >>> LungDIRLib.commission("commissioning")["passed"]  # doctest: +SKIP
    """
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}: use {', '.join(METHODS)}.")
    limits, chosen = Tolerances.of(tolerances or {}), choose_device(device)
    names = _tests(tests, on_phantom=ct is None, rigid_only=method == "rigid" and transforms is None)
    foreign = {} if transforms is None else _transform_files(Path(transforms), names, every=tests is not None)
    names = list(foreign or names)
    folder = Output.at(
        Path(output) / "summary.json", FORMAT, [*foreign.values(), ct, weights], ["report.html", "results.csv"]
    )
    progress("Reading", 0)
    original = _original(ct, hu_offset)
    digest = "phantom" if ct is None else ImageInfo.of(original).digest
    setup = {"scan": digest, "method": EXTERNAL if foreign else method}
    earlier = _earlier_runs(Path(last_run or output), setup, required=last_run is not None)
    last = next((run for run in earlier if run["setup"] == setup), None)
    thorax = find_thorax(original, chosen)
    regions = ("lungs",) if setup["method"] in LUNG_ONLY_METHODS else ("lungs", "body")
    rows: list[dict[str, Any]] = []
    record: dict[str, Any] = {}
    with folder.writing(record) as unfinished:
        moving = _exported(unfinished / "original", original, original)
        for number, name in enumerate(names):
            part = part_of(progress, 0.05 + 0.95 * number / len(names), 0.05 + 0.95 * (number + 1) / len(names))
            part(f"Test {name}", 0)
            answer, place = MOTIONS[name].answer(thorax), unfinished / name
            place.mkdir()
            fixed = _exported(place / "CT", moved_scan(name, original, answer), original)
            _write_answer(place, answer, fixed, moving)
            if foreign:
                found = read_transform_between(foreign[name], fixed, moving)
            else:
                found = register_volumes(
                    fixed,
                    moving,
                    method=method,
                    weights=None if weights is None else Path(weights),
                    device=device,
                    progress=lambda _, done, part=part, name=name: part(f"Test {name}", 0.2 + 0.7 * done),  # type: ignore[misc]
                ).fixed_to_moving
            errors, figures = voxel_errors(found, answer, fixed.grid, thorax)
            write_volume(place / "true-error.nrrd", errors)
            rows += [
                judged(name, region, figures[region], last["results"] if last else [], limits) for region in regions
            ]
        record |= {
            "made": datetime.now().astimezone().isoformat(timespec="seconds"),
            "setup": setup,
            "grid": {"size": original.grid.shape, "spacing_mm": original.grid.spacing.tolist()},
            "device": str(chosen),
            "weights": "given" if weights else "bundled",
            "versions": versions(),
            "tests": {name: MOTIONS[name].description for name in names},
            "tolerances": asdict(limits),
            "results": rows,
            "passed": all(row["passed"] for row in rows),
            "last_run": last and last["made"],
            "earlier_runs": earlier,
        }
        write_table(unfinished / "results.csv", rows)
        (unfinished / "report.html").write_text(render("commissioning.html", run=record), encoding="utf-8")
    return record


def _tests(asked: Sequence[str] | None, *, on_phantom: bool, rigid_only: bool) -> list[str]:
    possible = [name for name, motion in MOTIONS.items() if on_phantom or not motion.needs_phantom]
    if not asked:
        return [name for name in possible if MOTIONS[name].is_rigid or not rigid_only]
    if unknown := [name for name in asked if name not in possible]:
        raise InputError(f"There is no test {unknown[0]!r} for this scan: use {', '.join(possible)}.")
    return list(dict.fromkeys(asked))


def _transform_files(folder: Path, names: list[str], *, every: bool) -> dict[str, Path]:
    found = {name: [path for path in folder.glob(f"{name}.*") if path.is_file()] for name in names}
    for name, paths in found.items():
        if len(paths) > 1 or (not paths and (every or not any(found.values()))):
            raise InputError(f"{folder}: it must hold one transform named after the test, such as {name}.dcm.")
    return {name: paths[0] for name, paths in found.items() if paths}


def _original(ct: PathLike | None, hu_offset: int) -> Volume:
    """Without its patient, in the whole numbers and the order of DICOM slices."""
    scan = PHANTOM.inhale() if ct is None else without_offset(read_volume(Path(ct)), hu_offset).reoriented()
    require_ct(scan)
    return Volume(np.rint(scan.array.clip(-1024, 30_000)).astype(np.int16), scan.grid, scan.name)


def _exported(folder: Path, volume: Volume, original: Volume) -> Volume:
    """As it reads back from DICOM, so that the test covers the way that clinical scans come in."""
    scan = identified(ImageInfo.of(volume), [ImageInfo.of(original)])
    name = "original" if volume is original else volume.name
    write_ct(folder, volume, scan, f"LungDIR commissioning: {name}", scanner={}, how="a test image, not for patients")
    return replace(read_volume(folder), name=f"the {name} scan")


def _write_answer(folder: Path, answer: Transform, fixed: Volume, moving: Volume) -> None:
    write_registration(folder / "answer.dcm", answer, ImageInfo.of(fixed), ImageInfo.of(moving), "The known answer")
    write_transform(folder / "answer.h5", answer)


def _earlier_runs(folder: Path, setup: Mapping[str, str], *, required: bool) -> list[dict[str, Any]]:
    """The latest first. A folder keeps the figures of all the runs that it has held."""
    path = folder / "summary.json"
    if not required and not (path.is_file() and path.stat().st_size):
        return []
    try:
        stored = json.loads(path.read_bytes())
        if (stored["format"], stored["format_version"]) != (FORMAT, 1):
            raise ValueError(f"Its format is {stored['format']!r}, version {stored['format_version']}.")
        last = {key: stored[key] for key in ("made", "setup", "versions", "passed", "results")}
        runs = [last, *stored["earlier_runs"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: this holds no run of `lungdir commission`. {error}") from error
    if required and not any(run["setup"] == setup for run in runs):
        raise InputError(f"{folder}: its runs were on another scan or by another method, so they do not compare.")
    return runs
