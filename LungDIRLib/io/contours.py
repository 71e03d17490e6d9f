"""Contours in any file: RTSTRUCT, .seg.nrrd or a label map."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..geometry import Contoured, Grid, ImageInfo, Label, Structure, Volume
from ..identity import ImageReference
from ..provenance import Provenance
from ..radiotherapy.contours.labelmaps import MOST_LABELS, default_colour, label_values, merge_labels, split_labels
from ..radiotherapy.contours.structures import Contours, ContourSet, fine_slices, slicewise_grid
from .dicom import is_dicom
from .dicom.derived import axial_grid, is_dicom_scan
from .dicom.files import only_file
from .dicom.structures import read_structure_set, write_structure_set
from .images import provenance_of_image, read_volume, require_file, write_derived
from .records import provenance_of_segments
from .segmentations import read_segmentation, segmentation_header, write_segmentation

RTSTRUCT, SEGMENTATION, LABEL_MAP = ".dcm", ".seg.nrrd", ".nrrd"


def open_contours(path: Path) -> ContourSet:
    """Read contours with their provenance. A folder must hold one RTSTRUCT."""
    require_file(path := only_file(path, "RTSTRUCT"))
    if is_dicom(path):
        return read_structure_set(path)
    if not (header := segmentation_header(path)):
        return label_map_contours(read_volume(path, is_scan=False))
    structures = read_segmentation(path, header)
    made = provenance_of_segments(structures).including(provenance_of_image(path))
    return Contours(tuple(structures), ImageReference(str(path)), made)


def label_map_contours(image: Volume) -> Contours:
    """Take each value of a label map as a structure."""
    values = label_values(image)
    if not values:
        cause = "every voxel is 0" if values == [] else f"it does not hold up to {MOST_LABELS} whole, positive values"
        raise InputError(f"{image.name}: this is no label map, since {cause}.")
    structures = split_labels(image, [Label(f"Label {value}", value, default_colour(value)) for value in values])
    made = provenance_of_image(Path(image.path)) if image.path else Provenance()
    return Contours(tuple(structures), ImageReference(image.name), made)


def contour_format(path: Path) -> str:
    """The format that a file's name asks for."""
    return next((suffix for suffix in (RTSTRUCT, SEGMENTATION) if path.name.lower().endswith(suffix)), LABEL_MAP)


def contour_grid(format: str, scan: ImageInfo) -> Grid:
    """The grid that structures must lie on to be written on a scan."""
    if format != RTSTRUCT:
        return slicewise_grid(scan)
    return fine_slices(scan.grid if is_dicom_scan(scan) else axial_grid(scan))


def write_contours(
    path: Path, items: Sequence[Contoured], scan: ImageInfo, title: str = "", made: Provenance = Provenance()
) -> None:
    """Write in the format that the path names. Only RTSTRUCT holds markers, and it needs an `identified` scan."""
    structures, format = [item for item in items if isinstance(item, Structure)], contour_format(path)
    if format == RTSTRUCT:
        write_structure_set(path, items, scan, title, made)
    elif not structures:
        raise InputError(
            f"{path.name}: there are only points, which this format cannot hold. Write an RTSTRUCT (.dcm)."
        )
    elif format == SEGMENTATION:
        write_segmentation(path, structures, scan.grid, made)
    else:
        write_derived(path, Volume(merge_labels(structures, scan.grid), scan.grid), made, compress=True)
