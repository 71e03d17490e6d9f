"""Contours in any file: RTSTRUCT, .seg.nrrd or a label map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..geometry import Contoured, Grid, Label, Scan, Structure, Volume
from ..identity import Citation
from ..radiotherapy.contours import Contours, fine_slices
from ..radiotherapy.layers import MOST_LABELS, default_colour, label_values, merge_labels, split_labels
from .dicom import is_dicom
from .images import read_volume, require_file, write_volume
from .segmentations import read_segmentation, segmentation_header, write_segmentation

RTSTRUCT, SEGMENTATION, LABEL_MAP = ".dcm", ".seg.nrrd", ".nrrd"


@dataclass(frozen=True)
class ContourFile:
    """Opened, but not yet placed on the scan that it was drawn on."""

    format: str
    citation: Citation
    on: Callable[[Scan], Contours]


def open_contours(path: Path) -> ContourFile:
    """A folder must hold one RTSTRUCT."""
    path = _only_structure_set(path) if path.is_dir() else path
    require_file(path)
    if is_dicom(path):
        from .dicom.structures import read_structure_set

        stored = read_structure_set(path)
        return ContourFile(RTSTRUCT, stored.citation, stored.on)
    if header := segmentation_header(path):
        return _of_structures(SEGMENTATION, read_segmentation(path, header), str(path))
    return label_map_contours(read_volume(path, is_scan=False))


def label_map_contours(image: Volume) -> ContourFile:
    values = label_values(image)
    if not values:
        cause = "every voxel is 0" if values == [] else f"it does not hold up to {MOST_LABELS} whole, positive values"
        raise InputError(f"{image.name}: this is no label map, since {cause}.")
    labels = [Label(f"Label {value}", value, default_colour(value)) for value in values]
    return _of_structures(LABEL_MAP, split_labels(image, labels), image.name)


def _of_structures(format: str, structures: Sequence[Structure], name: str) -> ContourFile:
    contours = Contours(tuple(structures), Citation(name))
    return ContourFile(format, contours.citation, lambda scan: contours)


def _only_structure_set(folder: Path) -> Path:
    from .dicom.files import headers_in, text

    found = [
        str(header.filename) for header in headers_in(folder, ["Modality"]) if text(header, "Modality") == "RTSTRUCT"
    ]
    if len(found) != 1:
        raise InputError(f"{folder}: the folder holds {len(found)} structure sets. Give one file. {', '.join(found)}")
    return Path(found[0])


def contour_format(path: Path) -> str:
    name = path.name.lower()
    return next((suffix for suffix in (RTSTRUCT, SEGMENTATION) if name.endswith(suffix)), LABEL_MAP)


def contour_grid(format: str, scan: Scan) -> Grid:
    """The grid that structures must lie on to be written on a scan."""
    return fine_slices(scan.grid) if format == RTSTRUCT else scan.grid.slicewise()


def write_contours(path: Path, items: Sequence[Contoured], scan: Scan, title: str, record: Mapping[str, str]) -> None:
    """In the format that the path names. Only RTSTRUCT holds markers, and it needs an `identified` scan."""
    structures = [item for item in items if isinstance(item, Structure)]
    format, override = contour_format(path), record.get("override", "")
    if format == RTSTRUCT:
        from .dicom.structures import write_structure_set

        description = (
            f"{override}. " * bool(override) + "Made by LungDIR. Review before use. " + record.get("patient", "")
        )
        write_structure_set(path, items, scan, "FAILED " * bool(override) + title, description)
    elif not structures:
        raise InputError(
            f"{path.name}: there are only points, which this format cannot hold. Write an RTSTRUCT (.dcm)."
        )
    elif format == SEGMENTATION:
        write_segmentation(path, structures, scan.grid, {"LungDIR_override": override} if override else {})
    else:
        write_volume(path, Volume(merge_labels(structures, scan.grid), scan.grid), compress=True)
