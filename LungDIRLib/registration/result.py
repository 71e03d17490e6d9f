"""What a registration gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..core import AIR_HU, Transform, Volume
from ..fields.jacobian import jacobian_map
from ..fields.sampling import mapped_points, warp
from ..fields.separable import shrink
from ..quality.pair import Pair
from ..quality.verdict import Verdict
from .guidance.guides import NO_GUIDES, Guides
from .settings import SolverSettings

_LUNG_FRACTION = 0.3
_IN_VIEW_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class Registration:
    """Two scans, the transforms between them in both directions, and the verdict on those."""

    fixed: Volume
    moving: Volume
    fixed_to_moving: Transform
    moving_to_fixed: Transform
    verdict: Verdict
    method: str
    device: torch.device
    seconds: float
    pair: Pair
    """The working copies of both scans, with their masks."""
    spread: Volume | None = None
    """How far the network's answers scatter under dropout, in millimetres on the fixed image. It is not an error."""
    coarse_search: bool | None = None
    """Of "auto": whether the solver's own coarse search ran, as it does where the cascade's field matches poorly."""
    settings: SolverSettings | None = None
    """None if the solver made no part of the transform."""
    guides: Guides = NO_GUIDES
    corrected_from: Mapping[str, Any] | None = None
    """Of a correction: the result that it started from, and the guides that were new."""

    @property
    def fixed_lungs(self) -> Volume:
        """The lung mask on the working grid, without the trachea and the large bronchi."""
        return Volume(self.pair.fixed.parenchyma.cpu().numpy(), self.pair.fixed.grid, "the lungs")

    def regions(self) -> Volume:
        """Label the fixed image coarsely: 0 where a scan saw nothing, 1 where both did, and 2 in their lungs."""
        return self._regions

    @cached_property
    def _regions(self) -> Volume:
        grid = self.pair.outlines.grid
        overlay = self.pair.outlines(mapped_points(self.fixed_to_moving, grid, self.device))
        airways = shrink(self.pair.fixed.airways, self.pair.fixed.grid, grid)
        lungs = ((overlay.lungs + overlay.masses).amax(0) - 2 * airways) > _LUNG_FRACTION
        in_view = overlay.field_of_view.amin(0) > _IN_VIEW_FRACTION
        return Volume((in_view * (1 + lungs.byte())).cpu().numpy(), grid, "the regions")

    def warped(self) -> Volume:
        """The moving image on the fixed image's grid; air where it does not reach."""
        return self._warped

    @cached_property
    def _warped(self) -> Volume:
        return warp(self.moving, self.fixed_to_moving, self.fixed.grid, self.device, fill=AIR_HU)

    def jacobian(self) -> Volume:
        """The Jacobian determinant on the fixed image's grid: above 1 where tissue is larger in the moving image."""
        return jacobian_map(self.fixed_to_moving, self.fixed.grid, self.device)
