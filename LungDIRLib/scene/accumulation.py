"""The job of summing doses over phases, fractions and courses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import slicer

from ..errors import InputError
from ..geometry import Scan, Volume
from ..progress import Progress, part_of
from ..radiotherapy.contours import Row
from ..radiotherapy.courses import AUTO, AlphaBeta
from ..radiotherapy.dose import Dose
from ..radiotherapy.histograms import all_metrics
from ..radiotherapy.passage import Consent, Passage
from .contours import ContourSource, read_contours
from .cycles import CycleNodes
from .doses import add_dose, local_dose, placed_dose
from .dosimetry import DvhNodes, add_dvh
from .passages import open_passage, said_side
from .placement import Placement
from .products import known_scan, new_folder, override_of, require_one_scan
from .reading import placed_scan
from .results import ResultNodes
from .running import in_worker, job
from .sequences import frames_of, proxy_of
from .steps import Steps
from .writing import table_node


@dataclass(frozen=True)
class DoseEntry:
    dose: slicer.vtkMRMLScalarVolumeNode
    result: ResultNodes | CycleNodes | None = None
    """None if the dose lies on the scan of the sum. One dose for a whole 4D result is a static one."""
    side: str | None = None
    fractions: int | None = None
    """As planned."""
    delivered: int | None = None
    phase: str = ""
    weights: Sequence[float] | None = None
    """Of all the phases of a 4D result, in their order."""
    course: str = ""
    session: str = ""

    @property
    def inputs(self) -> list[object]:
        return [self.dose, self.result]


@dataclass(frozen=True)
class SumSettings:
    entries: Sequence[DoseEntry]
    contours: "ContourSource | None" = None
    scan: slicer.vtkMRMLScalarVolumeNode = None
    """That of the sum, where no registration leads to it or the doses' references are wrong."""
    quantity: str = AUTO
    alpha_beta: Sequence[str] = ()
    """Such as "GTV=10", and "3" for the rest."""
    energy: bool = False
    structures: Sequence[str] = ()
    metrics: Sequence[str] = ()

    @property
    def inputs(self) -> list[object]:
        return [*self.entries, self.contours, self.scan]


@dataclass(frozen=True)
class SumNodes:
    dose: slicer.vtkMRMLScalarVolumeNode
    table: slicer.vtkMRMLTableNode
    """What went into it."""
    rows: list[Row]
    dvh: DvhNodes | None


@job
def sum_steps(settings: SumSettings, consent: Consent, progress: Progress) -> Steps[SumNodes]:
    if not settings.entries:
        raise InputError("There is no dose to sum.")
    if (settings.structures or settings.metrics) and settings.contours is None:
        raise InputError("A DVH needs contours.")
    metrics, alpha_beta = all_metrics(settings.metrics), AlphaBeta.parse(settings.alpha_beta)
    ways, terms, ends = _Ways(), [], [settings.scan]
    for number, entry in enumerate(settings.entries):
        progress("Reading the doses", 0.3 * number / len(settings.entries))
        dose, way, end = yield from ways.of(entry)
        stated = {key: value for key, value in vars(entry).items() if key not in ("dose", "result")}
        terms.append((dose, way, stated | {"weights": entry.weights and tuple(entry.weights)}))
        ends.append(end)
    on, unregistered = next(filter(None, ends), None), [each.dose for each in settings.entries if each.result is None]
    for data in (*unregistered, settings.contours) if on else ():
        known_scan(data, [on], 0)
    require_one_scan(*unregistered, settings.contours)
    contours = settings.contours and (yield from read_contours(settings.contours, on or unregistered[0]))
    total, rows, histograms = yield from in_worker(
        "dose.add_up",
        part_of(progress, 0.3, 0.95),
        terms=terms,
        source_cts=ways.volumes if settings.energy else None,
        contours=contours,
        further=settings.structures,
        scan=settings.scan and Scan.of((yield from placed_scan(settings.scan))),
        quantity=settings.quantity,
        alpha_beta=alpha_beta if settings.alpha_beta else None,
        consent=consent,
    )
    for result in ways.opened:
        if isinstance(result, CycleNodes):
            yield from result.require_fresh()
        else:
            result.require_fresh()
    name = f"Summed dose, {total.unit_label}"
    with new_folder(name, override_of(settings.contours) | total.record) as folder:
        node = add_dose(folder, total, name, on)
        table = folder.add(table_node(rows, "; ".join(total.notes)), f"{name}, parts")
        dvh = add_dvh(folder, histograms, metrics, name) if histograms else None
    progress("Done", 1)
    return SumNodes(node, table, rows, dvh)


class _Ways:
    """Opens each registration once."""

    def __init__(self) -> None:
        self.opened: dict[ResultNodes | CycleNodes, Any] = {}
        self.volumes: dict[str, Volume] = {}
        """Of their scans, by digest."""

    def of(self, entry: DoseEntry) -> Steps[tuple[Dose, Passage | dict[str, Passage] | None, slicer.vtkMRMLNode]]:
        """The dose in the world; its passage, or those of a 4D CT by phase; and the scan where that ends."""
        result, dose = entry.result, (yield from local_dose(entry.dose))
        if (entry.phase or entry.weights) and not isinstance(result, CycleNodes):
            raise InputError(f"{dose.name}: phases and their weights need a 4D result.")
        if result is None:
            if entry.side:
                raise InputError(f"{dose.name}: it is to come from the {entry.side} scan, and has no registration.")
            return (yield from placed_dose(dose, Placement.of(entry.dose, None))), None, None
        if result not in self.opened:
            opening = result.passages() if isinstance(result, CycleNodes) else open_passage(result)
            self.opened[result], volumes = yield from opening
            self.volumes |= {Scan.of(volume).digest: volume for volume in volumes.values()}
        way = self.opened[result]
        if isinstance(result, CycleNodes):
            start, end, frames = proxy_of(result.phases), result.reference, frames_of(result.phases)
            known_scan(entry.dose, [frames[entry.phase]] if entry.phase in frames else list(frames.values()), None)
        else:
            way = dose.way(way, said_side(result, entry.dose, entry.side))
            start, end = result.scans[way.source_side], result.scans[way.reversed().source_side]
        return (yield from placed_dose(dose, Placement.of(entry.dose, start))), way, end
