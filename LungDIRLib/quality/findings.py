"""Findings: the places where a registration is in doubt, as plain values. Needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..geometry import Array, Volume


@dataclass(frozen=True, eq=False)
class Finding:
    """A doubt about one place. It does not fail the verdict, but flags whatever lies there."""

    kind: str
    """A fixed name for scripts, such as "lesion_size_changed"."""
    message: str
    """For the user, such as "a 4 mL mass in the right lower lung does not match"."""
    centre_mm: tuple[float, ...]
    """LPS, on the fixed image."""
    volume_ml: float
    region: Volume
    """A small boolean image in the fixed scan's space: all that the doubt touches."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """What else was measured, such as a lesion's volume in each scan."""

    def touches(self, points: Array) -> Array:
        """Which points (n, 3) of the fixed image lie in the region."""
        grid = self.region.grid
        indices = grid.to_index(points).round().astype(int).clip(0, np.array(grid.shape) - 1)
        return np.asarray(self.region.array[tuple(indices.T)] & grid.contains(points))
