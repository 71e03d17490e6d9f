"""`lungdir itv`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.contours import LABEL_MAP, RTSTRUCT, contour_format, open_contours, write_contours
from ..io.cycle import CycleFiles
from ..io.dicom.export import export_if_not_dicom
from ..io.images import require_image_name
from ..io.outputs import Output
from ..io.phases import phase_index
from ..io.scans import described_scan, read_again
from ..io.stored import CYCLE_FORMAT, phase_names, read_summary
from ..radiotherapy.cycle import Phase
from ..radiotherapy.layers import require_no_overlap
from ..radiotherapy.motion import itv_rows
from ..radiotherapy.rebuilding import rebuilt_itvs
from . import PathLike


def rebuild_itv(
    folder: PathLike, output: PathLike, *, targets: Sequence[str] = (), phases: Sequence[str] = ()
) -> dict[str, Any]:
    """From the contours that a 4D result's phases have now, after any edits. Returns the output's record."""
    folder, file = Path(folder), Path(output)
    summary, names = read_summary(folder, [CYCLE_FORMAT]), phase_names(folder)
    if not summary.get("contours"):
        raise InputError(f"{folder}: this 4D result was made without contours.")
    format = summary["contours"]["format"]
    scans = {name: described_scan(read_summary(folder / "phases" / name), "moving") for name in names}
    known = [Phase(name, scan, partial(read_again, scan)) for name, scan in scans.items()]
    chosen = [names[phase_index(known, phase)] for phase in phases] or names
    paths = [folder / "phases" / name / f"contours{format}" for name in chosen]
    result, written = (
        Output.beside(file, "lungdir-itv", paths),
        CycleFiles(contour_format(file), scans[summary["reference"]]),
    )
    result.require_room([file.name])
    stored, grid = CycleFiles(format, written.reference), written.grid(written.reference)
    by_phase = {
        str(path): open_contours(path).on(stored.placed(scans[name])).structures
        for name, path in zip(chosen, paths, strict=True)
    }
    itvs = rebuilt_itvs(by_phase, targets, grid)
    if written.format == LABEL_MAP:
        require_no_overlap(itvs, require_image_name(file).name)
    record: dict[str, Any] = {key: summary[key] for key in ("patient", "override") if key in summary}
    flags = {phase["name"]: phase.get("flags", {}) for phase in summary["phases"] if phase["name"] in chosen}
    content = record | {"itv_phases": chosen, "itvs": itv_rows(itvs, flags)}
    with result.writing(content) as unfinished:
        scan = written.placed(written.reference)
        write_contours(unfinished / file.name, itvs, scan, "LungDIR ITV", record)
        if written.format == RTSTRUCT != format:
            export_if_not_dicom(unfinished / f"{file.stem}-CT", written.reference, scan, read_again)
    return content
