"""Registering a 4D CT into a folder, and rebuilding its ITV from that."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from ..core import ImageInfo, ImageReference, InputError, Overrides, Progress, Provenance, Volume, part_of, silent
from ..core.inputs import without_offset
from ..io import PathLike
from ..io.contours import (
    LABEL_MAP,
    RTSTRUCT,
    SEGMENTATION,
    contour_format,
    contour_grid,
    open_contours,
    segmentation_header,
    write_contours,
)
from ..io.dicom import is_dicom
from ..io.dicom.derived import is_dicom_scan
from ..io.dicom.export import export_derived_ct, export_if_not_dicom, phase_in_dicom
from ..io.images import require_image_name, write_derived
from ..io.outputs import ITV_FORMAT, Output
from ..io.paths import with_paths_withheld
from ..io.phases import find_phases
from ..io.plots import plot_trajectories
from ..io.results import CYCLE_FORMAT, described_scan, phase_names, read_summary, write_result
from ..io.scans import read_scan
from ..io.tables import write_table
from ..radiotherapy import SIDES, Contours
from ..radiotherapy.contours.labelmaps import require_no_overlap
from ..radiotherapy.four_d.phases import ITV_PREFIX, Phase
from ..report.anatomy import cycle_picture
from ..report.summary import summarise
from ..workflows import four_d as workflow
from ..workflows.outputs import Cycle, PhaseResult
from .values import ContoursLike, ImageLike, as_volume, describe_input, read_contours


def register_4d(
    phases: Sequence[ImageLike] | PathLike,
    output: PathLike,
    *,
    reference: PathLike | int | None = None,
    contours: ContoursLike | None = None,
    targets: Sequence[str] = (),
    itv_phases: Sequence[PathLike | int] = (),
    dicom: bool = False,
    hu_offset: int = 0,
    method: str = "auto",
    weights: PathLike | None = None,
    device: str = "auto",
    allow_failed: bool = False,
    same_patient: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Register each phase of a 4D CT to the reference and follow the contours, as `lungdir 4d` does.

    Args:
        phases: One DICOM folder, or images in breathing order. A `sitk.Image` is named by its place, from "0".
        output: The folder for each phase's result, the ITV, the trajectories and the composite images.
        reference: A phase's name, path or number; by default the one that the contours refer to, or the first.
        contours: On the reference.
        targets: The structures to follow; by default each GTV and CTV.
        itv_phases: The phases in the ITV; by default all.
        dicom: Write DICOM, even if the phases did not come as DICOM.
        hu_offset, method, weights, device: As for `register`, but the method cannot be "rigid".
        allow_failed, same_patient, progress: As for `propagate`.

    Returns:
        The content of summary.json.

    Example:
        >>> LungDIRLib.register_4d("dicom-folder", "cycle", contours="RS.dcm")["amplitudes"]  # doctest: +SKIP
    """
    given = [phases] if isinstance(phases, str | os.PathLike) else list(phases)
    composites = ["average.nrrd", "mip.nrrd", "mid-position.nrrd", "anatomy.png"]
    folder = Output.at(Path(output) / "summary.json", CYCLE_FORMAT, [*given, contours], composites)
    progress("Reading", 0)
    found = [replace(phase, read=partial(_in_hu, phase, hu_offset)) for phase in _phases(given)]
    drawn = None if contours is None else read_contours(contours)
    format = _format(contours, dicom or any(is_dicom_scan(phase.scan) for phase in found))
    settings = {"weights": describe_input(weights), **{f"{side}_hu_offset": hu_offset or None for side in SIDES}}
    summary: dict[str, Any] = {}
    with folder.writing(summary) as unfinished:
        cycle = workflow.register_4d(
            found,
            on_phase=partial(_write_phase, unfinished / "phases", format, settings),
            with_details=True,
            reference=reference,
            contours=drawn,
            grid_of=partial(contour_grid, format),
            targets=targets,
            itv_phases=itv_phases,
            method=method,
            weights=None if weights is None else Path(weights),
            device=device,
            overrides=Overrides(allow_failed, same_patient),
            progress=part_of(progress, 0.02, 0.95),
        )
        progress("Writing", 0.95)
        _write_cycle(unfinished, format, cycle)
        summary |= cycle.summary | {"contours": drawn and {"name": describe_input(contours), "format": format}}
    return summary


