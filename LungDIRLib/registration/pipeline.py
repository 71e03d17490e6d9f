"""The steps of one registration, in order."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..anatomy.thorax import Thorax, find_thorax
from ..core import Array, InputError, Option, Progress, Transform, Volume, part_of, silent
from ..core.inputs import require_ct
from ..core.methods import IMPORTED, LUNG_ONLY_METHODS, METHODS
from ..fields.devices import choose_device
from ..fields.inversion import invert
from ..fields.parallel import side_by_side
from ..fields.sampling import mapped_points
from ..fields.spline import Spline
from ..networks.prediction import predict
from ..networks.slab_prediction import predict_slabs
from ..networks.weights import Model, SlabModel, load_model, load_slab_model
from ..quality.checks import check_transform, overlap_at_all
from ..quality.findings import Finding
from ..quality.pair import Pair
from ..quality.verdict import Verdict
from .guidance.following import follow_guides, ignored_findings, ignoring
from .guidance.guides import NO_GUIDES, Guides
from .refinement import joined, prepare, refine, wall_fields
from .result import Registration
from .rigid import align_rigidly, align_structure, spine_motion
from .settings import DEFAULT_SETTINGS, SolverSettings, adjusted
from .solver import Solver

_START_SPACING_MM = 3


@torch.no_grad()
def register_volumes(
    fixed: Volume,
    moving: Volume,
    *,
    method: str = "auto",
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    initial: Transform | None = None,
    weights: Path | None = None,
    guides: Guides = NO_GUIDES,
    stiffness: float = 1.0,
    lesion_search: bool = True,
    device: str = "auto",
    progress: Progress = silent,
) -> Registration:
    """Register a moving scan to a fixed one, and check the result.

    Masks replace the automatic lungs, `initial` the pre-alignment, and `weights` the bundled ones.
    """
    began = time.perf_counter()
    chosen = choose_device(device)
    model = model_for(method, weights, chosen)
    settings = adjusted(DEFAULT_SETTINGS, stiffness, lesion_search)
    _require_steerable(method, initial, guides, settings)
    progress("Finding the lungs", 0)
    pair = ignoring(find_pair((fixed, moving), (fixed_mask, moving_mask), chosen), guides)
    return register_pair(fixed, moving, pair, method, model, initial, progress, began, settings, guides)


def _require_steerable(method: str, initial: Transform | None, guides: Guides, settings: SolverSettings) -> None:
    if guides.focus and (method != "rigid" or not (initial is None or initial.is_rigid)):
        raise InputError("A match on one structure is rigid, from a rigid start", Option("method", "rigid"), ".")
    deforms = guides.points or guides.contours or guides.rigid or settings != DEFAULT_SETTINGS
    if method == "rigid" and deforms:
        message = "Guides, rigid structures and stiffness steer a deformable registration"
        raise InputError(message, Option("method", "auto"), ".")
    if method != "auto" and (settings != DEFAULT_SETTINGS or (method != "rigid" and guides.ignored_only())):
        message = "A network alone has no stiffness or lesion search, and cannot ignore a structure. Refinement has"
        raise InputError(message, Option("method", "auto"), ".")


def find_pair(scans: tuple[Volume, Volume], masks: tuple[Volume | None, Volume | None], device: torch.device) -> Pair:
    """Make the working copies of the fixed and the moving scan, with their masks. What is no CT is refused."""
    for scan in scans:
        require_ct(scan)
    return Pair(
        *side_by_side(*(partial(find_thorax, scan, device, mask) for scan, mask in zip(scans, masks, strict=True)))
    )


def model_for(method: str, weights: Path | None, device: torch.device) -> Model | SlabModel | None:
    """Load the network that a method runs, if it has one."""
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}: use {', '.join(METHODS)}.")
    if method == "gdl-fire":
        return load_slab_model(weights, device)
    return None if method == "rigid" else load_model(weights, device)


@torch.no_grad()
def register_pair(
    fixed: Volume,
    moving: Volume,
    pair: Pair,
    method: str,
    model: Model | SlabModel | None,
    initial: Transform | None,
    progress: Progress,
    began: float,
    settings: SolverSettings = DEFAULT_SETTINGS,
    guides: Guides = NO_GUIDES,
) -> Registration:
    """Register and check two scans whose masks are found. Without a model, `auto` runs its own coarse search."""
    spread = searched = None

    def align() -> tuple[Solver, Spline | None]:
        progress("Aligning rigidly", 0.15)
        rigid, start = (
            (align_rigidly(pair.fixed, pair.moving), None) if initial is None else _split(initial, pair.fixed)
        )
        if method in LUNG_ONLY_METHODS and start is not None:
            raise InputError("The network alone takes only a rigid initial transform, and this one deforms.")
        if initial is not None and not overlap_at_all(pair, Transform.from_matrix(rigid)):
            raise InputError(
                f"{fixed.name} and {moving.name} do not overlap at the initial alignment. Leave that out to have them "
                "aligned automatically."
            )
        return Solver(pair, rigid, settings), start

    def align_and_guess() -> tuple[Solver, Spline | None, Spline | None]:
        solver, start = align()
        if not isinstance(model, Model):
            return solver, start, None
        progress("Running the cascade", 0.22)
        return solver, start, predict(model, pair.fixed, pair.moving, solver.rigid, coarse_only=True)

    if method == "auto":
        solver, start, guess = side_by_side(align_and_guess, partial(prepare, pair, settings))[0]
        transform, searched = refine(solver, start=start, guess=guess, progress=part_of(progress, 0.3, 0.85))
    elif model is None:
        solver, start = align()
        transform = Transform.from_matrix(solver.rigid) if start is None else joined(solver, [start])
        if guides.focus:
            transform = Transform.from_matrix(align_structure(pair.fixed, pair.moving, guides.focus, solver.rigid))
        elif initial is not None and not (initial.is_rigid and np.array_equal(initial.rigid, np.eye(4))):
            method = IMPORTED
    else:
        solver, _ = align()
        lungs, walls = side_by_side(partial(_predicted, model, solver, progress), partial(wall_fields, solver))
        field, spread = lungs
        transform = joined(solver, [field, *walls])

    progress("Inverting", 0.85)
    guided = follow_guides(solver, transform, invert(transform, pair.device), guides, guides.ignored_only())
    transform, inverse = guided.transform, guided.inverse
    progress("Checking the result", 0.95)
    verdict = judged(pair, transform, inverse, method, guides, guided.contradicted)
    progress("Registered", 1)
    seconds, used = time.perf_counter() - began, None if transform.is_rigid else settings
    return Registration(
        fixed, moving, transform, inverse, verdict, method, pair.device, seconds, pair, spread, searched, used, guides
    )


def judged(
    pair: Pair, transform: Transform, inverse: Transform, method: str, guides: Guides, more: Sequence[Finding] = ()
) -> Verdict:
    """Check a transform, and add the findings about its guides."""
    verdict = check_transform(pair, transform, inverse, method, guides.focus)
    return replace(verdict, findings=(*more, *verdict.findings, *ignored_findings(pair, inverse, guides)))


def _predicted(model: Model | SlabModel, solver: Solver, progress: Progress) -> tuple[Spline, Volume | None]:
    """A network's own field for the lungs, and its spread if it has one."""
    fixed, moving = solver.pair.fixed, solver.pair.moving
    if isinstance(model, SlabModel):
        answer = predict_slabs(model, fixed, moving, solver.rigid, part_of(progress, 0.25, 0.8))
        return answer.field, answer.spread
    progress("Running the cascade", 0.3)
    return predict(model, fixed, moving, solver.rigid), None


def _split(initial: Transform, fixed: Thorax) -> tuple[Array, Spline | None]:
    """The rigid motion that `initial` gives the spine, and the rest of it."""
    if initial.is_rigid:
        return initial.rigid, None
    grid = fixed.grid.resized(_START_SPACING_MM)
    rigid, field = spine_motion(fixed, grid, mapped_points(initial, grid, fixed.hu.device))
    return rigid, Spline(field, grid)
