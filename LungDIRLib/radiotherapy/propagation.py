"""Carrying contours from one scan to the other."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..geometry import Array, Contoured, Grid, Marker, Structure, Transform, Volume, apply_matrix
from ..methods import LUNG_ONLY_METHODS
from ..progress import Progress, silent
from ..quality.findings import finding_flags, percent_text
from ..quality.trust import error_at
from .agreement import MEASURES, agreement
from .contours import Carried, Contours, fine_slices
from .layers import abutting
from .motion import is_target
from .passage import LUNG, UNSEEN, Passage
from .shapes import moved

_UNSEEN_ABOVE, _OUTSIDE_LUNG_ABOVE = 0.02, 0.1
_TARGET_CHANGE_ABOVE = 0.15


def propagate_contours(
    items: Sequence[Contoured],
    passage: Passage,
    grid: Grid,
    *,
    targets: Collection[Contoured] = (),
    reference: Contours | None = None,
    error: Volume | None = None,
    progress: Progress = silent,
) -> list[Carried]:
    """On to `grid`: the destination's, with its slices last. `reference` is compared with the results, name by name.

    `error`, the expected error on the fixed image, is summarised for each. `targets` count as targets whatever their
    names and types.
    """
    _require_on_source(items, passage)
    carried, touching = [], abutting([item for item in items if isinstance(item, Structure)])
    for number, item in enumerate(items):
        progress("Propagating contours", number / len(items))
        each = _carry(item, passage, grid, item in touching)
        change = 0 if each.mean_jacobian is None else each.mean_jacobian - 1
        if abs(change) > _TARGET_CHANGE_ABOVE and (item in targets or is_target(item)):
            each = each.flagged(f"volume changes by {100 * change:+.0f} %")
        carried.append(each)
    carried = carried if reference is None else _compared(carried, reference)
    if error is None:
        return carried
    on_fixed = items if passage.source_side == "fixed" else [each.result for each in carried]
    return [
        replace(each, figures={**each.figures, **_expected_error(item, error)})
        for each, item in zip(carried, on_fixed, strict=True)
    ]


def _expected_error(item: Contoured, error: Volume) -> dict[str, float | None]:
    figures = error_at(*_samples(item), error)
    return {f"expected_error_{name}": value if np.isfinite(value) else None for name, value in figures.items()}


def _samples(item: Contoured) -> tuple[Array, Array]:
    if isinstance(item, Marker):
        return item.points, np.full(len(item.points), 1 / len(item.points))
    return item.samples(8000)


def _require_on_source(items: Sequence[Contoured], passage: Passage) -> None:
    boxes = [item.points if isinstance(item, Marker) else item.grid.corners for item in items]
    low, high = passage.source.grid.bounds
    if boxes and not any((box.max(0) > low).all() and (box.min(0) < high).all() for box in boxes):
        raise InputError(f"The contours lie wholly outside {passage.source.name}, so they were not drawn on it.")


def _carry(item: Contoured, passage: Passage, grid: Grid, abuts: bool) -> Carried:
    points, weights = _samples(item)
    landed = passage.forward.map_points(points)
    before, after = (weights @ places if len(places) else np.full(3, np.nan) for places in (points, landed))
    flags = _flags(passage, points, weights, ~grid.contains(landed), isinstance(item, Structure))
    flags += tuple(finding_flags(passage.source_findings, item))
    from_bone = after - apply_matrix(passage.forward.rigid, before)
    if isinstance(item, Marker):
        return Carried(replace(item, points=landed), None, before, after, from_bone, None, flags)
    if (
        item.lies_on(passage.destination.grid)
        and not item.lies_on(fine_slices(passage.source.grid))
        and not item.lies_on(passage.source.grid)
    ):
        flags = (*flags, "came on the voxels of the destination: is the direction right?")
    jacobian = float(weights @ _jacobian(passage.forward, points, item.grid)) if len(points) else None
    result = moved(item, passage.forward, passage.backward, grid, abuts=abuts)
    return Carried(result, item.volume_ml, before, after, from_bone, jacobian, flags)


def _jacobian(transform: Transform, points: Array, grid: Grid) -> Array:
    """The determinant across each of the grid's voxels that are centred at the points."""
    edges = grid.affine[:3, :3].T
    landed = [transform.map_points(points + edge / 2) - transform.map_points(points - edge / 2) for edge in edges]
    return np.asarray(np.linalg.det(np.stack(landed, 1)) / np.linalg.det(edges))


def _flags(passage: Passage, points: Array, weights: Array, outside: Array, is_cut: bool) -> tuple[str, ...]:
    if not len(points):
        return ("empty",)
    flags = []
    if lost := float(weights @ outside):
        flags.append(f"{percent_text(lost)} leaves the field of view" + (" and is cut off" if is_cut else ""))
    regions = passage.regions_at(points)
    if regions is not None and (unseen := weights @ ((regions == UNSEEN) & ~outside)) > _UNSEEN_ABOVE:
        flags.append(f"{percent_text(unseen)} lies outside the region that was registered")
    if passage.method in LUNG_ONLY_METHODS:
        if regions is None:
            flags.append(f"may lie outside the lung, which alone {passage.method} follows")
        elif (beyond := weights @ (regions != LUNG)) > _OUTSIDE_LUNG_ABOVE:
            flags.append(f"{percent_text(beyond)} lies outside the lung, which alone {passage.method} follows")
    if passage.failures:
        flags.append("FAILED registration, used by override")
    return tuple(flags)


def _compared(carried: list[Carried], reference: Contours) -> list[Carried]:
    known = {structure.name.strip().casefold(): structure for structure in reference.structures}
    rows = []
    for each in carried:
        twin = known.get(each.result.label.name.strip().casefold())
        comparable = twin is not None and isinstance(each.result, Structure)
        rows.append(replace(each, figures=agreement(each.result, twin) if comparable else dict.fromkeys(MEASURES)))  # type: ignore[arg-type]
    if all(row.figures["dice"] is None for row in rows):
        names = ", ".join(structure.name for structure in reference.structures)
        raise InputError(
            f"{reference.citation.name}: none of its structures ({names}) has the name of a propagated one."
        )
    return rows
