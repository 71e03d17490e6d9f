"""`lungdir 4d`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..geometry import Scan, Volume
from ..inputs import without_offset
from ..io.contours import LABEL_MAP, RTSTRUCT, open_contours
from ..io.cycle import CycleFiles
from ..io.dicom.derived import is_dicom_scan
from ..io.outputs import Output
from ..io.phases import find_phases, phase_index
from ..io.results import summarise, write_result
from ..io.stored import CYCLE_FORMAT
from ..io.tables import write_table
from ..progress import Progress, part_of, silent
from ..radiotherapy.breathing import follow_breathing
from ..radiotherapy.contours import Carried
from ..radiotherapy.cycle import Phase, choose_reference, require_one_acquisition
from ..radiotherapy.motion import contour_flag_rows, flags_by_name, itv_rows
from ..radiotherapy.passage import Consent, Passage
from ..registration.result import Registration
from . import PathLike


def register_4d(
    phases: Sequence[PathLike] | PathLike,
    output: PathLike,
    *,
    reference: PathLike | None = None,
    contours: PathLike | None = None,
    targets: Sequence[str] = (),
    itv_phases: Sequence[PathLike] = (),
    dicom: bool = False,
    hu_offset: int = 0,
    method: str = "auto",
    weights: PathLike | None = None,
    device: str = "auto",
    allow_failed: bool = False,
    same_patient: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Register each phase to the reference, and carry the contours. Returns the content of summary.json."""
    paths = [Path(path) for path in ([phases] if isinstance(phases, str | os.PathLike) else phases)]
    folder = Output.in_folder(Path(output), CYCLE_FORMAT, [*paths, *([Path(contours)] if contours else [])])
    folder.require_room(["average.nrrd", "mip.nrrd", "mid-position.nrrd"])
    progress("Reading", 0)
    found, opened = find_phases(paths), open_contours(Path(contours)) if contours else None
    if not opened and (targets or itv_phases):
        raise InputError("Targets and ITV phases need contours (--contours).")
    citation, consent = opened.citation if opened else None, Consent(allow_failed, same_patient)
    patient = require_one_acquisition(found, citation, same_patient)
    index = choose_reference(found, None if reference is None else phase_index(found, str(reference)), citation)
    chosen = [phase_index(found, str(phase)) for phase in itv_phases]
    found = [replace(phase, read=partial(_in_hu, phase, hu_offset)) for phase in found]
    image = found[index].read()
    found[index] = replace(found[index], read=lambda: image)
    as_dicom = dicom or is_dicom_scan(found[index].scan)
    files = CycleFiles(RTSTRUCT if as_dicom else opened.format if opened else LABEL_MAP, Scan.of(image))
    summary: dict[str, Any] = {"reference": found[index].name, "phases": []}

    with folder.writing(summary) as unfinished:

        def write_phase(phase: Phase, registration: Registration, carried: list[Carried] | None) -> None:
            place = unfinished / "phases" / phase.name
            place.mkdir(parents=True)
            settings: dict[str, Any] = {"weights": os.fspath(weights) if weights else None, "patient": patient}
            settings |= dict.fromkeys(("fixed_hu_offset", "moving_hu_offset"), hu_offset or None)
            write_result(place, registration, None, summarise(registration, None, settings))
            passage = Passage.of(registration)
            verdict = {"name": phase.name, "passed": not passage.failures, "failures": passage.failures}
            findings = [each.summary() for each in passage.findings]
            summary["phases"].append(verdict | {"findings": findings, "flags": flags_by_name(carried or ())})
            if carried is not None:
                items, record = [each.result for each in carried], passage.approve(consent) | {"patient": patient}
                files.write_phase(place, phase.name, passage.destination, items, lambda _: registration.moving, record)
                write_table(place / "contours.csv", [each.row() for each in carried])

        cycle = follow_breathing(
            found,
            index,
            write_phase,
            contours=opened.on(files.reference) if opened else None,
            contour_grid=files.grid,
            targets=targets,
            itv_phases=chosen,
            consent=consent,
            method=method,
            weights=None if weights is None else Path(weights),
            device=device,
            progress=part_of(progress, 0.02, 0.95),
        )
        progress("Writing", 0.95)
        files.write_cycle(unfinished, cycle)
        flags = {phase["name"]: phase["flags"] for phase in summary["phases"]}
        in_itv = [found[each].name for each in chosen or range(len(found))]
        summary |= cycle.record | {
            "passed": not cycle.failed,
            "contours": contours and {"name": os.fspath(contours), "format": files.format},
            "itv_phases": in_itv,
            "itvs": itv_rows(cycle.itvs, {name: flags[name] for name in in_itv}),
            "flagged_contours": contour_flag_rows(flags),
            "amplitudes": [each.amplitude() for each in cycle.trajectories],
        }
    return summary


def _in_hu(phase: Phase, offset: int) -> Volume:
    return without_offset(phase.read(), offset)
