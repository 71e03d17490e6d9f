"""The adaptive CT: the planning CT in the anatomy of the day."""

import numpy as np
import torch
from torch import Tensor

from ..core import AIR_HU, Grid, ImageReference, Label, Overrides, Progress, Structure, Volume, silent
from ..core.errors import InputError, Option
from ..core.grid import axis_aligned_after, covering
from ..core.structure import FULL
from ..fields.sampling import grid_points, mapped_points, warp
from ..fields.separable import blur, interpolate
from ..radiotherapy import Contours, ContourSet, SpatialRegistration, fine_slices
from ..radiotherapy.field_of_view import field_of_view, inside
from .outputs import AdaptiveCt
from .propagate import propagate_contours

_CPU = torch.device("cpu")
_OUTLINE_MM = 3.0
NOT_SEEN = Label("Not seen by CBCT", 1, (255, 170, 0), "AVOIDANCE")
NOT_SCANNED = Label("Outside planning CT", 2, (160, 160, 160), "AVOIDANCE")


@torch.no_grad()
def adaptive_ct(
    registration: SpatialRegistration,
    *,
    side: str | None = None,
    contours: ContourSet | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
) -> AdaptiveCt:
    """Deform the planning CT to the cone-beam CT. `side` is the planning CT's, unless its `contours` refer to it."""
    registration = registration.for_data(
        contours.image_reference if contours else ImageReference("The planning CT"), side
    )
    source, rigid = registration.source, registration.forward.rigid
    sizes = [np.ptp(scan.grid.corners, axis=0) for scan in (source, registration.destination)]
    if (sizes[0] < 0.9 * sizes[1]).all():
        message = f"{source.name}: it is smaller in every direction than {registration.destination.name}, "
        raise InputError(message, "so it is the cone-beam CT. Start from the planning CT", Option("side"), ".")
    grid = covering(axis_aligned_after(source.grid, rigid), source.grid.moved(rigid).corners)
    fine, coarse = fine_slices(grid), grid.resized([_OUTLINE_MM, _OUTLINE_MM, grid.spacing[2]])
    provenance, propagated = registration.authorize(overrides), []
    if contours is not None:
        progress("Propagating contours", 0)
        done = propagate_contours(
            contours, registration, side=registration.source_side, grid_of=lambda _: fine, overrides=overrides
        )
        provenance, propagated = done.provenance, done.propagated
    progress("Deforming the planning CT", 0.3)
    ct = warp(registration.source_ct(), registration.backward, grid, _CPU, fill=AIR_HU)
    progress("Outlining what was not seen", 0.7)
    here, there = grid_points(coarse, _CPU), mapped_points(registration.backward, coarse, _CPU)
    scanned = inside(source.grid, there)
    not_seen = _outlined(NOT_SEEN, scanned * (1 - field_of_view(registration, here, there)), coarse, fine)
    not_scanned = _outlined(NOT_SCANNED, ~scanned, coarse, fine)  # the corners that a rotation leaves as air
    items = (not_seen, *[not_scanned] * bool(not_scanned.volume_ml), *(each.result for each in propagated))
    drawn = Contours(items, ImageReference("the adaptive CT"), provenance)
    image = Volume(ct.array, grid, "the adaptive CT")
    return AdaptiveCt.through(registration, provenance, drawn, propagated, image, not_seen)


def _outlined(label: Label, region: Tensor, coarse: Grid, fine: Grid) -> Structure:
    """Smoothly, within each slice."""
    smooth = blur(region, coarse, (_OUTLINE_MM, _OUTLINE_MM, 0)).permute(2, 1, 0)
    edge = interpolate(smooth, coarse.transposed(), fine.transposed()).sub_(0.5)
    occupancy = edge.mul_(2.5 * _OUTLINE_MM / fine.spacing[0]).add_(0.5).clamp_(0, 1)  # one pixel wide
    return Structure(label, occupancy.mul_(FULL).round_().byte().numpy().T, fine).trimmed()
