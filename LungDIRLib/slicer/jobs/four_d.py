"""The jobs for breathing: registering a 4D CT, rebuilding its ITV, and ventilation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from ...core import Grid, ImageReference, InputError, Progress, Provenance, Volume, part_of
from ...io.records import pack_findings, packed
from ...radiotherapy import Contours, Row, Trajectory, choose_reference, phase_index
from ...workflows.outputs import Cycle, Itvs, PhaseResult, Ventilation
from ..mrml.contours import ContourSource, add_contours, frame_contours, read_contours, reference_of, segmentation_node
from ..mrml.convert import copy_place, table_node, transform_node, volume_node
from ..mrml.cycles import (
    CycleNodes,
    frames_of,
    new_sequence,
    phases_of,
    placed_phase,
    placement_of,
    play_together,
    proxy_of,
    sequence_in_hu,
    sequence_of_folder,
    sequence_of_volumes,
)
from ..mrml.display import LUNG_WINDOW_HU, VENTILATION, show_as, show_on_scale
from ..mrml.fingerprints import placed_fingerprint
from ..mrml.lineage import require_current
from ..mrml.origins import keep_origin
from ..mrml.placement import CARRIES, Placement
from ..mrml.places import named, places_of, set_row_places
from ..mrml.plots import Curve, add_chart
from ..mrml.provenance import (
    ROLE,
    Folder,
    add_derived_ct,
    all_or_nothing,
    folder_of,
    known_scan,
    new_folder,
    provenance_of,
    put_in_folder,
    write_provenance,
)
from ..mrml.registrations import FADED, open_cycle, open_registration
from ..mrml.results import ResultNodes, scan_extent
from ..mrml.settings import refer, write_json
from ..steps import Steps
from ..worker.running import in_worker, job

_AXES = {"left": (214, 94, 0), "posterior": (0, 158, 115), "superior": (0, 114, 178)}
_METHODS = {"jacobian": "Jacobian", "hu": "HU change"}


@job
def load_phases(folder: Path, *, progress: Progress) -> Steps[slicer.vtkMRMLSequenceNode]:
    """Add the 4D CT in a DICOM folder to the scene, as a volume sequence."""
    sequence = yield from sequence_of_folder(folder, progress)
    with all_or_nothing():
        play_together(sequence)
    return sequence


@job
def register_4d(
    source: Any,
    drawn: "ContourSource | None",
    reference: str | None,
    *,
    hu_offset: int = 0,
    progress: Progress,
    **options: Any,
) -> Steps[CycleNodes]:
    """Register a volume sequence, a list of volumes in breathing order, or the phases in a DICOM folder."""
    stored = yield from _as_sequence(source, part_of(progress, 0, 0.1))
    sequence = (yield from sequence_in_hu(stored, hu_offset)) if hu_offset else stored
    frames, phases, inputs = frames_of(sequence), phases_of(sequence, partial(placed_phase, sequence)), {}
    for name, frame in frames.items():
        yield
        inputs[name] = placed_fingerprint(frame, placement_of(sequence))  # first, so that any later edit makes it stale
    # What contours were drawn on, and so move with.
    nodes = source if isinstance(source, list) else list(frames_of(stored).values())
    said = known_scan(drawn, nodes, None if reference is None else phase_index(phases, str(reference)))
    given = None if said is None else phases[said].name
    index = choose_reference(phases, given, None if drawn is None else (yield from reference_of(drawn)))
    contours = None if drawn is None else (yield from read_contours(drawn, nodes[index], proxy_of(stored)))
    has_points = contours is not None and len(contours.structures) < len(contours.items)
    warnings = ["Marked points are propagated only to the mid-position CT."] * has_points
    done = _PhaseNodes(sequence, inputs, given := list(frames)[index])
    options |= {"phases": phases, "reference": given, "contours": contours, "progress": part_of(progress, 0.1, 0.97)}
    cycle: Cycle = yield from in_worker("workflows.four_d.register_4d", on_phase=done.add, warnings=warnings, **options)
    volume, images = (yield from placed_phase(sequence, given)), {}
    for role, image in (("average", cycle.average), ("mip", cycle.maximum), ("mid_position", cycle.mid_position)):
        yield
        if image is not None:
            images[role] = volume_node(image)
    summary = cycle.summary
    record = {"phases": done.records, FADED: True} | {
        key: summary[key] for key in ("reference", "targets", "amplitudes")
    }
    record |= {"method": done.method, "warnings": list(dict.fromkeys(warnings))}
    flagged, title, beside = summary["flagged_contours"], f"{sequence.GetName()}, 4D", proxy_of(stored) or nodes[index]
    places = yield from places_of(named(row["name"], contours.items) for row in flagged) if contours else places_of(())
    with new_folder(title, cycle.provenance, beside=beside, sources=[drawn], failed=not summary["passed"]) as folder:
        result = done.add_to_scene(folder, record, with_contours=contours is not None)
        members = {"reference": _add_phase(folder, sequence, "reference", given, volume)}
        members |= _add_composites(folder, cycle, images, members["reference"], volume.grid)
        if cycle.itvs:
            itvs = Itvs(cycle.provenance, cycle.itvs, summary["itv_phases"], summary["itvs"])
            members["itv"] = _add_itv(folder, itvs, result, members["reference"])
        if cycle.trajectories:
            members |= _add_motion(folder, cycle.trajectories, given, members["reference"], proxy_of(sequence))
        if flagged:
            members["flag_table"] = folder.add(table_node(flagged, "By phase, as propagated."), "Flagged contours")
            set_row_places(members["flag_table"], places, members["reference"])
        with slicer.util.NodeModify(result.transforms):  # each change would copy a field to its proxy
            for role, node in members.items():
                refer(result.transforms, role, node)
    return result


@job
def rebuild_itv(cycle: CycleNodes, *, progress: Progress, **options: Any) -> Steps[slicer.vtkMRMLSegmentationNode]:
    """Add a new ITV, from the contours that the phases have now."""
    yield from cycle.require_fresh()
    if cycle.contours is None or cycle.reference is None:
        raise InputError(f"{cycle.transforms.GetName()}: it has no contour sequence, or no reference phase.")
    require_current(cycle.contours)
    options |= {"followed": cycle.record["targets"], "flags": cycle.flags(), "made": provenance_of(cycle.transforms)}
    phases, grid = phases_of(cycle.phases, partial(frame_contours, cycle.contours)), scan_extent(cycle.reference).grid
    itvs: Itvs = yield from in_worker("workflows.four_d.rebuild_itv", cycle=phases, grid=grid.slicewise(), **options)
    with all_or_nothing():
        node = _add_itv(
            Folder(folder_of(cycle.reference), itvs.provenance, [cycle.contours]), itvs, cycle, cycle.reference
        )
    if earlier := cycle.itv:  # kept, since the user may have drawn in it
        earlier.SetName(f"Superseded {earlier.GetName()}")
        earlier.SetDisplayVisibility(False)
    refer(cycle.transforms, "itv", node)
    return node


def _as_sequence(phases: Any, progress: Progress) -> Steps[slicer.vtkMRMLSequenceNode]:
    if isinstance(phases, Path):
        return (yield from sequence_of_folder(phases, progress))
    if isinstance(phases, list):
        return (yield from sequence_of_volumes(phases))
    if not isinstance(phases, slicer.vtkMRMLSequenceNode):
        raise InputError("The phases must be a volume sequence, a list of volumes or a DICOM folder.")
    return phases


class _PhaseNodes:
    """Gathers each phase's nodes outside the scene, as the worker sends them."""

    def __init__(self, phases: slicer.vtkMRMLSequenceNode, inputs: dict[str, Any], reference: str) -> None:
        self._phases, self._inputs, self._reference, self.method = phases, inputs, reference, ""
        self._transforms, self._contours = new_sequence("", phases), new_sequence("", phases)
        self.records: dict[str, dict[str, Any]] = {}

    def add(self, phase: PhaseResult) -> None:
        name, registration, contours = phase.name, phase.registration, phase.contours and phase.contours.contours
        assert registration.regions is not None
        node = self._transforms.SetDataNodeAtValue(transform_node(registration.forward), name)
        self.method = registration.method
        landed = Placement([node]).backward(np.array(self._inputs[self._reference]["points"]))
        self.records[name] = phase.summary() | {"input": self._inputs[name], "landed": landed.round(3).tolist()}
        self.records[name]["findings"] = pack_findings(registration.findings)
        self.records[name]["regions"] = packed(registration.regions)
        # A phase that may not be used gets no segments. Without a frame, Slicer would show another phase's.
        drawn = contours or Contours((), ImageReference(name))
        self._contours.SetDataNodeAtValue(
            segmentation_node(drawn.items, registration.destination.grid, drawn.provenance), name
        )

    def add_to_scene(self, folder: Folder, record: dict[str, Any], *, with_contours: bool) -> CycleNodes:
        phases, transforms, contours = self._phases, self._transforms, self._contours
        write_json(transforms, "Record", record)
        transforms.SetAttribute(ROLE, "cycle")
        failed = "FAILED " * any(phase["failures"] for phase in self.records.values())
        name = f"{failed}Transforms from phase {self._reference} (fixed) to {phases.GetName()}"
        played = [Folder(folder.item, folder.provenance).add(transforms, name)]  # they do not rest on the contours
        if with_contours:
            for name, frame in frames_of(phases).items():
                write_provenance(frames_of(contours)[name], folder.provenance, frame)
            played.append(folder.add(contours, f"Contours on {phases.GetName()}"))
            refer(transforms, "contours", contours)
        browser = play_together(phases, *played)
        refer(transforms, "phases", phases)
        browser.GetProxyNode(transforms).SetNodeReferenceID(CARRIES, browser.GetProxyNode(phases).GetID())
        if with_contours:
            browser.SetSaveChanges(contours, True)
        for sequence in played:
            put_in_folder(browser.GetProxyNode(sequence), folder.item)
        return CycleNodes(transforms)


