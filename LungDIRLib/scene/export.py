"""The jobs of writing DICOM, and of reading a REG."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import slicer
import vtk

from .. import __version__
from ..errors import InputError
from ..geometry import Contoured, Scan, Volume
from ..identity import Citation, drawn_on, require_one_patient
from ..inputs import require_ct
from ..io.folders import staged
from ..io.tables import write_json
from ..progress import Progress, part_of
from ..radiotherapy.contours import Contours
from ..radiotherapy.passage import Consent
from . import packages
from .contours import ContourSource, citation_of, read_contours, segments_of
from .cycles import CycleNodes
from .doses import local_dose, placed_dose
from .origins import has_origin
from .passages import approved, open_passage
from .placement import Placement, copied_as_node
from .products import derivation_of, known_scan, record_of
from .reading import local_scan, placed_scan
from .results import ResultNodes
from .running import in_worker, job
from .sequences import frames_of
from .steps import Steps
from .writing import transform_node


@dataclass
class Exported:
    folder: Path
    """New, inside the one that was chosen."""
    notes: list[str] = field(default_factory=list)


@contextmanager
def new_subfolder(parent: Path, title: str) -> Iterator[tuple[Path, Path]]:
    """Where to write, and where that will be. It is Slicer's, so that nothing is left when the worker is stopped."""
    stem = f"LungDIR-{title}-{datetime.now():%Y%m%d-%H%M%S}"
    name = next(name for number in count(1) if not (parent / (name := f"{stem}-{number}")).exists())
    with staged(parent, [name]) as unfinished:
        (unfinished / name).mkdir()
        yield unfinished / name, parent / name


def _export(
    task: str, parent: Path, record: Mapping[str, str], progress: Progress, **arguments: Any
) -> Steps[Exported]:
    with new_subfolder(parent, "DICOM") as (unfinished, finished):
        done = Exported(finished)
        yield from in_worker(
            task, part_of(progress, 0.2, 1), warnings=done.notes, folder=unfinished, record=record, **arguments
        )
        content = {"format": "lungdir-export", "format_version": 1, "lungdir_version": __version__, **record}
        write_json(unfinished / "export.json", content | {"notes": done.notes})
    progress("Done", 1)
    return done


@job
def registration_export_steps(
    result: ResultNodes, folder: Path, consent: Consent, progress: Progress
) -> Steps[Exported]:
    progress("Reading the inputs", 0)
    passage, scans = yield from open_passage(result)
    record = approved(result, passage, consent)
    return (yield from _export("dicom.registration", folder, record, progress, passage=passage, **scans))


@job
def export_steps(
    ct: slicer.vtkMRMLScalarVolumeNode,
    folder: Path,
    contours: "ContourSource | None",
    dose_node: slicer.vtkMRMLScalarVolumeNode | None,
    consent: Consent,
    progress: Progress,
) -> Steps[Exported]:
    progress("Reading the inputs", 0)
    packages.require_packages(for_writing=contours is not None)
    volume = frame = yield from placed_scan(ct)
    require_ct(volume)
    frame_node, derived, record = ct, None, dict[str, str]()
    if made := (yield from _derivation(ct, consent)):
        frame_node, values, record = made
        frame = yield from placed_scan(frame_node)
        derived = volume, Scan.of(local_scan(values)), dict(record)
    elif contours is None and dose_node is None:
        raise InputError(f"{ct.GetName()}: LungDIR did not make this CT, so choose what to export on it.")
    items: tuple[Contoured, ...] = ()
    if contours is not None:
        drawn, patient = yield from contours_on(contours, ct, Scan.of(frame), consent)
        items, record = drawn.items, record | record_of(contours) | {"patient_of_contours": patient}
        record.setdefault("patient", patient)
    dose = None
    if dose_node is not None:
        dose = yield from placed_dose((yield from local_dose(dose_node)), Placement.of(dose_node, ct))
        patient = _require_on(dose_node, dose.citation, ct, Scan.of(frame), consent)
        record["patient_of_dose"] = patient
        record |= {f"dose_{key}": text for key, text in dose.override.items()}
    relatives = yield from _relatives(frame_node)
    return (
        yield from _export(
            "dicom.objects",
            folder,
            record,
            progress,
            frame=frame,
            relatives=relatives,
            derived=derived,
            items=items,
            dose=dose,
        )
    )


