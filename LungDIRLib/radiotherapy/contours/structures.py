"""Sets of contours, and the table that says what became of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from ...core import Array, Contoured, Grid, ImageInfo, ImageReference, InputError, Label, Provenance, Structure

_FINE_PIXEL_MM = 1.4
_TARGET = re.compile(r"(?<![a-z])(gtv|ctv|tumou?r|lesion|nodule|target)", re.IGNORECASE)
_NO_TARGET = re.compile(r"(?<![a-z])(i[tg]t?v|ptv)|(lungs?|body).*(-|minus|sub)", re.IGNORECASE)
_ORGAN = re.compile(
    r"lung|pulmo|lobe|(?<![a-z])([rl][uml]l|cord|ribs?|skin|body)(?![a-z])|heart|o?esophag|trache|bronch|airway|vessel"
    r"|aort|arter|vein|vertebra|spin[ae]|liver|spleen|stomach|wall",
    re.IGNORECASE,
)
_LARGEST_UNNAMED_TARGET_ML = 250
_LONGEST_NAME = 64
Row = dict[str, str | float | None]


class ContourSet(Protocol):
    """Contours as they were given. Those of an RTSTRUCT have no thickness until they are put on a scan."""

    @property
    def image_reference(self) -> ImageReference:
        """What they say of the scan that they were drawn on."""

    def on(self, scan: ImageInfo | None) -> "Contours":
        """Put them on that scan, or with None on what is known of it."""


@dataclass(frozen=True, eq=False)
class Contours:
    """Structures and marked points on one scan. `contours["GTV"]` is the one of that name."""

    items: tuple[Contoured, ...] = field(repr=False)
    image_reference: ImageReference = field(repr=False)
    provenance: Provenance = field(default_factory=Provenance)

    def __getitem__(self, name: str) -> Contoured:
        return {item.label.name: item for item in reversed(self.items)}[name]

    @property
    def structures(self) -> list[Structure]:
        """The items that enclose a volume."""
        return [item for item in self.items if isinstance(item, Structure)]

    def on(self, scan: ImageInfo | None) -> "Contours":
        """They are on their scan already."""
        return self

    def chosen(self, names: Sequence[str]) -> "Contours":
        """Keep only the items of these names, whatever their case. Without names, keep all."""
        return replace(self, items=tuple(self.items[index] for index in _named(self.items, names))) if names else self


@dataclass(frozen=True, eq=False)
class PropagatedStructure:
    """One structure or marker at its destination."""

    result: Contoured
    volume_before_ml: float | None
    centroid_before: Array
    centroid_after: Array
    """Where the tissue went, not rounded to slices. Both are NaN for an empty structure."""
    shift_from_bone: Array
    """How far the centroid lands from where the rigid part alone would put it, along the destination's axes."""
    mean_jacobian: float | None
    """The volume of the tissue after over that before. Unlike the contours' volumes, it is not rounded to voxels."""
    flags: tuple[str, ...]
    figures: Mapping[str, float | None] = field(default_factory=dict)

    @property
    def volume_after_ml(self) -> float | None:
        """The volume of its new contours; None for a marker."""
        return self.result.volume_ml if isinstance(self.result, Structure) else None

    @property
    def volume_change_percent(self) -> float | None:
        """How much the volume of its contours has grown."""
        before, after = self.volume_before_ml, self.volume_after_ml
        return 100 * (after / before - 1) if before and after is not None else None

    def flagged(self, flag: str) -> "PropagatedStructure":
        """Add a flag."""
        return replace(self, flags=(*self.flags, flag))

    def row(self) -> Row:
        """Its row in the table."""
        shift = self.centroid_after - self.centroid_before
        return {
            "name": self.result.label.name,
            "type": self.result.label.kind,
            "volume_before_ml": self.volume_before_ml,
            "volume_after_ml": self.volume_after_ml,
            "volume_change_percent": self.volume_change_percent,
            **by_axis("shift", shift),
            **by_axis("shift_from_bone", self.shift_from_bone),
            "mean_jacobian": self.mean_jacobian,
            **self.figures,
            "flags": "; ".join(self.flags),
        }


def by_axis(name: str, vector: Array) -> Row:
    """A vector's length, and its parts towards left, posterior and superior."""
    names = (f"{name}_mm", *(f"{name}_{axis}_mm" for axis in "xyz"))
    values = (np.linalg.norm(vector), *vector)
    return {key: float(value) if np.isfinite(value) else None for key, value in zip(names, values, strict=True)}


def fine_slices(grid: Grid) -> Grid:
    """The same slices, with pixels small enough for drawn outlines. Each old pixel's centre stays a centre."""
    parts = 2 * np.ceil((grid.spacing[:2] / _FINE_PIXEL_MM - 1) / 2).clip(0) + 1
    return grid.resized(grid.spacing / [*parts, 1]) if parts.max() > 1 else grid


def is_target(item: Contoured) -> bool:
    """Whether it should keep its volume: a GTV or CTV, or what has no type and is no organ by its name or size."""
    if not isinstance(item, Structure) or _NO_TARGET.search(item.name):
        return False
    is_unknown = not item.label.kind and not _ORGAN.search(item.name)
    return _names_target(item.label) or (is_unknown and item.volume_ml <= _LARGEST_UNNAMED_TARGET_ML)


def _names_target(label: Label) -> bool:
    return label.kind in ("GTV", "CTV") or bool(_TARGET.search(label.name))


def _named(items: Sequence[Contoured], names: Sequence[str]) -> list[int]:
    known = [item.label.name.casefold() for item in items]
    for name in names:
        if name.casefold() not in known:
            raise InputError(f"There is no structure {name!r}. There are: {', '.join(i.label.name for i in items)}.")
    return [index for index, name in enumerate(known) if name in map(str.casefold, names)]


def with_suffix(propagated: Sequence[PropagatedStructure], suffix: str) -> list[PropagatedStructure]:
    """Add a suffix to every name. One that a planning system would not get whole is refused."""
    if not suffix:
        return list(propagated)
    if not suffix.isprintable() or "\\" in suffix:
        raise InputError(f"The suffix {suffix!r} holds a backslash or a control character, which DICOM forbids.")
    labels = {id(each.result.label): each.result.label for each in propagated}  # the markers of one ROI share theirs
    labels = {key: replace(label, name=label.name + suffix) for key, label in labels.items()}
    if long := [label.name for label in labels.values() if len(label.name.encode()) > _LONGEST_NAME]:
        raise InputError(f"{long[0]}: DICOM cuts a name at {_LONGEST_NAME} characters. Choose a shorter suffix.")
    return [replace(each, result=replace(each.result, label=labels[id(each.result.label)])) for each in propagated]


def choose_targets(structures: Sequence[Structure], names: Sequence[str] = ()) -> list[int]:
    """The named ones. Without names: GTVs and CTVs, by type or name; and if there are none, all that have no type."""
    if names:
        return _named(structures, names)
    drawn = [
        (index, each.label)
        for index, each in enumerate(structures)
        if each.volume_ml and not _NO_TARGET.search(each.name)
    ]
    typical = [index for index, label in drawn if _names_target(label)]
    return typical or [index for index, label in drawn if not label.kind]


def slicewise_grid(scan: ImageInfo) -> Grid:
    """A scan's own voxels with its slices last, which contours are put on unless they are to be outlines."""
    return scan.grid.slicewise()
