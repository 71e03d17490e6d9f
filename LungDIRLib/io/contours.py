"""Contours in any file: RTSTRUCT, Slicer's .seg.nrrd or a label map."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..core import Contoured, Grid, ImageInfo, ImageReference, InputError, Label, Provenance, Structure, Volume
from ..radiotherapy import Contours, ContourSet, fine_slices, slicewise_grid
from ..radiotherapy.contours.labelmaps import (
    MOST_LABELS,
    default_colour,
    label_values,
    merge_labels,
    split_labels,
    stack_labels,
)
from .dicom import is_dicom
from .dicom.derived import axial_grid, is_dicom_scan
from .dicom.files import only_file
from .dicom.structures import read_structure_set, write_structure_set
from .images import open_image, provenance_of_image, read_volume, require_file, write_derived
from .itk import placed, reading, write_image
from .records import provenance_of_segments, segment_label, segment_tags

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


def segmentation_header(path: Path) -> dict[str, str]:
    """Read a file's header, if it describes segments."""
    reader = open_image(path)
    keys = filter(str.isprintable, reader.GetMetaDataKeys())  # SimpleITK cannot take back a key that is not UTF-8
    return {key: reader.GetMetaData(key) for key in keys} if reader.HasMetaDataKey("Segment0_ID") else {}


def read_segmentation(path: Path, header: Mapping[str, str]) -> list[Structure]:
    """Read each segment as a structure. `header` is what `segmentation_header` gave."""
    with reading(path, "a segmentation"):
        image = sitk.ReadImage(str(path))
    if image.GetDimension() != 3:
        raise InputError(f"{path}: the segmentation is {image.GetDimension()}D, and one 3D segmentation is needed.")
    grid = Grid.create(
        image.GetSize(), spacing=image.GetSpacing(), origin=image.GetOrigin(), direction=image.GetDirection()
    )
    layers = sitk.GetArrayViewFromImage(image).reshape(*grid.shape[::-1], -1).T
    by_layer: dict[int, list[tuple[int, Label]]] = defaultdict(list)
    try:
        for index in takewhile(lambda index: f"Segment{index}_ID" in header, count()):
            fields = {
                key.partition("_")[2]: value for key, value in header.items() if key.startswith(f"Segment{index}_")
            }
            by_layer[int(fields.get("Layer", index))].append((index, _label(fields, index)))  # older files: one each
        found: dict[int, Structure] = {}
        for layer, segments in by_layer.items():
            voxels = layers[layer] if layers[0].size > 1 else np.zeros(grid.shape, np.uint8)  # one voxel means no image
            structures = split_labels(Volume(np.asfortranarray(voxels), grid), [label for _, label in segments])
            found |= {index: each for (index, _), each in zip(segments, structures, strict=True)}
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError(f"{path}: the description of its segments is damaged. {error}") from error
    ordered = [found[index] for index in sorted(found)]
    if len(by_layer) > 1:  # values repeat from layer to layer
        return [replace(each, label=replace(each.label, number=number)) for number, each in enumerate(ordered, 1)]
    return ordered


def _label(fields: Mapping[str, str], index: int) -> Label:
    colour = tuple(round(255 * float(part)) for part in fields.get("Color", "").split()) or default_colour(index + 1)
    tags = dict(tag.partition(":")[::2] for tag in fields.get("Tags", "").split("|") if tag)
    label = Label(fields.get("Name", fields["ID"]), int(fields.get("LabelValue", 1)), colour)
    return segment_label(label, fields["ID"], tags)


def write_segmentation(path: Path, structures: Sequence[Structure], grid: Grid, made: Provenance) -> None:
    """Write structures, which must lie on `grid`, in as few layers as hold them."""
    layers, places = stack_labels(structures, grid)
    voxels = np.stack([layer.T for layer in layers], -1) if len(layers) > 1 else layers[0].T
    image = placed(sitk.GetImageFromArray(voxels, isVector=len(layers) > 1), grid)
    header = {"Segmentation_SourceRepresentation": "Binary labelmap"}
    for index, (structure, (layer, value)) in enumerate(zip(structures, places, strict=True)):
        label = structure.label
        identifier, tags = segment_tags(label, index, made)
        fields = {
            "ID": identifier,
            "Name": label.name,
            "NameAutoGenerated": "0",
            "Color": " ".join(f"{part / 255:.6g}" for part in label.colour),
            "ColorAutoGenerated": "0",
            "Layer": str(layer),
            "LabelValue": str(value),
            "Extent": " ".join(f"0 {size - 1}" for size in grid.shape),
            "Tags": "".join(f"{key}:{text.replace('|', '/')}|" for key, text in tags.items()),
        }
        header |= {f"Segment{index}_{key}": text for key, text in fields.items()}
    for key, text in header.items():
        image.SetMetaData(key, text)
    write_image(path, image, compress=True)
