"""`lungdir dvh`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..geometry import Scan, Structure
from ..identity import drawn_on
from ..io.contours import ContourFile, open_contours
from ..io.doses import describe_dose, read_dose
from ..io.histograms import DVH_FILES, write_histograms
from ..io.images import read_volume
from ..io.outputs import Output
from ..progress import Progress, silent
from ..radiotherapy.dvh import all_histograms
from ..radiotherapy.histograms import all_metrics
from ..radiotherapy.passage import Consent
from . import PathLike


def dvh(
    dose: PathLike,
    contours: PathLike,
    output: PathLike,
    *,
    structures: Sequence[str] = (),
    metrics: Sequence[str] = (),
    scan: PathLike | None = None,
    same_patient: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Of each contoured structure, and of the sums and differences in `structures`. Returns the output's record."""
    folder = Output(Path(output) / "dvh.json", "lungdir-dvh", [Path(dose), Path(contours)])
    metrics = all_metrics(metrics)
    folder.require_room(DVH_FILES)
    measured, opened = read_dose(Path(dose)), open_contours(Path(contours))
    stated = None if scan is None else Scan.of(read_volume(Path(scan)))
    patient = measured.require_under(opened.citation, Consent(same_patient=same_patient), stated)
    drawn = structures_on(opened, stated or measured.own_scan())
    histograms = all_histograms(measured, drawn, structures, progress)
    record = {"input": str(dose), "contours": str(contours), **measured.override, "patient": patient}
    content = record | {"dose": describe_dose(measured), "dvh": [each.row(metrics) for each in histograms]}
    with folder.writing(content) as unfinished:
        write_histograms(unfinished, histograms, metrics)
    return content


def structures_on(opened: ContourFile, scan: Scan, others: Sequence[Scan] = ()) -> list[Structure]:
    drawn_on(opened.citation, [scan, *others], 0, "")
    if not (structures := opened.on(scan).structures):
        raise InputError(f"{opened.citation.name}: it holds only points, and no structure.")
    return structures
