"""Contours from segmentations, label maps and files, and back into nodes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import slicer
import vtk

from ...core import Contoured, Grid, ImageInfo, ImageReference, InputError, Label, Marker, Provenance, Structure, Volume
from ...core.structure import CODE_TAG, MATERIAL_TAG, PROPERTIES_TAG
from ...io.records import KIND_TAG, PROVENANCE_TAG, provenance_of_segments, segment_label, segment_tags
from ...radiotherapy import Contours
from ..steps import Steps
from ..worker.running import in_worker
from . import RAS_TO_LPS
from .convert import (
    acquired_scan,
    as_label_maps,
    landmarks_from_node,
    local_volume,
    oriented_volume,
    placed_mask,
    point_list,
    vtk_image,
    with_margin,
)
from .cycles import frames_of
from .lineage import require_current
from .origins import node_reference, points_imported_with, series_files, series_uid
from .placement import Placement
from .provenance import Folder, provenance_of
from .registrations import require_sound
from .settings import read_json, refer, write_json

ContourSource: TypeAlias = "slicer.vtkMRMLNode | Path"
"""A segmentation, a label map, or a file such as an RTSTRUCT."""

_LABEL_MAP = slicer.vtkSegmentationConverter.GetBinaryLabelmapRepresentationName()
_ROI_NUMBER = "DicomRtImport.RoiNumber"  # SlicerRT's
# Python cannot list the tags of a segment.
_TAGS = (
    KIND_TAG,
    PROVENANCE_TAG,
    CODE_TAG,
    PROPERTIES_TAG,
    MATERIAL_TAG,
    _ROI_NUMBER,
    slicer.vtkSegment.GetTerminologyEntryTagName(),
)


def reference_of(source: ContourSource) -> Steps[ImageReference]:
    """Read what contours say of the scan that they were drawn on."""
    if isinstance(source, Path):
        image_reference: ImageReference = yield from in_worker("slicer.worker.tasks.reference_of", path=source)
        return image_reference
    if not isinstance(source, slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode):
        raise InputError("Contours are needed: a segmentation, a label map or an RTSTRUCT file.")
    return node_reference(source)


def read_contours(
    source: ContourSource, scan: slicer.vtkMRMLScalarVolumeNode, shown: slicer.vtkMRMLScalarVolumeNode = None
) -> Steps[Contours]:
    """Read contours drawn on `scan`, where they are shown. `shown` stands for a scan that is a sequence's frame."""
    shown, points = shown or scan, []
    require_current(source)
    if isinstance(source, Path):
        acquired = ImageInfo.of((yield from acquired_scan(scan)))
        local: Contours = yield from in_worker("slicer.worker.tasks.contours_on", path=source, scan=acquired)
        placement = Placement.of(shown, shown).split()[1]
    else:
        structures = yield from (segments_of if source.IsA("vtkMRMLSegmentationNode") else _labels_of)(source)
        made = provenance_of(source).including(provenance_of_segments(structures))
        local, placement = Contours(tuple(structures), node_reference(source), made), Placement.of(source, shown)
        if markups := source.GetNodeReference("LungDIR.points"):
            points = _markers_of(markups, shown)
        elif series_uid(source) and any(_ROI_NUMBER in each.label.tags for each in structures):
            local, points = yield from _with_structure_set(local, source, shown)
    if not local.items:
        raise InputError(f"{local.image_reference.name}: it holds no contours.")
    yield from require_sound(placement, local.image_reference.name)
    items = []
    for item in local.items:
        items.append((yield from _placed(item, placement)))
    return replace(local, items=(*items, *points))


