"""A procedural chest that breathes, with its motion known exactly. Needs neither data nor torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...core import Array, Grid, Landmarks, Volume

_CAVITY_MM = (125.0, 85.0)  # half its width and depth
_BODY_MM = (155.0, 112.0)
_SHOULDER_Z, _APEX_Z, _DOME_Z = 50.0, 115.0, -70.0
_SPINE_Y, _VERTEBRA_MM, _CORD_MM = 62.0, 18.0, 4.0
_BOUNDS = np.array([-168.0, -128.0, -150.0]), np.array([168.0, 128.0, 135.0])
_LUNG_HU = -850
_TUMOUR_BLEND_MM = 14
_TEXTURE_GRID = Grid.filling(_BOUNDS[0] - 30, _BOUNDS[1] + 30, 2)


@dataclass(frozen=True)
class Phantom:
    """A breathing chest: lungs with vessels and a tumour, a heart and a liver, which slide inside ribs and a spine.

    Another `seed` is another patient of the same build.

    >>> Phantom(breath_mm=20).exhale_to_inhale(np.array([0.0, 70.0, -60.0])).round().tolist()  # the spine stays put
    [0.0, 70.0, -60.0]
    """

    seed: int = 0
    breath_mm: float = 20.0
    """How far the diaphragm falls."""
    spacing_mm: tuple[float, float, float] = (1.5, 1.5, 2.5)
    tumour_centre_mm: tuple[float, float, float] = (-70.0, 20.0, -25.0)
    """At inhale."""
    tumour_radius_mm: float = 12.0
    noise_hu: float = 12.0

    @property
    def grid(self) -> Grid:
        """The grid of all the phantom's scans."""
        return Grid.filling(*_BOUNDS, self.spacing_mm)

    def inhale(self) -> Volume:
        """Make the scan at full inhale."""
        return self._scan(0, "phantom-inhale")

    def exhale(self) -> Volume:
        """Make the scan at full exhale."""
        return self._scan(1, "phantom-exhale")

    def phase(self, exhaled: float) -> Volume:
        """Make the scan of a phase between inhale, 0, and exhale, 1."""
        return self._scan(exhaled, f"phantom-{exhaled:g}")

    def exhale_to_inhale(self, points: Array, exhaled: float = 1) -> Array:
        """Map points of the exhale scan, or of that `phase`, to the inhale scan by the true transform."""
        x, y, z = np.moveaxis(points, -1, 0)
        return np.stack(self._breathe(x, y, z, _cavity_depth(x, y, z) > 0, exhaled), -1)

    def tumour(self, points: Array, exhaled: float) -> Array:
        """Test which points of a `phase` lie in the tumour."""
        return self._tumour_depth(*np.moveaxis(self.exhale_to_inhale(points, exhaled), -1, 0)) > 0

    def depths(self, points: Array) -> dict[str, Array]:
        """Give roughly how many millimetres points of the inhale scan lie inside each organ. Negative is outside."""
        x, y, z = np.moveaxis(points, -1, 0)
        lung = np.minimum(_lung_depth(x, y, z), _cavity_depth(x, y, z))
        return {
            "Body": _ellipse_depth(x, y, _BODY_MM),
            "Lung R": np.minimum(lung, -x),
            "Lung L": np.minimum(lung, x),
            "Heart": _heart_depth(x, y, z),
            "Spinal cord": _CORD_MM - np.hypot(x, y - _SPINE_Y - _VERTEBRA_MM - _CORD_MM),
            "GTV": self._tumour_depth(x, y, z),
        }

    def landmarks(self, count: int = 40) -> dict[str, Array]:
        """Choose points at exhale: on vessels, under the pleura, in heart and liver, in bone, and in the tumour."""
        points = np.random.default_rng(self.seed).uniform(_BOUNDS[0] + 35, _BOUNDS[1] - 25, (200_000, 3))
        inhaled = self.exhale_to_inhale(points).T
        depth, lung = _cavity_depth(*points.T), _lung_depth(*inhaled)
        groups = {
            "vessel": (lung > 8) & (depth > 8) & (_look_up(self._vessels, inhaled) > 0.3),
            "subpleural": (lung > 2) & (depth > 3) & (depth < 8),
            "soft": (lung < -3) & (lung > -20) & (depth > 10),
            "bone": (_bone_depth(*inhaled) > 1) & (depth < -4),
            "tumour": self._tumour_depth(*inhaled) > 2,
        }
        return {name: points[chosen][:count] for name, chosen in groups.items()}

    def landmark_pairs(self, count: int = 40) -> tuple[Landmarks, Landmarks]:
        """Give all `landmarks`, labelled by group, at exhale and at inhale."""
        groups = self.landmarks(count)
        labels = tuple(f"{group}-{number}" for group, points in groups.items() for number in range(1, len(points) + 1))
        points = np.concatenate(list(groups.values()))
        return Landmarks(points, labels), Landmarks(self.exhale_to_inhale(points), labels)

    def _breathe(self, x: Array, y: Array, z: Array, sliding: Array, exhaled: float) -> tuple[Array, Array, Array]:
        """The tumour is solid, so it moves as its centre does, and the lung around it makes up the difference."""
        end = start = np.array(self.tumour_centre_mm, np.float32)
        for _ in range(20):
            start = (
                start
                + end
                - np.array(self._breathe_evenly(start[0], start[1], start[2], np.array(True), exhaled), np.float32)
            )
        distance = np.sqrt((x - start[0]) ** 2 + (y - start[1]) ** 2 + (z - start[2]) ** 2)
        solid = sliding * (1 - _smoothstep((distance - self.tumour_radius_mm - 1) / _TUMOUR_BLEND_MM))
        rows = zip((x, y, z), self._breathe_evenly(x, y, z, sliding, exhaled), end - start, strict=True)
        x, y, z = (even + solid * (axis + shift - even) for axis, even, shift in rows)
        return x, y, z

    def _breathe_evenly(
        self, x: Array, y: Array, z: Array, sliding: Array, exhaled: float
    ) -> tuple[Array, Array, Array]:
        # Below the shoulders the cavity is a cylinder, so motion along z is pure slip. The swirl dies out at its wall.
        breath = self.breath_mm * exhaled
        fall = breath * sliding * _smoothstep((_SHOULDER_Z - z) / 130)
        swirl = fall * np.clip(_cavity_depth(x, y, np.zeros((), np.float32)) / 50, 0, 1)
        x, y, z = (
            x + 0.12 * swirl,
            y - 0.2 * swirl,
            z - fall * (0.9 + 0.15 * y / _CAVITY_MM[1] - 0.1 * x / _CAVITY_MM[0]),
        )
        return x, y - 0.15 * breath * _smoothstep((40 - y) / 140), z  # and the breastbone rises

    def _scan(self, exhaled: float, name: str) -> Volume:
        grid = self.grid
        lines = (grid.origin[axis] + grid.spacing[axis] * np.arange(count) for axis, count in enumerate(grid.shape))
        x, y, z = (line.astype(np.float32) for line in np.ix_(*lines))
        cavity = self._filled(_cavity_depth(x, y, z))
        hu = np.zeros(grid.shape, np.float32)
        for sliding, occupancy, tissue in ((True, cavity, self._cavity_hu), (False, 1 - cavity, self._wall_hu)):
            places = self._breathe(x, y, z, np.array(sliding), exhaled) if exhaled else (x, y, z)
            here = occupancy > 0
            hu[here] += occupancy[here] * tissue(
                np.stack([np.broadcast_to(axis, grid.shape)[here] for axis in places]), exhaled
            )
        noise = np.random.default_rng([self.seed, int(exhaled) + round(1000 * (exhaled % 1))])
        hu += self.noise_hu * noise.standard_normal(grid.shape, np.float32)
        return Volume(np.asfortranarray(hu.clip(-1000).round().astype(np.int16)), grid, name)

    def _cavity_hu(self, points: Array, exhaled: float) -> Array:
        solid = 30 + 35 * _look_up(self._mottle, points)
        lung = _LUNG_HU + exhaled * 1.5 * self.breath_mm  # the same tissue holds less air
        aerated = self._filled(np.minimum(_lung_depth(*points), -self._tumour_depth(*points)))
        return np.asarray(solid + aerated * (1 - _look_up(self._vessels, points)) * (lung - solid))

    def _wall_hu(self, points: Array, exhaled: float) -> Array:
        mottle, skin = _look_up(self._mottle, points * [[-1], [1], [1]]), _ellipse_depth(points[0], points[1], _BODY_MM)
        tissue = (
            30 + 35 * mottle - 120 * self._filled(12 - skin) + self._filled(_bone_depth(*points)) * (500 + 90 * mottle)
        )
        return np.asarray(-1000 + self._filled(skin) * (tissue + 1000))

    def _tumour_depth(self, *points: Array) -> Array:
        offsets = (axis - centre for axis, centre in zip(points, self.tumour_centre_mm, strict=True))
        return np.asarray(self.tumour_radius_mm - np.sqrt(sum(offset**2 for offset in offsets)))

    def _filled(self, depth: Array) -> Array:
        """How much of a voxel lies inside a surface."""
        return np.clip(0.5 + depth / max(self.spacing_mm), 0, 1)

    @cached_property
    def _mottle(self) -> Array:
        noise = np.random.default_rng(self.seed).standard_normal(_TEXTURE_GRID.shape, np.float32)
        smooth = ndimage.gaussian_filter(noise, 2, truncate=3)
        return np.asarray(np.tanh(smooth / smooth.std()))

    @cached_property
    def _vessels(self) -> Array:
        """Two trees that fill the lungs: each branch heads for the middle of its territory, which then is halved."""
        rng = np.random.default_rng(self.seed)
        targets = rng.uniform(*_BOUNDS, (16_000, 3))
        targets = targets[(_lung_depth(*targets.T) > 0) & (_cavity_depth(*targets.T) > -3)]
        branches = [(np.array([25.0 * side, 15, 20]), targets[targets[:, 0] * side > 0]) for side in (-1, 1)]
        lines = np.zeros(_TEXTURE_GRID.shape, np.float32)
        while branches:
            start, territory = branches.pop()
            end = start + (0.5 if len(territory) > 1 else 1) * (territory.mean(0) - start)
            along = np.linspace(start, end, int(np.linalg.norm(end - start)) + 2)
            lines[tuple(_TEXTURE_GRID.to_index(along).round().astype(int).T)] = 1.1 * len(territory) ** 0.33
            if len(territory) > 1:
                order = np.argsort(territory @ (territory.std(0) ** 2 * rng.normal(size=3)))
                branches += [(end, half) for half in np.array_split(territory[order], 2)]
        return np.asarray(ndimage.gaussian_filter(lines, 0.7).clip(0, 1))


