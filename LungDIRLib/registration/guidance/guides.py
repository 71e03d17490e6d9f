"""Guides: the points and structures with which a user steers a registration. Needs no torch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core import Array, Structure
from ...quality.findings import Finding

CONTRADICTED, IGNORED = "guide_contradicted", "ignored_structure"
"""The kinds of finding for a guide that was followed against the images, and for a structure that was ignored."""
_SAME_PLACE_MM = 2.0


@dataclass(frozen=True)
class GuidePoint:
    """A point of the fixed scan, and the point of the moving scan that it must go to, in LPS millimetres."""

    label: str
    fixed: tuple[float, ...]
    moving: tuple[float, ...]

    def __str__(self) -> str:
        return f"guide point {self.label!r}"


@dataclass(frozen=True, eq=False)
class GuideContour:
    """One structure as it is drawn on each scan. The two surfaces are brought together."""

    fixed: Structure
    moving: Structure

    def __str__(self) -> str:
        return f"guide contour {self.fixed.name!r}"


@dataclass(frozen=True, eq=False)
class Guides:
    """All that steered a registration besides the images."""

    points: tuple[GuidePoint, ...] = ()
    contours: tuple[GuideContour, ...] = ()
    rigid: tuple[Structure, ...] = ()
    """Structures of the fixed scan that move without changing shape."""
    ignored_fixed: tuple[Structure, ...] = ()
    ignored_moving: tuple[Structure, ...] = ()
    """Structures of each scan in which the images are not compared."""
    focus: Structure | None = None
    """The structure of the fixed scan that a rigid match aligns, in place of the spine."""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def followed_by(self, later: Guides) -> Guides:
        """Add later guides. A point replaces an earlier one in its place, and a structure one of its name."""
        points = [each for each in self.points if not later.uses_points([each.fixed], [each.moving])[0]]
        names = [each.fixed.name for each in later.contours] + [each.name for each in later.rigid]
        contours = [each for each in self.contours if not _among(each.fixed.name, names)]

        def joined(earlier: Sequence[Structure], new: Sequence[Structure], *more: str) -> tuple[Structure, ...]:
            return (*(one for one in earlier if not _among(one.name, [*more, *(each.name for each in new)])), *new)

        return Guides(
            (*points, *later.points),
            (*contours, *later.contours),
            joined(self.rigid, later.rigid, *names),
            joined(self.ignored_fixed, later.ignored_fixed),
            joined(self.ignored_moving, later.ignored_moving),
        )

    def uses_points(self, fixed: Any, moving: Any) -> Array:
        """Mark the pairs of points (n, 3) of which either lies at a guide point, so that they are no evidence."""
        used = np.zeros(len(fixed), bool)
        for each in self.points:
            for points, own in ((fixed, each.fixed), (moving, each.moving)):
                used |= np.linalg.norm(np.subtract(points, own), axis=1) < _SAME_PLACE_MM
        return used

    def uses_contour(self, name: str) -> bool:
        """Whether a structure of this name steered, so that its agreement with its partner is no evidence."""
        return _among(name, (each.fixed.name for each in self.contours))

    def ignored_only(self) -> Guides:
        """Keep the ignored structures alone."""
        return Guides(ignored_fixed=self.ignored_fixed, ignored_moving=self.ignored_moving)

    def names_shared_with(self, other: Guides) -> list[str]:
        """What messages call the guides that both have."""
        shared = [str(each) for each in (*self.points, *self.contours) if each in (*other.points, *other.contours)]
        return shared + [rigid_name(each) for each in self.rigid if each in other.rigid]

    def upheld(self, findings: Iterable[Finding]) -> Guides:
        """Leave out the guides that these findings say the images contradict."""
        doubted = [each.message for each in findings if each.kind == CONTRADICTED]
        points = tuple(each for each in self.points if not any(str(each) in text for text in doubted))
        contours = tuple(each for each in self.contours if not any(str(each) in text for text in doubted))
        rigid = tuple(each for each in self.rigid if not any(rigid_name(each) in text for text in doubted))
        return replace(self, points=points, contours=contours, rigid=rigid)

    def summary(self) -> dict[str, Any]:
        """The guides as summary.json lists them."""
        points = [{"label": p.label, "fixed_mm": list(p.fixed), "moving_mm": list(p.moving)} for p in self.points]
        return {
            "points": points,
            "contours": [each.fixed.name for each in self.contours],
            "rigid_structures": [each.name for each in self.rigid],
            "ignored_structures": list(dict.fromkeys(each.name for each in self.ignored_fixed + self.ignored_moving)),
            "focus": self.focus and self.focus.name,
        }


NO_GUIDES = Guides()


def guides_text(listed: Mapping[str, Any], corrected: object = None) -> str:
    """Word what steered a result, from the `summary` of its guides."""
    count = len(listed["points"])
    parts = [f"{count} guide point{'s' * (count != 1)}"] * bool(count)
    uses = {
        "contours": "the guide contours of {}",
        "rigid_structures": "{} kept rigid",
        "ignored_structures": "{} ignored",
    }
    parts += [use.format(", ".join(listed[key])) for key, use in uses.items() if listed[key]]
    parts += [f"a rigid match on {listed['focus']}"] * bool(listed["focus"])
    return f"{'Corrected' if corrected else 'Guided'} by hand: {'; '.join(parts)}"


def rigid_name(structure: Structure) -> str:
    """What messages call a structure that is kept rigid."""
    return f"rigid structure {structure.name!r}"


def same_name(name: str, other: str) -> bool:
    """Whether two structures' names agree, but for case and the spaces around them."""
    return name.strip().casefold() == other.strip().casefold()


def _among(name: str, names: Iterable[str]) -> bool:
    return any(same_name(name, each) for each in names)