def _with_structure_set(
    drawn: Contours, node: slicer.vtkMRMLSegmentationNode, scan: slicer.vtkMRMLScalarVolumeNode
) -> Steps[tuple[Contours, list[Marker]]]:
    """Add what SlicerRT leaves out of the segments that it imports, and give the single points that it keeps apart."""
    numbers = [each.label.tags.get(_ROI_NUMBER) for each in drawn.items]
    known = {(number, each.label.name) for number, each in zip(numbers, drawn.items, strict=True)}
    labels, markers, made = yield from in_worker(
        "slicer.worker.tasks.rois_as_filed", files=series_files(node), known=known
    )
    items: list[Contoured] = []
    for number, item in zip(numbers, drawn.structures, strict=True):
        label = labels.get(number)
        if label and (label.name == item.name or numbers.count(number) == 1):  # or it was copied from another set
            tags = {**label.tags, **item.label.tags}
            own = replace(item.label, number=label.number, kind=item.label.kind or label.kind, tags=tags)
            lines = [replace(each, label=own) for each in markers if each.label.number == label.number]
            items += [replace(item, label=own)] * bool(item.volume_ml or not lines) + lines
        else:
            lost = ("its RT type is unknown, since its RTSTRUCT was not found",) * bool(number and not labels)
            items.append(replace(item, flags=item.flags + lost))
    points = []
    for markups in points_imported_with(node):
        place = landmarks_from_node(markups, scan).points
        label = _label_of_point(markups, [each for each in markers if len(each.points) == 1])
        points += [Marker(label, point[None]) for point in place]
    return replace(drawn, items=tuple(items), provenance=drawn.provenance.including(made)), points


def _label_of_point(node: slicer.vtkMRMLMarkupsNode, filed: Sequence[Marker]) -> Label:
    """That of the ROI of its name, which Slicer may have numbered; or if it was renamed, of that in its place."""
    name, here = node.GetName(), slicer.util.arrayFromMarkupsControlPoints(node)[:1] @ RAS_TO_LPS[:3, :3]
    for plain in (name, re.sub(r"_\d+$", "", name)):
        if named := [each.label for each in filed if each.label.name == plain]:
            return named[0]
    in_place = (each.label for each in filed if len(here) and np.abs(each.points - here).max() < 0.01)
    return replace(next(in_place, Label(name)), name=name)


def _markers_of(node: slicer.vtkMRMLMarkupsNode, scan: slicer.vtkMRMLScalarVolumeNode) -> list[Marker]:
    """Points with one label are one marker, such as a wire."""
    marks, known, markers = landmarks_from_node(node, scan), read_json(node, "Markers"), []
    for name in dict.fromkeys(marks.labels):
        kind, colour, geometry = known.get(name, ("", Label.colour, "POINT"))
        points = marks.points[[label == name for label in marks.labels]]
        markers.append(Marker(Label(name, colour=tuple(colour), kind=kind), points, geometry))
    return markers


def segments_of(node: slicer.vtkMRMLSegmentationNode) -> Steps[list[Structure]]:
    """Read a segmentation's segments, where they lie without parent transforms."""
    whole, structures = node.GetSegmentation(), []
    identifiers = list(whole.GetSegmentIDs())
    for number, identifier in enumerate(identifiers, 1):
        yield
        if list(whole.GetSegmentIDs()) != identifiers:
            raise InputError(f"{node.GetName()}: its segments changed while they were read. Try again.")
        holder = node if whole.GetSourceRepresentationName() == _LABEL_MAP else as_label_maps(node, [identifier])
        segment = holder.GetSegmentation().GetSegment(identifier)
        label = Label(segment.GetName(), number, tuple(round(255 * part) for part in segment.GetColor()))
        tags = {key: str(text) for key in _TAGS if segment.GetTag(key, text := vtk.reference(""))}
        image = segment.GetRepresentation(_LABEL_MAP)
        if image is None or image.IsEmpty():
            mask, grid = np.zeros((1, 1, 1), bool), Grid.create((1, 1, 1), spacing=1)
        else:
            layer = oriented_volume(image, node.GetName())
            mask, grid = layer.array == segment.GetLabelValue(), layer.grid
        structures.append(Structure.from_mask(segment_label(label, identifier, tags), mask.view(np.uint8), grid))
    return structures


