"""What a report is asked to hold, and what comes back. Needs no torch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from ..core import Array, InputError, Landmarks, Structure, Volume
from ..core.approval import Approval
from ..quality.error_map import ErrorMap
from ..quality.landmarks import LandmarkErrors, require_within

_MOST_POINTS = 30


@dataclass(frozen=True)
class Limits:
    """Numbers that users may set by name."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            most = {"dice": 1, "folded_percent": 100}.get(name, 1000)
            if not (math.isfinite(value) and 0 <= value <= most):
                raise InputError(f"The tolerance {name} is {value}, and must be from 0 to {most}.")

    @classmethod
    def of(cls, given: Mapping[str, float]) -> Self:
        """Take the defaults, with those that the user has given in their place."""
        if unknown := sorted(given.keys() - asdict(cls()).keys()):
            raise InputError(f"Unknown tolerance {unknown[0]!r}: use {', '.join(asdict(cls()))}.")
        return cls(**given)


@dataclass(frozen=True)
class Tolerances(Limits):
    """The defaults are the lenient end of the ranges that AAPM TG-132 is reported to give."""

    landmark_mm: float = 3.0
    consistency_mm: float = 3.0
    expected_error_mm: float = 3.0
    contour_mm: float = 3.0
    dice: float = 0.8
    folded_percent: float = 0.0


@dataclass(frozen=True, eq=False)
class ReportOptions:
    """What a report measures besides the registration itself, and against which limits."""

    fixed_structures: tuple[Structure, ...] = ()
    moving_structures: tuple[Structure, ...] = ()
    """They are carried to the fixed image, and compared with the fixed structures of the same names."""
    tolerances: Tolerances = field(default_factory=Tolerances)
    anonymous: bool = False
    """Leaves patient identifiers, UIDs and the names of files out of the page."""
    points: Landmarks | None = None
    """Places on the fixed image to picture, besides the targets and the findings."""
    approval: Approval | None = None

    @property
    def named_points(self) -> list[tuple[str, Array]]:
        """Each point to picture, with its label or else its number."""
        given = zip(self.points.labels, self.points.points, strict=True) if self.points else ()
        return [(label or str(number), point) for number, (label, point) in enumerate(given, 1)]

    def require_points_in(self, fixed: Volume) -> None:
        """Refuse more points than a page can picture, and any that the fixed image does not show."""
        if (given := self.points) is None:
            return
        if len(given.points) > _MOST_POINTS:
            raise InputError(f"{given.name}: a report pictures at most {_MOST_POINTS} points, and these are more.")
        require_within(given, fixed)
        for name, point in self.named_points:
            if not fixed.grid.contains(point):
                raise InputError(f"{given.name}: the point {name!r} lies outside {fixed.name}.")


@dataclass(frozen=True, eq=False)
class Report:
    """A QA report: its page, its figures, and the error map and landmark errors behind them."""

    html: str
    summary: dict[str, Any]
    """The content of summary.json, from which the page's numbers are taken."""
    error_map: ErrorMap
    tre: LandmarkErrors | None