def _add_phase(
    folder: Folder, phases: slicer.vtkMRMLSequenceNode, role: str, name: str, volume: Volume
) -> slicer.vtkMRMLNode:
    """Add one phase as a volume that does not play."""
    node, is_bent = slicer.vtkMRMLScalarVolumeNode(), placement_of(phases).matrix is None
    copy_place(node, volume_node(volume) if is_bent else frames_of(phases)[name], volume)
    keep_origin(node, volume)
    Folder(folder.item, Provenance()).add(node, f"{phases.GetName()}, {role} phase {name}")
    show_as(node, LUNG_WINDOW_HU)
    return node


def _add_composites(
    folder: Folder, cycle: Cycle, images: dict[str, slicer.vtkMRMLNode], reference: slicer.vtkMRMLNode, grid: Grid
) -> dict[str, slicer.vtkMRMLNode]:
    unregistered = Folder(folder.item, Provenance())
    for role, title in (("average", "Average CT"), ("mip", "MIP")):
        add_derived_ct(unregistered, images[role], title, frame=reference, values=reference, on=reference)
    if "mid_position" not in images:
        return images
    centred = add_derived_ct(folder, images["mid_position"], "Mid-position CT", frame=reference, values=reference)
    if not cycle.mid_position_contours:
        return images
    drawn = add_contours(folder, cycle.mid_position_contours, grid, "Mid-position contours", centred)
    drawn.SetDisplayVisibility(False)
    return images | {"mid_position_contours": drawn}


