"""Pairs with known answers, and scoring with SimpleITK alone.

A case is a folder with fixed.nii.gz, moving.nii.gz, fixed_lungs.nii.gz, moving_lungs.nii.gz and points.csv, whose
columns are group, fixed_x, fixed_y, fixed_z, moving_x, moving_y and moving_z.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from helpers import distances, through_itk


@dataclass(frozen=True)
class Case:
    folder: Path
    swapped: bool = False

    @property
    def sides(self):
        return ("moving", "fixed") if self.swapped else ("fixed", "moving")

    def paths(self, suffix=""):
        return [self.folder / f"{side}{suffix}.nii.gz" for side in self.sides]

    def images(self, suffix=""):
        return [sitk.ReadImage(path) for path in self.paths(suffix)]

    def given_masks(self):
        """Vessel trees are no whole scans, so they come with their masks."""
        if not self.folder.name.startswith(("trees", "copd")):
            return {}
        return dict(zip(("fixed_mask", "moving_mask"), self.images("_lungs"), strict=True))

    @cached_property
    def _table(self):
        return np.genfromtxt(self.folder / "points.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")

    def points(self, group=None):
        """Those of the fixed scan, and their partners."""
        table = self._table if group is None else self._table[self._table["group"] == group]
        return [np.column_stack([table[f"{side}_{axis}"] for axis in "xyz"]) for side in self.sides]

    def errors(self, transform):
        """Mean millimetres for each group of points."""
        table, (start, end) = self._table, self.points()
        misses = distances(through_itk(transform, start), end)
        return {str(group): misses[table["group"] == group].mean() for group in dict.fromkeys(table["group"])}

    def soundness(self, transform, inverse):
        """Percent of lung and of other tissue that is folded, and the mean round trip in the lung."""
        lung, tissue = _scattered(self.images("_lungs")[0]), _scattered(self.images()[0] > -300)
        round_trip = distances(through_itk(inverse, through_itk(transform, lung)), lung).mean()
        return _folded_percent(transform, lung), _folded_percent(transform, tissue), round_trip


def _scattered(mask, count=10_000):
    rng = np.random.default_rng(1)
    indices = rng.choice(np.argwhere(sitk.GetArrayViewFromImage(mask).T), count) + rng.uniform(-0.5, 0.5, (count, 3))
    return np.array([mask.TransformContinuousIndexToPhysicalPoint(index) for index in indices.tolist()])


def _folded_percent(transform, points):
    here = through_itk(transform, points)
    edges = np.stack([through_itk(transform, points + step) - here for step in 0.02 * np.eye(3)], 1)
    return 100 * np.mean(np.linalg.det(edges) <= 0)
