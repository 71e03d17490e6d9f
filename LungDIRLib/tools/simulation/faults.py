"""Faults planted in a transform, to see that they are found."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ...core import Transform


def with_bump(transform: Transform, centre: ArrayLike, shift_mm: ArrayLike, sigma_mm: float) -> Transform:
    """Plant a fault: points at `centre` land `shift_mm` further on, and that dies away around them as a Gaussian."""
    grid = transform.grid
    lines = zip(grid.shape, grid.to_index(centre), grid.spacing, strict=True)
    x, y, z = np.ix_(*(np.exp(-0.5 * ((np.arange(n) - at) * step / sigma_mm) ** 2) for n, at, step in lines))
    bump = np.reshape(shift_mm, (3, 1, 1, 1)).astype(np.float32) * (x * y * z).round(6).astype(np.float32)
    return replace(transform, displacement=transform.displacement + bump)
