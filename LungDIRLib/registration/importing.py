"""Taking a finished transform, from any system, as a registration: checked, but neither smoothed nor unfolded."""

import time

import numpy as np
import torch

from ..anatomy.thorax import Thorax
from ..core import Grid, InputError, Progress, Transform, Volume, silent
from ..core.methods import EXTERNAL, IMPORTED, METHODS
from ..fields.devices import choose_device
from ..fields.fading import fade_out
from ..fields.inversion import invert, invert_foreign
from ..fields.sampling import apply_affine, apply_linear, grid_points, map_points
from ..quality.checks import overlap_at_all
from ..quality.verdict import Verdict
from .guidance.following import ignoring
from .guidance.guides import NO_GUIDES, Guides
from .pipeline import find_pair, judged
from .result import Registration
from .rigid import spine_motion

_NODE_MM = 2.5


@torch.no_grad()
def import_transform(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    method: str = EXTERNAL,
    guides: Guides = NO_GUIDES,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Registration:
    """Check and invert a finished transform, and give it as a registration of two scans.

    `transform` runs from fixed to moving. `method` is LungDIR's that made it, or any name for another system.
    """
    began, chosen = time.perf_counter(), choose_device(device)
    if not (np.isfinite(transform.displacement).all() and np.isfinite(transform.rigid).all()):
        raise InputError("The transform holds NaN or infinite values.")
    progress("Finding the lungs", 0)
    pair = ignoring(find_pair((fixed, moving), (fixed_mask, moving_mask), chosen), guides)
    is_ours = transform.is_rigid or (method in (*METHODS, IMPORTED) and _fades_out(transform))
    transform = transform if is_ours else _in_our_form(transform, pair.fixed, fixed.grid)
    if not overlap_at_all(pair, transform):
        raise InputError(
            f"The transform takes {fixed.name} nowhere near {moving.name}. It must be made for these two scans, and "
            "take points from fixed to moving."
        )
    progress("Checking the transform", 0.5)
    inverse = invert(transform, chosen) if is_ours else invert_foreign(transform)
    verdict, seconds = judged(pair, transform, inverse, method, guides), time.perf_counter() - began
    return Registration(fixed, moving, transform, inverse, verdict, method, chosen, seconds, pair, guides=guides)


@torch.no_grad()
def restore_registration(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    inverse: Transform,
    method: str,
    guides: Guides,
    *,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    device: str = "auto",
) -> Registration:
    """Give a stored result its working images again. It is not checked, so its verdict is empty."""
    chosen = choose_device(device)
    pair = ignoring(find_pair((fixed, moving), (fixed_mask, moving_mask), chosen), guides)
    if not (transform.is_rigid or _fades_out(transform)):
        inverse = invert(transform := _in_our_form(transform, pair.fixed, fixed.grid), chosen)
    return Registration(fixed, moving, transform, inverse, Verdict(()), method, chosen, 0, pair, guides=guides)


def _fades_out(transform: Transform) -> bool:
    faces = (transform.displacement.take([0, -1], axis) for axis in (1, 2, 3))
    return transform.grid.axis_aligned and not any(face.any() for face in faces)


def _in_our_form(transform: Transform, fixed: Thorax, scan: Grid) -> Transform:
    """Recast the body's map as the spine's rigid motion and an axis-aligned field that fades out beyond the scan."""
    low, high = fixed.grid.bounds
    low[2], high[2] = (corner[2] for corner in scan.bounds)
    grid = Grid.filling(low, high, _NODE_MM)
    points = grid_points(grid, fixed.hu.device)
    # An oblique scan's box is larger than the scan, and there the motion of its nearest voxel goes on.
    indices, last = apply_affine(np.linalg.inv(scan.affine), points), points.new_tensor(scan.shape).view(3, 1, 1, 1) - 1
    nearest = apply_affine(scan.affine, indices.clamp_(min=0).minimum(last))
    landed = map_points(transform, nearest).add_(apply_linear(transform.rigid, points - nearest))
    rigid, field = spine_motion(fixed, grid, landed)
    field, grid = fade_out(field, grid)
    return Transform(rigid, field.cpu().numpy(), grid)
