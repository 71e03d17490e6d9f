"""The job of carrying contours from one scan of a result to the other."""

from dataclasses import dataclass
from pathlib import Path

import slicer

from ..geometry import Structure, Volume
from ..progress import Progress, part_of
from ..radiotherapy.contours import Carried, Contours, Row
from ..radiotherapy.passage import Consent, Passage
from .contours import ContourSource, add_contours, citation_of, read_contours
from .passages import approved, open_passage, said_side
from .products import new_folder
from .reading import local_volume
from .results import ResultNodes
from .running import in_worker, job
from .steps import Steps
from .writing import table_node, volume_node


@dataclass(frozen=True)
class Propagated:
    contours: slicer.vtkMRMLNode
    """A label map if one was given, and otherwise a segmentation."""
    table: slicer.vtkMRMLTableNode
    rows: list[Row]
    record: dict[str, str]


@job
def propagation_steps(
    result: ResultNodes,
    source: ContourSource,
    side: str | None,
    reference: "ContourSource | None",
    consent: Consent,
    progress: Progress,
) -> Steps[Propagated]:
    progress("Reading the inputs", 0)
    passage, _ = yield from open_passage(result)
    passage, contours, record = yield from contours_on_side(result, passage, source, side, consent)
    back, compared = passage.reversed(), None
    if reference is not None:
        _, compared, _ = yield from contours_on_side(result, back, reference, back.source_side, consent)
    grid, destination = passage.destination.grid, result.scans[back.source_side]
    carried: list[Carried] = yield from in_worker(
        "contours.propagate",
        part_of(progress, 0.2, 0.95),
        items=contours.items,
        passage=passage,
        grid=grid.slicewise(),
        reference=compared,
        error=result.error and local_volume(result.error),
    )
    yield
    result.require_fresh()
    items, rows = [each.result for each in carried], [each.row() for each in carried]
    name = source.stem if isinstance(source, Path) else source.GetName()
    with new_folder(f"{name} {passage}", record) as folder:
        name = f"{name} on {destination.GetName()}"
        if isinstance(source, slicer.vtkMRMLLabelMapVolumeNode):
            from ..radiotherapy.layers import merge_labels

            labels = merge_labels([item for item in items if isinstance(item, Structure)], grid)
            node = folder.add(volume_node(Volume(labels, grid), of_labels=True), name, on=destination)
            node.CreateDefaultDisplayNodes()
            if source.GetDisplayNode():
                node.GetDisplayNode().SetAndObserveColorNodeID(source.GetDisplayNode().GetColorNodeID())
        else:
            node = add_contours(folder, items, grid, name, destination)
        table = folder.add(table_node(rows, f"Propagated {passage}. Shifts are LPS millimetres."), f"{name}, table")
    progress("Done", 1)
    return Propagated(node, table, rows, record)


def contours_on_side(
    result: ResultNodes, passage: Passage, source: ContourSource, side: str | None, consent: Consent
) -> Steps[tuple[Passage, Contours, dict[str, str]]]:
    """The passage that starts at the scan they were drawn on, the contours, and the record."""
    citation = yield from citation_of(source)
    passage = passage.for_data(citation, said_side(result, source, side))
    record = approved(result, passage, consent, citation, source)
    return passage, (yield from read_contours(source, result.scans[passage.source_side])), record
