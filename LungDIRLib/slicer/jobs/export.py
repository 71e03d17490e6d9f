"""The jobs of writing DICOM, and of reading a REG."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import slicer
import vtk

from ...core import ImageInfo, InputError, Overrides, Progress, Volume, part_of
from ...core.inputs import require_ct
from ...io.outputs import heading
from ...io.staging import staged
from ...io.tables import write_json
from ...radiotherapy import Contours, Dose
from ..mrml.contours import ContourSource, frame_contours, read_contours
from ..mrml.convert import acquired_scan, local_scan, transform_node
from ..mrml.cycles import CycleNodes, frames_of, phases_of, placed_phase
from ..mrml.doses import local_dose, placed_dose
from ..mrml.lineage import require_current
from ..mrml.origins import has_origin, study_of
from ..mrml.placement import Placement, copied_as_node
from ..mrml.provenance import derivation_of, known_scan, provenance_of, put_in_folder
from ..mrml.registrations import open_registration
from ..mrml.results import ResultNodes, scan_in_hu
from ..steps import Steps
from ..worker import packages
from ..worker.running import in_worker, job


@dataclass
class Exported:
    """Where an export was written, and what the user should know of it."""

    folder: Path
    """New, inside the one that was chosen."""
    notes: list[str] = field(default_factory=list)


@contextmanager
def new_subfolder(parent: Path, title: str) -> Iterator[tuple[Path, Path]]:
    """Stage a new folder, and say where it will be. Slicer does this, so that a stopped worker leaves nothing."""
    stem = f"LungDIR-{title}-{datetime.now():%Y%m%d-%H%M%S}"
    name = next(name for number in count(1) if not (parent / (name := f"{stem}-{number}")).exists())
    with staged(parent, [name]) as unfinished:
        (unfinished / name).mkdir()
        yield unfinished / name, parent / name


def _export(task: str, parent: Path, progress: Progress, **arguments: Any) -> Steps[Exported]:
    with new_subfolder(parent, "DICOM") as (unfinished, finished):
        done, arguments = Exported(finished), arguments | {"folder": unfinished, "progress": part_of(progress, 0.2, 1)}
        record = yield from in_worker(f"slicer.worker.tasks.{task}", warnings=done.notes, **arguments)
        write_json(unfinished / "export.json", heading("lungdir-export") | record | {"notes": done.notes})
    return done


@job
def export_registration(
    result: ResultNodes, folder: Path, *, overrides: Overrides, progress: Progress
) -> Steps[Exported]:
    """Write a result's deformable REG and warped CT."""
    registration = yield from open_registration(result)
    return (yield from _export("write_registration", folder, progress, registration=registration, overrides=overrides))


@job
def export_objects(
    ct: slicer.vtkMRMLScalarVolumeNode,
    folder: Path,
    contours: "ContourSource | None",
    dose: slicer.vtkMRMLScalarVolumeNode | None,
    *,
    overrides: Overrides,
    progress: Progress,
) -> Steps[Exported]:
    """Write contours and a dose on a CT, and that CT unless it is a DICOM series as its files hold it."""
    packages.require_packages(for_writing=contours is not None)
    require_current(ct)
    volume = frame = yield from scan_in_hu(ct)
    require_ct(volume)
    frame_node, derived, objects = ct, None, list[Contours | Dose]()
    made = derivation_of(ct)
    for result in filter(lambda result: result.warped is ct, ResultNodes.all_in(slicer.mrmlScene)):
        provenance = (yield from open_registration(result)).authorize(overrides)
        made = result.settings.fixed, result.settings.moving, provenance
    if made:
        frame_node, frame = made[0], (yield from scan_in_hu(made[0]))
        derived = volume, ImageInfo.of(local_scan(made[1])), made[2]
    elif contours is None and dose is None:
        raise InputError(f"{ct.GetName()}: LungDIR did not make this CT, so choose what to export on it.")
    for data in (contours, dose):
        known_scan(data, [ct], 0)
    if contours is not None:
        objects.append((yield from read_contours(contours, ct)))
    if dose is not None:
        objects.append((yield from placed_dose((yield from local_dose(dose)), Placement.of(dose, ct))))
    others = (
        _dicom_scans() if any(each.image_reference.series or each.image_reference.instances for each in objects) else []
    )
    relatives = yield from _relatives(frame_node)
    given: dict[str, Any] = {"frame": frame, "relatives": relatives, "others": others, "derived": derived}
    return (yield from _export("write_objects", folder, progress, objects=objects, overrides=overrides, **given))


@job
def export_phases(cycle: CycleNodes, folder: Path, *, progress: Progress) -> Steps[Exported]:
    """Write an RTSTRUCT for each phase of a 4D result."""
    packages.require_packages(for_writing=True)
    yield from cycle.require_fresh()
    if cycle.contours is None:
        raise InputError(f"{cycle.transforms.GetName()}: it has no contours to export.")
    require_current(cycle.contours)

    def read(name: str) -> Steps[tuple[Volume, Contours]]:
        return (yield from placed_phase(cycle.phases, name)), (yield from frame_contours(cycle.contours, name))

    reference = cycle.names.index(cycle.record["reference"])
    given: dict[str, Any] = {"reference": reference, "made": provenance_of(cycle.transforms)}
    return (yield from _export("write_phases", folder, progress, phases=phases_of(cycle.phases, read), **given))


def _dicom_scans() -> list[ImageInfo]:
    """All in the scene, and in its sequences."""
    nodes = list(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"))
    for sequence in slicer.util.getNodesByClass("vtkMRMLSequenceNode"):
        nodes += [frame for frame in frames_of(sequence).values() if frame.IsA("vtkMRMLScalarVolumeNode")]
    volumes = (local_scan(node) for node in nodes if has_origin(node) and node.GetImageData())
    return [ImageInfo(volume.name, volume.grid, volume.dicom) for volume in volumes]


def _relatives(ct: slicer.vtkMRMLScalarVolumeNode) -> Steps[list[ImageInfo]]:
    """The pair that it was last registered in, so that all exports of that pair are of one patient and study."""
    for result in reversed(ResultNodes.all_in(slicer.mrmlScene)):
        if ct in result.scans.values() and not result.stale:
            fixed, moving = (yield from result.read_scan("fixed")), (yield from result.read_scan("moving"))
            return [ImageInfo.of(fixed), ImageInfo.of(moving)]
    return []


@job
def load_transform(
    path: Path, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, *, progress: Progress
) -> Steps[slicer.vtkMRMLTransformNode]:
    """Add a transform file, which joins the scans where their headers put them, to join them where they are shown."""
    scans: dict[str, Any] = {"fixed": (yield from acquired_scan(fixed)), "moving": (yield from acquired_scan(moving))}
    transform = yield from in_worker("slicer.worker.tasks.load_transform", path=path, **scans)
    node, parents = transform_node(transform), [Placement.of(scan, scan).split()[1] for scan in (fixed, moving)]
    if any(placement.chain for placement in parents):
        whole = vtk.vtkGeneralTransform()
        for part in (parents[0].to_world, node.GetTransformToParent(), parents[1].to_world.GetInverse()):
            whole.Concatenate(part)  # VTK applies the last one first
        node = copied_as_node(whole)
    name = f"{path.stem}, from {fixed.GetName()} (fixed) to {moving.GetName()} (moving)"
    node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    slicer.mrmlScene.AddNode(node)
    if study := study_of(fixed):
        put_in_folder(node, study)
    return node