def _look_up(texture: Array, points: Array) -> Array:
    indices = (points - _TEXTURE_GRID.origin[:, None]) / _TEXTURE_GRID.spacing[:, None]
    return np.asarray(ndimage.map_coordinates(texture, indices, order=1))


def _smoothstep(position: Array) -> Array:
    position = np.clip(position, 0, 1)
    return position**2 * (3 - 2 * position)


def _ellipse_depth(x: Array, y: Array, radii: tuple[float, float], z_fraction: Array | float = 0) -> Array:
    """Roughly the millimetres inside an ellipse; with `z_fraction`, inside an ellipsoid."""
    level = np.sqrt((x / radii[0]) ** 2 + (y / radii[1]) ** 2 + z_fraction**2) + 1e-6
    return np.asarray((1 - level) * (np.sqrt(x**2 + y**2 + (min(radii) * z_fraction) ** 2) + 1e-4) / level)


def _cage_depth(x: Array, y: Array, z: Array) -> Array:
    return _ellipse_depth(x, y, _CAVITY_MM, np.maximum(z - _SHOULDER_Z, 0) / (_APEX_Z - _SHOULDER_Z))


def _from_spine(x: Array, y: Array) -> Array:
    return np.asarray(np.hypot(x, np.minimum(y - _SPINE_Y, 0)) - _VERTEBRA_MM)


