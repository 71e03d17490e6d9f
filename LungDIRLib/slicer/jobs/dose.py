"""Loading, warping, measuring and summing doses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import slicer

from ...core import Array, ImageInfo, Progress, part_of
from ...io.constraints import read_constraints
from ...io.tables import write_table
from ...radiotherapy import Contours, Dose, DoseEntry, Row, SpatialRegistration, phase_index
from ...radiotherapy.dose.histograms import curves
from ...workflows.outputs import Accumulation, Dvh
from ..mrml.contours import ContourSource, read_contours
from ..mrml.convert import local_volume, table_node
from ..mrml.cycles import CycleNodes, frames_of, phases_of, placed_phase, proxy_of
from ..mrml.doses import add_dose, local_dose, placed_dose
from ..mrml.placement import Placement, applied_with
from ..mrml.places import named, places_of, set_row_places
from ..mrml.plots import Curve, add_chart
from ..mrml.provenance import Folder, known_scan, new_folder, require_one_scan
from ..mrml.registrations import open_cycle, open_registration, said_side
from ..mrml.results import ResultNodes, scan_in_hu
from ..steps import Steps
from ..worker import packages
from ..worker.running import in_worker, job
from .export import new_subfolder


@dataclass(frozen=True)
class DvhNodes:
    """Dose-volume histograms, as a table and a plot."""

    table: slicer.vtkMRMLTableNode
    plot: slicer.vtkMRMLPlotChartNode
    rows: list[Row]


@dataclass(frozen=True)
class SumNodes:
    """A sum of doses, the table of what went into it, and its histograms if there were contours."""

    doses: list[slicer.vtkMRMLScalarVolumeNode]
    """One; or, for EQD2 and BED, one for each alpha/beta."""
    table: slicer.vtkMRMLTableNode
    rows: list[Row]
    dvh: DvhNodes | None
    scan: slicer.vtkMRMLScalarVolumeNode | None
    """The scan that it lies on, if a registration or the user names one."""
    courses: list[Row]
    constraints: list[Row]
    constraints_table: slicer.vtkMRMLTableNode | None
    page: Path | None
    """The re-irradiation report, if one was asked for."""

    @property
    def dose(self) -> slicer.vtkMRMLScalarVolumeNode:
        """The only dose, or that with the default alpha/beta."""
        return self.doses[0]


@job
def load_dose(path: Path, *, progress: Progress) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    """Add a dose file to the scene."""
    dose: Dose = yield from in_worker("io.doses.open_dose", path=path)
    with new_folder(path.name, dose.provenance) as folder:
        return add_dose(folder, dose, path.stem, None)


@job
def warp(
    result: ResultNodes, node: slicer.vtkMRMLScalarVolumeNode, side: str | None, *, progress: Progress, **options: Any
) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    """Warp a dose to the other scan."""
    dose, registration = yield from _read_on_side(result, (yield from open_registration(result)), node, side)
    options |= {"dose": dose, "registration": registration, "side": registration.source_side}
    warped = yield from in_worker("workflows.propagate.warp_dose", progress=part_of(progress, 0.2, 0.95), **options)
    result.require_fresh()
    on = result.scans[registration.destination_side]
    with new_folder(f"{dose.name} {registration}", warped.provenance, beside=on, sources=[result, node]) as folder:
        return add_dose(folder, warped, warped.name, on)


@job
def dvh(
    node: slicer.vtkMRMLScalarVolumeNode,
    source: ContourSource,
    scan: slicer.vtkMRMLScalarVolumeNode,
    *,
    progress: Progress,
    **options: Any,
) -> Steps[DvhNodes]:
    """Measure a dose within contours, both where they are shown."""
    dose = yield from placed_dose((yield from local_dose(node)), Placement.of(node, None))
    require_one_scan(node, source)
    options["contours"] = yield from read_contours(source, node)
    options["scan"] = scan and ImageInfo.of((yield from scan_in_hu(scan)))
    measured = yield from in_worker("workflows.dose.dvh", dose=dose, progress=part_of(progress, 0.2, 0.95), **options)
    places = yield from _places(measured, options["contours"])
    with new_folder(f"DVH of {dose.name}", measured.provenance, beside=node, sources=[node, source]) as folder:
        nodes = _add_dvh(folder, measured, dose.name)
        set_row_places(nodes.table, places, scan or applied_with(node))
        return nodes


@job
def accumulate(
    entries: Sequence[DoseEntry],
    source: "ContourSource | None",
    scan: slicer.vtkMRMLScalarVolumeNode,
    *,
    constraints: Path | None = None,
    report_folder: Path | None = None,
    progress: Progress,
    **options: Any,
) -> Steps[SumNodes]:
    """Sum doses. Each entry holds a volume node, and a result, a 4D result or none.

    The sum is checked against the table of `constraints`. The report goes in a new folder inside `report_folder`.
    """
    packages.require_packages(for_writing=report_folder is not None)
    options |= {"constraints": read_constraints(constraints) if constraints else (), "report": bool(report_folder)}
    opened: dict[ResultNodes | CycleNodes | None, Any] = {None: None}
    loaded, ends = [], [scan]
    for number, entry in enumerate(entries):
        progress("Reading the doses", 0.3 * number / len(entries))
        if (result := entry.result) not in opened:
            opened[result] = (
                yield from open_cycle(result) if isinstance(result, CycleNodes) else open_registration(result)
            )
        entry, end = yield from _read_entry(entry, opened[result])
        if constraints and entry.expected_error is None and isinstance(result, ResultNodes):
            entry = replace(entry, expected_error=result.error)
        if isinstance(entry.expected_error, slicer.vtkMRMLNode):
            entry = replace(entry, expected_error=local_volume(entry.expected_error))
        loaded.append(entry)
        ends.append(end)
    on, unregistered = next(filter(None, ends), None), [each.dose for each in entries if each.result is None]
    for data in (*unregistered, source) if on else ():
        known_scan(data, [on], 0)
    require_one_scan(*unregistered, source)
    options["contours"] = (yield from read_contours(source, on or unregistered[0])) if source and entries else None
    ct = scan and (yield from scan_in_hu(scan))
    options |= {"entries": loaded, "scan": ct and ImageInfo.of(ct), "ct": ct if report_folder else None}
    total: Accumulation = yield from in_worker(
        "workflows.dose.accumulate", progress=part_of(progress, 0.3, 0.95), **options
    )
    places = yield from _places(total.dvh, options["contours"])
    for result in filter(None, opened):
        yield from result.require_fresh() or ()  # that of a 4D result takes steps
    name, page, checks = f"Summed dose, {total.dose.unit_label}", None, None
    sources = [source, *opened, *(entry.dose for entry in entries)]
    with new_folder(name, total.dvh.provenance, beside=on or entries[0].dose, sources=sources) as folder:
        nodes = [
            add_dose(folder, dose, f"{name}, alpha/beta {dose.alpha_beta:g} Gy" if dose.alpha_beta else name, on)
            for dose in total.doses
        ]
        table = folder.add(table_node(total.table, "; ".join(total.dose.remarks)), f"{name}, parts")
        if histograms := _add_dvh(folder, total.dvh, name) if total.dvh.histograms else None:
            set_row_places(histograms.table, places, on)
        if total.constraints:
            checks = folder.add(table_node(total.constraints, "The user's own limits."), f"{name}, constraints")
            place_of = dict(zip((each.label.name for each in total.dvh.histograms), places, strict=True))
            set_row_places(checks, (place_of.get(str(row["structure"])) for row in total.constraints), on)
        if report_folder and total.report:
            with new_subfolder(report_folder, "re-irradiation") as (unfinished, finished):
                (unfinished / (page := finished / "report.html").name).write_text(total.report, encoding="utf-8")
                if total.constraints:
                    write_table(unfinished / "constraints.csv", total.constraints)
    return SumNodes(nodes, table, total.table, histograms, on, total.courses, total.constraints, checks, page)


def _places(measured: Dvh, contours: Contours | None) -> Steps[list[Array | None]]:
    return places_of(named(each.label.name, contours.items if contours else ()) for each in measured.histograms)


def _read_on_side(
    result: ResultNodes, registration: SpatialRegistration, node: slicer.vtkMRMLScalarVolumeNode, side: str | None
) -> Steps[tuple[Dose, SpatialRegistration]]:
    dose = yield from local_dose(node)
    registration = dose.direction(registration, said_side(result, node, side))
    return (yield from placed_dose(dose, Placement.of(node, result.scans[registration.source_side]))), registration


def _read_entry(entry: DoseEntry, opened: Any) -> Steps[tuple[DoseEntry, slicer.vtkMRMLNode | None]]:
    """The entry as the workflow takes it, and the scan where its registration ends."""
    if isinstance(result := entry.result, ResultNodes):
        dose, opened = yield from _read_on_side(result, opened, entry.dose, entry.side)
        return replace(entry, dose=dose, result=opened, side=opened.source_side), result.scans[opened.destination_side]
    if result:
        frames = list(frames_of(result.phases).values())
        phases = phases_of(result.phases, partial(placed_phase, result.phases))
        known_scan(entry.dose, [frames[phase_index(phases, str(entry.phase))]] if entry.phase else frames, None)
    dose = yield from placed_dose(
        (yield from local_dose(entry.dose)), Placement.of(entry.dose, result and proxy_of(result.phases))
    )
    return replace(entry, dose=dose, result=opened), result and result.reference


def _add_dvh(folder: Folder, measured: Dvh, name: str) -> DvhNodes:
    histograms, rows = measured.histograms, measured.table
    doses, percents = curves(histograms)
    table = folder.add(table_node(rows, "Of the part of each structure that has a dose."), f"DVH of {name}")
    lines = [
        Curve(each.label.name, values, each.label.colour)
        for each, values in zip(histograms, percents, strict=True)
        if values is not None
    ]
    plot = add_chart(folder, f"DVH of {name}", {f"Dose, {histograms[0].unit_label}": doses}, "Volume, %", lines)
    return DvhNodes(table, plot, rows)
