"""A chest CT after a change of weight or of the arms' position, with the change known. Uses none of LungDIR's masks."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from helpers import voxel_points
from scipy import ndimage

from LungDIRLib.core import AIR_HU, Volume, rigid_matrix

_ROOM_MM = 30
_FAT_HU = -100


def read(array, grid, points, **options):
    options = {"mode": "nearest"} | options
    return ndimage.map_coordinates(array, np.moveaxis(grid.to_index(points), -1, 0), np.float32, order=1, **options)


def body_of(scan):
    parts = ndimage.label(ndimage.binary_opening(scan.array > -500, np.ones((5, 5, 1))))[0]
    trunk = parts == np.bincount(parts[parts > 0]).argmax()
    return np.stack([ndimage.binary_fill_holes(plane) for plane in np.moveaxis(trunk, 2, 0)], 2)


def outside_mm(mask, grid):
    """The signed distance from a mask's outline, within each axial slice."""
    distances = [
        ndimage.distance_transform_edt(~plane, grid.spacing[:2])
        - ndimage.distance_transform_edt(plane, grid.spacing[:2])
        for plane in np.moveaxis(mask, 2, 0)
    ]
    signed = np.stack(distances, 2).astype(np.float32)
    return signed - np.sign(signed) * np.float32(grid.spacing[0] / 2)


def ramp(values, start, end):
    position = np.clip((values - start) / (end - start), 0, 1)
    return position**2 * (3 - 2 * position)


