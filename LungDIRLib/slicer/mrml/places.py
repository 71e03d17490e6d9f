"""The place of each row of a table, so that a click on the row can go there."""

from collections.abc import Iterable, Sequence

import numpy as np
import slicer

from ...core import Array, Contoured, Marker
from ..steps import Steps
from .placement import Placement, ancestry, carries
from .settings import read_json, refer, write_json


def set_row_places(
    table: slicer.vtkMRMLTableNode, places: Iterable[Array | None], scan: slicer.vtkMRMLScalarVolumeNode | None
) -> None:
    """Store a point on `scan` for each row. A row that has none gets None or NaN."""
    points = [None if at is None or not np.isfinite(at).all() else np.round(at, 2).tolist() for at in places]
    if read_json(table, "Places") != {"points": points}:  # or a saved table would count as changed again
        write_json(table, "Places", {"points": points})
        refer(table, "scan", scan)


def scan_of(table: slicer.vtkMRMLTableNode) -> slicer.vtkMRMLScalarVolumeNode | None:
    """The scan that a table's rows lie on, if that is known."""
    return table.GetNodeReference("LungDIR.scan")


def row_places(table: slicer.vtkMRMLTableNode) -> list[Array | None]:
    """Where each row is shown now, in LPS; None for a row without a place."""
    points, scan = read_json(table, "Places").get("points", []), scan_of(table)
    if len(points) != table.GetNumberOfRows():  # it has no places, or the user has changed its rows
        return [None] * int(table.GetNumberOfRows())
    shown = Placement([each for each in ancestry(scan and scan.GetParentTransformNode()) if carries(each, scan)])
    return [point and shown.forward(np.array([point], float))[0] for point in points]


def place_of(item: Contoured) -> Array | None:
    """A point well within a structure, near its centroid. That of two lungs lies outside both."""
    points = item.points if isinstance(item, Marker) else item.samples(1000)[0]
    if not len(points):
        return None

    def nearest_first(place: Array) -> Array:
        return np.asarray(points[np.linalg.norm(points - place, axis=1).argsort()])

    around = nearest_first(nearest_first(points.mean(0))[0])[: 1 + len(points) // 4]
    return np.asarray(nearest_first(around.mean(0))[0])


def places_of(items: Iterable[Contoured | None]) -> Steps[list[Array | None]]:
    """Find the place of each structure or marker."""
    places = []
    for item in items:
        yield
        places.append(None if item is None else place_of(item))
    return places


def named(name: str, items: Sequence[Contoured]) -> Contoured | None:
    """The item of that name; or for a sum or difference of structures, the first of them."""
    fitting = [item for item in items if name.casefold().startswith(item.label.name.strip().casefold())]
    return max(fitting, key=lambda item: len(item.label.name), default=None)
