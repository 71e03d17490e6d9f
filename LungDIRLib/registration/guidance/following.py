"""Following guides from a finished transform: the new transform, its inverse, and what the images say of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...anatomy.regions import mask_on, region_of
from ...anatomy.thorax import Thorax
from ...core import InputError, Structure, Transform, Volume
from ...fields.inversion import invert_near
from ...quality.findings import Finding
from ...quality.guides import contradicts_point, contradicts_region, guide_finding
from ...quality.lesions import lesion_findings
from ...quality.pair import Pair
from ..solver import Solver
from .demands import BodyDemand, Demands, PointDemand, demands_of, on_fixed_scan
from .guides import CONTRADICTED, IGNORED, NO_GUIDES, Guides
from .patch import meet_demands
from .refusals import require_met, require_possible

_LEAST_LUNG_FRACTION = 0.3
_LESION_CLEARANCE_MM = 3.0


@dataclass(frozen=True, eq=False)
class Guided:
    """A transform that follows guides, its inverse, and a finding for each new guide that the images contradict."""

    transform: Transform
    inverse: Transform
    contradicted: tuple[Finding, ...] = ()


def follow_guides(
    solver: Solver, transform: Transform, inverse: Transform, guides: Guides, earlier: Guides = NO_GUIDES
) -> Guided:
    """Change a transform near the guides until it meets them, or refuse them. It meets the `earlier` ones already."""
    pair = solver.pair
    require_possible(pair, transform, inverse, guides)
    demands = demands_of(pair, transform, inverse, guides, earlier)
    if not demands.new:
        return Guided(transform, inverse)
    demands.kept += _lesions_in_place(pair, transform, inverse, demands)
    corrected, box, folds = meet_demands(solver, transform, demands)
    require_met(demands, corrected, folds)
    contradicted = _contradicted(pair, transform, corrected, demands)
    return Guided(corrected, invert_near(corrected, inverse, box, pair.device), contradicted)


def second_opinion(solver: Solver, opinion: Transform, inverse: Transform, guides: Guides) -> Transform:
    """Make another registration of the same scans follow the guides as far as it can. Nothing is refused."""
    try:
        demands = demands_of(solver.pair, opinion, inverse, guides, guides.ignored_only())
    except InputError:  # it is so far off that it should go on disagreeing
        return opinion
    return meet_demands(solver, opinion, demands).transform if demands.new else opinion


def ignoring(pair: Pair, guides: Guides) -> Pair:
    """Leave the ignored structures out of all that compares the two scans."""
    if not (guides.ignored_fixed or guides.ignored_moving):
        return pair
    return Pair(_ignoring(pair.fixed, guides.ignored_fixed), _ignoring(pair.moving, guides.ignored_moving))


def ignored_findings(pair: Pair, inverse: Transform, guides: Guides) -> list[Finding]:
    """Report each ignored structure, since the images did not say how it moves."""
    regions = [(each.name, region_of(each)) for each in guides.ignored_fixed]
    regions += [(each.name, on_fixed_scan(each, inverse)) for each in guides.ignored_moving]
    message = "{!r} was left out of the match, so its motion is only that of the tissue around it"
    return [guide_finding(IGNORED, message.format(name), region, pair.fixed) for name, region in regions]


def _ignoring(scan: Thorax, structures: Sequence[Structure]) -> Thorax:
    if not structures:
        return scan
    ignored = mask_on([region_of(each) for each in structures], scan.grid, scan.hu.device)
    if (scan.lungs & ~ignored).sum() < _LEAST_LUNG_FRACTION * scan.lungs.sum():
        names = " and ".join(repr(each.name) for each in structures)
        raise InputError(f"To ignore {names} would leave under {_LEAST_LUNG_FRACTION:.0%} of the lungs to match.")
    return replace(scan, ignored=ignored, features={})


def _lesions_in_place(pair: Pair, transform: Transform, inverse: Transform, demands: Demands) -> list[Volume]:
    """A lesion that lies on its partner stays there, unless a guide is about that very lesion."""
    centres = pair.fixed.lesions.surfaces.centres.cpu().numpy()
    if not any(each.reaches(centres) for each in demands.new):
        return []
    lesions = lesion_findings(pair, transform, inverse)[1]
    return [
        each.region()
        for each in lesions
        if not any(demand.touches(each.region(_LESION_CLEARANCE_MM)) for demand in demands.new)
    ]


def _contradicted(pair: Pair, before: Transform, after: Transform, demands: Demands) -> tuple[Finding, ...]:
    findings: dict[str, Finding] = {}
    bodies = {each.name for each in demands.bodies}
    for each in demands.new:
        if isinstance(each, PointDemand):
            lost = each.name not in bodies and contradicts_point(pair, before, each.fixed, each.moving)
        else:
            judged = isinstance(each, BodyDemand) or each in demands.surfaces
            lost = judged and isinstance(each.region, Volume) and contradicts_region(pair, before, after, each.region)
        if lost:
            message = f"the images contradict the {each.name}, which was followed"
            finding = guide_finding(CONTRADICTED, message, each.region, pair.fixed)
            moved = np.linalg.norm(after.map_points(finding.points) - before.map_points(finding.points), axis=1)
            findings.setdefault(each.name, replace(finding, figures={"moved_mm": float(moved.max())}))
    return tuple(findings.values())
