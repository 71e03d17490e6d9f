"""The checks that every result must pass. They look only at the two scans and the transform."""

import numpy as np
import torch
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.changes import Overlay
from ..anatomy.regions import EDGE_MARGIN_MM, region_of
from ..anatomy.thorax import Thorax
from ..core import Structure, Transform, apply_matrix
from ..core.methods import LUNG_ONLY_METHODS
from ..fields.jacobian import determinant
from ..fields.parallel import side_by_side
from ..fields.sampling import mapped_points
from ..fields.separable import as_float, interpolate, shrink
from .findings import Finding
from .guides import structure_match
from .lesions import lesion_findings
from .lungs import lung_findings
from .match import Match, TextureMatcher
from .pair import Pair
from .places import findings_in
from .verdict import Check, Verdict
from .wall import wall_findings

_PLAUSIBLE_VOLUME_RATIO = 3.0
_CUT_LUNG_ML = 3.0  # in the outermost voxels; the trachea gives less
_FOLDED_ML, _IMPLAUSIBLE_ML = 0.2, 8

_Judged = tuple[list[Check], list[Finding]]


def check_transform(
    pair: Pair, transform: Transform, inverse: Transform, method: str = "auto", focus: Structure | None = None
) -> Verdict:
    """Judge a transform by what its method claims: the whole thorax, a network's lungs, or one rigid structure."""
    if transform.is_rigid and method != "auto":
        return _check_rigid(pair, transform, focus)
    overlay, with_wall = _overlay(pair, transform), pair.has_walls and method not in LUNG_ONLY_METHODS
    (lungs, in_lungs), ((deformation, distorted), (wall, in_wall)) = side_by_side(
        lambda: _check_lungs(pair, overlay, transform, inverse),
        lambda: (
            _deformation(pair.fixed, overlay, transform, inverse),
            _check_wall(pair, transform) if with_wall else ([], []),
        ),
    )
    scope = "the lungs only" if method in LUNG_ONLY_METHODS else _scope(pair)
    return Verdict((*lungs, *deformation, *wall), scope, (*in_lungs, *distorted, *in_wall))


def _check_lungs(pair: Pair, overlay: Overlay, transform: Transform, inverse: Transform) -> _Judged:
    vessels = _match(pair, pair.vessels, transform)
    checks = [
        *_overlap(pair, overlay, least_dice=0.85),
        Check("lung_match", vessels.overall, "The vessels do not line up: is this one patient?", at_least=0.5),
        Check("unmatched_lung_percent", vessels.lost_percent, "Much of the lung does not line up", at_most=10),
    ]
    return checks, lung_findings(pair.fixed, overlay, vessels, *lesion_findings(pair, transform, inverse))


def _check_wall(pair: Pair, transform: Transform) -> _Judged:
    wall = _match(pair, pair.walls, transform)
    lined_up = Check("wall_match", wall.overall, "The chest walls do not line up", at_least=0.45)
    return [lined_up, _spine_shift(pair, transform)], wall_findings(pair, transform, wall)


def _scope(pair: Pair) -> str:
    """A scan whose lungs run into the edge of what it saw holds only part of the thorax."""
    for scan in (pair.fixed, pair.moving):
        in_view = scan.field_of_view
        rim = shapes.dilate(~in_view) | shapes.slice_edges(in_view, 0) | shapes.slice_edges(in_view, 2)
        if not scan.has_wall or float((rim & scan.lungs).sum()) * scan.grid.voxel_ml > _CUT_LUNG_ML:
            return "the part of the thorax that both scans show"
    return "the whole thorax"


def _check_rigid(pair: Pair, transform: Transform, focus: Structure | None) -> Verdict:
    """A rigid result claims to align the spine or the `focus`, and not to follow the breath."""
    checks = _overlap(pair, _overlay(pair, transform), least_dice=0.6)
    if focus:
        match = structure_match(pair, transform, region_of(focus, EDGE_MARGIN_MM))
        checks.append(Check("structure_match", match, "The structure to match does not line up", at_least=0.6))
        return Verdict(tuple(checks), "rigid alignment of one structure only; breathing is not followed")
    if pair.has_walls:
        spine = _match(
            pair, TextureMatcher(pair.fixed, pair.moving, (pair.fixed.spine, pair.moving.spine), 3), transform
        )
        checks.append(Check("spine_match", spine.overall, "The spines do not line up", at_least=0.55))
    return Verdict(tuple(checks), "rigid alignment only; breathing is not followed")


