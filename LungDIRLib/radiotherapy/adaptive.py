"""The adaptive CT: the planning CT in the anatomy of the day."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..fields.sampling import grid_points, mapped_points, warp
from ..fields.separable import blur, interpolate
from ..geometry import AIR_HU, Grid, Label, Scan, Structure, Volume
from ..geometry.structure import FULL
from ..progress import Progress, silent
from .adapted import Adapted
from .confinement import inside, seen_share
from .contours import Contours, fine_slices
from .lattices import covering, upright_after
from .passage import Consent, Passage
from .propagation import propagate_contours

_CPU = torch.device("cpu")
_OUTLINE_MM = 3.0
NOT_SEEN = Label("Not seen by CBCT", 1, (255, 170, 0), "AVOIDANCE")
NOT_SCANNED = Label("Outside planning CT", 2, (160, 160, 160), "AVOIDANCE")


@torch.no_grad()
def adaptive_ct(
    planning: Volume,
    passage: Passage,
    *,
    contours: Contours | None = None,
    consent: Consent = Consent(),
    progress: Progress = silent,
) -> Adapted:
    """The passage runs from the planning CT to the cone-beam CT. `contours` lie on the first, and move with it."""
    if not planning.grid.same_as(passage.source.grid) or passage.source.digest not in ("", Scan.of(planning).digest):
        raise InputError(f"{planning.name}: this is not {passage.source.name}, which the registration starts from.")
    sizes = [np.ptp(scan.grid.corners, axis=0) for scan in (passage.source, passage.destination)]
    if (sizes[0] < 0.9 * sizes[1]).all():
        raise InputError(
            f"{planning.name}: it is smaller in every direction than {passage.destination.name}, so it is the "
            "cone-beam CT. Start from the planning CT (--from)."
        )
    if contours is not None:
        passage.for_data(contours.citation, passage.source_side)
    record = passage.approve(consent, contours.citation if contours else None)
    progress("Deforming the planning CT", 0)
    rigid = passage.forward.rigid
    grid = covering(upright_after(planning.grid, rigid), planning.grid.moved(rigid).corners)
    ct = warp(planning, passage.backward, grid, _CPU, fill=AIR_HU)
    progress("Outlining what was not seen", 0.4)
    fine, coarse = fine_slices(grid), grid.resized([_OUTLINE_MM, _OUTLINE_MM, grid.spacing[2]])
    here, there = grid_points(coarse, _CPU), mapped_points(passage.backward, coarse, _CPU)
    scanned = inside(planning.grid, there)
    not_seen = _outlined(NOT_SEEN, scanned * (1 - seen_share(passage, here, there)), coarse, fine)
    not_scanned = _outlined(NOT_SCANNED, ~scanned, coarse, fine)
    progress("Propagating contours", 0.7)
    carried = [] if contours is None else propagate_contours(contours.items, passage, fine)
    return Adapted(Volume(ct.array, grid, "the adaptive CT"), not_seen, not_scanned, tuple(carried), record)


def _outlined(label: Label, region: Tensor, coarse: Grid, fine: Grid) -> Structure:
    """Smoothly, within each slice."""
    smooth = blur(region, coarse, (_OUTLINE_MM, _OUTLINE_MM, 0)).permute(2, 1, 0)
    edge = interpolate(smooth, coarse.transposed(), fine.transposed()).sub_(0.5)
    share = edge.mul_(2.5 * _OUTLINE_MM / fine.spacing[0]).add_(0.5).clamp_(0, 1)  # one pixel wide
    return Structure(label, share.mul_(FULL).round_().byte().numpy().T, fine).trimmed()
