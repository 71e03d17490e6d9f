"""`lungdir adapt`: the adaptive CT."""

from pathlib import Path
from typing import Any

from ..identity import Citation
from ..io.contours import open_contours, write_contours
from ..io.dicom.export import export_derived_ct, export_if_not_dicom, in_dicom
from ..io.images import write_volume
from ..io.outputs import Output
from ..io.scans import read_again
from ..io.stored import open_result
from ..io.tables import write_table
from ..progress import Progress, part_of, silent
from ..radiotherapy.adaptive import adaptive_ct
from ..radiotherapy.passage import Consent
from . import PathLike


def adapt(
    result: PathLike,
    output: PathLike,
    *,
    side: str | None = None,
    contours: PathLike | None = None,
    allow_failed: bool = False,
    same_patient: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """`side` is the planning CT's, unless `contours` refer to it. Returns the output's record."""
    progress("Reading", 0)
    passage = open_result(Path(result), fixed_image=fixed_image, moving_image=moving_image)
    inputs = [Path(path) for path in (contours, passage.source.path, passage.destination.path) if path]
    folder = Output(Path(output) / "adaptive.json", "lungdir-adaptive-ct", inputs)
    folder.require_room(["adaptive.nrrd", "RTSTRUCT.dcm"])
    opened = open_contours(Path(contours)) if contours else None
    passage = passage.for_data(opened.citation if opened else Citation("The planning CT"), side)
    cone_beam = in_dicom(passage)[1]
    adapted = adaptive_ct(
        read_again(passage.source),
        passage,
        contours=opened.on(passage.source) if opened else None,
        consent=Consent(allow_failed, same_patient),
        progress=part_of(progress, 0.1, 0.8),
    )
    progress("Writing", 0.8)
    rows = [each.row() for each in adapted.carried]
    findings = [each.summary() for each in passage.findings]
    content = {**adapted.record, "findings": findings, "not_seen_ml": adapted.not_seen.volume_ml, "table": rows}
    with folder.writing(content) as unfinished:
        title = "LungDIR adaptive CT"
        write_volume(unfinished / "adaptive.nrrd", adapted.ct)
        series = export_derived_ct(unfinished / "CT", adapted.ct, cone_beam, passage.source, title, adapted.record)
        write_contours(unfinished / "RTSTRUCT.dcm", adapted.items, series, title, adapted.record)
        export_if_not_dicom(unfinished / "CBCT", passage.destination, cone_beam, read_again)
        if rows:
            write_table(unfinished / "contours.csv", rows)
    return content
