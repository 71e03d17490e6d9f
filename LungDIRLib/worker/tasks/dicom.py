import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...fields.devices import choose_device
from ...fields.sampling import warp
from ...geometry import AIR_HU, Contoured, Scan, Structure, Transform, Volume
from ...io.contours import RTSTRUCT, contour_grid, write_contours
from ...io.cycle import CycleFiles
from ...io.dicom.derived import identified
from ...io.dicom.export import export_derived_ct, export_if_not_dicom, export_registration
from ...io.dicom.series import find_series
from ...io.doses import write_dose
from ...io.images import read_transform_between
from ...radiotherapy.dose import Dose
from ...radiotherapy.passage import Passage
from ...radiotherapy.shapes import resampled
from . import Channel

_SAME_PLACE_MM = 0.1


def as_filed(volume: Volume) -> tuple[Volume, Scan]:
    """Its DICOM series, if that still holds these voxels in this place. Otherwise the volume, as no series."""
    own, uids = Scan.of(volume), set(volume.dicom.get("SOPInstanceUIDs", ()))
    if not uids:
        return volume, own
    try:
        found = find_series(Path(volume.path)) if volume.path else []
        series = next((each for each in found if {header.SOPInstanceUID for header in each.headers} == uids), None)
        filed = series and series.read()
    except InputError:
        filed = None
    if filed:
        ours, theirs = volume.reoriented(), filed.reoriented()
        if np.abs(ours.grid.corners - theirs.grid.corners).max() < _SAME_PLACE_MM and np.array_equal(
            ours.array, theirs.array
        ):
            return filed, replace(own, grid=filed.grid, dicom=filed.dicom)
    cause = "it has been edited or moved since it was loaded" if filed else "its DICOM files were not found"
    logging.getLogger(__name__).warning("%s counts as a new series: %s.", volume.name, cause)
    return volume, own


def read_transform(channel: Channel, path: Path, fixed: Volume, moving: Volume) -> Transform:
    scans = [replace(volume, dicom=as_filed(volume)[1].dicom) for volume in (fixed, moving)]
    return read_transform_between(path, scans[0], scans[1])


def registration(
    channel: Channel, folder: Path, fixed: Volume, moving: Volume, passage: Passage, record: Mapping[str, str]
) -> None:
    channel.progress("Comparing the scans with their files", 0)
    (fixed, source), (moving, destination) = as_filed(fixed), as_filed(moving)
    channel.progress("Writing", 0.4)
    warped = warp(moving, passage.forward, fixed.grid, choose_device("cpu"), fill=AIR_HU)
    passage = replace(passage, source=source, destination=destination)
    export_registration(folder, passage, warped, lambda scan: fixed if scan is source else moving, record)


def objects(
    channel: Channel,
    folder: Path,
    frame: Volume,
    relatives: Sequence[Scan],
    derived: tuple[Volume, Scan, Mapping[str, str]] | None,
    items: Sequence[Contoured],
    dose: Dose | None,
    record: Mapping[str, str],
) -> None:
    """On `frame`, or on a CT that was `derived` in its frame: the voxels, the scan they came from, and the record."""
    channel.progress("Comparing the scan with its files", 0)
    frame, scan = as_filed(frame)
    series = identified(scan, relatives)
    channel.progress("Writing", 0.3)
    export_if_not_dicom(folder / ("CT" if derived is None else "frame-CT"), scan, series, lambda _: frame)
    if derived is not None:
        volume, source, made = derived
        series = export_derived_ct(folder / "CT", volume, series, source, f"LungDIR {volume.name}", made)
    if items:
        write_contours(folder / "RTSTRUCT.dcm", _on_slices(items, series), series, "LungDIR", record)
    if dose is not None:
        write_dose(folder / "RTDOSE.dcm", dose, series)


def phases(channel: Channel, folder: Path, names: Sequence[str], reference: int, record: Mapping[str, str]) -> None:
    """Asks for each phase and its contours in turn."""
    files = None
    for done, index in enumerate(sorted(range(len(names)), key=lambda index: index != reference)):
        channel.progress(f"Writing phase {names[index]}", done / len(names))
        volume, items = channel.fetch(index)
        volume, scan = as_filed(volume)
        files = files or CycleFiles(RTSTRUCT, scan)
        if items:
            (place := folder / f"phase-{index + 1:02}").mkdir()
            drawn = _on_slices(items, files.placed(scan))
            files.write_phase(place, names[index], scan, drawn, lambda _, volume=volume: volume, record)  # type: ignore[misc]


def _on_slices(items: Sequence[Contoured], scan: Scan) -> list[Contoured]:
    grid = contour_grid(RTSTRUCT, scan)
    return [resampled(item, grid) if isinstance(item, Structure) else item for item in items]
