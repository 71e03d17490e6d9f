"""Taking a finished transform, from any system, as a registration: checked, but neither smoothed nor unfolded."""

import time

import numpy as np
import torch

from ..anatomy.thorax import Thorax, find_thorax
from ..errors import InputError
from ..fields.devices import choose_device
from ..fields.fading import fade_out
from ..fields.inversion import invert, invert_foreign
from ..fields.sampling import grid_points, landing, move, sample, turn
from ..geometry import Grid, Transform, Volume, best_rigid_fit
from ..inputs import require_ct
from ..methods import LUNG_ONLY_METHODS, METHODS
from ..progress import Progress, silent
from ..quality.checks import check_lungs, check_rigid, check_transform, overlap_at_all
from ..quality.pair import Pair
from .result import Registration

EXTERNAL = "external"
_NODE_MM = 2.5


@torch.no_grad()
def adopt(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    method: str = EXTERNAL,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Registration:
    """`transform` runs from fixed to moving. `method` is LungDIR's that made it, or any name for another system."""
    began, chosen = time.perf_counter(), choose_device(device)
    require_ct(fixed)
    require_ct(moving)
    if not (np.isfinite(transform.displacement).all() and np.isfinite(transform.rigid).all()):
        raise InputError("The transform holds NaN or infinite values.")
    progress("Finding the lungs", 0)
    pair = Pair(find_thorax(fixed, chosen, fixed_mask), find_thorax(moving, chosen, moving_mask))
    is_ours = transform.is_rigid or (method in METHODS and _fades_out(transform))
    transform = transform if is_ours else _in_our_form(transform, pair.fixed, fixed.grid)
    if not overlap_at_all(pair, transform):
        raise InputError(
            f"The transform takes {fixed.name} nowhere near {moving.name}. It must be made for these two scans, and "
            "take points from fixed to moving."
        )
    progress("Checking the transform", 0.5)
    inverse = invert(transform, chosen) if is_ours else invert_foreign(transform)
    if transform.is_rigid:
        verdict = check_rigid(pair, transform)
    else:
        verdict = (check_lungs if method in LUNG_ONLY_METHODS else check_transform)(pair, transform, inverse)
    return Registration(fixed, moving, transform, inverse, verdict, method, chosen, time.perf_counter() - began, pair)


def _fades_out(transform: Transform) -> bool:
    faces = (transform.displacement.take([0, -1], axis) for axis in (1, 2, 3))
    return transform.grid.upright and not any(face.any() for face in faces)


def _in_our_form(transform: Transform, fixed: Thorax, scan: Grid) -> Transform:
    """The same map of the body, as the spine's rigid motion and an upright field that fades out beyond the scan."""
    low, high = fixed.grid.bounds
    low[2], high[2] = (corner[2] for corner in scan.bounds)
    grid = Grid.filling(low, high, _NODE_MM)
    points = grid_points(grid, fixed.hu.device)
    # An oblique scan's box is larger than the scan, and there the motion of its nearest voxel goes on.
    indices, last = move(np.linalg.inv(scan.affine), points), points.new_tensor(scan.shape).view(3, 1, 1, 1) - 1
    nearest = move(scan.affine, indices.clamp_(min=0).minimum(last))
    landed = landing(transform, nearest).add_(turn(transform.rigid, points - nearest))
    anchor = sample((fixed.spine if fixed.has_wall else fixed.lungs).float(), fixed.grid, points, "zeros") > 0.5
    rigid = best_rigid_fit(*(values[:, anchor].T.double().cpu().numpy() for values in (points, landed)))
    field, grid = fade_out(move(np.linalg.inv(rigid), landed).sub_(points), grid)
    return Transform(rigid, field.cpu().numpy(), grid)
