"""The part of the patient that both scans saw, to which a deformation is kept."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..core import Grid
from ..core.methods import LUNG_ONLY_METHODS
from ..fields.fading import fade_beyond
from ..fields.inversion import invert
from ..fields.sampling import apply_affine, sample, to_unit_cube
from ..registration.refinement import one_to_one
from .spatial_registration import LUNG, SEEN, SpatialRegistration


@torch.no_grad()
def restrict_to_field_of_view(registration: SpatialRegistration) -> SpatialRegistration:
    """Fade a stored transform, from fixed to moving, that was not faded outside what both scans saw."""
    forward, regions = registration.forward, registration.regions
    if regions is None or forward.is_rigid or not forward.grid.axis_aligned:
        return registration
    box = forward.grid.box_around(regions.grid.corners)
    field, grid = torch.from_numpy(forward.displacement[:, box[0], box[1], box[2]]), forward.grid.cropped(box)
    faded = fade_beyond(field, grid, torch.from_numpy(np.ascontiguousarray(regions.array >= SEEN)), regions.grid)
    if faded is field:
        return registration
    forward = one_to_one(forward.rigid, faded, grid)
    return replace(registration, forward=forward, backward=invert(forward, torch.device("cpu")))


def inside(grid: Grid, points: Tensor) -> Tensor:
    """Which points (3, ...) lie within a grid's voxels."""
    return apply_affine(to_unit_cube(grid), points).abs_().amax(0) <= 1 + 1e-5


def field_of_view(registration: SpatialRegistration, here: Tensor, there: Tensor, least: int = SEEN) -> Tensor:
    """From 0 to 1, and a half at the rim: whether both scans saw points of the destination, and those of the source."""
    fraction = (inside(registration.destination.grid, here) & inside(registration.source.grid, there)).float()
    if registration.regions is None:
        return fraction
    on_fixed = there if registration.source_side == "fixed" else here
    regions = torch.from_numpy(np.ascontiguousarray(registration.regions.array >= least, np.float32))
    return fraction.mul_(sample(regions, registration.regions.grid, on_fixed)).mul_(
        inside(registration.regions.grid, on_fixed)
    )


def follows_lung_only(registration: SpatialRegistration) -> bool:
    """Whether the method's field rests on the lungs alone."""
    return registration.method in LUNG_ONLY_METHODS


def registered(registration: SpatialRegistration, here: Tensor, there: Tensor) -> Tensor:
    """Where the deformation rests on what the scans showed."""
    return field_of_view(registration, here, there, LUNG if follows_lung_only(registration) else SEEN) > 0.5
