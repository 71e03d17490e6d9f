"""The part of the patient that both scans saw, to which a deformation is kept."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..fields.fading import fade_beyond
from ..fields.inversion import invert
from ..fields.sampling import move, sample, to_unit_cube
from ..geometry import Grid
from ..methods import LUNG_ONLY_METHODS
from ..registration.refinement import one_to_one
from .passage import LUNG, SEEN, Passage


@torch.no_grad()
def restrict_to_field_of_view(passage: Passage) -> Passage:
    """For a stored result, from fixed to moving, whose transform was not faded outside what both scans saw."""
    forward, regions = passage.forward, passage.regions
    if regions is None or forward.is_rigid or not forward.grid.upright:
        return passage
    box = forward.grid.box_around(regions.grid.corners)
    field, grid = torch.from_numpy(forward.displacement[:, box[0], box[1], box[2]]), forward.grid.cropped(box)
    faded = fade_beyond(field, grid, torch.from_numpy(np.ascontiguousarray(regions.array >= SEEN)), regions.grid)
    if faded is field:
        return passage
    forward = one_to_one(forward.rigid, faded, grid)
    return replace(passage, forward=forward, backward=invert(forward, torch.device("cpu")))


def inside(grid: Grid, points: Tensor) -> Tensor:
    return move(to_unit_cube(grid), points).abs_().amax(0) <= 1 + 1e-5


def seen_share(passage: Passage, here: Tensor, there: Tensor, least: int = SEEN) -> Tensor:
    """From 0 to 1, and a half at the rim: whether both scans saw points of the destination, and those of the source."""
    share = (inside(passage.destination.grid, here) & inside(passage.source.grid, there)).float()
    if passage.regions is None:
        return share
    on_fixed = there if passage.source_side == "fixed" else here
    regions = torch.from_numpy(np.ascontiguousarray(passage.regions.array >= least, np.float32))
    return share.mul_(sample(regions, passage.regions.grid, on_fixed)).mul_(inside(passage.regions.grid, on_fixed))


def follows_lung_only(passage: Passage) -> bool:
    return passage.method in LUNG_ONLY_METHODS


def registered(passage: Passage, here: Tensor, there: Tensor) -> Tensor:
    """Where the deformation rests on what the scans showed."""
    return seen_share(passage, here, there, LUNG if follows_lung_only(passage) else SEEN) > 0.5
