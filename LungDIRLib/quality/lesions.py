"""Findings about lesions: those that changed size, and those that a transform does not lay on their partners."""

from dataclasses import replace

import torch

from ..anatomy.lesion_matching import LesionMatch, PointMap, match_lesions, unmatched
from ..anatomy.surfaces import Surfaces
from ..anatomy.thorax import Thorax
from ..core import Transform
from ..fields.sampling import map_points, sample
from ..fields.separable import as_float
from .findings import Finding
from .pair import Pair
from .places import place_text, volume_text

_MISPLACED_MM = 2.0
_LEAST_AGREEMENT, _LEAST_EDGE_CONTRAST = 0.6, 0.3
_MARGIN_MM, _RIM_MM = 2.0, 4.0


def lesion_findings(pair: Pair, transform: Transform, inverse: Transform) -> tuple[list[Finding], list[Surfaces]]:
    """Report the lesions that changed size or do not match, the largest first, and list those that are in place.

    Only the scans and the transform are used, so that any system's transform is judged alike.
    """
    fixed, moving, forwards, backwards = pair.fixed, pair.moving, _point_map(transform), _point_map(inverse)
    matches, findings = match_lesions(fixed.lesions, moving.lesions, [(forwards, backwards)]), []
    in_place = []
    for match in matches:
        if match.certain and (problem := _problem(match, forwards, moving)):
            lesions = {"fixed": match.fixed, "moving": match.moving.moved(backwards(match.moving.centres))}
            findings.append(_finding(*problem, lesions, fixed))
        elif match.certain and match.same_shape:
            in_place.append(_with_rim(match, backwards))
    for lesion in unmatched(fixed.lesions, [match.fixed for match in matches]):
        if _lands_wrongly(lesion, forwards, moving):
            findings.append(_finding("lesion_mismatch", "{mass} does not match", {"fixed": lesion}, fixed))
    for lesion in unmatched(moving.lesions, [match.moving for match in matches]):
        if _lands_wrongly(lesion, backwards, fixed):
            lesions = {"moving": lesion.moved(backwards(lesion.centres))}
            findings.append(_finding("lesion_mismatch", "{mass} of the moving scan does not match", lesions, fixed))
    return sorted(findings, key=lambda finding: -finding.volume_ml), in_place


def _with_rim(match: LesionMatch, backwards: PointMap) -> Surfaces:
    """The fixed scan's lesion, with the lung that is squeezed against it in the moving scan."""
    here, there = match.fixed, match.moving
    rim = backwards(there.points + _RIM_MM * there.directions) - here.centres[:, None]
    return replace(here, radii=here.radii.maximum(rim.norm(dim=2)))


def _point_map(transform: Transform) -> PointMap:
    return lambda points: map_points(transform, points.movedim(-1, 0)).movedim(0, -1)


def _problem(match: LesionMatch, forwards: PointMap, moving: Thorax) -> tuple[str, str] | None:
    """The kind of finding, and its message."""
    if match.resized:
        volumes = "{fixed} in the fixed scan, and {moving} in the moving scan"
        return "lesion_size_changed", "a mass in the {place} lung changed size: " + volumes
    if not match.same_shape:
        return ("lesion_mismatch", "{mass} does not match") if _lands_wrongly(match.fixed, forwards, moving) else None
    miss_mm = float((forwards(match.fixed.points) - match.moving.points).mean(1).norm())
    return ("lesion_mismatch", f"{{mass}} lands {miss_mm:.0f} mm off") if miss_mm > _MISPLACED_MM else None


def _lands_wrongly(lesion: Surfaces, motion: PointMap, other: Thorax) -> bool:
    """Whether the other scan saw the place where it lands, and has no like edge under much of its exposed surface."""
    density = other.lesions.density
    step = lesion.normals * max(_MISPLACED_MM, density.voxel_mm)
    landed = motion(torch.stack([lesion.points - step, lesion.points + step]))
    inside, outside = density.at(landed)
    agreeing = (inside - outside > _LEAST_EDGE_CONTRAST * lesion.contrast_hu) * lesion.exposed
    if agreeing.sum() >= _LEAST_AGREEMENT * lesion.exposed.sum():
        return False
    return bool(sample(as_float(other.field_of_view), other.grid, landed.movedim(-1, 0), "zeros").mean() > 0.8)


def _finding(kind: str, message: str, lesions: dict[str, Surfaces], fixed: Thorax) -> Finding:
    """`lesions` are by the scan that shows each, and lie where the transform puts them on the fixed scan."""
    both, volumes = Surfaces.joined(list(lesions.values())), {s: float(one.volume_ml) for s, one in lesions.items()}
    centre = tuple(round(mm, 1) for mm in both.centres[0].tolist())
    place, texts = place_text(centre, fixed), {side: volume_text(ml) for side, ml in volumes.items()}
    text = message.format(mass=f"a {next(iter(texts.values()))} mass in the {place} lung", place=place, **texts)
    figures = {f"{side}_volume_ml": ml for side, ml in volumes.items()}
    return Finding(kind, text, centre, max(volumes.values()), both.region(_MARGIN_MM), figures)