class Patient:
    """Each change gives a scan, and the map from its points to those of `original`."""

    def __init__(self, scan):
        scan = scan.reoriented()
        room = [round(_ROOM_MM / size) for size in scan.grid.spacing[:2]] + [0]
        self.grid, body = scan.grid.padded(room), body_of(scan)
        self.body = np.pad(body, np.c_[room, room])
        without_couch = np.where(ndimage.binary_dilation(body), scan.array, AIR_HU).astype(np.float32)
        self.hu = np.pad(without_couch, np.c_[room, room], constant_values=AIR_HU)
        parts = ndimage.label(self.body & (self.hu < -500))[0]
        sizes = np.bincount(parts[parts > 0])
        self.lungs = np.isin(parts, np.flatnonzero(sizes > 0.2 * sizes.max()))
        self.low, self.high = np.percentile(self.grid.to_patient(np.argwhere(self.lungs)), [0.2, 99.8], axis=0)
        self.middle = (self.low + self.high) / 2

    @cached_property
    def original(self):
        return self._scanned(self.hu, seed=0)

    def heavier(self, mm):
        """The outer 12 mm swell by `mm`, except on the back."""
        return self._deformed(
            self._along_normal(lambda out, share: -mm * share * np.clip((out + 12) / (12 + mm * share), 0, 1))
        )

    def padded_with_fat(self, mm):
        """Fat is laid on the skin, and nothing beneath it moves: as if the original had had that layer taken off."""
        cover = np.clip(
            0.5 + (mm * self._in_front(voxel_points(self.grid)) - self._outside) / self.grid.spacing[0], 0, 1
        )
        hu = np.where(self._outside < -3, self.hu, AIR_HU + cover * (_FAT_HU - AIR_HU))
        return self._scanned(hu, seed=1), lambda points: points

    def shoulders_lowered(self, degrees, arms=True):
        """Each shoulder turns about the top of the breastbone and slides over the ribs; the arms may lie alongside."""

        def to_original(points):
            side = np.sign(points[..., :1] - self.middle[0])
            offsets = points - [self.middle[0], self.middle[1] - 30, self.high[2] - 40]
            turns = [rigid_matrix(np.radians(degrees) * np.array([0, -s, 0.3 * s]))[:3, :3] for s in (-1, 1)]
            motion = np.where(side < 0, offsets @ turns[0].T, offsets @ turns[1].T) - offsets
            return points + self.shoulder_share(points)[..., None] * motion

        scan, _ = self._deformed(to_original)
        if arms:
            x, y, _ = np.moveaxis(voxel_points(self.grid), -1, 0)
            for flank in self.grid.to_patient(np.argwhere(self.body.any((1, 2)))[[0, -1]] * [1, 0, 0])[:, 0]:
                radius = np.hypot(x - flank - 30 * np.sign(flank - self.middle[0]), y - self.middle[1] - 15)
                arm = (radius < 42) & (scan.array < -500)
                scan = replace(
                    scan,
                    array=np.where(arm, scan.array + np.where(radius < 12, 1700, 1040), scan.array).astype(np.int16),
                )
        return scan, to_original

    def shoulder_share(self, points):
        """1 in the shoulders, and 0 in the rib cage, near the spine and below the shoulder blades."""
        share = ramp(self._from_lungs_mm(points), 12, 40)
        share *= ramp(np.abs(points[..., 0] - self.middle[0]), 35, 100)
        return share * ramp(points[..., 2], self.high[2] - 190, self.high[2] - 90)

    def skin_error_mm(self, fixed, warped):
        """The mean gap between two scans' skins, in front and at the sides, level with the lungs."""
        bodies = [body_of(scan) for scan in (fixed, warped)]
        points = voxel_points(self.grid)
        judged = (self._in_front(points) == 1) & (points[..., 2] > self.low[2]) & (points[..., 2] < self.high[2] - 10)
        skin = judged & (np.abs(outside_mm(bodies[0], self.grid)) < 3 * self.grid.spacing[0])
        return 6 * self.grid.spacing[0] * ((bodies[0] ^ bodies[1]) & judged).sum() / skin.sum()

    def shoulders_in(self, scan, to_original):
        points = self._points_in(scan, to_original, above_hu=-200)
        return points[self.shoulder_share(points) > 0.5]

    def ribs_in(self, scan, to_original):
        """With the spine, and whatever else is as dense beside the lungs."""
        points = self._points_in(scan, to_original, above_hu=200)
        return points[self._from_lungs_mm(points) < 15]

    def _points_in(self, scan, to_original, above_hu):
        """A sample of a changed scan's tissue that the original holds too."""
        points = self.grid.to_patient(np.argwhere(scan.array > above_hu)[::23])
        there = to_original(points)
        return points[self.grid.padded(-2).contains(there) & (read(self.hu, self.grid, there) > above_hu)]

    def _from_lungs_mm(self, points):
        return read(self._from_lungs, self.grid.cropped(np.s_[::3, ::3, :]), points)

    @cached_property
    def _outside(self):
        return ndimage.gaussian_filter(outside_mm(self.body, self.grid), 2 / self.grid.spacing)

    @cached_property
    def _from_lungs(self):
        return ndimage.distance_transform_edt(~self.lungs[::3, ::3], self.grid.spacing * [3, 3, 1])

    def _in_front(self, points):
        return ramp(points[..., 1], self.high[1] + 10, self.high[1] - 40)

    def _along_normal(self, shift_mm):
        normal = np.stack(np.gradient(ndimage.gaussian_filter(self._outside, 8 / self.grid.spacing), axis=(0, 1)))
        normal /= np.linalg.norm(normal, axis=0) + 1e-6

        def to_original(points):
            outwards = np.stack([*(read(part, self.grid, points) for part in normal), 0 * points[..., 0]], -1)
            return (
                points + outwards * shift_mm(read(self._outside, self.grid, points), self._in_front(points))[..., None]
            )

        return to_original

    def _deformed(self, to_original):
        return self._scanned(read(self.hu, self.grid, to_original(voxel_points(self.grid))), seed=1), to_original

    def _scanned(self, hu, seed):
        noisy = hu + 15 * np.random.default_rng(seed).standard_normal(hu.shape, np.float32)
        return Volume(noisy.clip(-1024).round().astype(np.int16), self.grid, f"scan {seed}")