def _labels_of(node: slicer.vtkMRMLLabelMapVolumeNode) -> Steps[list[Structure]]:
    structures = (yield from in_worker("io.contours.label_map_contours", image=local_volume(node))).structures
    colours = node.GetDisplayNode() and node.GetDisplayNode().GetColorNode()
    return [replace(each, label=_coloured(each.label, colours)) for each in structures]


def _coloured(label: Label, colours: slicer.vtkMRMLColorNode | None) -> Label:
    """Only a table of the user's own has names that mean something."""
    if colours is None or label.number >= colours.GetNumberOfColors():
        return label
    colours.GetColor(label.number, colour := [0.0] * 4)
    name = colours.GetColorName(label.number) if colours.GetSaveWithScene() else ""
    return replace(label, name=name or label.name, colour=tuple(round(255 * part) for part in colour[:3]))


def _placed(item: Contoured, placement: Placement) -> Steps[Contoured]:
    if not placement.chain:
        return item
    if isinstance(item, Marker):
        return replace(item, points=placement.forward(item.points))
    occupancy = yield from placed_mask(with_margin(Volume(item.occupancy, item.grid)), placement)
    return replace(item, occupancy=occupancy.array, grid=occupancy.grid).trimmed()


def segmentation_node(items: Sequence[Contoured], grid: Grid, made: Provenance) -> slicer.vtkMRMLSegmentationNode:
    """Make a segmentation of the structures among `items`, which lie on the voxels of `grid`."""
    node, to_ras = slicer.vtkMRMLSegmentationNode(), slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ grid.affine)
    converter, whole = slicer.vtkSegmentationConverter, node.GetSegmentation()
    geometry = converter.SerializeImageGeometry(to_ras, [end for count in grid.shape for end in (0, count - 1)])
    whole.SetConversionParameter(converter.GetReferenceImageGeometryParameterName(), geometry)
    for index, structure in enumerate(item for item in items if isinstance(item, Structure)):
        box = grid.box_around(structure.grid.corners)
        image = slicer.vtkOrientedImageData()
        segment = slicer.vtkSegment()
        image.ShallowCopy(vtk_image(structure.mask_on(grid.cropped(box)).view(np.uint8)[None]))
        image.SetExtent([end for span in box for end in (span.start, span.stop - 1)])
        image.SetImageToWorldMatrix(to_ras)
        identifier, tags = segment_tags(structure.label, index, made)
        segment.SetName(structure.name)
        segment.SetColor([part / 255 for part in structure.label.colour])
        for key, text in tags.items():
            segment.SetTag(key, text)
        segment.AddRepresentation(_LABEL_MAP, image)
        whole.AddSegment(segment, identifier)
    return node


def add_contours(
    folder: Folder, items: Sequence[Contoured], grid: Grid, name: str, on: slicer.vtkMRMLScalarVolumeNode
) -> slicer.vtkMRMLSegmentationNode:
    """A segmentation, and a point list that goes with it wherever it is read."""
    node = folder.add(segmentation_node(items, grid, folder.provenance), name, on=on)
    node.CreateDefaultDisplayNodes()
    if markers := [item for item in items if isinstance(item, Marker)]:
        labels = [marker.label.name for marker in markers for _ in marker.points]
        places = np.concatenate([marker.points for marker in markers])
        points = folder.add(point_list(labels, places), f"{name}, points", on=on)
        points.CreateDefaultDisplayNodes()
        kinds = {each.label.name: (each.label.kind, each.label.colour, each.geometry) for each in markers}
        write_json(points, "Markers", kinds)
        refer(node, "points", points)
    return node


def frame_contours(sequence: slicer.vtkMRMLSequenceNode, name: str) -> Steps[Contours]:
    """Read the segments of one phase of a contour sequence. A phase without a frame has none."""
    frame = frames_of(sequence).get(name)
    structures = (yield from segments_of(frame)) if frame else []
    return Contours(tuple(structures), ImageReference(name), provenance_of_segments(structures))