def _add_itv(folder: Folder, itvs: Itvs, cycle: CycleNodes, reference: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
    name = "ITV of all phases" if itvs.phases == cycle.names else f"ITV of phases {', '.join(itvs.phases)}"
    node = add_contours(folder, itvs.structures, scan_extent(reference).grid, name, reference)
    node.SetDescription("\n".join(f"{row['name']}: {row['flags']}" for row in itvs.table if row["flags"]))
    return node


def _add_motion(
    folder: Folder,
    trajectories: Sequence[Trajectory],
    phase: str,
    reference: slicer.vtkMRMLNode,
    proxy: slicer.vtkMRMLNode,
) -> dict[str, slicer.vtkMRMLNode]:
    rows = [row for each in trajectories for row in each.rows()]
    curves = [
        Curve(f"{each.name}, {towards}", offsets, colour, style=1 + number % 5)
        for number, each in enumerate(trajectories)
        for (towards, colour), offsets in zip(_AXES.items(), (each.positions - each.positions.mean(0)).T, strict=True)
    ]
    amplitudes = table_node([each.amplitude() for each in trajectories], "From peak to peak, in LPS millimetres.")
    path = folder.add(table_node(rows, "From the mean position, in LPS millimetres."), "Trajectory")
    set_row_places(path, (position for each in trajectories for position in each.positions), proxy)
    starts = (each.phases[phase].centroid_after for each in trajectories)
    set_row_places(folder.add(amplitudes, "Amplitude"), starts, reference)
    return {
        "trajectory_table": path,
        "amplitude_table": amplitudes,
        "plot": add_chart(
            folder, "Trajectory", {"Phase": list(trajectories[0].phases)}, "From the mean position (mm)", curves
        ),
    }


@dataclass(frozen=True)
class VentilationNodes:
    """Both surrogates of ventilation, with their mask and their table."""

    by_jacobian: slicer.vtkMRMLScalarVolumeNode
    by_hu: slicer.vtkMRMLScalarVolumeNode
    mask: slicer.vtkMRMLLabelMapVolumeNode
    """1 in the right lung and 2 in the left."""
    exhale: slicer.vtkMRMLScalarVolumeNode
    """The scan that they lie on."""
    table: slicer.vtkMRMLTableNode
    rows: list[Row]


@job
def ventilation(result: ResultNodes | CycleNodes, *, progress: Progress, **options: Any) -> Steps[VentilationNodes]:
    """Add both surrogates of ventilation. Of a 4D result, between the phases with the smallest and largest lungs."""
    found: Ventilation
    options["progress"] = part_of(progress, 0.1, 0.9)
    if isinstance(result, CycleNodes):
        options["cycle"] = yield from open_cycle(result)
        found, phase, inhale = yield from in_worker("workflows.ventilation.ventilation_of_cycle", **options)
        still = yield from placed_phase(result.phases, phase)
        beside, title = result.reference, f"ventilation of {result.phases.GetName()}, from phase {phase} to {inhale}"
    else:
        options |= {"registration": (yield from open_registration(result)), "device": result.settings.device}
        found = yield from in_worker("workflows.ventilation.estimate_ventilation", **options)
        beside = result.scans[found.side]
        title = f"ventilation of {beside.GetName()}"
    maps = []
    for volume in (found.by_jacobian, found.by_hu, found.mask):
        maps.append(volume_node(volume, of_labels=volume is found.mask))
        yield
    yield from result.require_fresh() or ()  # that of a 4D result takes steps
    figures = found.figures
    lungs = {key: value for key, value in figures.items() if "_lung_" in key}
    parts = "left_percent", "right_percent", "total_ml"
    rows: list[Row] = [
        {"by": title, **{part: figures[f"{key}_{part}"] for part in parts}, **lungs} for key, title in _METHODS.items()
    ]
    with new_folder(title, found.provenance, beside=beside, sources=[result]) as folder:
        exhale = _add_phase(folder, result.phases, "exhale", phase, still) if isinstance(result, CycleNodes) else beside
        for node, title in zip(maps, _METHODS.values(), strict=False):
            folder.add(node, f"Ventilation by {title}", on=exhale)
            show_on_scale(node, VENTILATION, f"Ventilation\n(a surrogate)\nVolume gained,\nby {title}")
        folder.add(maps[2], "Ventilated lungs", on=exhale).CreateDefaultDisplayNodes()
        meaning = "A surrogate: (inhale volume - exhale volume) / exhale volume, without tumours and large vessels."
        table = folder.add(table_node(rows, meaning), "Ventilation shares")
    return VentilationNodes(maps[0], maps[1], maps[2], exhale, table, rows)
