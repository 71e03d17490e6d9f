"""Pictures of a scan: three planes through a point, with an overlay, a colour wash and contours."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from contourpy import contour_generator
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.image import imsave
from numpy.typing import ArrayLike
from scipy import ndimage

from ..core import AIR_HU, Array, Structure, Volume
from ..core.structure import FULL
from ..quality.error_map import values_at

PointMap = Callable[[Array], Array]
Box = tuple[Array, Array]
LUNG_WINDOW_HU, SOFT_TISSUE_WINDOW_HU = (-1000, 400), (-250, 400)
LEAST_WIDTH_MM, _SURROUNDINGS_MM = 110.0, 60
_PIXELS = 320
"""Along the longest side of a view."""
_PLANES = {"Axial": (0, 1, "RLAP"), "Coronal": (0, 2, "RLSI"), "Sagittal": (1, 2, "APSI")}
"""The axes that run across and down, and the letters at the left, right, top and bottom."""


def _unmoved(points: Array) -> Array:
    return points


@dataclass(frozen=True)
class Scale:
    """A Matplotlib colour map over a range of values."""

    colours: str
    low: float
    high: float
    unit: str = ""
    logarithmic: bool = False

    def levels(self, values: Array) -> Array:
        """Place values on the scale, from 0 to 1."""
        ends = np.array([self.low, self.high])
        if self.logarithmic:
            values, ends = np.log(values.clip(self.low)), np.log(ends)
        return np.asarray(np.interp(values, ends, (0, 1)))

    @property
    def labels(self) -> list[str]:
        """The values at five evenly spaced places. The last has the unit."""
        ticks = (np.geomspace if self.logarithmic else np.linspace)(self.low, self.high, 5)
        *first, last = (f"{float(f'{tick:.3g}'):g}" for tick in ticks)
        return [*first, f"{last} {self.unit}".strip()]

    @property
    def stops(self) -> str:
        """The colours as the stops of a CSS gradient."""
        return ", ".join(to_hex(colormaps[self.colours](level)) for level in np.linspace(0, 1, 11))


@dataclass(frozen=True, eq=False)
class Plane:
    """The pixels of one slice."""

    name: str
    letters: str
    points: Array
    """(rows, columns, 3), in LPS millimetres."""
    centre: tuple[float, float]
    """The column and the row where the three planes meet."""

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height in pixels."""
        return self.points.shape[1], self.points.shape[0]


@dataclass(frozen=True, eq=False)
class Outline:
    """A contour in one plane. Each line is (n, 2): columns and rows."""

    name: str
    colour: str
    dashed: bool
    lines: list[Array]

    @property
    def path(self) -> str:
        """The lines as SVG path data."""
        thinned = ([*line[:-1:2], line[-1]] for line in self.lines)  # they have a point in each pixel
        return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in line) for line in thinned)


@dataclass(frozen=True, eq=False)
class Picture:
    """One plane with its colours, (rows, columns, 3) from 0 to 1, and its contours."""

    plane: Plane
    rgb: Array
    outlines: tuple[Outline, ...] = ()

    @property
    def url(self) -> str:
        """The colours as a data URL."""
        file, pixels = io.BytesIO(), (255 * self.rgb).round().astype(np.uint8)
        imsave(file, pixels, format="jpeg", pil_kwargs={"quality": 88, "subsampling": 0})
        return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


@dataclass(frozen=True, eq=False)
class View:
    """The axial, coronal and sagittal pictures through one point. Each method gives a new view with more in it.

    A page shows it with the macros `planes` and `key` of parts.html.
    """

    pictures: tuple[Picture, ...]
    window_hu: tuple[int, int] = LUNG_WINDOW_HU
    scale: Scale | None = None

    @classmethod
    def through(
        cls, centre: ArrayLike, scan: Volume, bounds: Box | None = None, window_hu: tuple[int, int] = LUNG_WINDOW_HU
    ) -> View:
        """Cut a CT as a radiologist views it, whichever way it is stored. `bounds` is a box to show, if not all."""
        planes = _planes(np.asarray(centre, float), scan.grid.bounds if bounds is None else bounds)
        pictures = (Picture(plane, np.stack([_grey(scan, plane.points, window_hu)] * 3, -1)) for plane in planes)
        return cls(tuple(pictures), window_hu)

    def overlaid(self, moving: Volume, to_moving: PointMap = _unmoved) -> View:
        """Show the first scan in green and a second one in magenta, so that what matches is grey."""

        def overlay(picture: Picture) -> Picture:
            other = _grey(moving, to_moving(picture.plane.points), self.window_hu)
            return replace(picture, rgb=np.stack([other, picture.rgb[..., 1], other], -1))

        return replace(self, pictures=tuple(map(overlay, self.pictures)))

    def washed(
        self,
        values: Volume,
        scale: Scale,
        *,
        within: Volume | None = None,
        least: float = -np.inf,
        opacity: float = 0.7,
    ) -> View:
        """Add a colour wash. It is clear beyond the grid of `values`, outside the mask `within`, and under `least`."""

        def wash(picture: Picture) -> Picture:
            points = picture.plane.points
            here = values_at(values, points)
            shown = values.grid.contains(points) & (here >= least)
            if within is not None:
                shown &= _inside(within, points) > 0.5
            share, colours = opacity * shown[..., None], colormaps[scale.colours](scale.levels(here))[..., :3]
            return replace(picture, rgb=share * colours + (1 - share) * picture.rgb)

        return replace(self, pictures=tuple(map(wash, self.pictures)), scale=scale)

    def outlined(self, structures: Iterable[Structure], to_theirs: PointMap = _unmoved, dashed: bool = False) -> View:
        """Draw contours in their own colours. `to_theirs` takes points to the scan that they are on."""
        listed = list(structures)

        def outline(picture: Picture) -> Picture:
            points = to_theirs(picture.plane.points) if listed else picture.plane.points
            low, high = points.min((0, 1)), points.max((0, 1))
            near = [
                each for each in listed if (each.grid.bounds[0] <= high).all() and (each.grid.bounds[1] >= low).all()
            ]
            drawn = [_outline(each, points, dashed) for each in near]
            return replace(picture, outlines=(*picture.outlines, *(each for each in drawn if each.lines)))

        return replace(self, pictures=tuple(map(outline, self.pictures)))

    @cached_property
    def legend(self) -> list[Outline]:
        """One outline for each contour that shows in any plane."""
        outlines = (each for picture in self.pictures for each in picture.outlines)
        return list({(each.name, each.colour, each.dashed): each for each in outlines}.values())


