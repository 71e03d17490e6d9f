"""Measuring and summing doses: in memory, or into a folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import SimpleITK as sitk

from ..core import ImageInfo, InputError, Option, Overrides, Progress, Volume, part_of, silent
from ..io import PathLike
from ..io.constraints import read_constraints
from ..io.dicom.derived import identified, is_dicom_scan
from ..io.dicom.export import export_if_not_dicom
from ..io.doses import coverage_path, describe_dose, read_entries, write_dose
from ..io.images import read_volume
from ..io.outputs import Output
from ..io.plots import DVH_FILES, write_histograms
from ..io.results import open_result, phase_names
from ..io.tables import write_table
from ..radiotherapy import DoseEntry, SpatialRegistration
from ..radiotherapy.dose.constraints import Constraint
from ..radiotherapy.dose.courses import AUTO, AlphaBetaLike
from ..workflows import dose as workflow
from ..workflows.outputs import Accumulation, Dvh
from .result import Result
from .values import ContoursLike, DoseLike, ImageLike, as_volume, describe_input, read_contours, read_dose

Doses: TypeAlias = PathLike | Sequence[DoseEntry | DoseLike | Mapping[str, Any]]
Constraints: TypeAlias = PathLike | Sequence[Sequence[Any] | Mapping[str, Any]]
_VOLUME, _CONSTRAINTS, _REPORT = "dose.nrrd", "constraints.csv", "report.html"


def dose_volume_histograms(
    dose: DoseLike,
    contours: ContoursLike,
    *,
    structures: Sequence[str] = (),
    metrics: Sequence[str] = (),
    scan: ImageLike | None = None,
    same_patient: bool = False,
    progress: Progress = silent,
) -> Dvh:
    """Measure a dose within each structure, in memory.

    Args:
        dose: A path, a `sitk.Image` in Gy, or a `Dose`.
        contours: On the same scan: a path, a label map as a `sitk.Image`, or `Contours`.
        structures: Further sums and differences, such as "Lung L + Lung R - GTV".
        metrics: Further figures, such as "D90%", "D2cc", "V30Gy" or "V30Gy:cc".
        scan: The CT that both lie on, if their references are wrong.
        same_patient: Confirm that differing patient IDs are one person.
        progress: Gets each stage's name and the fraction done. Raise in it to cancel.

    Returns:
        The `table` with a row for each structure, and the `histograms`.

    Example:
        >>> LungDIRLib.dose_volume_histograms("RD.dcm", "RS.dcm").table[0]["D95%_gy"]  # doctest: +SKIP
    """
    options: dict[str, Any] = {"overrides": Overrides(same_patient=same_patient), "progress": progress}
    options |= {"structures": structures, "metrics": metrics, "scan": _scan(scan)}
    return workflow.dvh(read_dose(dose), read_contours(contours), **options)


def dvh(dose: DoseLike, contours: ContoursLike, output: PathLike, **options: Any) -> dict[str, Any]:
    """Write dose-volume histograms into the folder `output`, as `lungdir dvh` does, and return the record there.

    The other arguments are those of `dose_volume_histograms`.

    Example:
        >>> LungDIRLib.dvh("RD.dcm", "RS.dcm", "dvh", metrics=["V30Gy"])["dvh"]  # doctest: +SKIP
    """
    folder = Output.at(Path(output) / "dvh.json", "lungdir-dvh", [dose, contours], DVH_FILES)
    measured = dose_volume_histograms(loaded := read_dose(dose), contours, **options)
    record = {"input": describe_input(dose), "contours": describe_input(contours), **measured.provenance.record()}
    with folder.writing(content := record | {"dose": describe_dose(loaded), "dvh": measured.table}) as unfinished:
        write_histograms(unfinished, measured.histograms, measured.metrics)
    return content


def sum_doses(
    doses: Doses,
    *,
    contours: ContoursLike | None = None,
    quantity: str = AUTO,
    alpha_beta: AlphaBetaLike | None = None,
    energy: bool = False,
    structures: Sequence[str] = (),
    metrics: Sequence[str] = (),
    constraints: Constraints | None = None,
    new_course: str = "",
    new_fractions: int | None = None,
    report: bool = False,
    scan: ImageLike | None = None,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    allow_failed: bool = False,
    same_patient: bool = False,
    progress: Progress = silent,
) -> Accumulation:
    """Sum doses over phases, fractions and courses, in memory.

    Args:
        doses: The path of a table; or a list, each a `DoseEntry`, a dictionary of its fields, or just a dose.
        contours: On the scan of the sum, for its histograms and for `alpha_beta`.
        quantity: "physical", "EQD2" or "BED". "auto" is EQD2 for courses that differ in fractionation, and with
            recovery or constraints.
        alpha_beta: In Gy: a number, or a mapping such as `{"GTV": 10, "": 3}`. It asks for a conversion.
        energy: Transfer energy and mass between phases.
        structures, metrics: As for `dose_volume_histograms`.
        constraints: The path of a table; or its rows, such as `[("Spinal cord", "D0.03cc", "50 Gy")]`.
        new_course: The course that the allowances are for; by default the one that has no result and no recovery.
        new_fractions: Give the allowances for a further course of this many fractions instead.
        report: Make the re-irradiation report.
        scan: The CT of the sum, if no result leads to it.
        fixed_image, moving_image: Where the results' scans are now, or a folder with them, if they have moved.
        allow_failed, same_patient, progress: As for `propagate`.

    Returns:
        The summed `dose`, the `table` of what went into it, and its `dvh`. EQD2 and BED come as `doses`, one for each
        alpha/beta, and `dose` is that with the default. `constraints` has a row for each, and `report` is the HTML.

    Example:
        >>> old = LungDIRLib.DoseEntry("old/RD.dcm", result, fractions=30, delivered=25)  # doctest: +SKIP
        >>> LungDIRLib.sum_doses(["new/RD.dcm", old], alpha_beta=3).dose  # doctest: +SKIP
    """
    progress("Reading", 0)
    limits, ct = _constraints(constraints), None if scan is None else as_volume(scan, "the scan")
    return workflow.accumulate(
        _loaded(_entries(doses), bool(limits), fixed_image, moving_image),
        contours=None if contours is None else read_contours(contours),
        scan=ImageInfo.of(ct) if ct else None,
        ct=ct,
        quantity=quantity,
        alpha_beta=alpha_beta,
        energy=energy,
        structures=structures,
        metrics=metrics,
        constraints=limits,
        new_course=new_course,
        new_fractions=new_fractions,
        report=report,
        overrides=Overrides(allow_failed, same_patient),
        progress=part_of(progress, 0.1, 0.9),
    )


def accumulate(doses: Doses, output: PathLike | None = None, *, dicom: bool = False, **options: Any) -> dict[str, Any]:
    """Sum doses as `lungdir accumulate` does, and return the content of summary.json.

    Args:
        doses, options: As for `sum_doses`.
        output: The folder for the sum, its histograms, constraints.csv and report.html. If None, nothing is written.
        dicom: Write an RTDOSE, even if nothing came as DICOM.

    Example:
        >>> LungDIRLib.accumulate("doses.csv", "sum", contours="RS.dcm", alpha_beta=3)["dvh"]  # doctest: +SKIP
    """
    entries, names = _entries(doses), [_VOLUME, coverage_path(Path(_VOLUME)).name]
    inputs = [doses, *options.values(), *(entry.dose for entry in entries)]
    names += DVH_FILES * (options.get("contours") is not None)
    has_constraints = bool(options.get("constraints"))
    names += [_CONSTRAINTS] * has_constraints + [_REPORT] * bool(options.get("report"))
    folder = output and Output.at(Path(output) / "summary.json", "lungdir-accumulation", inputs, names)
    entries = _loaded(entries, has_constraints, options.get("fixed_image"), options.get("moving_image"))
    total = sum_doses(entries, **options)
    dose, measured = total.dose, total.dvh
    summary = {**measured.provenance.record(), "dose": describe_dose(dose), "table": total.table, "dvh": measured.table}
    summary |= {"courses": total.courses, "constraints": total.constraints}
    summary["doses"] = listed = [describe_dose(each) for each in total.doses]
    if folder:
        with folder.writing(summary) as unfinished:
            series = _series_of(total, entries, dicom, options.get("scan"), unfinished / "CT")
            for each, described in zip(total.doses, listed, strict=True):
                suffix = "" if each is dose else f"-alpha-beta-{each.alpha_beta:g}"
                described["files"] = [f"dose{suffix}.nrrd", *[f"RTDOSE{suffix}.dcm"] * bool(series)]
                for name in described["files"]:
                    write_dose(unfinished / name, each, series or each.own_scan())
            if measured.histograms:
                write_histograms(unfinished, measured.histograms, measured.metrics)
            if total.constraints:
                write_table(unfinished / _CONSTRAINTS, total.constraints)
            if total.report:
                (unfinished / _REPORT).write_text(total.report, encoding="utf-8")
    return summary


def _constraints(given: Constraints | None) -> list[Constraint]:
    if isinstance(given, str | os.PathLike):
        return read_constraints(Path(given))
    return [Constraint.parse(**row) if isinstance(row, Mapping) else Constraint.parse(*row) for row in given or ()]


def _scan(scan: ImageLike | None) -> ImageInfo | None:
    return None if scan is None else ImageInfo.of(as_volume(scan, "the scan"))


def _entries(doses: Doses) -> list[DoseEntry]:
    if isinstance(doses, str | os.PathLike):
        return read_entries(Path(doses))
    given = (DoseEntry(**each) if isinstance(each, Mapping) else each for each in doses)
    return [each if isinstance(each, DoseEntry) else DoseEntry(each) for each in given]


def _loaded(entries: Sequence[DoseEntry], with_errors: bool, *near: PathLike | None) -> list[DoseEntry]:
    """With their doses and results as the workflow takes them, and if asked their error maps. Each is read once."""

    @cache
    def opened(folder: Path) -> SpatialRegistration | dict[str, SpatialRegistration]:
        phases = {name: open_result(folder / "phases" / name, near=near) for name in phase_names(folder)}
        return phases or open_result(folder, near=near)

    def result_of(result: Any) -> Any:
        if isinstance(result, str | os.PathLike):
            return opened(Path(result).resolve())
        return result.spatial_registration if isinstance(result, Result) else result

    @cache
    def stored_error(result: Path | Result) -> Volume | dict[str, Any] | None:
        if isinstance(result, Result):
            return result.volume("error")
        phases = {name: stored_error(result / "phases" / name) for name in phase_names(result)}
        return phases or (read_volume(result / "error.nrrd") if (result / "error.nrrd").exists() else None)

    def error_of(entry: DoseEntry) -> Any:
        if (given := entry.expected_error) is None and with_errors:
            result = Path(entry.result).resolve() if isinstance(entry.result, str | os.PathLike) else entry.result
            return stored_error(result) if isinstance(result, Path | Result) else None
        return as_volume(given, "the error map") if isinstance(given, sitk.Image | str | os.PathLike) else given

    read_once = cache(read_dose)
    doses = ((read_once if isinstance(each.dose, str | os.PathLike) else read_dose)(each.dose) for each in entries)
    return [
        replace(each, dose=dose, result=result_of(each.result), expected_error=error_of(each))
        for each, dose in zip(entries, doses, strict=True)
    ]


def _series_of(
    total: Accumulation, entries: Sequence[DoseEntry], asked: bool, stated: ImageLike | None, ct_folder: Path
) -> ImageInfo | None:
    """What an RTDOSE lies on, if the scan or a dose came as DICOM or one is asked for. Any other scan is exported."""
    headers = [each.dose.volume.dicom for each in entries if each.dose.volume.dicom.get("StudyInstanceUID")]
    if (scan := total.scan) is None:
        if asked and not headers:
            raise InputError("An RTDOSE needs the scan that these dose volumes lie on", Option("scan"), ".")
        return replace(total.dose.own_scan(), dicom=headers[0]) if headers else None
    if not (asked or headers or is_dicom_scan(scan)):
        return None
    results = sorted(filter(None, (each.result for each in entries)), key=lambda each: isinstance(each, dict))
    first = next((next(iter(each.values())) if isinstance(each, dict) else each for each in results), None)
    series = identified(scan, first.scans if first else ())
    read = first.read if stated is None and first else lambda _: as_volume(stated, "the scan")
    export_if_not_dicom(ct_folder, scan, series, read)
    return series
