"""The jobs of loading, warping and measuring a dose."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import slicer

from ..errors import InputError
from ..geometry import Scan
from ..progress import Progress, part_of
from ..radiotherapy.contours import Row
from ..radiotherapy.dose import Dose
from ..radiotherapy.histograms import Histogram, all_metrics, curves
from ..radiotherapy.passage import Consent
from .contours import ContourSource, read_contours
from .doses import add_dose, local_dose, placed_dose
from .passages import open_passage, said_side
from .placement import Placement
from .plots import Curve, add_chart
from .products import Folder, new_folder, override_of, require_one_scan
from .reading import placed_scan
from .results import ResultNodes
from .running import in_worker, job
from .steps import Steps
from .writing import table_node


@dataclass(frozen=True)
class DvhNodes:
    table: slicer.vtkMRMLTableNode
    plot: slicer.vtkMRMLPlotChartNode
    rows: list[Row]


@job
def dose_loading_steps(path: Path, progress: Progress) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    progress("Reading the dose", 0)
    dose: Dose = yield from in_worker("dose.read", path=path)
    with new_folder(path.name, dose.record) as folder:
        node = add_dose(folder, dose, path.stem, None)
    progress("Done", 1)
    return node


@job
def dose_steps(
    result: ResultNodes,
    node: slicer.vtkMRMLScalarVolumeNode,
    side: str | None,
    energy: bool,
    consent: Consent,
    progress: Progress,
) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    progress("Reading the inputs", 0)
    passage, scans = yield from open_passage(result)
    dose = yield from local_dose(node)
    passage = dose.way(passage, said_side(result, node, side))
    side, destination = passage.source_side, result.scans[passage.reversed().source_side]
    carried: Dose = yield from in_worker(
        "dose.carry",
        part_of(progress, 0.2, 0.95),
        dose=(yield from placed_dose(dose, Placement.of(node, result.scans[side]))),
        passage=passage,
        side=side,
        consent=consent,
        source_ct=scans[side] if energy else None,
    )
    result.require_fresh()
    with new_folder(f"{dose.name} {passage}", carried.record) as folder:
        warped = add_dose(folder, carried, carried.name, destination)
    progress("Done", 1)
    return warped


@job
def dvh_steps(
    node: slicer.vtkMRMLScalarVolumeNode,
    source: ContourSource,
    scan: slicer.vtkMRMLScalarVolumeNode | None,
    structures: Sequence[str],
    metrics: Sequence[str],
    consent: Consent,
    progress: Progress,
) -> Steps[DvhNodes]:
    """Of the dose and the contours where they are shown. `scan` says what both lie on, if their references do not."""
    progress("Reading the inputs", 0)
    metrics = all_metrics(metrics)
    dose = yield from placed_dose((yield from local_dose(node)), Placement.of(node, None))
    require_one_scan(node, source)
    contours = yield from read_contours(source, node)
    if not contours.structures:
        raise InputError(f"{contours.citation.name}: it holds only points, and no structure.")
    stated = scan and Scan.of((yield from placed_scan(scan)))
    record = override_of(source) | dose.override | {"patient": dose.require_under(contours.citation, consent, stated)}
    histograms = yield from in_worker(
        "dose.measure", part_of(progress, 0.2, 0.95), dose=dose, drawn=contours.structures, further=structures
    )
    with new_folder(f"DVH of {dose.name}", record) as folder:
        nodes = add_dvh(folder, histograms, metrics, dose.name)
    progress("Done", 1)
    return nodes


def add_dvh(folder: Folder, histograms: Sequence[Histogram], metrics: Sequence[str], name: str) -> DvhNodes:
    rows = [each.row(metrics) for each in histograms]
    doses, percents = curves(histograms)
    table = folder.add(table_node(rows, "Of the part of each structure that has a dose."), f"DVH of {name}")
    lines = [
        Curve(each.label.name, values, each.label.colour)
        for each, values in zip(histograms, percents, strict=True)
        if values is not None
    ]
    plot = add_chart(folder, f"DVH of {name}", {f"Dose, {histograms[0].unit_label}": doses}, "Volume, %", lines)
    return DvhNodes(table, plot, rows)
