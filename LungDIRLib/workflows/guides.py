"""Guides as the user gives them, and how they are checked and put on the two scans. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import ImageInfo, InputError, Landmarks, Option, Overrides, Structure, Volume
from ..core.identity import require_one_patient, resolve_image
from ..quality.landmarks import pair_landmarks, paired
from ..radiotherapy import SIDES, ContourSet
from ..radiotherapy.contours.structures import Contours
from ..registration.guidance.guides import NO_GUIDES, GuideContour, GuidePoint, Guides, same_name

_MOST_POINTS = 500


@dataclass(frozen=True, eq=False)
class GuideInputs:
    """What the user gives to steer a registration. Each pair is for the fixed and the moving scan."""

    points: tuple[Landmarks, Landmarks] | None = None
    contours: tuple[ContourSet, ContourSet] | None = None
    """Every name that both sets have is a guide contour."""
    rigid_structures: Sequence[str] = ()
    ignore_structures: Sequence[str] = ()
    focus: str | None = None
    """These three name structures of the scans' contours, or of the guide contours."""
    guide_structures: Sequence[str] = ()
    """The guide contours to use, if not all."""

    @property
    def names_structures(self) -> bool:
        """Whether it needs the scans' contours."""
        return bool(self.rigid_structures or self.ignore_structures or self.focus)


NOTHING_GIVEN = GuideInputs()


def contours_on(drawn: ContourSet, volumes: Sequence[Volume], side: int, overrides: Overrides) -> Contours:
    """Put contours on the fixed (0) or the moving (1) scan. Those of another scan or patient are refused."""
    scans = [ImageInfo.of(volume) for volume in volumes]
    scan = scans[resolve_image(drawn.image_reference, scans, side)]
    require_one_patient([drawn.image_reference, scan], overrides)
    found = drawn.on(scan)
    if not any(_lies_within(each, scan) for each in found.structures):
        raise InputError(f"{drawn.image_reference.name}: it holds no structure that lies within {scan.name}.")
    return found


def guides_of(
    given: GuideInputs,
    volumes: Sequence[Volume],
    contours: Sequence[Contours | None],
    overrides: Overrides,
    earlier: Guides = NO_GUIDES,
) -> Guides:
    """Check the guides, and look up the structures that they name among the `contours` of the two scans."""
    guiding = [contours_on(drawn, volumes, side, overrides) for side, drawn in enumerate(given.contours or ())]
    known = [[each.structures for each in (contours[side], *guiding[side : side + 1]) if each] for side in (0, 1)]

    def named(name: str, sides: Sequence[int]) -> list[Structure | None]:
        found = [
            next(filter(None, (_named(name, each, volumes[side]) for each in known[side])), None) for side in sides
        ]
        if any(found):
            return found
        if names := ", ".join(dict.fromkeys(each.name for side in sides for one in known[side] for each in one)):
            where = "either scan" if sides[1:] else "the fixed scan"
            raise InputError(f"There is no structure {name!r} on {where}. There are: {names}.")
        raise InputError(
            f"To use the structure {name!r}, give the fixed scan's contours", Option("fixed_contours"), "."
        )

    ignored = [named(name, (0, 1)) for name in dict.fromkeys(given.ignore_structures)]
    return Guides(
        _points(given.points, volumes, earlier) if given.points else (),
        _contours(guiding, volumes, given.guide_structures) if guiding or given.guide_structures else (),
        tuple(filter(None, (named(name, (0,))[0] for name in dict.fromkeys(given.rigid_structures)))),
        tuple(filter(None, (each[0] for each in ignored))),
        tuple(filter(None, (each[1] for each in ignored))),
        named(given.focus, (0,))[0] if given.focus else None,
    )


def _points(lists: Sequence[Landmarks], volumes: Sequence[Volume], earlier: Guides) -> tuple[GuidePoint, ...]:
    if (count := len(lists[0].points)) > _MOST_POINTS:
        raise InputError(f"{lists[0].name}: it has {count} points, and at most {_MOST_POINTS} can guide.")
    pairs, points, taken = paired(*lists), [], {each.label for each in earlier.points}
    for label, here, there in zip(pairs.labels, pairs.fixed, pairs.moving, strict=True):
        rivals = (label if number == 1 else f"{label} ({number})" for number in range(1, len(taken) + 2))
        taken.add(label := next(each for each in rivals if each not in taken))
        points.append(GuidePoint(label, tuple(here.tolist()), tuple(there.tolist())))
        for side, volume, place in zip(SIDES, volumes, (here, there), strict=True):
            if not volume.grid.contains(place):
                raise InputError(f"The {points[-1]} lies outside the {side} scan, {volume.name}. It must be in LPS mm.")
    pair_landmarks(lists[0], lists[1], volumes)  # refuses empty lists, and points in RAS or voxels
    return tuple(points)


def _contours(sets: Sequence[Contours], volumes: Sequence[Volume], chosen: Sequence[str]) -> tuple[GuideContour, ...]:
    if not sets:
        raise InputError(f"To guide by {chosen[0]!r}, give its contours on both scans", Option("guide_contours"), ".")
    here, there = ([each for each in one.structures if each.volume_ml] for one in sets)
    if not (shared := [each.name for each in here if any(same_name(each.name, other.name) for other in there)]):
        names = (", ".join(each.name for each in one) for one in (here, there))
        raise InputError(
            "The guide contours share no name: the fixed scan's are {}, and the moving scan's {}.".format(*names)
        )
    for name in chosen:
        if not any(same_name(name, each) for each in shared):
            raise InputError(f"There is no guide contour {name!r} on both scans. There are: {', '.join(shared)}.")
    used = [each for each in shared if not chosen or any(same_name(name, each) for name in chosen)]
    return tuple(GuideContour(_named(name, here, volumes[0]), _named(name, there, volumes[1])) for name in used)  # type: ignore[arg-type]


def _named(name: str, structures: Sequence[Structure], volume: Volume) -> Structure | None:
    found = [each for each in structures if same_name(each.name, name)]
    if found[1:]:
        raise InputError(f"{len(found)} structures on {volume.name} are called {name!r}. Rename all but one.")
    if found and not _lies_within(found[0], volume):
        raise InputError(f"The structure {name!r} is empty, or lies outside {volume.name}.")
    return found[0].trimmed() if found else None


def _lies_within(structure: Structure, scan: Volume | ImageInfo) -> bool:
    return bool(scan.grid.contains(structure.samples(1000)[0]).any())
