"""Following lesions: each moves as a rigid body, and the lung around it is matched without it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..anatomy.lesion_matching import LesionMatch, PointMap, match_lesions
from ..anatomy.surfaces import Surfaces
from ..core import Array, Grid, best_rigid_fit
from ..fields.constraints import RigidConstraint
from ..fields.sampling import apply_affine, sample
from ..fields.spline import Spline
from ..quality.pair import Pair

_HIDDEN_MARGIN = 0.25  # of the radius, where the surface cannot be seen
_IGNORED_MARGIN_MM = 3.0
_INVERSE_STEPS = 8
_INVERSE_RELAXATION = 0.8  # whole steps would oscillate where the field is steep


def follow_lesions(pair: Pair, rigid: Array, fields: Sequence[Spline]) -> list[LesionMatch]:
    """Match the lesions that are found in both scans. `fields` are the cavity's, and the wall's if any."""
    motions = [(_forwards(field, rigid), _backwards(field, rigid)) for field in fields]
    return match_lesions(pair.fixed.lesions, pair.moving.lesions, motions)


def lesion_mask(matches: Sequence[LesionMatch], rigid: Array, cavity: Spline, grid: Grid) -> Tensor:
    """Mark where on `grid` the cavity's field would compare a lesion of either scan with something."""
    certain = [match for match in matches if match.certain]
    if not certain:
        return torch.zeros(grid.shape, dtype=torch.bool, device=cavity.coefficients.device)
    there = Surfaces.joined([match.moving for match in certain])
    both = Surfaces.joined([*(match.fixed for match in certain), there.moved(_backwards(cavity, rigid)(there.centres))])
    return both.mask(grid, _IGNORED_MARGIN_MM)


def rigid_constraints(matches: Sequence[LesionMatch], rigid: Array, fields: Sequence[Spline]) -> list[RigidConstraint]:
    """Make a constraint for each lesion that moves it rigidly.

    One that changed size is held over its larger extent, so its contours keep their size.
    """
    constraints = []
    for match in matches:
        extent, motion = match.fixed, _forwards(fields[match.surroundings], rigid)
        if match.resized:
            extent = replace(extent, radii=extent.radii.maximum(match.moving.radii))
        if match.surroundings > 0:  # it moves with the wall, so to hold more of the wall with it costs nothing
            extent = extent.widened_where_hidden(_HIDDEN_MARGIN)
        matrix = _with_surroundings(match, motion) if match.resized and not match.same_shape else match.rigid
        constraints.append(RigidConstraint(extent.region(), matrix))
    return constraints


def _with_surroundings(match: LesionMatch, motion: PointMap) -> Array:
    """A lesion may shrink on one side alone, so its centre says where it went only beyond what its size explains."""
    here, there = match.fixed, match.moving
    points = here.points[0]
    matrix = best_rigid_fit(*(values.double().cpu().numpy() for values in (points, motion(points))))
    offset = (there.centres - apply_affine(matrix, here.centres.T).T)[0].cpu().numpy()
    explained_mm = abs(float(there.radius_mm - here.radius_mm))
    matrix[:3, 3] += offset * max(0, 1 - explained_mm / (np.linalg.norm(offset) + 1e-6))
    return matrix


def _forwards(field: Spline, rigid: Array) -> PointMap:
    def mapped(points: Tensor) -> Tensor:
        points = points.movedim(-1, 0)
        return apply_affine(rigid, points + sample(field.coefficients, field.grid, points)).movedim(0, -1)

    return mapped


def _backwards(field: Spline, rigid: Array) -> PointMap:
    def mapped(points: Tensor) -> Tensor:
        guess = target = apply_affine(np.linalg.inv(rigid), points.movedim(-1, 0))
        for _ in range(_INVERSE_STEPS):
            guess = guess.lerp(target - sample(field.coefficients, field.grid, guess), _INVERSE_RELAXATION)
        return guess.movedim(0, -1)

    return mapped