def box_around(centre: ArrayLike, width_mm: float) -> Box:
    """The cube about a point, as `View.through` takes it."""
    return np.asarray(centre) - width_mm / 2, np.asarray(centre) + width_mm / 2


def width_for(structure: Structure, centre: Array) -> float:
    """The width of a box about a point that shows all of a structure, with some of what surrounds it."""
    return max(LEAST_WIDTH_MM, 2 * float(np.abs(structure.trimmed().grid.corners - centre).max()) + _SURROUNDINGS_MM)


def middle_of_a_lung(lungs: Volume) -> Array:
    """A point in a mask of the lungs: the middle of the patient's right half of them."""
    points = lungs.grid.to_patient(np.argwhere(lungs.array))
    return np.asarray(np.median(points[points[:, 0] <= np.median(points[:, 0])], axis=0))


def point_within(structure: Structure) -> Array:
    """The point of a structure that is nearest its centroid, which itself may lie between two parts."""
    points, weights = structure.samples()
    centroid, solid = weights @ points, points[weights >= weights.max() / 2]
    nearest = solid[np.linalg.norm(solid - centroid, axis=1).argmin()]
    return np.asarray(centroid if np.linalg.norm(nearest - centroid) < structure.grid.spacing.max() else nearest)


def _planes(centre: Array, bounds: Box) -> list[Plane]:
    planes, pixel_mm = [], float((bounds[1] - bounds[0]).max()) / _PIXELS
    lines = [
        np.arange(low + pixel_mm / 2, max(high, low + 2 * pixel_mm), pixel_mm) for low, high in np.transpose(bounds)
    ]
    lines[2] = lines[2][::-1]
    place = [float((at - line[0]) / (line[1] - line[0])) for at, line in zip(centre, lines, strict=True)]
    for name, (across, down, letters) in _PLANES.items():
        points = np.tile(centre, (len(lines[down]), len(lines[across]), 1))
        points[..., across], points[..., down] = lines[across], lines[down][:, None]
        planes.append(Plane(name, letters, points, (place[across], place[down])))
    return planes


def _grey(scan: Volume, points: Array, window_hu: tuple[int, int]) -> Array:
    hu = np.where(scan.grid.contains(points), values_at(scan, points), AIR_HU)
    return np.asarray(np.interp(hu, window_hu, (0, 1)) ** 0.75)  # the power lifts small vessels


def _inside(mask: Volume, points: Array) -> Array:
    """Interpolate a mask that is 0 beyond its grid."""
    into = np.linalg.inv(mask.grid.affine)
    indices = into[:3, :3] @ points.reshape(-1, 3).T + into[:3, 3:]
    near, values = ((indices > -1) & (indices < np.c_[list(mask.grid.shape)])).all(0), np.zeros(indices.shape[1])
    values[near] = ndimage.map_coordinates(mask.array, indices[:, near], float, order=1, mode="grid-constant")
    return values.reshape(points.shape[:-1])


def _outline(structure: Structure, points: Array, dashed: bool) -> Outline:
    occupancy = _inside(Volume(structure.occupancy, structure.grid), points)
    lines = contour_generator(z=occupancy, line_type="Separate").lines(FULL / 2) if occupancy.any() else []
    colour = to_hex(tuple(np.clip(structure.label.colour, 0, 255) / 255))
    return Outline(structure.name, colour, dashed, [np.asarray(line) for line in lines])
