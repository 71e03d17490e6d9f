"""The places that a QA report pictures: its targets or lesions, its findings and the user's points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..anatomy.lesion_matching import PointMap, match_lesions, unmatched
from ..core import Array, Label, Structure, Transform
from ..fields.sampling import map_points
from ..quality.places import place_text, volume_text
from ..registration.guidance.guides import same_name
from ..registration.result import Registration
from .options import ReportOptions
from .pictures import LEAST_WIDTH_MM, point_within, width_for
from .targets import pictured_targets

MOST_LESIONS, MOST_GUIDES = 5, 6
_SAME_PLACE_MM = 5
_FINDING_COLOUR = (255, 160, 0)


@dataclass(frozen=True, eq=False)
class Place:
    """A place on the fixed image."""

    kind: str
    """One of "target", "lesion", "finding", "guide" and "point"."""
    name: str
    centre: Array
    width_mm: float = LEAST_WIDTH_MM
    outline: Structure | None = None
    """What is drawn there besides the user's contours."""
    targets: tuple[str, ...] = ()
    """The names of the targets that it is the place of."""

    @classmethod
    def around(
        cls, kind: str, name: str, centre: Array, extent: Structure, outline: Structure | None = None
    ) -> "Place":
        """Make one that is wide enough to show all of `extent`, with some of what surrounds it."""
        return cls(kind, name, centre, width_for(extent, centre), outline)


def find_places(registration: Registration, carried: Sequence[Structure], options: ReportOptions) -> list[Place]:
    """List the places in the order of the page. `carried` are the moving scan's structures, on the fixed image."""
    findings = []
    for number, finding in enumerate(registration.verdict.findings, 1):
        label = Label(f"Region of finding {number}", colour=_FINDING_COLOUR)
        region = Structure.from_mask(label, finding.region.array, finding.region.grid)
        findings.append(Place.around("finding", finding.message, np.array(finding.centre_mm), region, region))
    guides = [Place("guide", each.label, np.array(each.fixed)) for each in registration.guides.points[-MOST_GUIDES:]]
    points = [Place("point", name, point) for name, point in options.named_points]
    return [*(_targets(options.fixed_structures, carried) or _lesions(registration)), *findings, *guides, *points]


def _targets(drawn: Sequence[Structure], carried: Sequence[Structure]) -> list[Place]:
    """Targets with much the same centre, such as a GTV and its CTV, share one place."""
    places: list[Place] = []
    for target in pictured_targets([*drawn, *carried]):
        own = Place.around(
            "target", target.name + " of the moving scan" * (target in carried), point_within(target), target
        )
        near = [each for each in places if np.linalg.norm(each.centre - own.centre) < _SAME_PLACE_MM]
        if not near:
            places.append(replace(own, targets=(target.name,)))
            continue
        shared = replace(first := near[0], width_mm=max(first.width_mm, own.width_mm))
        if not any(same_name(target.name, name) for name in first.targets):
            shared = replace(shared, name=f"{first.name}, {own.name}", targets=(*first.targets, target.name))
        places[places.index(first)] = shared
    return places


def _lesions(registration: Registration) -> list[Place]:
    """The largest that the search for lesions is sure of in the fixed scan."""
    fixed, moving = registration.pair.fixed, registration.pair.moving

    def on_points(transform: Transform) -> PointMap:
        return lambda points: map_points(transform, points.movedim(-1, 0)).movedim(0, -1)

    motion = on_points(registration.fixed_to_moving), on_points(registration.moving_to_fixed)
    matches = match_lesions(fixed.lesions, moving.lesions, [motion])
    found = [each.fixed for each in matches if each.certain]
    found += unmatched(fixed.lesions, [each.fixed for each in matches])
    places = []
    for lesion in sorted(found, key=lambda each: -float(each.volume_ml))[:MOST_LESIONS]:
        centre, region = lesion.centres[0].double().cpu().numpy(), lesion.region()
        name = f"a {volume_text(float(lesion.volume_ml))} mass in the {place_text(centre, fixed)} lung"
        places.append(Place.around("lesion", name, centre, Structure.from_mask(Label(name), region.array, region.grid)))
    return places
