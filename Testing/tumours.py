"""Simulated tumours with known motion, painted into both scans of a pair."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from LungDIRLib.core import Volume

KINDS = ("free", "pleural", "wall", "resized", "displaced")
_DIAMETERS_MM = {"free": (6, 45), "pleural": (10, 40), "wall": (14, 45), "resized": (12, 40), "displaced": (7, 25)}
_DEPTHS_IN_RADII = {"pleural": (0.7, 1.0), "wall": (0.1, 0.5)}
_SPHERE = Rotation.random(300, 0).apply([0, 0, 1])


@dataclass(frozen=True)
class Tumour:
    """An ellipsoid with lobes. Each pair is fixed, moving."""

    kind: str
    centres: np.ndarray
    radii: tuple[float, float]
    hu: float = 30
    seed: int = 0

    def reach(self, directions, side):
        """From the centre to the surface, along unit vectors."""
        rng = np.random.default_rng(self.seed)
        axes = np.exp(rng.uniform(-0.22, 0.22, 3))
        stretched = Rotation.random(None, rng).apply(directions) / axes * axes.prod() ** (1 / 3)
        bumps = np.exp(rng.uniform(8, 25) * (directions @ _SPHERE[rng.choice(300, 24)].T - 1))
        lobes = bumps @ rng.uniform(-0.28, 0.28, 24) * rng.uniform(0.3, 1.2)
        return self.radii[side] * np.exp(lobes.clip(-0.4, 0.4)) / np.linalg.norm(stretched, axis=1)

    def painted(self, scan, side):
        box = scan.grid.box_around(self.centres[side] + np.array([[-1], [1]]) * (2 * self.radii[side] + 4))
        grid, array = scan.grid.cropped(box), scan.array.copy("F")
        offsets = grid.to_patient(np.indices(grid.shape).reshape(3, -1).T) - self.centres[side] + 1e-6
        distance = np.linalg.norm(offsets, axis=1)
        inside = np.clip(self.reach(offsets / distance[:, None], side) - distance + 0.5, 0, 1).reshape(grid.shape)
        inside = ndimage.gaussian_filter(inside, np.maximum(0.7 / grid.spacing, 0.4))
        tissue = self.hu + np.random.default_rng([self.seed, side]).normal(0, 15, grid.shape)
        array[box] = array[box] + inside * (tissue - array[box]).clip(0)
        return replace(scan, array=array)

    def surface(self):
        return self.centres[0] + self.reach(_SPHERE, 0)[:, None] * _SPHERE

    def volume_ml(self, side):
        return 4 * np.pi / 3000 * np.mean(self.reach(_SPHERE, side) ** 3)

    def measured(self, transform):
        """How far the middle of its surface lands from its place, and the factor on its volume."""
        surface = self.surface()
        landed = transform.map_points(surface)
        miss = np.linalg.norm((landed - surface).mean(0) - (self.centres[1] - self.centres[0]))
        return float(miss), ConvexHull(landed).volume / ConvexHull(surface).volume


def with_tumours(scans, tumours):
    scans = list(scans)
    for tumour in tumours:
        scans = [tumour.painted(scan, side) for side, scan in enumerate(scans)]
    return scans


def scattered_tumours(pair, kinds, rng):
    """One of each kind for which a `SimulatedPair` has room. On the pleura, the lung slides at least 4 mm past them."""
    grid, field, cavity = pair.grid, pair.field.numpy(), pair.cavity.numpy()
    lungs = [ndimage.binary_closing(mask, iterations=2) for mask in pair.lungs.numpy()]
    depths = [ndimage.distance_transform_edt(m, grid.spacing) - grid.spacing[0] / 2 for m in lungs]
    to_wall, wall = ndimage.distance_transform_edt(ndimage.binary_dilation(cavity), grid.spacing, return_indices=True)
    tumours = []
    for kind in kinds:
        radius = np.exp(rng.uniform(*np.log(_DIAMETERS_MM[kind]))) / 2
        depth = radius * rng.uniform(*_DEPTHS_IN_RADII[kind]) if kind in _DEPTHS_IN_RADII else None
        room = radius + (10 if kind == "displaced" else 4)
        chosen = depths[0] > room if depth is None else (abs(depths[0] - depth) < 1) & (to_wall < depth + 5) & cavity
        voxels = tuple(rng.permutation(np.argwhere(chosen))[:3000].T)
        here, with_lung, with_wall = (
            grid.to_patient(np.transpose(voxels)),
            field[:, *voxels].T,
            field[:, *wall[:, *voxels]].T,
        )
        there = here + (with_wall if kind == "wall" else with_lung)
        reached = ndimage.map_coordinates(depths[1], grid.to_index(there).T, order=1)
        good = reached > room if depth is None else abs(reached - depth) < 1.5
        if depth is not None:
            good &= np.linalg.norm(with_lung - with_wall, axis=1) > 4
        for other in tumours:
            good &= np.linalg.norm(here - other.centres[0], axis=1) > 1.4 * (radius + max(other.radii)) + 25
        if good.any():
            centres = np.stack([here[good][0], there[good][0]])
            centres[0] += (kind == "displaced") * rng.uniform(4, 10) * _SPHERE[rng.integers(300)]
            radii = rng.permutation(
                [radius, radius * rng.uniform(0.3, 0.6) ** (1 / 3) if kind == "resized" else radius]
            )
            hu = rng.uniform(-550, -350) if depth is None and rng.random() < 0.25 else 30
            tumours.append(Tumour(kind, centres, tuple(radii), hu, int(rng.integers(2**31))))
    return tumours


def scans_of(pair):
    return [Volume(np.asfortranarray(hu.numpy().astype(np.int16)), pair.grid) for hu in pair.hu]
