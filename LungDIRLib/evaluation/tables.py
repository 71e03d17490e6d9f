"""Registering public cases, or one pair, and tabulating how it went."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..fields.sampling import warp
from ..geometry import Array, Grid, Transform, Volume
from ..io.datasets import PublicCase
from ..progress import Progress, part_of
from ..quality.landmarks import LandmarkPairs, landmark_errors, pair_landmarks, statistics
from ..quality.similarity import harris_corners, patches, similarity, windowed
from ..registration.result import Registration
from .published import PUBLISHED

Row = dict[str, str]
Register = Callable[..., Registration]
"""`register_volumes`, with the device and the weights already chosen."""


def landmark_table(
    cases: Sequence[PublicCase], methods: Sequence[str], register: Register, progress: Progress
) -> list[Row]:
    """For each method, a row for each case and one for all their landmarks together."""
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
    """Mean (SD) over patches at the same corners for every method, and the same measures within `target`."""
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
