"""Recording a scan in JSON, and finding it again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..geometry import Grid, Scan, Volume
from ..inputs import without_offset
from .dicom import CHOICE
from .images import read_volume


def describe_scan(volume: Volume) -> dict[str, Any]:
    scan, grid = Scan.of(volume), volume.grid
    geometry = {"spacing_mm": grid.spacing, "origin_mm": grid.origin, "direction": grid.direction.ravel()}
    return {
        "name": scan.name,
        "path": scan.path,
        "digest": scan.digest,
        "grid": {"size": grid.shape} | {name: values.tolist() for name, values in geometry.items()},
        "dicom": dict(scan.dicom),
    }


def described_scan(summary: Mapping[str, Any], side: str) -> Scan:
    record, offset = summary[side], summary["settings"].get(f"{side}_hu_offset") or 0
    stored = record["grid"]
    grid = Grid.create(
        stored["size"], spacing=stored["spacing_mm"], origin=stored["origin_mm"], direction=stored["direction"]
    )
    return Scan(
        record["name"], grid, record["dicom"], record.get("path", record["name"]), record.get("digest", ""), offset
    )


def read_again(scan: Scan) -> Volume:
    """The voxels of a recorded scan, which must be the same as when it was registered."""
    if not scan.path or not Path(scan.path.partition(CHOICE)[0]).exists():
        raise InputError(
            f"{scan.path or scan.name}: this registered scan is needed, and is not there. Say where it is now "
            "(--fixed-image, --moving-image)."
        )
    volume = without_offset(read_volume(Path(scan.path)), scan.hu_offset)
    if not volume.grid.same_as(scan.grid) or scan.digest not in ("", Scan.of(volume).digest):
        raise InputError(f"{scan.path}: this is not the scan that was registered as {scan.name}.")
    return volume
