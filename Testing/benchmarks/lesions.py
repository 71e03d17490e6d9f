"""Tumours of five kinds, painted into simulated breaths of real CTs: where they land, and what is said of them.

From Testing/: python -m benchmarks.lesions [SEED]. LUNGDIR_TEST_DATA names the data.
"""

import sys

import numpy as np
import torch
from helpers import distances
from scipy import ndimage
from tumours import KINDS, scans_of, scattered_tumours, with_tumours

from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.core import Grid
from LungDIRLib.io.images import read_volume
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.tools.simulation.breathing import Anatomy, Breather
from LungDIRLib.tools.simulation.motion import read_motion

from .compare import CASES, heading, row

CPU, DATA, MARGIN_MM = torch.device("cpu"), CASES.parent, np.array([45, 45, 25])


def lung_errors(pair, tumours, transform):
    """At every tenth voxel of the lungs that lies 15 to 20 mm from a tumour, and at those over 30 mm from all."""
    voxels = np.argwhere(ndimage.binary_erosion(pair.lungs[0].numpy(), iterations=2))[::10]
    points = pair.grid.to_patient(voxels)
    errors = distances(transform.map_points(points), points + pair.field.numpy()[:, *voxels.T].T)
    gap = np.min([distances(points, each.centres[0]) - each.radii[0] for each in tumours], axis=0)
    return errors[(gap > 15) & (gap < 20)].mean(), errors[gap > 30].mean()


def main(seed=1):
    patterns = read_motion(DATA / "measured_motion.npz")
    breather = Breather(patterns, lambda low, high: Grid.filling(low - MARGIN_MM, high + MARGIN_MM, (2, 2, 2.5)), CPU)
    found, lungs, passed = {kind: [] for kind in KINDS}, [], []
    for number, path in enumerate(sorted((DATA / "anatomy").iterdir())):
        rng = np.random.default_rng([int(seed), number, 1])
        pair = breather(
            Anatomy.of(find_thorax(read_volume(path), CPU)), rng, rng.choice([1, -0.7]) * rng.uniform(12, 35)
        )
        tumours = scattered_tumours(pair, ("wall", "pleural") * 2 + ("displaced", "free", "resized") * 2, rng)
        result = register_volumes(*with_tumours(scans_of(pair), tumours), device="cpu")
        passed.append(result.verdict.passed)
        lungs.append(lung_errors(pair, tumours, result.fixed_to_moving))
        for tumour in tumours:
            flagged = any(finding.touches(tumour.surface()).any() for finding in result.verdict.findings)
            found[tumour.kind].append((*tumour.measured(result.fixed_to_moving), flagged))
    heading(
        "Kind", "Tumours", "Within 2 mm", "Mean miss, mm", "Volume within 7 %", "Flagged", "Over 3 mm off, unflagged"
    )
    for kind, rows in found.items():
        miss, volume, flagged = np.array(rows).T
        counts = (abs(volume - 1) <= 0.07).sum(), int(flagged.sum()), ((miss > 3) & (flagged == 0)).sum()
        row(kind, len(rows), (miss <= 2).sum(), f"{miss.mean():.2f}", *counts)
    near, far = np.mean(lungs, axis=0)
    print(f"\n{sum(passed)} of {len(passed)} passed. Lung 15 to 20 mm away: {near:.2f} mm; farther: {far:.2f} mm")


if __name__ == "__main__":
    with torch.no_grad():
        main(*sys.argv[1:])
