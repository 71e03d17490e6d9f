"""The jobs of registering a 4D CT, and of rebuilding its ITV."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from ..errors import InputError
from ..geometry import Grid, Scan, Structure, Transform, Volume
from ..io.findings import pack_findings, packed
from ..progress import Progress, part_of
from ..quality.verdict import Verdict
from ..radiotherapy.contours import Carried
from ..radiotherapy.cycle import Cycle, Phase, choose_reference, require_one_acquisition
from ..radiotherapy.motion import Trajectory, contour_flag_rows, flags_by_name, itv_rows
from ..radiotherapy.passage import Consent
from .contours import ContourSource, add_contours, citation_of, read_contours, segmentation_node, segments_of
from .cycles import CycleNodes, phase_numbers, placed_phase
from .display import LUNG_WINDOW_HU, show_as
from .fingerprints import placed_fingerprint
from .origins import keep_origin
from .placement import CARRIES, Placement
from .plots import Curve, add_chart
from .products import (
    ROLE,
    Folder,
    add_derived_ct,
    all_or_nothing,
    folder_of,
    known_scan,
    new_folder,
    override_of,
    put_in_folder,
    record_of,
    write_provenance,
)
from .reading import local_scan
from .results import scan_extent
from .running import in_worker, job
from .sequences import (
    frames_of,
    new_sequence,
    placement_of,
    play_together,
    proxy_of,
    sequence_of_folder,
    sequence_of_volumes,
)
from .settings import refer, write_json
from .steps import Steps
from .writing import copy_place, table_node, transform_node, volume_node

_AXES = {"left": (214, 94, 0), "posterior": (0, 158, 115), "superior": (0, 114, 178)}


@dataclass(frozen=True)
class CycleSettings:
    phases: Any
    """A volume sequence, a list of volumes in breathing order, or the path of a DICOM folder."""
    reference: str | None = None
    """A phase's name: its index value in the sequence, or its volume's name."""
    contours: "ContourSource | None" = None
    targets: Sequence[str] = ()
    itv_phases: Sequence[str] = ()
    method: str = "auto"
    device: str = "auto"
    weights: str = ""

    @property
    def inputs(self) -> list[object]:
        return [self.phases, self.contours]


@job
def cycle_steps(settings: CycleSettings, consent: Consent, progress: Progress) -> Steps[CycleNodes]:
    progress("Reading the inputs", 0)
    if settings.contours is None and (settings.targets or settings.itv_phases):
        raise InputError("Targets and ITV phases need contours.")
    sequence = yield from _as_sequence(settings.phases, part_of(progress, 0, 0.1))
    frames = frames_of(sequence)
    names, placement = list(frames), placement_of(sequence)
    # What contours were drawn on, and what stands for that in the scene.
    drawn_on = settings.phases if isinstance(settings.phases, list) else list(frames.values())
    phases, inputs = [], {}
    for name, frame in frames.items():
        yield
        volume = local_scan(frame)
        scan = Scan(f"phase {name}", placement.grid(volume.grid), volume.dicom)
        phases.append(Phase(name, scan, partial(local_scan, frame)))
        inputs[name] = placed_fingerprint(frame, placement)  # first, so that any later edit makes the result stale
    citation = None if settings.contours is None else (yield from citation_of(settings.contours))
    require_one_acquisition(phases, citation, consent.same_patient)
    said = None if settings.reference is None else phase_numbers(names, [settings.reference])[0]
    index = choose_reference(phases, known_scan(settings.contours, drawn_on, said), citation)
    contours = None
    if settings.contours is not None:
        contours = yield from read_contours(settings.contours, drawn_on[index], proxy_of(sequence))

    done = _PhaseNodes(sequence, {phase.name: phase.scan.grid for phase in phases}, inputs, names[index])
    has_points = contours is not None and len(contours.structures) < len(contours.items)
    warnings = ["Marked points are carried only to the mid-position CT."] * has_points
    cycle: Cycle = yield from in_worker(
        "cycle.follow",
        part_of(progress, 0.1, 0.97),
        received=done.add,
        supply=lambda number: placed_phase(sequence, names[number]),
        warnings=warnings,
        scans={phase.name: phase.scan for phase in phases},
        reference=index,
        contours=contours,
        targets=settings.targets,
        itv_phases=phase_numbers(names, settings.itv_phases),
        consent=consent,
        method=settings.method,
        weights=Path(settings.weights) if settings.weights else None,
        device=settings.device,
    )
    reference, images = (yield from placed_phase(sequence, names[index])), {}
    for role, image in (("average", cycle.average), ("mip", cycle.maximum), ("mid_position", cycle.mid_position)):
        yield
        if image is not None:
            images[role] = volume_node(image)
    made = override_of(settings.contours) | cycle.record
    record = {
        "phases": done.records,
        "reference": names[index],
        "method": settings.method,
        "targets": [trajectory.name for trajectory in cycle.trajectories],
        "amplitudes": [trajectory.amplitude() for trajectory in cycle.trajectories],
        "warnings": list(dict.fromkeys(warnings)),
    }
    with new_folder(f"{sequence.GetName()}, 4D", made, failed=bool(cycle.failed)) as folder:
        nodes = done.add_to_scene(folder, record, with_contours=contours is not None)
        members = {"reference": _add_reference(folder, sequence, names[index], reference)}
        members |= _add_composites(folder, cycle, images, members["reference"], reference.grid)
        if cycle.itvs:
            members["itv"] = _add_itv(folder, cycle.itvs, nodes, members["reference"], settings.itv_phases)
        if cycle.trajectories:
            members |= _add_motion(folder, cycle.trajectories)
        if flagged := contour_flag_rows(nodes.flags()):
            members["flag_table"] = folder.add(table_node(flagged, "By phase, as propagated."), "Flagged contours")
        for role, node in members.items():
            refer(nodes.transforms, role, node)
    progress("Done", 1)
    return nodes


@job
def itv_steps(
    cycle: CycleNodes, phases: Sequence[str], targets: Sequence[str], progress: Progress
) -> Steps[slicer.vtkMRMLSegmentationNode]:
    progress("Reading the contours", 0)
    yield from cycle.require_fresh()
    if cycle.contours is None or cycle.reference is None:
        raise InputError(f"{cycle.transforms.GetName()}: it has no contour sequence, or no reference phase.")
    names, frames, by_phase = cycle.names, frames_of(cycle.contours), {}
    for name in (names[number] for number in phase_numbers(names, phases or names)):
        by_phase[f"Phase {name}"] = (yield from segments_of(frames[name])) if name in frames else []
    itvs = yield from in_worker(
        "cycle.itvs",
        by_phase=by_phase,
        targets=targets or cycle.record["targets"],
        grid=scan_extent(cycle.reference).grid.slicewise(),
    )
    with all_or_nothing():
        folder = Folder(folder_of(cycle.reference), record_of(cycle.transforms))
        node = _add_itv(folder, itvs, cycle, cycle.reference, phases)
    if earlier := cycle.itv:  # kept, since the user may have drawn in it
        earlier.SetName(f"Superseded {earlier.GetName()}")
        earlier.SetDisplayVisibility(False)
    refer(cycle.transforms, "itv", node)
    progress("Done", 1)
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

    def __init__(
        self, phases: slicer.vtkMRMLSequenceNode, grids: dict[str, Grid], inputs: dict[str, Any], reference: str
    ) -> None:
        self._phases, self._grids, self._inputs, self._reference = phases, grids, inputs, reference
        self._transforms, self._contours = new_sequence("", phases), new_sequence("", phases)
        self.records: dict[str, dict[str, Any]] = {}

    def add(self, name: str, outcome: tuple[Transform, Volume, Verdict, list[Carried] | None]) -> None:
        transform, regions, verdict, carried = outcome
        node = self._transforms.SetDataNodeAtValue(transform_node(transform), name)
        landed = Placement([node]).backward(np.array(self._inputs[self._reference]["points"]))
        self.records[name] = {
            "input": self._inputs[name],
            "landed": landed.round(3).tolist(),
            "failures": list(map(str, verdict.failures)),
            "findings": pack_findings(verdict.findings),
            "flags": flags_by_name(carried or ()),
            "regions": packed(regions),
        }
        # A phase that may not be used gets no segments. Without a frame, Slicer would show another phase's.
        drawn = segmentation_node([each.result for each in carried or ()], self._grids[name])
        self._contours.SetDataNodeAtValue(drawn, name)

    def add_to_scene(self, folder: Folder, record: dict[str, Any], *, with_contours: bool) -> CycleNodes:
        phases, transforms, contours = self._phases, self._transforms, self._contours
        write_json(transforms, "Record", record)
        transforms.SetAttribute(ROLE, "cycle")
        failed = "FAILED " * any(phase["failures"] for phase in self.records.values())
        played = [folder.add(transforms, f"{failed}Transforms from {phases.GetName()} to phase {self._reference}")]
        if with_contours:
            for name, frame in frames_of(phases).items():
                write_provenance(frames_of(contours)[name], folder.record, frame)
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


def _add_reference(folder: Folder, phases: slicer.vtkMRMLSequenceNode, name: str, volume: Volume) -> slicer.vtkMRMLNode:
    node, is_bent = slicer.vtkMRMLScalarVolumeNode(), placement_of(phases).matrix is None
    copy_place(node, volume_node(volume) if is_bent else frames_of(phases)[name], volume)
    keep_origin(node, volume)
    show_as(replace(folder, record={}).add(node, f"{phases.GetName()}, reference phase {name}"), LUNG_WINDOW_HU)
    return node


def _add_composites(
    folder: Folder, cycle: Cycle, images: dict[str, slicer.vtkMRMLNode], reference: slicer.vtkMRMLNode, grid: Grid
) -> dict[str, slicer.vtkMRMLNode]:
    unregistered = replace(folder, record={})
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


def _add_itv(
    folder: Folder, itvs: Sequence[Structure], cycle: CycleNodes, reference: slicer.vtkMRMLNode, phases: Sequence[str]
) -> slicer.vtkMRMLSegmentationNode:
    name = f"ITV of phases {', '.join(phases)}" if phases else "ITV of all phases"
    node = add_contours(folder, itvs, scan_extent(reference).grid, name, reference)
    flagged = (row for row in itv_rows(itvs, cycle.flags(phases)) if row["flags"])
    node.SetDescription("\n".join(f"{row['name']}: {row['flags']}" for row in flagged))
    return node


def _add_motion(folder: Folder, trajectories: Sequence[Trajectory]) -> dict[str, slicer.vtkMRMLNode]:
    rows = [row for each in trajectories for row in each.rows()]
    curves = [
        Curve(f"{each.name}, {towards}", offsets, colour, style=1 + number % 5)
        for number, each in enumerate(trajectories)
        for (towards, colour), offsets in zip(_AXES.items(), (each.positions - each.positions.mean(0)).T, strict=True)
    ]
    amplitudes = table_node([each.amplitude() for each in trajectories], "From peak to peak, in LPS millimetres.")
    return {
        "trajectory_table": folder.add(table_node(rows, "From the mean position, in LPS millimetres."), "Trajectory"),
        "amplitude_table": folder.add(amplitudes, "Amplitude"),
        "plot": add_chart(
            folder, "Trajectory", {"Phase": list(trajectories[0].phases)}, "From the mean position (mm)", curves
        ),
    }