@job
def phases_export_steps(cycle: CycleNodes, folder: Path, progress: Progress) -> Steps[Exported]:
    progress("Reading the inputs", 0)
    packages.require_packages(for_writing=True)
    yield from cycle.require_fresh()
    if cycle.contours is None:
        raise InputError(f"{cycle.transforms.GetName()}: it has no contours to export.")
    names, frames = cycle.names, frames_of(cycle.contours)

    def supply(number: int) -> Steps[tuple[Volume, object]]:
        name = names[number]
        return (yield from cycle.phase(name)), (yield from segments_of(frames[name])) if name in frames else []

    record, reference = record_of(cycle.transforms), names.index(cycle.record["reference"])
    return (
        yield from _export("dicom.phases", folder, record, progress, supply=supply, names=names, reference=reference)
    )


def contours_on(
    source: ContourSource, ct: slicer.vtkMRMLScalarVolumeNode, scan: Scan, consent: Consent
) -> Steps[tuple[Contours, str]]:
    """Contours that the user says are on `ct`, unless they say otherwise; and the sentence on the patient."""
    patient = _require_on(source, (yield from citation_of(source)), ct, scan, consent)
    return (yield from read_contours(source, ct)), patient


def _require_on(data: object, citation: Citation, ct: slicer.vtkMRMLNode, scan: Scan, consent: Consent) -> str:
    known_scan(data, [ct], 0)
    others = _dicom_scans() if citation.series or citation.instances else []
    drawn_on(citation, [scan, *others], 0, "")
    ids = (citation.name, citation.patient_id), (scan.name, scan.dicom.get("PatientID", ""))
    patient = require_one_patient(ids, consent.same_patient)
    is_astray = (citation.series or citation.instances) and not citation.cites(scan)
    return patient + "; it refers to another series, and the user chose this one" * bool(is_astray)


def _dicom_scans() -> list[Scan]:
    """All in the scene, and in its sequences."""
    nodes = list(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"))
    for sequence in slicer.util.getNodesByClass("vtkMRMLSequenceNode"):
        nodes += [frame for frame in frames_of(sequence).values() if frame.IsA("vtkMRMLScalarVolumeNode")]
    volumes = (local_scan(node) for node in nodes if has_origin(node) and node.GetImageData())
    return [Scan(volume.name, volume.grid, volume.dicom) for volume in volumes]


def _derivation(
    ct: slicer.vtkMRMLScalarVolumeNode, consent: Consent
) -> Steps[tuple[slicer.vtkMRMLNode, slicer.vtkMRMLNode, dict[str, str]] | None]:
    """If LungDIR made it: the scan whose frame it lies in, that whose values it has, and the record."""
    for result in ResultNodes.all_in(slicer.mrmlScene):
        if result.warped is ct:
            passage, _ = yield from open_passage(result)
            return result.settings.fixed, result.settings.moving, approved(result, passage, consent)
    return derivation_of(ct)


def _relatives(ct: slicer.vtkMRMLScalarVolumeNode) -> Steps[list[Scan]]:
    """The pair that it was last registered in, so that all exports of that pair are of one patient and study."""
    for result in reversed(ResultNodes.all_in(slicer.mrmlScene)):
        if ct in result.scans.values() and not result.stale:
            fixed, moving = result.scans.values()
            return [Scan.of((yield from placed_scan(fixed))), Scan.of((yield from placed_scan(moving)))]
    return []


@job
def transform_loading_steps(
    path: Path, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, progress: Progress
) -> Steps[slicer.vtkMRMLTransformNode]:
    """The file joins the scans where their headers put them, and the node joins them where they are shown."""
    progress("Reading the file", 0)
    transform = yield from in_worker(
        "dicom.read_transform", path=path, fixed=local_scan(fixed), moving=local_scan(moving)
    )
    node, parents = transform_node(transform), [Placement.of(scan, scan) for scan in (fixed, moving)]
    if any(placement.chain for placement in parents):
        whole = vtk.vtkGeneralTransform()
        for part in (parents[0].to_world, node.GetTransformToParent(), parents[1].to_world.GetInverse()):
            whole.Concatenate(part)  # VTK applies the last one first
        node = copied_as_node(whole)
    node.SetName(slicer.mrmlScene.GenerateUniqueName(f"{path.stem}, from {moving.GetName()} to {fixed.GetName()}"))
    slicer.mrmlScene.AddNode(node)
    progress("Done", 1)
    return node
