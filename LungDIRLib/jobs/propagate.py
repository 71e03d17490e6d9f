"""`lungdir propagate`: contours, dose, points or an image carried from one scan of a result to the other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..fields.devices import choose_device
from ..fields.sampling import warp
from ..geometry import AIR_HU, Label, Marker, Scan, Volume
from ..identity import Citation
from ..io.contours import (
    LABEL_MAP,
    RTSTRUCT,
    ContourFile,
    contour_format,
    contour_grid,
    label_map_contours,
    open_contours,
    write_contours,
)
from ..io.dicom import CHOICE, is_dicom
from ..io.dicom.export import export_derived_ct, export_if_not_dicom, in_dicom
from ..io.dicom.files import headers_in, read_header, text
from ..io.doses import coverage_path, describe_dose, is_rtdose_name, read_dose, write_dose
from ..io.images import read_volume, require_file, require_image_name, write_volume
from ..io.landmarks import read_landmarks
from ..io.outputs import Output
from ..io.points import POINT_SUFFIXES, write_landmarks
from ..io.scans import read_again
from ..io.segmentations import segmentation_header
from ..io.stored import open_result
from ..io.tables import write_table
from ..progress import Progress, part_of, silent
from ..quality.landmarks import require_within
from ..radiotherapy.contours import Contours
from ..radiotherapy.dose_warping import carry_dose
from ..radiotherapy.layers import label_values, require_no_overlap
from ..radiotherapy.passage import Consent, Passage
from ..radiotherapy.propagation import propagate_contours
from . import PathLike

_DICOM_KINDS = {"RTSTRUCT": "contours", "RTDOSE": "dose", "CT": "image"}


@dataclass(frozen=True)
class Task:
    result: Path
    passage: Passage
    """From fixed to moving."""
    source: Path
    target: Path
    side: str | None
    consent: Consent
    reference: Path | None
    progress: Progress
    energy: bool

    def approved(self, citation: Citation) -> tuple[Passage, dict[str, Any]]:
        """The way that the input goes, and the beginning of the record."""
        passage = self.passage.for_data(citation, self.side)
        findings = [each.summary() for each in passage.findings]
        return passage, {"input": str(self.source), **passage.approve(self.consent, citation), "findings": findings}

    def output(self, file: Path) -> Output:
        scans = [Path(scan.path) for scan in (self.passage.source, self.passage.destination) if scan.path]
        output = Output.beside(file, "lungdir-propagation", [self.source, *scans, *filter(None, [self.reference])])
        output.require_room([file.name])
        return output

    def error_map(self) -> Volume | None:
        return read_volume(self.result / "error.nrrd") if (self.result / "error.nrrd").exists() else None

    @property
    def to_folder(self) -> bool:
        """A folder gets DICOM."""
        return self.target.is_dir() or not self.target.suffix


def propagate(
    result: PathLike,
    input: PathLike,
    output: PathLike,
    *,
    side: str | None = None,
    kind: str | None = None,
    reference: PathLike | None = None,
    energy: bool = False,
    allow_failed: bool = False,
    same_patient: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Carry `input` from the scan that it is on, "fixed" or "moving", to the other. Returns the output's record."""
    progress("Reading", 0)
    passage = open_result(Path(result), fixed_image=fixed_image, moving_image=moving_image)
    consent, compared = Consent(allow_failed, same_patient), None if reference is None else Path(reference)
    task = Task(Path(result), passage, Path(input), Path(output), side, consent, compared, progress, energy)
    carriers: dict[str, Callable[[Task], dict[str, Any]]] = {
        "contours": _contours,
        "dose": _dose,
        "points": _points,
        "image": _image,
    }
    kind = kind or _kind_of(task.source)
    if energy and kind != "dose":
        raise InputError(f"{task.source}: only a dose has energy to transfer. If this is one, say so (--as dose).")
    if kind is None:  # only its voxels tell a label map from an image
        image = read_volume(task.source, is_scan=False)
        if label_values(image) is not None:
            return _contours(task, label_map_contours(image))
        kind = "image"
    if kind not in carriers:
        raise InputError(f"Unknown kind {kind!r}: use {', '.join(carriers)}.")
    if reference is not None and kind != "contours":
        raise InputError(f"{task.source}: only contours are compared with a reference, and this is read as {kind}.")
    return carriers[kind](task)


def _kind_of(path: Path) -> str | None:
    if CHOICE in str(path) and not path.exists():
        return "image"
    if path.is_dir():
        found = sorted({text(header, "Modality") for header in headers_in(path, ["Modality"])} & set(_DICOM_KINDS))
        if len(found) > 1:
            raise InputError(f"{path}: the folder holds {' and '.join(found)}. Give one file, or say which with --as.")
        return _DICOM_KINDS[found[0]] if found else "image"
    require_file(path)
    if path.suffix.lower() in POINT_SUFFIXES:
        return "points"
    if is_dicom(path):
        modality = text(read_header(path, ["Modality"]), "Modality")
        if modality not in _DICOM_KINDS:
            raise InputError(f"{path}: this is DICOM {modality}, and only {', '.join(_DICOM_KINDS)} can be propagated.")
        return _DICOM_KINDS[modality]
    if coverage_path(path).exists():
        return "dose"
    return "contours" if segmentation_header(path) else None


