"""The checks that every result must pass. They look only at the two scans and the transform."""

import numpy as np
import torch
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.changes import Overlay
from ..anatomy.thorax import Thorax
from ..fields.jacobian import determinant
from ..fields.sampling import mapped_points
from ..fields.separable import as_float, interpolate, shrink
from ..geometry import Transform, apply_matrix
from .findings import Finding
from .lesion_findings import lesion_findings
from .match import Match, TextureMatcher
from .pair import Pair
from .places import findings_in
from .verdict import Check, Verdict
from .wall import wall_findings

_PLAUSIBLE_VOLUME_RATIO = 3.0
_CUT_LUNG_ML = 3.0  # in the outermost voxels; the trachea gives less


def check_transform(pair: Pair, transform: Transform, inverse: Transform) -> Verdict:
    lungs = check_lungs(pair, transform, inverse)
    checks, findings = list(lungs.checks), list(lungs.findings)
    if pair.has_walls:
        wall = _match(pair, pair.walls, transform)
        checks.append(Check("wall_match", wall.overall, "The chest walls do not line up", at_least=0.45))
        checks.append(_spine_shift(pair, transform))
        findings += wall_findings(pair, transform, wall)
    return Verdict(tuple(checks), _scope(pair), tuple(findings))


def check_lungs(pair: Pair, transform: Transform, inverse: Transform) -> Verdict:
    overlay, lungs = _overlay(pair, transform), _match(pair, pair.vessels, transform)
    deformation, distorted = _deformation(pair.fixed, overlay, transform, inverse)
    checks = (
        *_overlap(pair, overlay, least_dice=0.85),
        Check("lung_match", lungs.overall, "The vessels do not line up: is this one patient?", at_least=0.5),
        Check("unmatched_lung_percent", lungs.lost_percent, "Much of the lung does not line up", at_most=10),
        *deformation,
    )
    findings = lesion_findings(pair, transform, inverse)
    findings += _lung_findings(pair.fixed, overlay, lungs, findings)
    return Verdict(checks, "the lungs only", (*findings, *distorted))


def _lung_findings(fixed: Thorax, overlay: Overlay, vessels: Match, known: list[Finding]) -> list[Finding]:
    """Lung that is solid in the other scan, or whose vessels do not match, unless a known finding explains it."""
    message = "{volume} of the {place} lung is aerated in one scan and solid in the other"
    solid = findings_in(overlay.solid_in_one_scan(), overlay.grid, fixed, "lung_in_one_scan", message, 1, margin=2)
    message = "the vessels do not match in {volume} of the {place} lung"
    lost = findings_in(
        vessels.lost > 0.45, vessels.grid, fixed, "lung_mismatch", message, 5 / vessels.overall**2, margin=1
    )
    return [new for new in solid + lost if not any(old.touches(np.array([new.centre_mm]))[0] for old in known)]


def _scope(pair: Pair) -> str:
    """A scan whose lungs run into the edge of what it saw holds only part of the thorax."""
    for scan in (pair.fixed, pair.moving):
        rim = shapes.dilate(~scan.seen) | shapes.slice_edges(scan.seen, 0) | shapes.slice_edges(scan.seen, 2)
        if not scan.has_wall or float((rim & scan.lungs).sum()) * scan.grid.voxel_ml > _CUT_LUNG_ML:
            return "the part of the thorax that both scans show"
    return "the whole thorax"


def check_rigid(pair: Pair, transform: Transform) -> Verdict:
    """A rigid result claims to align the spine, and not to follow the breath."""
    checks = _overlap(pair, _overlay(pair, transform), least_dice=0.6)
    if pair.has_walls:
        spine = _match(
            pair, TextureMatcher(pair.fixed, pair.moving, (pair.fixed.spine, pair.moving.spine), 3), transform
        )
        checks.append(Check("spine_match", spine.overall, "The spines do not line up", at_least=0.55))
    return Verdict(tuple(checks), "rigid alignment only; breathing is not followed")


def overlap_at_all(pair: Pair, transform: Transform) -> bool:
    seen = pair.fixed.grid.to_patient(8 * pair.fixed.seen[::8, ::8, ::8].nonzero().cpu().numpy())
    return bool(pair.moving.grid.contains(transform.map_points(seen)).any())


def _overlay(pair: Pair, transform: Transform) -> Overlay:
    return pair.outlines(mapped_points(transform, pair.outlines.grid, pair.device))


def _match(pair: Pair, matcher: TextureMatcher, transform: Transform) -> Match:
    return matcher(mapped_points(transform, matcher.grid, pair.device))


def _overlap(pair: Pair, overlay: Overlay, least_dice: float) -> list[Check]:
    both = overlay.seen.amin(0)
    shared_ml = (overlay.lungs * both).sum((1, 2, 3)).cpu().numpy() * overlay.grid.voxel_ml
    shared = min(1, float((shared_ml / pair.outlines.lung_ml).max()))
    here, there = (overlay.lungs > 0.5) & (both > 0.9)
    dice = float(2 * (here & there).sum() / (here.sum() + there.sum()))
    return [
        Check("shared_lung_fraction", shared, "The scans show too little of the same lung", at_least=0.3),
        Check("lung_dice", dice, "The lungs do not overlap well", at_least=least_dice),
    ]


def _deformation(
    fixed: Thorax, overlay: Overlay, transform: Transform, inverse: Transform
) -> tuple[list[Check], list[Finding]]:
    box = transform.grid.box_around(fixed.grid.corners)
    grid = transform.grid.cropped(box)
    jacobian = determinant(
        torch.from_numpy(transform.displacement).to(fixed.hu.device)[:, box[0], box[1], box[2]], grid
    )
    lungs, body = (shrink(mask, fixed.grid, grid) for mask in (fixed.lungs, fixed.body))
    folded = ~(jacobian > 0)
    implausible = (jacobian < 1 / _PLAUSIBLE_VOLUME_RATIO) | (jacobian > _PLAUSIBLE_VOLUME_RATIO)
    implausible &= interpolate(overlay.seen.amin(0), overlay.grid, grid) > 0.5  # beyond that the field only fades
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
    findings = findings_in(folded & (body > 0.5), grid, fixed, "folding", message, 0.2, margin=2)
    message = "{volume} of the {place} lung changes its volume over threefold"
    return checks, findings + findings_in(implausible & (lungs > 0.9), grid, fixed, "implausible_volume", message, 8)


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
