"""Propagating contours from one scan to the other."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ...core import Array, Grid, InputError, Progress, Transform, Volume, apply_matrix, silent
from ...core.methods import LUNG_ONLY_METHODS
from ...core.provenance import FAILED_FLAG
from ...core.structure import Contoured, Marker, Structure
from ...quality.error_map import error_at
from ...quality.findings import finding_flags, percent_text
from ...registration.guidance.guides import Guides
from ..spatial_registration import LUNG, UNSEEN, SpatialRegistration
from .agreement import MEASURES, agreement
from .interpolation import moved
from .labelmaps import abutting
from .structures import Contours, PropagatedStructure, fine_slices, is_target

_UNSEEN_ABOVE, _OUTSIDE_LUNG_ABOVE = 0.02, 0.1
_TARGET_CHANGE_ABOVE = 0.15


def propagate_structures(
    items: Sequence[Contoured],
    registration: SpatialRegistration,
    grid: Grid,
    *,
    targets: Collection[Contoured] = (),
    reference: Contours | None = None,
    error: Volume | None = None,
    failed: bool = False,
    progress: Progress = silent,
) -> list[PropagatedStructure]:
    """Propagate to `grid`: the destination's, with its slices last. `reference` is compared by name.

    `error`, the expected error on the fixed image, is summarised for each. `targets` count as targets whatever their
    names and types. `failed` flags them all as resting on a failed registration.
    """
    _require_on_source(items, registration)
    propagated, touching = [], abutting([item for item in items if isinstance(item, Structure)])
    for number, item in enumerate(items):
        progress("Propagating contours", number / len(items))
        each = _propagate(item, registration, grid, item in touching)
        each = each.flagged(FAILED_FLAG) if failed else each
        change = 0 if each.mean_jacobian is None else each.mean_jacobian - 1
        if abs(change) > _TARGET_CHANGE_ABOVE and (item in targets or is_target(item)):
            each = each.flagged(f"volume changes by {100 * change:+.0f} %")
        propagated.append(each)
    propagated = propagated if reference is None else _compared(propagated, reference, registration.guides)
    if error is None:
        return propagated
    on_fixed = items if registration.source_side == "fixed" else [each.result for each in propagated]
    return [
        replace(each, figures={**each.figures, **_expected_error(item, error)})
        for each, item in zip(propagated, on_fixed, strict=True)
    ]


def _expected_error(item: Contoured, error: Volume) -> dict[str, float | None]:
    figures = error_at(*_samples(item), error)
    return {f"expected_error_{name}": value if np.isfinite(value) else None for name, value in figures.items()}


def _samples(item: Contoured) -> tuple[Array, Array]:
    if isinstance(item, Marker):
        return item.points, np.full(len(item.points), 1 / len(item.points))
    return item.samples(8000)


def _require_on_source(items: Sequence[Contoured], registration: SpatialRegistration) -> None:
    boxes = [item.points if isinstance(item, Marker) else item.grid.corners for item in items]
    low, high = registration.source.grid.bounds
    if boxes and not any((box.max(0) > low).all() and (box.min(0) < high).all() for box in boxes):
        raise InputError(f"The contours lie wholly outside {registration.source.name}, so they were not drawn on it.")


def _propagate(item: Contoured, registration: SpatialRegistration, grid: Grid, abuts: bool) -> PropagatedStructure:
    points, weights = _samples(item)
    landed = registration.forward.map_points(points)
    before, after = (weights @ places if len(places) else np.full(3, np.nan) for places in (points, landed))
    flags = _flags(registration, points, weights, ~grid.contains(landed), isinstance(item, Structure))
    flags += tuple(finding_flags(registration.source_findings, item))
    from_bone = after - apply_matrix(registration.forward.rigid, before)
    if isinstance(item, Marker):
        return PropagatedStructure(replace(item, points=landed), None, before, after, from_bone, None, flags)
    flags += item.flags
    if (
        item.lies_on(registration.destination.grid)
        and not item.lies_on(fine_slices(registration.source.grid))
        and not item.lies_on(registration.source.grid)
    ):
        flags = (*flags, "came on the voxels of the destination: is the direction right?")
    jacobian = float(weights @ _jacobian(registration.forward, points, item.grid)) if len(points) else None
    result = moved(item, registration.forward, registration.backward, grid, abuts=abuts)
    return PropagatedStructure(result, item.volume_ml, before, after, from_bone, jacobian, flags)


def _jacobian(transform: Transform, points: Array, grid: Grid) -> Array:
    """The determinant across each of the grid's voxels that are centred at the points."""
    edges = grid.affine[:3, :3].T
    landed = [transform.map_points(points + edge / 2) - transform.map_points(points - edge / 2) for edge in edges]
    return np.asarray(np.linalg.det(np.stack(landed, 1)) / np.linalg.det(edges))


def _flags(
    registration: SpatialRegistration, points: Array, weights: Array, outside: Array, is_cut: bool
) -> tuple[str, ...]:
    if not len(points):
        return ("empty",)
    flags = []
    if lost := float(weights @ outside):
        flags.append(f"{percent_text(lost)} leaves the field of view" + (" and is cut off" if is_cut else ""))
    regions = registration.regions_at(points)
    if regions is not None and (unseen := weights @ ((regions == UNSEEN) & ~outside)) > _UNSEEN_ABOVE:
        flags.append(f"{percent_text(unseen)} lies outside the region that was registered")
    if registration.method in LUNG_ONLY_METHODS:
        if regions is None:
            flags.append(f"may lie outside the lung, which alone {registration.method} follows")
        elif (beyond := weights @ (regions != LUNG)) > _OUTSIDE_LUNG_ABOVE:
            flags.append(f"{percent_text(beyond)} lies outside the lung, which alone {registration.method} follows")
    return tuple(flags)


def _compared(propagated: list[PropagatedStructure], reference: Contours, guides: Guides) -> list[PropagatedStructure]:
    known = {structure.name.strip().casefold(): structure for structure in reference.structures}
    rows = []
    for each in propagated:
        twin = known.get(each.result.label.name.strip().casefold())
        comparable = twin is not None and isinstance(each.result, Structure)
        rows.append(replace(each, figures=agreement(each.result, twin) if comparable else dict.fromkeys(MEASURES)))  # type: ignore[arg-type]
    if all(row.figures["dice"] is None for row in rows):
        names = ", ".join(structure.name for structure in reference.structures)
        raise InputError(
            f"{reference.image_reference.name}: none of its structures ({names}) has the name of a propagated one."
        )
    return [
        replace(row, figures=dict.fromkeys(MEASURES)).flagged("used as a guide, so its agreement is no evidence")
        if guides.uses_contour(row.result.label.name)
        else row
        for row in rows
    ]
