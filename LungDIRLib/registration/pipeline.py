"""The steps of one registration, in order."""

import time
from pathlib import Path

import numpy as np
import torch

from ..anatomy.thorax import Thorax, find_thorax
from ..errors import InputError
from ..fields.devices import choose_device
from ..fields.inversion import invert
from ..fields.sampling import grid_points, mapped_points, move
from ..fields.separable import shrink
from ..fields.spline import Spline
from ..geometry import Array, Transform, Volume, best_rigid_fit
from ..inputs import require_ct
from ..methods import LUNG_ONLY_METHODS, METHODS
from ..networks.prediction import predict
from ..networks.slab_prediction import predict_slabs
from ..networks.weights import Model, SlabModel, load_model, load_slab_model
from ..progress import Progress, part_of, silent
from ..quality.checks import check_lungs, check_rigid, check_transform, overlap_at_all
from ..quality.pair import Pair
from .refinement import finished_spline, joined, refine, wall_fields
from .result import Registration
from .rigid import align_rigidly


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
    device: str = "auto",
    progress: Progress = silent,
) -> Registration:
    """Masks replace the automatic lungs, `initial` the pre-alignment, and `weights` the bundled ones."""
    began = time.perf_counter()
    chosen = choose_device(device)
    model = model_for(method, weights, chosen)
    require_ct(fixed)
    require_ct(moving)
    progress("Finding the lungs", 0)
    pair = Pair(find_thorax(fixed, chosen, fixed_mask), find_thorax(moving, chosen, moving_mask))
    return register_pair(fixed, moving, pair, method, model, initial, progress, began)


def model_for(method: str, weights: Path | None, device: torch.device) -> Model | SlabModel | None:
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
) -> Registration:
    """The rest, once the lungs are found. Without a model, `auto` runs its own coarse search."""
    progress("Aligning rigidly", 0.2)
    rigid, start = (align_rigidly(pair.fixed, pair.moving), None) if initial is None else _split(initial, pair.fixed)
    if method in LUNG_ONLY_METHODS and start is not None:
        raise InputError("The network alone takes only a rigid initial transform, and this one deforms.")
    if initial is not None and not overlap_at_all(pair, Transform.from_matrix(rigid)):
        raise InputError(
            f"{fixed.name} and {moving.name} do not overlap at the initial alignment. Leave that out to have them "
            "aligned automatically."
        )

    spread, searched, lungs_only = None, None, method == "mjcnn"
    if isinstance(model, SlabModel):
        answer = predict_slabs(model, pair.fixed, pair.moving, rigid, part_of(progress, 0.25, 0.8))
        spread, lungs_only = answer.spread, model.preprocessing.lungs_only
        transform = joined(pair, rigid, [answer.field, *(wall_fields(pair, rigid) if lungs_only else ())])
    elif method == "auto":
        progress("Running the cascade", 0.22)
        guess = None if model is None else predict(model, pair.fixed, pair.moving, rigid, coarse_only=True)
        transform, searched = refine(pair, rigid, start=start, guess=guess, progress=part_of(progress, 0.3, 0.85))
    elif model is not None:
        progress("Running the cascade", 0.3)
        transform = joined(pair, rigid, [predict(model, pair.fixed, pair.moving, rigid), *wall_fields(pair, rigid)])
    else:
        transform = Transform.from_matrix(rigid) if start is None else finished_spline(pair, rigid, start)

    progress("Inverting", 0.85)
    inverse = invert(transform, pair.device)
    progress("Checking the result", 0.95)
    if method == "rigid" and start is None:
        verdict = check_rigid(pair, transform)
    else:
        verdict = (check_lungs if lungs_only else check_transform)(pair, transform, inverse)
    progress("Registered", 1)
    return Registration(
        fixed,
        moving,
        transform,
        inverse,
        verdict,
        method,
        pair.device,
        time.perf_counter() - began,
        pair,
        spread,
        searched,
    )


def _split(initial: Transform, fixed: Thorax) -> tuple[Array, Spline | None]:
    """The rigid motion that `initial` gives the spine, and the rest of it."""
    if initial.is_rigid:
        return initial.rigid, None
    grid, device = fixed.grid.resized(3), fixed.hu.device
    points, mapped = grid_points(grid, device), mapped_points(initial, grid, device)
    anchor = shrink(fixed.spine if fixed.has_wall else fixed.lungs, fixed.grid, grid) > 0.5
    rigid = best_rigid_fit(*(values[:, anchor].T.double().cpu().numpy() for values in (points, mapped)))
    return rigid, Spline(move(np.linalg.inv(rigid), mapped).sub_(points), grid)