def overlap_at_all(pair: Pair, transform: Transform) -> bool:
    """Whether any of the fixed scan's field of view lands in the moving scan."""
    points = pair.fixed.grid.to_patient(8 * pair.fixed.field_of_view[::8, ::8, ::8].nonzero().cpu().numpy())
    return bool(pair.moving.grid.contains(transform.map_points(points)).any())


def _overlay(pair: Pair, transform: Transform) -> Overlay:
    return pair.outlines(mapped_points(transform, pair.outlines.grid, pair.device))


def _match(pair: Pair, matcher: TextureMatcher, transform: Transform) -> Match:
    return matcher(mapped_points(transform, matcher.grid, pair.device))


def _overlap(pair: Pair, overlay: Overlay, least_dice: float) -> list[Check]:
    both = overlay.field_of_view.amin(0)
    shared_ml = (overlay.lungs * both).sum((1, 2, 3)).cpu().numpy() * overlay.grid.voxel_ml
    shared = min(1, float((shared_ml / pair.outlines.lung_ml).max()))
    here, there = (overlay.lungs > 0.5) & (both > 0.9)
    dice = float(2 * (here & there).sum() / (here.sum() + there.sum()))
    return [
        Check("shared_lung_fraction", shared, "The scans show too little of the same lung", at_least=0.3),
        Check("lung_dice", dice, "The lungs do not overlap well", at_least=least_dice),
    ]


def _deformation(fixed: Thorax, overlay: Overlay, transform: Transform, inverse: Transform) -> _Judged:
    box = transform.grid.box_around(fixed.grid.corners)
    grid = transform.grid.cropped(box)
    jacobian = determinant(
        torch.from_numpy(transform.displacement).to(fixed.hu.device)[:, box[0], box[1], box[2]], grid
    )
    lungs, body = (shrink(mask, fixed.grid, grid) for mask in (fixed.lungs, fixed.body))
    folded = ~(jacobian > 0)
    implausible = (jacobian < 1 / _PLAUSIBLE_VOLUME_RATIO) | (jacobian > _PLAUSIBLE_VOLUME_RATIO)
    # Beyond what both scans saw, the field only fades.
    implausible &= interpolate(overlay.field_of_view.amin(0), overlay.grid, grid) > 0.5
    points = _points_in(fixed.lungs, fixed)
    round_trip = np.linalg.norm(inverse.map_points(transform.map_points(points)) - points, axis=1).mean()
    checks = [
        Check("folded_lung_percent", _percent(folded, lungs), "The transform folds the lung", at_most=0.05),
        Check("folded_body_percent", _percent(folded, body), "The transform folds tissue", at_most=0.1),
        Check(
            "implausible_lung_percent",
            _percent(implausible, lungs),
            "Lung changes its volume over threefold",
            at_most=5,
        ),
        Check("round_trip_mm", float(round_trip), "The inverse does not undo the transform", at_most=0.5),
    ]
    message = "the transform folds {volume} of tissue in the {place} chest"
    findings = findings_in(folded & (body > 0.5), grid, fixed, "folding", message, _FOLDED_ML, margin=2)
    message = "{volume} of the {place} lung changes its volume over threefold"
    return checks, findings + findings_in(
        implausible & (lungs > 0.9), grid, fixed, "implausible_volume", message, _IMPLAUSIBLE_ML
    )


def _spine_shift(pair: Pair, transform: Transform) -> Check:
    """Everything outside the scans moves by the rigid part alone, so that part must be right too."""
    points = _points_in(pair.fixed.spine, pair.fixed)
    landed = transform.map_points(points)
    shifts = np.linalg.norm(landed - apply_matrix(transform.rigid, points), axis=1)
    scanned = pair.moving.grid.contains(landed)  # beyond the moving scan any transform is rigid
    shift = np.median(shifts[scanned]) if scanned.any() else np.nan
    return Check("spine_shift_mm", float(shift), "The rigid or initial alignment misses the spine", at_most=8)


def _points_in(mask: Tensor, thorax: Thorax) -> np.ndarray:
    return thorax.grid.to_patient(5 * mask[::5, ::5, ::5].nonzero().cpu().numpy())


def _percent(where: Tensor, weight: Tensor) -> float:
    return float(100 * as_float(where).mul_(weight).sum() / weight.sum())
