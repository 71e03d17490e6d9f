"""Refusing, by name, the guides that cannot be followed."""

import numpy as np
from scipy.spatial import KDTree

from ...core import Array, InputError, Transform
from ...quality.pair import Pair
from .demands import FARTHEST_MM, Demands
from .guides import GuidePoint, Guides

_APART_MM = 1.0


def require_possible(pair: Pair, transform: Transform, inverse: Transform, guides: Guides) -> None:
    """Refuse guide points that lie outside what was registered, are too far from the result, or cross."""
    if not guides.points:
        return
    here, there = (np.array([getattr(each, side) for each in guides.points]) for side in ("fixed", "moving"))
    for side, scan, points in (("fixed", pair.fixed, here), ("moving", pair.moving, there)):
        for point, within in zip(guides.points, scan.holds(scan.field_of_view, points), strict=True):
            if not within:
                raise InputError(f"The {point} lies outside the part of the {side} scan that is registered.")
    for point, miss in zip(guides.points, np.linalg.norm(transform.map_points(here) - there, axis=1), strict=True):
        if miss > FARTHEST_MM:
            raise InputError(
                f"The {point} lies {miss:.0f} mm from where the registration puts it, and to follow more than "
                f"{FARTHEST_MM:.0f} mm would need a fold. Are its two points on the right scans, and in LPS?"
            )
    # Lung and wall do pass one another, so the partners are also compared where the result has them on the fixed scan.
    back, cavity = inverse.map_points(there), pair.fixed.holds(pair.fixed.cavity, here)
    for first, second in sorted(KDTree(here).query_pairs(2 * FARTHEST_MM)):
        if cavity[first] == cavity[second]:
            _require_in_order(guides.points[first], guides.points[second], back[first] - back[second], transform.rigid)


def _require_in_order(first: GuidePoint, second: GuidePoint, brought_back: Array, rigid: Array) -> None:
    here, there = np.subtract(first.fixed, second.fixed), np.subtract(first.moving, second.moving)
    shorter, longer = sorted(np.linalg.norm([here, there], axis=1))
    if shorter < _APART_MM < longer / 2:
        raise InputError(f"The {first} and {second} lie in one place on one scan and apart on the other.")
    if shorter >= _APART_MM and here @ brought_back < 0 and rigid[:3, :3] @ here @ there < 0:
        raise InputError(f"The {first} and {second} cross: they lie in opposite order on the two scans.")


def require_met(demands: Demands, transform: Transform, folds: Array) -> None:
    """Refuse a correction that has left any guide unmet, or has `folds`, which are points (n, 3), near one."""
    verified = (*demands.points, *demands.bodies, *demands.surfaces, *demands.earlier)
    unmet = [each.name for each in verified if each.miss_mm(transform) > each.limit_mm]
    if names := list(dict.fromkeys(unmet or [each.name for each in demands.new if each.reaches(folds)])):
        raise InputError(f"The {' and the '.join(names)} cannot be followed without a fold, or undoing another guide.")
