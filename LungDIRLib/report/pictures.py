"""Slices through the fixed image, as pictures without text that a page can embed."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.image import imsave

from ..core import AIR_HU, Array, Transform, Volume, apply_matrix
from ..quality.error_map import values_at

ERROR_MM, JACOBIAN_RATIO = 6.0, 2.0
ERROR_COLOURS, JACOBIAN_COLOURS = "inferno", "RdBu_r"
_FOLD_COLOUR = (0.0, 1.0, 0.0)
_WINDOW_HU, _PIXEL_MM = (-1000, 400), 0.8
_PLANES = {"Axial": (0, 1, "RLAP"), "Coronal": (0, 2, "RLSI"), "Sagittal": (1, 2, "APSI")}
"""The axes that run across and down, and the letters at the left, right, top and bottom."""


@dataclass(frozen=True, eq=False)
class Plane:
    """One slice through the fixed image. Its pictures are data URLs."""

    name: str
    letters: str
    points: Array
    """(rows, columns, 3)"""
    mark_percent: tuple[float, float]
    """Where the three planes meet, from the left and from the top."""
    fixed: Volume

    @property
    def aspect(self) -> float:
        """Its width over its height."""
        return float(self.points.shape[1] / self.points.shape[0])

    @cached_property
    def grey(self) -> Array:
        """The fixed image in it, from 0 to 1."""
        return _grey(self.fixed, self.points)

    def overlay(self, moving: Volume, carry: Callable[[Array], Array]) -> str:
        """The fixed image in magenta and the moving one in green, so that what matches is grey."""
        return _embedded(np.stack([self.grey, _grey(moving, carry(self.points)), self.grey], -1))

    def before(self, moving: Volume, transform: Transform) -> str:
        """Overlay the scans after the rigid alignment alone."""
        return self.overlay(moving, lambda points: apply_matrix(transform.rigid, points))

    def after(self, moving: Volume, transform: Transform) -> str:
        """Overlay the scans after the whole transform."""
        return self.overlay(moving, transform.map_points)

    def millimetres(self, lengths: Volume, body: Volume) -> str:
        """Colour the body by a map of lengths."""
        return _embedded(self._washed(values_at(lengths, self.points) / ERROR_MM, ERROR_COLOURS, body))

    def jacobian(self, jacobian: Volume, body: Volume) -> str:
        """Colour the body by the Jacobian, and mark its folds."""
        levels = 0.5 + np.log(values_at(jacobian, self.points).clip(1e-3)) / (2 * np.log(JACOBIAN_RATIO))
        picture = self._washed(levels, JACOBIAN_COLOURS, body)
        picture[(values_at(jacobian, self.points, order=0) <= 0) & self._inside(body)] = _FOLD_COLOUR
        return _embedded(picture)

    def _inside(self, body: Volume) -> Array:
        return values_at(body, self.points) > 0.5

    def _washed(self, levels: Array, colours: str, body: Volume) -> Array:
        opacity = 0.72 * self._inside(body)[..., None]
        return np.asarray(
            opacity * colormaps[colours](levels.clip(0, 1))[..., :3] + (1 - opacity) * self.grey[..., None]
        )


def planes_through(centre: Array, bounds: tuple[Array, Array], fixed: Volume) -> list[Plane]:
    """Cut the three planes through a point, as a radiologist views them, whichever way the scan is stored."""
    planes = []
    for name, (across, down, letters) in _PLANES.items():
        columns, rows = (np.arange(bounds[0][axis], bounds[1][axis], _PIXEL_MM) for axis in (across, down))
        rows = rows[::-1] if down == 2 else rows
        points = np.tile(np.asarray(centre, float), (len(rows), len(columns), 1))
        points[..., across], points[..., down] = columns, rows[:, None]
        left, top = (
            100 * (centre[a] - line[0]) / (line[-1] - line[0]) for a, line in ((across, columns), (down, rows))
        )
        planes.append(Plane(name, letters, points, (float(left), float(top)), fixed))
    return planes


def colour_stops(colours: str) -> str:
    """A colour map as the stops of a CSS gradient."""
    return ", ".join(to_hex(colormaps[colours](level)) for level in np.linspace(0, 1, 11))


def _grey(scan: Volume, points: Array) -> Array:
    hu = np.where(scan.grid.contains(points), values_at(scan, points), AIR_HU)
    return np.asarray(np.interp(hu, _WINDOW_HU, (0, 1)) ** 0.75)  # the power lifts small vessels


def _embedded(rgb: Array) -> str:
    file = io.BytesIO()
    imsave(file, (255 * rgb).round().astype(np.uint8), format="jpeg", pil_kwargs={"quality": 88, "subsampling": 0})
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
