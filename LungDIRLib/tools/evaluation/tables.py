"""Registering public cases, or one pair, and tabulating how it went."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...core import Array, Grid, InputError, Progress, Transform, Volume, part_of
from ...fields.sampling import warp
from ...io.datasets import PublicCase
from ...quality.landmarks import LandmarkPairs, landmark_errors, pair_landmarks, statistics
from ...quality.similarity import harris_corners, patches, similarity, windowed
from ...registration.result import Registration

Row = dict[str, str]
Register = Callable[..., Registration]
"""`register_volumes`, with the device and the weights already chosen."""
# Landmark errors on DIR-Lab 4DCT, as mean and SD in millimetres, from table 2 of Jiang et al. (2020). GDL-FIRE4D is the
# VarReg student in table 1 of Sentker et al. (2018), whose last SD is across cases and not landmarks.
_COLUMNS = ("Before", "Elastix, masked", "Elastix, no mask", "Velocity", "DIR-3D-UNet", "DLIR", "MJ-CNN", "GDL-FIRE4D")
_TABLE = """
case1   3.89 2.78  0.99 0.57  1.04 0.51  1.53 0.64  1.45 1.06  1.27 1.16  1.20 0.63  1.20 0.60
case2   4.34 3.90  0.94 0.53  1.20 0.96  1.42 1.13  1.46 0.76  1.20 1.12  1.13 0.56  1.19 0.63
case3   6.94 4.05  1.13 0.64  1.76 1.49  1.89 1.23  1.57 1.10  1.48 1.26  1.30 0.70  1.67 0.90
case4   9.83 4.85  1.49 1.01  1.73 1.57  2.33 1.23  1.95 1.32  2.09 1.93  1.55 0.96  2.53 2.01
case5   7.48 5.50  1.77 1.53  2.42 2.74  2.26 1.73  2.07 1.59  1.95 2.10  1.72 1.28  2.06 1.56
case6  10.89 6.96  1.29 0.85  1.98 1.59  2.67 2.20  3.04 2.73  5.16 7.09  2.02 1.70  2.90 1.70
case7  11.03 7.42  1.26 1.09  2.90 3.68  3.78 4.39  3.41 2.75  3.05 3.01  1.70 1.03  3.60 2.99
case8  14.99 9.00  1.87 2.57  5.10 7.48  5.71 6.12  2.80 2.46  6.48 5.37  2.64 2.78  5.29 5.52
case9   7.92 3.97  1.33 0.98  1.81 1.51  2.94 2.03  2.18 1.24  2.10 1.66  1.51 0.94  2.38 1.46
case10  7.30 6.34  1.14 0.89  1.79 1.95  2.72 2.64  1.83 1.36  2.09 2.24  1.79 1.61  2.13 1.88
all     8.46 6.58  1.32 1.24  2.17 3.22  2.73 3.07  2.17 1.89  2.64 4.32  1.66 1.44  2.50 1.16
"""
PUBLISHED = {
    case: {
        f"Published: {name}": f"{mean} ({sd})"
        for name, mean, sd in zip(_COLUMNS, figures[::2], figures[1::2], strict=True)
    }
    for case, *figures in map(str.split, _TABLE.strip().splitlines())
}


def landmark_table(
    cases: Sequence[PublicCase], methods: Sequence[str], register: Register, progress: Progress
) -> list[Row]:
    """Tabulate landmark errors: for each method, a row for each case and one for all together."""
    rows: dict[str, list[Row]] = {method: [] for method in methods}
    pooled: dict[str, list[dict[str, Array]]] = {method: [] for method in methods}
    for number, case in enumerate(cases):
        progress(case.name, number / len(cases))
        (fixed, fixed_points), (moving, moving_points) = case.fixed(), case.moving()
        pairs = pair_landmarks(fixed_points, moving_points, (fixed, moving))
        assert pairs is not None
        for method in rows:
            result = register(fixed, moving, method=method)
            pooled[method].append(errors := _errors(pairs, result))
            row = {"Case": case.name, "Method": method} | _spreads(errors) | _field_figures(result)
            rows[method].append(row | PUBLISHED.get(case.name, {}))
    all_of_dirlab = {case.name for case in cases} == PUBLISHED.keys() - {"all"}
    for method, parts in pooled.items():
        errors = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        rows[method].append(
            {"Case": "all", "Method": method} | _spreads(errors) | (PUBLISHED["all"] if all_of_dirlab else {})
        )
    return [row for part in rows.values() for row in part]


def _errors(pairs: LandmarkPairs, result: Registration) -> dict[str, Array]:
    """Snapping moves each landed point to the nearest voxel centre, where the landmarks themselves were put."""
    errors, grid = landmark_errors(pairs, result.fixed_to_moving), result.moving.grid
    snapped = grid.to_patient(grid.to_index(pairs.moving + errors.after).round())
    return {"Before": errors.before, "Unsnapped": errors.after, "Snapped": snapped - pairs.moving}


def _spreads(errors: dict[str, Array]) -> Row:
    return {name: "{mean_mm:.2f} ({sd_mm:.2f})".format(**statistics(vectors)) for name, vectors in errors.items()}


def _field_figures(result: Registration) -> Row:
    lungs = result.fixed_lungs
    jacobian = replace(result, fixed=lungs).jacobian().array[lungs.array]
    return {
        "Folded lung, %": f"{100 * (jacobian <= 0).mean():.3f}",
        "SD of lung Jacobian": f"{jacobian.std():.3f}",
        "Seconds": f"{result.seconds:.1f}",
        "Verdict": "passed" if result.verdict.passed else "FAILED",
    }


def similarity_table(
    fixed: Volume, moving: Volume, target: Volume | None, methods: Sequence[str], register: Register, progress: Progress
) -> list[Row]:
    """Tabulate similarity: mean (SD) over patches at the same corners for every method, and within `target`."""
    fixed, rows, corners = fixed.reoriented(), [], None
    for number, method in enumerate(methods):
        share = part_of(progress, number / len(methods), (number + 1) / len(methods))
        result = register(fixed, moving, method=method, progress=share)
        here, there = windowed(fixed.array), windowed(result.warped().array)
        if corners is None:
            shared = moving.grid.contains(result.fixed_to_moving.map_points(_centres(result.fixed_lungs)))
            lungs = replace(result.fixed_lungs, array=np.zeros_like(result.fixed_lungs.array))
            lungs.array[result.fixed_lungs.array] = shared
            corners = harris_corners(here, _mask_on(lungs, fixed.grid, result))
        figures = similarity(patches(here, corners), patches(there, corners))
        row = {"Method": method, "Patches": str(len(corners))}
        row |= {name: f"{values.mean():.3f} ({values.std():.3f})" for name, values in figures.items()}
        if target is not None:
            if not (inside := _mask_on(target, fixed.grid, result)).any():
                raise InputError(f"{target.name}: the target covers no voxel of {fixed.name}.")
            figures = similarity(here[inside][None], there[inside][None])
            row |= {f"Target {name}": f"{values[0]:.3f}" for name, values in figures.items()}
        rows.append(row | _field_figures(result))
    return rows


def _centres(mask: Volume) -> Array:
    return mask.grid.to_patient(np.argwhere(mask.array))


def _mask_on(mask: Volume, grid: Grid, result: Registration) -> Array:
    fractions = Volume((mask.array != 0).astype(np.float32), mask.grid)
    return warp(fractions, Transform.from_matrix(np.eye(4)), grid, result.device, fill=0).array > 0.5
