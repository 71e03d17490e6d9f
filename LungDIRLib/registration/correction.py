"""Correcting a finished registration near some guides."""

import time
from dataclasses import replace

import numpy as np
import torch

from ..core import InputError, Option, Progress, Transform, silent
from ..quality.findings import Finding, merged
from .guidance.following import follow_guides, ignoring
from .guidance.guides import CONTRADICTED, IGNORED, Guides
from .pipeline import judged
from .result import Registration
from .settings import DEFAULT_SETTINGS, adjusted
from .solver import Solver

_MOVED_MM, _MOVED_FRACTION = 0.5, 0.25


@torch.no_grad()
def correct_registration(
    earlier: Registration, guides: Guides, stiffness: float | None = None, progress: Progress = silent
) -> Registration:
    """Solve again near new guides, and check the result. The guides that `earlier` follows stay met."""
    began, transform = time.perf_counter(), earlier.fixed_to_moving
    if transform.is_rigid and earlier.method != "auto":
        message = "A rigid result cannot be corrected in one place. Register with the deformable method"
        raise InputError(message, Option("method", "auto"), ", and give the guides there.")
    every, settings = earlier.guides.followed_by(guides), adjusted(earlier.settings or DEFAULT_SETTINGS, stiffness)
    pair = ignoring(earlier.pair, every) if guides.ignored_only() else earlier.pair
    if transform.is_rigid:  # two scans that are the same have a field of zeros, which is not stored
        grid = pair.fixed.grid.resized(settings.node_spacing_mm).padded(2)
        transform = Transform(transform.rigid, np.zeros((3, *grid.shape), np.float32), grid)
    progress("Following the guides", 0)
    guided = follow_guides(
        Solver(pair, transform.rigid, settings), transform, earlier.moving_to_fixed, every, earlier.guides
    )
    progress("Checking the result", 0.5)
    verdict = judged(pair, guided.transform, guided.inverse, earlier.method, every, guided.contradicted)
    standing = [
        each for each in earlier.verdict.findings if _stands(each, transform, guided.transform, earlier.guides, every)
    ]
    progress("Corrected", 1)
    return replace(
        earlier,
        fixed_to_moving=guided.transform,
        moving_to_fixed=guided.inverse,
        verdict=replace(verdict, findings=merged(verdict.findings, standing)),
        seconds=time.perf_counter() - began,
        pair=pair,
        settings=earlier.settings and settings,
        guides=every,
    )


def _stands(finding: Finding, before: Transform, after: Transform, earlier: Guides, every: Guides) -> bool:
    """The checks cannot make every finding again, such as the error map's. So what has not moved keeps its doubts."""
    if finding.kind == CONTRADICTED:
        return any(name in finding.message for name in every.names_shared_with(earlier))
    points = finding.points[:: max(1, len(finding.points) // 2000)]
    moved = np.linalg.norm(after.map_points(points) - before.map_points(points), axis=1) > _MOVED_MM
    return finding.kind != IGNORED and bool(moved.mean() < _MOVED_FRACTION)
