"""Reading the points and contours that steer a registration or a correction."""

from typing import Any

import slicer

from ...core import Array, InputError, Landmarks
from ...radiotherapy import SIDES, Contours
from ...workflows import as_texts
from ...workflows.guides import GuideInputs
from ..mrml.contours import ContourSource, read_contours
from ..mrml.convert import landmarks_from_node
from ..mrml.provenance import known_scan
from ..mrml.settings import Settings
from ..steps import Steps


def read_guides(settings: Settings, points: tuple[Array, Array] | None = None) -> Steps[dict[str, Any]]:
    """Give the `guides` and `contours` of the workflows. `points`, in LPS, take the place of the point lists."""
    names = as_texts(settings.rigid_structures), as_texts(settings.ignored_structures), settings.focus or None
    drawn: list[Contours | None] = [None, None]
    if any(names) or settings.guide_contours:
        for side, (source, scan) in enumerate(
            [(settings.fixed_contours, settings.fixed), (settings.moving_contours, settings.moving)]
        ):
            drawn[side] = yield from contours_of_scan(source, scan)
    pair = None
    if settings.guide_contours:
        if not (drawn[0] and drawn[1]):
            raise InputError("Guide contours are needed on both the fixed and the moving scan.")
        chosen = as_texts(settings.guide_structures)
        pair = drawn[0].chosen(chosen), drawn[1].chosen(chosen)
    guides = GuideInputs(_points(settings, points), pair, *names)
    return {"guides": guides, "contours": drawn if guides.names_structures else (None, None)}


def contours_of_scan(source: "ContourSource | None", scan: slicer.vtkMRMLScalarVolumeNode) -> Steps[Contours | None]:
    """Read contours that are said to lie on a scan, if there are any."""
    known_scan(source, [scan], 0)
    return None if source is None else (yield from read_contours(source, scan))


def _points(settings: Settings, points: tuple[Array, Array] | None) -> Any:
    if points is not None:
        return tuple(Landmarks.of(each, f"the {side} guide points") for side, each in zip(SIDES, points, strict=True))
    fixed, moving = settings.fixed_guides, settings.moving_guides
    if not (fixed or moving):
        return None
    if not (fixed and moving) or fixed is moving:
        raise InputError("Guide points need two lists: one on the fixed scan, and one on the moving scan.")
    return landmarks_from_node(fixed, settings.fixed), landmarks_from_node(moving, settings.moving)
