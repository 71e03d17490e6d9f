"""Guides and corrections on cases with known answers.

From Testing/: python -m benchmarks.correction [points|copd|rigid|ignored|focus ...]. LUNGDIR_TEST_DATA names the data.
"""

import sys
import time

import numpy as np
import torch
from helpers import ball, distances, painted
from rt import sphere
from scipy.spatial.distance import pdist

import LungDIRLib
from LungDIRLib.core import ImageReference, InputError, apply_matrix
from LungDIRLib.fields.jacobian import determinant
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.itk import volume_to_itk

from .cases import Case
from .compare import CASES, heading, row

BREATHING = [Case(CASES / f"breathing-{size}") for size in ("small", "medium", "large")]


def registered(case):
    return LungDIRLib.register(*case.images(), **case.given_masks(), device="cpu")


def drawn(*structures):
    return LungDIRLib.Contours(structures, ImageReference("the contours"))


def contradicted(result):
    return any(each.kind == "guide_contradicted" for each in result.findings)


def points():
    """Guide points 8 mm from a right answer, which the images should contradict; and guide points at the truth."""
    heading(
        "Tissue", "Guides", "Worst miss", "Beyond 50 mm", "Folded", "Round trip", "Contradicted", "Right ones", "Time"
    )
    rows, rng = {group: [] for group in ("vessel", "subpleural", "bone", "soft")}, np.random.default_rng(0)
    for case in BREATHING:
        began, result = time.perf_counter(), registered(case)
        seconds, before = time.perf_counter() - began, result.registration.fixed_to_moving
        nodes = before.grid.to_patient(np.moveaxis(np.indices(before.grid.shape), 0, -1))
        for group, found in rows.items():
            for here, there in rng.choice(np.stack(case.points(group), 1), 4):
                shift = rng.normal(size=3)
                target = result.map_points(here) + 8 * shift / np.linalg.norm(shift)
                began, wrong = time.perf_counter(), result.correct(guide_points=(here, target))
                took, after = time.perf_counter() - began, wrong.registration.fixed_to_moving
                moved = np.linalg.norm(after.displacement - before.displacement, axis=0)
                folded = int((determinant(torch.from_numpy(after.displacement), after.grid) <= 0).sum())
                right = contradicted(result.correct(guide_points=(here, there)))
                miss, far = distances(wrong.map_points(here), target), moved[distances(nodes, here) > 50].max()
                trip = wrong.verdict.figures["round_trip_mm"]
                found.append((miss, far, folded, trip, contradicted(wrong), right, took / seconds))
    for group, found in rows.items():
        values = np.array(found, float).T
        row(group, len(found), *(f"{x:.2f}" for x in values[:4].max(1)), *values[4:6].sum(1), f"{values[6].mean():.2f}")


def copd():
    """Ten of each case's worst landmarks guide, and the others measure."""
    heading("Case", "Others before", "after", "Within 25 mm of a guide: before", "after", "Verdict", "Contradicted")
    means = []
    for case in map(Case, sorted(CASES.glob("copd-*"))):
        result, (here, there) = registered(case), case.points()
        before = distances(result.map_points(here), there)
        others, worst = np.split(before.argsort(), [-10])
        try:
            better = result.correct(guide_points=(here[worst], there[worst]))
        except InputError as error:
            row(case.folder.name, error)
            continue
        after = distances(better.map_points(here), there)
        near = others[distances(here[others, None], here[worst]).min(1) < 25]
        means.append([errors[chosen].mean() for chosen in (others, near) for errors in (before, after)])
        doubts = sum(each.kind == "guide_contradicted" for each in better.findings)
        row(case.folder.name, *(f"{x:.2f}" for x in means[-1]), better.verdict.passed, doubts)
    row("mean", *(f"{x:.3f}" for x in np.mean(means, axis=0)))


def rigid():
    """A ball of 30 mm is kept rigid."""
    heading("Tissue", "Largest change of a distance before, mm", "after")
    rows, rng = {group: [] for group in ("vessel", "subpleural", "bone")}, np.random.default_rng(1)
    for case in BREATHING:
        result = registered(case)
        for group, found in rows.items():
            for centre in rng.choice(case.points(group)[0], 2):
                structure = _ball(result.registration.fixed, centre, 15)
                held = result.correct(fixed_contours=drawn(structure), rigid_structures=["Ball"])
                inside = structure.samples(1500)[0]
                found.append([abs(pdist(each.map_points(inside)) - pdist(inside)).max() for each in (result, held)])
    for group, found in rows.items():
        row(group, *(f"{x:.2f}" for x in np.max(found, axis=0)))


def ignored():
    """A dense ball of 60 mm with streaks is painted into the lung of one scan. Vessels within 20 mm of it measure."""
    heading("Case", "Painted into", "Without it, mm", "Not ignored", "Ignored", "Corrected", "Verdicts")
    rng = np.random.default_rng(2)
    for case in BREATHING:
        scans, vessels, clean = list(map(read_volume, case.paths())), case.points("vessel"), registered(case)
        for side, name in enumerate(("fixed", "moving")):
            centre = rng.choice(vessels[side])
            marred = painted(
                scans[side],
                ball(centre, 30),
                rng.choice([-900, 100, 1500], (40, 40, 1))
                .repeat(16, 0)
                .repeat(16, 1)[: scans[side].grid.shape[0], : scans[side].grid.shape[1]],
            )
            images = [volume_to_itk(marred if index == side else scan) for index, scan in enumerate(scans)]
            options = {f"{name}_contours": drawn(_ball(marred, centre, 30)), "ignore_structures": ["Ball"]}
            plain = LungDIRLib.register(*images)
            results = clean, plain, LungDIRLib.register(*images, **options), plain.correct(**options)
            near = abs(distances(vessels[side], centre) - 40) < 10
            errors = (distances(each.map_points(vessels[0][near]), vessels[1][near]).mean() for each in results)
            row(case.folder.name, name, *(f"{x:.2f}" for x in errors), [each.verdict.passed for each in results[1:]])


def focus():
    """A rigid match on a ball of lung, 40 mm across."""
    heading("Case", "Miss at its centre by the spine, mm", "by the ball", "Passed")
    rng = np.random.default_rng(3)
    for case in BREATHING:
        images, scan = case.images(), read_volume(case.paths()[0])
        spine = LungDIRLib.register(*images, method="rigid").registration.fixed_to_moving.rigid
        for here, there in rng.choice(np.stack(case.points("vessel"), 1), 3):
            result = LungDIRLib.register(
                *images, method="rigid", fixed_contours=drawn(_ball(scan, here, 20)), focus="Ball"
            )
            misses = distances([apply_matrix(spine, here), result.map_points(here)], there)
            row(case.folder.name, *(f"{x:.1f}" for x in misses), result.verdict.passed)


def _ball(scan, centre, radius):
    return sphere(
        scan.grid.cropped(scan.grid.box_around([centre - radius - 3, centre + radius + 3])), centre, radius, "Ball"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("points", "copd", "rigid", "ignored", "focus"):
        globals()[name]()
