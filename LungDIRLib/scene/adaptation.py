"""The job of making the adaptive CT."""

from dataclasses import dataclass

import slicer

from ..identity import Citation
from ..progress import Progress, part_of
from ..radiotherapy.adapted import Adapted
from ..radiotherapy.contours import Row, fine_slices
from ..radiotherapy.passage import Consent
from .contours import ContourSource, add_contours
from .passages import approved, open_passage
from .products import add_derived_ct, new_folder
from .propagation import contours_on_side
from .results import ResultNodes
from .running import in_worker, job
from .steps import Steps
from .writing import table_node, volume_node


@dataclass(frozen=True)
class AdaptedNodes:
    ct: slicer.vtkMRMLScalarVolumeNode
    contours: slicer.vtkMRMLSegmentationNode
    """What the cone-beam CT did not see, and the planning CT's contours if any were given."""
    rows: list[Row]
    not_seen_ml: float


@job
def adaptation_steps(
    result: ResultNodes, side: str | None, source: "ContourSource | None", consent: Consent, progress: Progress
) -> Steps[AdaptedNodes]:
    """`side` is the planning CT's, unless the contours say."""
    progress("Reading the inputs", 0)
    passage, scans = yield from open_passage(result)
    if source is None:
        passage, contours = passage.for_data(Citation("The planning CT"), side), None
        record = approved(result, passage, consent)
    else:
        passage, contours, record = yield from contours_on_side(result, passage, source, side, consent)
    adapted: Adapted = yield from in_worker(
        "dose.adapt",
        part_of(progress, 0.2, 0.95),
        planning=scans[passage.source_side],
        passage=passage,
        contours=contours,
        consent=consent,
    )
    ct, rows = volume_node(adapted.ct), [each.row() for each in adapted.carried]
    yield
    result.require_fresh()
    planning, cone_beam = (result.scans[way.source_side] for way in (passage, passage.reversed()))
    with new_folder(f"adaptive CT {passage}", record) as folder:
        add_derived_ct(folder, ct, "Adaptive CT", frame=cone_beam, values=planning)
        drawn = add_contours(folder, adapted.items, fine_slices(adapted.ct.grid), "Contours on the adaptive CT", ct)
        if rows:
            folder.add(table_node(rows, f"Propagated {passage}."), f"{drawn.GetName()}, table")
    progress("Done", 1)
    return AdaptedNodes(ct, drawn, rows, adapted.not_seen.volume_ml)
