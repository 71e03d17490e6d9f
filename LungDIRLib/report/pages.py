"""The HTML pages: the QA report, and filling in a template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..core import Array, Label, Structure, Volume, apply_matrix
from ..core.approval import LEVELS, transform_digest
from ..fields.jacobian import determinant
from ..quality.error_map import ErrorMap
from ..quality.landmarks import LandmarkErrors
from ..registration.guidance.guides import same_name
from ..registration.history import history_lines
from ..registration.result import Registration
from .figures import carried_structures, report_figures
from .options import Report, ReportOptions
from .pictures import LUNG_WINDOW_HU, SOFT_TISSUE_WINDOW_HU, Scale, View, box_around, middle_of_a_lung
from .places import MOST_GUIDES, MOST_LESIONS, Place, find_places
from .stamp import ANONYMOUS_NOTE, stamped
from .summary import summarise, with_identifiers, without_identifiers
from .wording import CHECK_TITLES, METHOD_TITLES, SETTING_TITLES

_MILLIMETRES, _VOLUME_RATIO = Scale("inferno", 0, 6, "mm"), Scale("RdBu_r", 0.5, 2, logarithmic=True)
_TARGET_COLOURS = (255, 220, 0), (0, 220, 255)
"""Of the fixed and the moving scan's. A target's own colour may be lost in the overlay."""
_LEAST_LUNG_FRACTION = 0.15  # of a place's surroundings, for it to be shown in the lung window
_FOLDED = Label("Folded", colour=(0, 255, 0))


@torch.no_grad()
def make_report(
    registration: Registration,
    error_map: ErrorMap,
    tre: LandmarkErrors | None,
    settings: Mapping[str, Any],
    options: ReportOptions,
) -> Report:
    """Measure a registration against the tolerances, and make its page."""
    transform, approval = registration.fixed_to_moving, options.approval
    jacobian = Volume(determinant(torch.from_numpy(transform.displacement), transform.grid).numpy(), transform.grid)
    carried = carried_structures(registration, options)
    places = find_places(registration, carried, options)
    summary = summarise(registration, tre, settings, error_map)
    summary["report"] = report_figures(registration, jacobian, error_map, tre, settings, options, carried, places)
    # An approval is of the transform as it is stored, which the report may have resampled.
    summary["report"]["transform_sha256"] = approval.transform_sha256 if approval else transform_digest(transform)
    named = with_identifiers(summary, registration.fixed, registration.moving)
    html = render(
        "report.html",
        summary=without_identifiers(summary) if options.anonymous else named,
        anonymous=ANONYMOUS_NOTE * options.anonymous,
        checks=registration.verdict.checks,
        titles={"checks": CHECK_TITLES, "methods": METHOD_TITLES, "settings": SETTING_TITLES, "levels": LEVELS},
        most={"lesions": MOST_LESIONS, "guides": MOST_GUIDES},
        history=history_lines(registration.method, registration.guides, registration.corrected_from is not None),
        views=_Views(registration, options, error_map, jacobian, places),
    )
    return Report(stamped(html, approval), summary, error_map, tre)


@dataclass(frozen=True, eq=False)
class _Views:
    """The page's pictures. Each is made when the template asks for it, so that they are not all in memory at once."""

    registration: Registration
    options: ReportOptions
    error_map: ErrorMap
    jacobian: Volume
    places: list[Place]

    @property
    def centre(self) -> Array:
        """Of the views of the whole chest."""
        first = next((place for place in self.places if place.kind in ("target", "lesion")), None)
        return first.centre if first else middle_of_a_lung(self.error_map.lungs)

    def at(self, index: int) -> list[View]:
        """One of the places, before and after."""
        place, fixed, moving = self.places[index], self.options.fixed_structures, self.options.moving_structures
        if place.targets:  # other contours would hide them
            fixed, moving = (
                tuple(
                    _relabelled(each, colour=colour)
                    for each in side
                    if any(same_name(each.name, name) for name in place.targets)
                )
                for side, colour in zip((fixed, moving), _TARGET_COLOURS, strict=True)
            )
        lungs = self.error_map.lungs
        around = lungs.array[lungs.grid.box_around(box_around(place.centre, place.width_mm / 2))]
        window_hu = LUNG_WINDOW_HU if around.mean() > _LEAST_LUNG_FRACTION else SOFT_TISSUE_WINDOW_HU
        plain = View.through(place.centre, self.registration.fixed, box_around(place.centre, place.width_mm), window_hu)
        return self._overlays(plain.outlined([*fixed, *filter(None, [place.outline])]), moving)

    def whole(self) -> list[View]:
        """The whole chest, before and after."""
        return self._overlays(self._chest.outlined(self.options.fixed_structures), self.options.moving_structures)

    def maps(self) -> list[View]:
        """The Jacobian, the expected error and the inverse consistency."""
        thorax, jacobian = self.registration.pair.fixed, self.jacobian
        wash = partial(self._chest.washed, within=Volume(thorax.body.byte().cpu().numpy(), thorax.grid))
        folds = Structure.from_mask(_FOLDED, jacobian.array <= 0, jacobian.grid)
        errors = (wash(each, _MILLIMETRES) for each in (self.error_map.expected, self.error_map.inconsistency))
        return [wash(jacobian, _VOLUME_RATIO).outlined([folds]), *errors]

    @cached_property
    def _chest(self) -> View:
        return View.through(self.centre, self.registration.fixed, self.registration.pair.fixed.grid.bounds)

    def _overlays(self, plain: View, moving: Sequence[Structure]) -> list[View]:
        registration, transform = self.registration, self.registration.fixed_to_moving
        moving = [_relabelled(each, name=f"{each.name}, moving") for each in moving]
        return [
            plain.overlaid(registration.moving, to_moving).outlined(moving, to_moving, dashed=True)
            for to_moving in (partial(apply_matrix, transform.rigid), transform.map_points)
        ]


def _relabelled(structure: Structure, **changes: Any) -> Structure:
    return replace(structure, label=replace(structure.label, **changes))


def render(template: str, **values: Any) -> str:
    """Fill in a template. Every value is escaped, so that what users typed stays text."""
    loader = PackageLoader("LungDIRLib.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = _number
    # A file's name may hold bytes that are no text.
    return pages.get_template(template).render(**values).encode(errors="replace").decode()


def _number(value: float | None, decimals: int = 2) -> str:
    """What is not zero never shows as zero."""
    if value is None:
        return "n/a"
    if isinstance(value, int):
        return str(value)
    return f"{value:.1g}" if 1e-4 <= abs(value) < 0.5 * 10**-decimals else f"{value:z.{decimals}f}"
