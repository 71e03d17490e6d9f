"""The extreme phases of a registered 4D CT, and the registration between any two of its phases."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ...core import InputError, Transform, Volume, apply_matrix
from ...fields.jacobian import determinant
from ...quality.error_map import values_at
from ..spatial_registration import LUNG, SEEN, SpatialRegistration

Cycle = Mapping[str, SpatialRegistration]
"""From the reference to each phase, by the phase's name."""


def extreme_phases(cycle: Cycle) -> tuple[str, str]:
    """Name the phases in which the lung that all of them show is smallest and largest, whatever their labels say."""
    regions = [each.regions for each in cycle.values() if each.regions is not None]
    if len(regions) < len(cycle):
        raise InputError(
            "A phase of the 4D result lacks its map of regions (regions.nrrd), so its lungs are not known."
        )
    points = regions[0].grid.to_patient(np.argwhere(regions[0].array == LUNG))
    points = points[np.all([values_at(each, points, order=0) >= SEEN for each in regions], axis=0)]

    def lung_volume(name: str) -> float:
        transform = cycle[name].forward
        jacobian = determinant(torch.from_numpy(transform.displacement), transform.grid).numpy()
        return float(values_at(Volume(jacobian, transform.grid), points).sum())

    ranked = sorted(cycle, key=lung_volume)
    return ranked[0], ranked[-1]


def between_phases(cycle: Cycle, first: str, second: str) -> SpatialRegistration:
    """Join two phases by way of the reference, with `first` as the fixed scan.

    It fails if any phase has: the extremes of a cycle are known only from all of them.
    """
    back, onward = cycle[first].reversed(), cycle[second]
    return replace(
        onward,
        source=back.source,
        forward=_followed_by(back.forward, onward.forward),
        backward=_followed_by(onward.backward, back.backward),
        failures=tuple(f"phase {name}: {cause}" for name, each in cycle.items() for cause in each.objections),
        regions=None,
        findings=cycle[first].map_findings((*back.findings, *onward.findings)),
        read=lambda scan: (back if scan is back.source else onward.reversed()).source_ct(),
        approval=None,
    )


def _followed_by(first: Transform, second: Transform) -> Transform:
    """The phases of one 4D CT share a frame, so the grid of either field suits the two together."""
    grid, rigid = (second if first.is_rigid else first).grid, second.rigid @ first.rigid
    nodes = grid.to_patient(np.indices(grid.shape).T)
    field = apply_matrix(np.linalg.inv(rigid), second.map_points(first.map_points(nodes))) - nodes
    return Transform(rigid, np.ascontiguousarray(field.T, np.float32), grid)
