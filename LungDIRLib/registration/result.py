"""What a registration gives."""

from dataclasses import dataclass

import torch

from ..fields.jacobian import jacobian_map
from ..fields.sampling import warp
from ..geometry import AIR_HU, Transform, Volume
from ..quality.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Registration:
    fixed: Volume
    moving: Volume
    fixed_to_moving: Transform
    moving_to_fixed: Transform
    fixed_lungs: Volume
    """The lung mask that was used, on the working grid."""
    verdict: Verdict
    method: str
    device: torch.device
    seconds: float

    def warped(self) -> Volume:
        """The moving image on the fixed image's grid; air where it does not reach."""
        return warp(self.moving, self.fixed_to_moving, self.fixed.grid, self.device, fill=AIR_HU)

    def jacobian(self) -> Volume:
        """On the fixed image's grid: above 1 where tissue is larger in the moving image."""
        return jacobian_map(self.fixed_to_moving, self.fixed.grid, self.device)