def _contours(task: Task, opened: ContourFile | None = None) -> dict[str, Any]:
    file = task.target / "RTSTRUCT.dcm" if task.to_folder else task.target
    output, format = task.output(file), contour_format(file)
    opened = opened or open_contours(task.source)
    passage, record = task.approved(opened.citation)
    contours = opened.on(passage.source)
    if format == LABEL_MAP:
        require_image_name(file)
        require_no_overlap(contours.structures, file.name)
    destination = in_dicom(passage)[1] if format == RTSTRUCT else passage.destination
    carried = propagate_contours(
        contours.items,
        passage,
        contour_grid(format, destination),
        reference=_reference(task, passage),
        error=task.error_map(),
        progress=part_of(task.progress, 0.2, 0.8),
    )
    if format != RTSTRUCT:
        carried = [
            each.flagged("not written: only RTSTRUCT holds points") if isinstance(each.result, Marker) else each
            for each in carried
        ]
    task.progress("Writing", 0.8)
    record |= {"kind": "contours", "table": [each.row() for each in carried]}
    with output.writing(record) as unfinished:
        write_contours(unfinished / file.name, [each.result for each in carried], destination, "LungDIR", record)
        write_table(unfinished / f"{file.name}.csv", record["table"])
        if format == RTSTRUCT:
            export_if_not_dicom(unfinished / f"{file.stem}-CT", passage.destination, destination, read_again)
    return record


def _reference(task: Task, passage: Passage) -> Contours | None:
    if task.reference is None:
        return None
    opened, back = open_contours(task.reference), passage.reversed()
    back.for_data(opened.citation, back.source_side).approve(task.consent, opened.citation)
    return opened.on(passage.destination)


def _dose(task: Task) -> dict[str, Any]:
    file = task.target / "RTDOSE.dcm" if task.to_folder else task.target
    as_dicom, output, dose = is_rtdose_name(file), task.output(file), read_dose(task.source)
    passage = dose.way(task.passage, task.side)
    destination = in_dicom(passage)[1] if as_dicom else passage.destination
    carried = carry_dose(
        dose,
        passage,
        side=passage.source_side,
        consent=task.consent,
        source_ct=read_again(passage.source) if task.energy else None,
        progress=part_of(task.progress, 0.3, 0.9),
    )
    record = {"input": str(task.source), **carried.record, "kind": "dose", "dose": describe_dose(carried)}
    with output.writing(record) as unfinished:
        write_dose(unfinished / file.name, carried, destination)
        if as_dicom:
            export_if_not_dicom(unfinished / f"{file.stem}-CT", passage.destination, destination, read_again)
    return record


def _points(task: Task) -> dict[str, Any]:
    output, landmarks = task.output(task.target), read_landmarks(task.source)
    passage, record = task.approved(Citation(landmarks.name))
    require_within(landmarks, passage.source)
    markers = [
        Marker(Label(label), point[None]) for label, point in zip(landmarks.labels, landmarks.points, strict=True)
    ]
    carried = propagate_contours(markers, passage, passage.destination.grid, error=task.error_map())
    record |= {"kind": "points", "table": [each.row() for each in carried]}
    with output.writing(record) as unfinished:
        write_landmarks(
            unfinished / task.target.name, replace(landmarks, points=passage.forward.map_points(landmarks.points))
        )
    return record


def _image(task: Task) -> dict[str, Any]:
    file = task.target / "CT" if task.to_folder else require_image_name(task.target)
    output, image = task.output(file), read_volume(task.source, is_scan=False)
    passage, record = task.approved(Citation.of_scan(Scan.of(image)))
    is_ct = image.array.min() <= AIR_HU / 2
    if task.to_folder and not is_ct:
        raise InputError(f"{task.source}: only a CT can be written as DICOM. Name an image file, such as out.nrrd.")
    task.progress("Warping", 0.3)
    warped = warp(image, passage.backward, passage.destination.grid, choose_device("cpu"), fill=AIR_HU * is_ct)
    record |= {"kind": "image", "fill": int(AIR_HU * is_ct)}
    with output.writing(record) as unfinished:
        if task.to_folder:
            destination = in_dicom(passage)[1]
            export_derived_ct(unfinished / "warped", warped, destination, Scan.of(image), "LungDIR warped CT", record)
            export_if_not_dicom(unfinished / "destination", passage.destination, destination, read_again)
        else:
            write_volume(unfinished / file.name, warped)
    return record
