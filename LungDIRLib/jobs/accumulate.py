"""`lungdir accumulate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..geometry import Scan
from ..io.contours import open_contours
from ..io.contributions import open_contributions
from ..io.dicom.derived import identified, is_dicom_scan
from ..io.dicom.export import export_if_not_dicom, in_dicom
from ..io.dose_lists import Entry, read_entries
from ..io.doses import coverage_path, describe_dose, write_dose
from ..io.histograms import DVH_FILES, write_histograms
from ..io.images import read_volume
from ..io.outputs import Output
from ..io.scans import read_again
from ..progress import Progress, part_of, silent
from ..radiotherapy import accumulation
from ..radiotherapy.courses import AUTO, AlphaBeta, Contribution
from ..radiotherapy.dose import Dose
from ..radiotherapy.dvh import all_histograms
from ..radiotherapy.expressions import terms_of
from ..radiotherapy.histograms import all_metrics
from ..radiotherapy.passage import Consent
from . import PathLike
from .dvh import structures_on

_VOLUME, _RTDOSE = "dose.nrrd", "RTDOSE.dcm"


def accumulate(
    doses: PathLike | Sequence[Entry],
    output: PathLike,
    *,
    contours: PathLike | None = None,
    quantity: str = AUTO,
    alpha_beta: AlphaBeta | None = None,
    energy: bool = False,
    structures: Sequence[str] = (),
    metrics: Sequence[str] = (),
    scan: PathLike | None = None,
    dicom: bool = False,
    allow_failed: bool = False,
    same_patient: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Sum the doses that a table or some entries list. Returns the content of summary.json."""
    table = doses if isinstance(doses, str | os.PathLike) else None
    entries = read_entries(Path(doses)) if isinstance(doses, str | os.PathLike) else doses
    inputs = [Path(path) for path in (table, contours, scan, *(entry.dose for entry in entries)) if path]
    folder = Output.in_folder(Path(output), "lungdir-accumulation", inputs)
    folder.require_room([_VOLUME, coverage_path(Path(_VOLUME)).name, *DVH_FILES * bool(contours)])
    if (structures or metrics) and not contours:
        raise InputError("A DVH needs contours (--contours).")
    metrics, consent = all_metrics(metrics), Consent(allow_failed, same_patient)
    progress("Reading", 0)
    stated = None if scan is None else Scan.of(read_volume(Path(scan)))
    contributions = open_contributions(entries, energy)
    place = accumulation.scan_of_sum(contributions, stated)
    opened, drawn = open_contours(Path(contours)) if contours else None, []
    sources = [each.passage.source for each in contributions if each.passage]
    if opened:
        drawn = structures_on(opened, place or contributions[0].dose.own_scan(), sources)
    for name in structures:
        terms_of(name, drawn)
    total = accumulation.accumulate(
        contributions,
        quantity=quantity,
        alpha_beta=alpha_beta,
        structures=drawn,
        contours=opened.citation if opened else None,
        scan=stated,
        consent=consent,
        progress=part_of(progress, 0.1, 0.7),
    )
    histograms = all_histograms(total, drawn, structures, part_of(progress, 0.7, 0.9))
    progress("Writing", 0.9)
    rows = [each.row(metrics) for each in histograms]
    summary = {**total.dose.record, "dose": describe_dose(total.dose), "table": list(total.table), "dvh": rows}
    as_dicom = _in_dicom(total.dose, place, contributions, dicom)
    with folder.writing(summary) as unfinished:
        write_dose(unfinished / _VOLUME, total.dose, total.dose.own_scan())
        if as_dicom:
            write_dose(unfinished / _RTDOSE, total.dose, as_dicom)
        if as_dicom and place:
            export_if_not_dicom(unfinished / "CT", place, as_dicom, read_again)
        if histograms:
            write_histograms(unfinished, histograms, metrics)
    return summary


def _in_dicom(dose: Dose, scan: Scan | None, contributions: Sequence[Contribution], asked: bool) -> Scan | None:
    """What the RTDOSE lies on, if one is to be written: where the scan or a dose came as DICOM, or if asked."""
    headers = [each.dose.volume.dicom for each in contributions if each.dose.volume.dicom.get("StudyInstanceUID")]
    if scan is None:
        if asked and not headers:
            raise InputError("An RTDOSE needs the scan that these dose volumes lie on (--scan).")
        return replace(dose.own_scan(), dicom=headers[0]) if headers else None
    if not (asked or headers or is_dicom_scan(scan)):
        return None
    passages = [each.passage for each in contributions if each.passage]
    return in_dicom(replace(passages[0], destination=scan))[1] if passages else identified(scan)