def _cavity_depth(x: Array, y: Array, z: Array) -> Array:
    return np.asarray(np.minimum(_cage_depth(x, y, z), _from_spine(x, y) - 3))


def _heart_depth(x: Array, y: Array, z: Array) -> Array:
    return _ellipse_depth(x - 20, y + 30, (55, 42), (z + 35) / 55)


def _lung_depth(x: Array, y: Array, z: Array) -> Array:
    """From the diaphragm, the heart and the mediastinum."""
    above_diaphragm = z - _DOME_Z + 45 * (((np.abs(x) - 50) / 90) ** 2 + ((y + 10) / 95) ** 2)
    return np.asarray(np.minimum(np.minimum(above_diaphragm, -_heart_depth(x, y, z)), np.abs(x) - 14))


def _bone_depth(x: Array, y: Array, z: Array) -> Array:
    level = z + 0.0006 * z**2  # vertebrae grow downwards, so that no shift lines them up again
    from_rib = np.abs((level + 0.3 * (_SPINE_Y - y)) % 25 - 12.5)
    ribs = 4 - np.hypot(_cage_depth(x, y, z) + 7, 0.7 * from_rib)
    vertebrae = np.minimum(_VERTEBRA_MM - np.hypot(x, y - _SPINE_Y), 10 - np.abs(level % 25 - 12.5))
    return np.asarray(np.maximum(ribs, vertebrae))
