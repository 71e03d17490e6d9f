"""What the network does alone, and what it adds to refinement. From Testing/: python -m benchmarks.cascade"""

import numpy as np
import torch

from LungDIRLib.anatomy.thorax import find_thorax
from LungDIRLib.fields.jacobian import determinant
from LungDIRLib.fields.separable import shrink
from LungDIRLib.io.images import read_volume
from LungDIRLib.io.itk import transform_to_itk
from LungDIRLib.networks.prediction import predict
from LungDIRLib.networks.weights import load_model
from LungDIRLib.quality.pair import Pair
from LungDIRLib.registration.refinement import refine
from LungDIRLib.registration.rigid import align_rigidly
from LungDIRLib.registration.solver import Solver
from LungDIRLib.tools.simulation.phantom import Phantom

from .cases import Case
from .compare import CASES, USUAL_CASES, heading, listed, lungdir, row
from .peers import timed

CPU = torch.device("cpu")


def pair_of(case):
    masks = map(read_volume, case.paths("_lungs")) if case.given_masks() else (None, None)
    return Pair(*(find_thorax(read_volume(path), CPU, mask) for path, mask in zip(case.paths(), masks, strict=True)))


def alone():
    heading("Case", "Mean error, mm", "Folded lung before unfolding, %", "Verdict")
    for case in map(Case, USUAL_CASES):
        result, _ = lungdir(case, method="mjcnn")
        fixed, moving = (pair := pair_of(case)).fixed, pair.moving
        field = predict(load_model(None, CPU), fixed, moving, result.registration.fixed_to_moving.rigid)
        folded = determinant(field.on(field.grid), field.grid)[shrink(fixed.lungs, fixed.grid, field.grid) > 0.5] <= 0
        errors = {group: error for group, error in case.errors(result.transform).items() if group != "soft"}
        row(
            case.folder.name,
            listed(errors),
            f"{100 * folded.float().mean():.3f}",
            "passed" if result.verdict.passed else "failed",
        )


def with_and_without(name, pair, error_of):
    rigid = align_rigidly(pair.fixed, pair.moving)
    guess, seconds = timed(lambda: predict(load_model(None, CPU), pair.fixed, pair.moving, rigid, coarse_only=True))
    row(
        name,
        *(f"{error_of(refine(Solver(pair, rigid), guess=start)[0]):.2f}" for start in (None, guess)),
        f"{seconds:.2f}",
    )


def added():
    heading("Case", "From the coarse search, mm", "From the cascade, mm", "Seconds in the cascade")
    for case in (Case(CASES / name) for name in ("breathing-large", "popi-10-60", "trees-094", "trees-097")):
        with_and_without(
            case.folder.name, pair_of(case), lambda t, case=case: next(iter(case.errors(transform_to_itk(t)).values()))
        )
    for breath in (45, 60, 75):
        phantom = Phantom(breath_mm=breath)
        points = phantom.landmarks(300)["vessel"]
        truth = phantom.exhale_to_inhale(points)
        pair = Pair(find_thorax(phantom.exhale(), CPU), find_thorax(phantom.inhale(), CPU))
        with_and_without(
            f"phantom, {breath} mm breath",
            pair,
            lambda t, p=points, q=truth: np.linalg.norm(t.map_points(p) - q, axis=1).mean(),
        )


if __name__ == "__main__":
    with torch.no_grad():
        alone()
        added()
