"""Propagating contours, and making the adaptive CT with them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slicer

from ...core import Progress, Volume, part_of
from ...radiotherapy import Contours, Row, SpatialRegistration, fine_slices
from ...workflows.outputs import AdaptiveCt, Propagation
from ..mrml.contours import ContourSource, add_contours, read_contours, reference_of
from ..mrml.convert import local_volume, table_node, volume_node
from ..mrml.places import places_of, set_row_places
from ..mrml.provenance import add_derived_ct, new_folder
from ..mrml.registrations import open_registration, said_side
from ..mrml.results import ResultNodes
from ..steps import Steps
from ..worker.running import in_worker, job


@dataclass(frozen=True)
class Propagated:
    """Propagated contours: a label map if one was given, and otherwise a segmentation."""

    contours: slicer.vtkMRMLNode
    table: slicer.vtkMRMLTableNode
    rows: list[Row]
    record: dict[str, str]
    scan: slicer.vtkMRMLScalarVolumeNode
    """The scan that they lie on."""


@dataclass(frozen=True)
class AdaptedNodes:
    """The adaptive CT. Its contours are what the cone-beam CT did not see, and the planning CT's if any were given."""

    ct: slicer.vtkMRMLScalarVolumeNode
    contours: slicer.vtkMRMLSegmentationNode
    rows: list[Row]
    not_seen_ml: float
    table: slicer.vtkMRMLTableNode | None = None


@job
def propagate(
    result: ResultNodes,
    source: ContourSource,
    side: str | None,
    reference: "ContourSource | None",
    *,
    progress: Progress,
    **options: Any,
) -> Steps[Propagated]:
    """Propagate a segmentation, a label map or a file to the other scan."""
    registration, contours = yield from _read_on_side(result, (yield from open_registration(result)), source, side)
    if reference is not None:
        _, options["reference"] = yield from _read_on_side(
            result, registration, reference, registration.destination_side
        )
    options |= {"registration": registration, "side": registration.source_side, "contours": contours}
    options |= {"error": result.error and local_volume(result.error), "progress": part_of(progress, 0.2, 0.95)}
    done: Propagation = yield from in_worker("workflows.propagate.propagate_contours", **options)
    places = yield from places_of(done.contours.items)
    result.require_fresh()
    grid, destination = registration.destination.grid, result.scans[registration.destination_side]
    name = source.stem if isinstance(source, Path) else source.GetName()
    with new_folder(f"{name} {registration}", done.provenance, beside=destination, sources=[result, source]) as folder:
        name = f"{name} on {destination.GetName()}"
        if isinstance(source, slicer.vtkMRMLLabelMapVolumeNode):
            from ...radiotherapy.contours.labelmaps import merge_labels

            labels = Volume(merge_labels(done.contours.structures, grid), grid)
            node = folder.add(volume_node(labels, of_labels=True), name, on=destination)
            node.CreateDefaultDisplayNodes()
            if source.GetDisplayNode():
                node.GetDisplayNode().SetAndObserveColorNodeID(source.GetDisplayNode().GetColorNodeID())
        else:
            node = add_contours(folder, done.contours.items, grid, name, destination)
        table = table_node(done.table, f"Propagated {registration}. Shifts are LPS millimetres.")
        set_row_places(folder.add(table, f"{name}, table"), places, destination)
        return Propagated(node, table, done.table, done.provenance.record(), destination)


@job
def adapt(
    result: ResultNodes, side: str | None, source: "ContourSource | None", *, progress: Progress, **options: Any
) -> Steps[AdaptedNodes]:
    """Make the adaptive CT. `side` is the planning CT's, unless the contours say."""
    registration = yield from open_registration(result)
    if source is not None:
        registration, options["contours"] = yield from _read_on_side(result, registration, source, side)
        side = registration.source_side
    options |= {"registration": registration, "side": side, "progress": part_of(progress, 0.2, 0.95)}
    done: AdaptiveCt = yield from in_worker("workflows.adapt.adaptive_ct", **options)
    ct, registration = volume_node(done.ct), registration.starting_at(done.side)
    places = yield from places_of(each.result for each in done.propagated)
    result.require_fresh()
    frame, table = result.scans[registration.destination_side], None
    with new_folder(f"adaptive CT {registration}", done.provenance, beside=frame, sources=[result, source]) as folder:
        add_derived_ct(folder, ct, "Adaptive CT", frame=frame, values=result.scans[done.side])
        drawn = add_contours(folder, done.contours.items, fine_slices(done.ct.grid), "Contours on the adaptive CT", ct)
        if done.propagated:
            table = folder.add(table_node(done.table, f"Propagated {registration}."), f"{drawn.GetName()}, table")
            set_row_places(table, places, ct)
    return AdaptedNodes(ct, drawn, done.table, done.not_seen.volume_ml, table)


def _read_on_side(
    result: ResultNodes, registration: SpatialRegistration, source: ContourSource, side: str | None
) -> Steps[tuple[SpatialRegistration, Contours]]:
    """Contours move with their scan's parent transforms, so which scan that is must be known to read them."""
    registration = registration.for_data((yield from reference_of(source)), said_side(result, source, side))
    return registration, (yield from read_contours(source, result.scans[registration.source_side]))
