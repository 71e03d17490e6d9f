"""Keeping a deformation to the part of the patient that both scans saw.

Beyond a cone-beam scan's cylinder the solver's field is extrapolated, and may be centimetres long.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..fields.inversion import invert
from ..fields.jacobian import dot
from ..fields.sampling import move, sample, to_unit_cube
from ..fields.separable import blur, interpolate
from ..fields.unfolding import unfold
from ..geometry import Grid, Transform, Volume
from ..methods import LUNG_ONLY_METHODS
from .passage import LUNG, SEEN, Passage

_KEPT_MM = 4.0  # the map of regions stops this much short of the true rim
_LEAST_FADE_MM = 8.0
_FADE_PER_MM = 1.4  # any steeper, and what is pushed outwards would fold
_HANDOVER_MM = 6.0


@torch.no_grad()
def confined(passage: Passage) -> Passage:
    """Unchanged where both scans saw the patient, rigid well outside that, and without a step or a fold between."""
    start = passage.starting_at("fixed")
    if passage.regions is None or start.forward.is_rigid or not passage.regions.array.any():
        return passage
    forward = _faded(start.forward, passage.regions)
    if forward is None:
        return passage
    return replace(start, forward=forward, backward=invert(forward, torch.device("cpu"))).starting_at(
        passage.source_side
    )


def _faded(transform: Transform, regions: Volume) -> Transform | None:
    """None if all that was not seen lies within the fade anyway."""
    field = torch.from_numpy(transform.displacement)
    reach = _KEPT_MM + max(_LEAST_FADE_MM, _FADE_PER_MM * float(field.square().sum(0).max().sqrt()))
    margin = np.ceil(reach / regions.grid.spacing).astype(int) + 2
    seen = np.pad(regions.array >= SEEN, np.c_[margin, margin])
    (tight,) = ndimage.find_objects(seen.astype(np.uint8))
    box = tuple(slice(span.start - more, span.stop + more) for span, more in zip(tight, margin.tolist(), strict=True))
    coarse = regions.grid.padded(margin).cropped(box)
    distance, nearest = ndimage.distance_transform_edt(~seen[box], coarse.spacing, return_indices=True)
    beyond = torch.from_numpy(distance).float() - _KEPT_MM
    at_rim = interpolate(field, transform.grid, coarse).flatten(1)[:, np.ravel_multi_index(nearest, coarse.shape)]
    at_rim = blur(at_rim, coarse, 3)
    # What moves inwards makes room for itself, so the fade ends in the same place whichever scan is the fixed one.
    towards = torch.from_numpy((nearest - np.indices(coarse.shape)) * coarse.spacing[:, None, None, None]).float()
    inwards = blur(dot(at_rim, towards).div_(beyond + _KEPT_MM + 1e-3).clamp_(min=0), coarse, 3)
    width = dot(at_rim, at_rim).sqrt_().mul_(_FADE_PER_MM).sub_(inwards).clamp_(min=_LEAST_FADE_MM)
    strength = (1 - beyond / width).clamp_(0, 1)
    if interpolate(strength, coarse, regions.grid).min() > 0:
        return None
    grid = transform.grid.padded(np.ceil(2 * reach / transform.grid.spacing))
    grid = grid.cropped(grid.box_around(coarse.corners))
    handover = interpolate(beyond, coarse, grid).div_(_HANDOVER_MM).clamp_(0, 1)
    joined = interpolate(field, transform.grid, grid).lerp_(interpolate(at_rim * strength, coarse, grid), handover)
    return Transform(transform.rigid, unfold(joined, grid).numpy(), grid)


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