def rebuild_itv(
    folder: PathLike,
    output: PathLike,
    *,
    targets: Sequence[str] = (),
    phases: Sequence[PathLike | int] = (),
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
) -> dict[str, Any]:
    """Build the ITV again from the contours that a 4D result's phases have now, as `lungdir itv` does.

    Args:
        folder: A 4D result, whose contours may have been edited.
        output: An RTSTRUCT (.dcm), a .seg.nrrd or a label map.
        targets: By default those that the 4D result followed.
        phases: By default all.
        fixed_image, moving_image: Where the reference is now, or a folder with the phases, if they have moved.

    Returns:
        The record that is left beside the output.

    Example:
        >>> LungDIRLib.rebuild_itv("cycle", "itv.seg.nrrd", phases=[40, 50, 60])["itvs"]  # doctest: +SKIP
    """
    folder, file = Path(folder), Path(output)
    summary, format = read_summary(folder, [CYCLE_FORMAT]), contour_format(file)
    if not summary.get("contours"):
        raise InputError(f"{folder}: this 4D result was made without contours.")
    near = fixed_image, moving_image, folder
    scans = {
        name: described_scan(read_summary(folder / "phases" / name), "moving", near) for name in phase_names(folder)
    }
    stored, reference = summary["contours"]["format"], scans[summary["reference"]]
    paths = {name: folder / "phases" / name / f"contours{stored}" for name in scans}
    result = Output.beside(file, ITV_FORMAT, paths.values())

    def read(name: str) -> Contours:
        if not paths[name].exists():  # as for a phase that failed
            return Contours((), ImageReference(name))
        placed = scans[name] if is_dicom_scan(scans[name]) else _placed(stored, scans[name], reference)
        return open_contours(paths[name]).on(placed)

    done = workflow.rebuild_itv(
        [Phase(name, scan, partial(read, name)) for name, scan in scans.items()],
        contour_grid(format, reference),
        summary.get("targets") or [row["name"].removeprefix(ITV_PREFIX) for row in summary["itvs"]],  # release 0.2
        {phase["name"]: phase.get("flags", {}) for phase in summary["phases"]},
        Provenance.from_record(summary),
        targets=targets,
        phases=phases,
    )
    if format == LABEL_MAP:
        require_no_overlap(done.structures, require_image_name(file).name)
    record = {**done.provenance.record(), "itv_phases": done.phases, "itvs": done.table}
    scan = _placed(format, reference, reference)
    with result.writing(record) as unfinished:
        write_contours(unfinished / file.name, done.structures, scan, "LungDIR ITV", done.provenance)
        if format == RTSTRUCT != stored:
            export_if_not_dicom(unfinished / f"{file.stem}-CT", reference, scan, read_scan)
    return record


def _phases(given: Sequence[ImageLike]) -> list[Phase]:
    if not any(isinstance(each, sitk.Image) for each in given):
        return find_phases(list(map(Path, given)))
    reads = [partial(as_volume, image, f"phase {number}") for number, image in enumerate(given)]
    return [Phase(str(number), ImageInfo.of(read()), read) for number, read in enumerate(reads)]


def _in_hu(phase: Phase, offset: int) -> Volume:
    return without_offset(phase.read(), offset)


def _format(contours: ContoursLike | None, as_dicom: bool) -> str:
    """Contours keep the format of their file, except with DICOM."""
    if not isinstance(contours, str | os.PathLike):
        return RTSTRUCT if as_dicom else SEGMENTATION
    if as_dicom or Path(contours).is_dir() or is_dicom(Path(contours)):
        return RTSTRUCT
    return SEGMENTATION if segmentation_header(Path(contours)) else LABEL_MAP


def _placed(format: str, scan: ImageInfo, reference: ImageInfo) -> ImageInfo:
    return phase_in_dicom(scan, reference) if format == RTSTRUCT else scan


def _write_phase(folder: Path, format: str, settings: dict[str, Any], phase: PhaseResult) -> None:
    place, registration, details = folder / phase.name, phase.registration, phase.details
    assert details is not None
    place.mkdir(parents=True)
    summary = summarise(details, None, settings | {"patient": str(registration.patient)})
    write_result(place, details, None, with_paths_withheld(summary, [details.fixed.dicom, details.moving.dicom]))
    if done := phase.contours:
        scan = _placed(format, registration.destination, registration.source)
        write_contours(place / f"contours{format}", done.contours.items, scan, f"LungDIR {phase.name}", done.provenance)
        write_table(place / "contours.csv", done.table)
        if format == RTSTRUCT:
            export_if_not_dicom(place / "CT", registration.destination, scan, lambda _: details.moving)


def _write_cycle(folder: Path, format: str, cycle: Cycle) -> None:
    reference, made = _placed(format, cycle.reference, cycle.reference), cycle.provenance
    mean, contours = cycle.mid_position or cycle.average, cycle.mid_position_contours
    (folder / "anatomy.png").write_bytes(cycle_picture(cycle.maximum, cycle.itvs, mean, contours, made))
    if cycle.itvs:
        name = f"itv{SEGMENTATION if format == LABEL_MAP else format}"  # ITVs may overlap
        write_contours(folder / name, cycle.itvs, reference, "LungDIR ITV", made)
    if cycle.trajectories:
        write_table(folder / "trajectory.csv", [row for each in cycle.trajectories for row in each.rows()])
        write_table(folder / "amplitude.csv", cycle.summary["amplitudes"])
        plot_trajectories(folder / "trajectory.png", cycle.trajectories)
    for image in filter(None, (cycle.average, cycle.maximum, cycle.mid_position)):
        title, registered = f"LungDIR {image.name}", image is cycle.mid_position
        items, own = (cycle.mid_position_contours, made) if registered else (cycle.itvs, Provenance())
        write_derived(folder / f"{image.name}.nrrd", image, own)
        if format == RTSTRUCT:
            series = export_derived_ct(folder / image.name, image, reference, cycle.reference, title, own)
            if items:
                write_contours(folder / image.name / "RTSTRUCT.dcm", items, series, title, made)
        elif registered and items:
            write_contours(folder / f"{image.name}-contours{format}", items, reference, title, made)
