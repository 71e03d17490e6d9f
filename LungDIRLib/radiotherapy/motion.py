"""How targets move over a breath: their trajectories, amplitudes and ITVs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..geometry import Contoured, Grid, Label, Structure, Volume
from .contours import Carried, Row, by_axis

_TARGET = re.compile(r"(?<![a-z])(gtv|ctv|tumou?r|lesion|nodule|target)", re.IGNORECASE)
_NO_TARGET = re.compile(r"(?<![a-z])(i[tg]t?v|ptv)|(lungs?|body).*(-|minus|sub)", re.IGNORECASE)
_ORGAN = re.compile(
    r"lung|pulmo|lobe|(?<![a-z])([rl][uml]l|cord|ribs?|skin|body)(?![a-z])|heart|o?esophag|trache|bronch|airway|vessel"
    r"|aort|arter|vein|vertebra|spin[ae]|liver|spleen|stomach|wall",
    re.IGNORECASE,
)
_LARGEST_UNNAMED_TARGET_ML = 250
_ITV = "ITV "

Flags = Mapping[str, Sequence[str]]
"""By the name of a contour."""


def is_target(item: Contoured) -> bool:
    """Whether it should keep its volume: a GTV or CTV, or what has no type and is no organ by its name or size."""
    if not isinstance(item, Structure) or _NO_TARGET.search(item.name):
        return False
    is_unknown = not item.label.kind and not _ORGAN.search(item.name)
    return _names_target(item.label) or (is_unknown and item.volume_ml <= _LARGEST_UNNAMED_TARGET_ML)


def _names_target(label: Label) -> bool:
    return label.kind in ("GTV", "CTV") or bool(_TARGET.search(label.name))


def choose_targets(structures: Sequence[Structure], names: Sequence[str] = ()) -> list[int]:
    """The named ones. Without names: GTVs and CTVs, by type or name; and if there are none, all that have no type."""
    known = [structure.name.casefold() for structure in structures]
    for name in names:
        if name.casefold() not in known:
            raise InputError(f"There is no structure {name!r}. There are: {', '.join(s.name for s in structures)}.")
    if names:
        return [index for index, name in enumerate(known) if name in map(str.casefold, names)]
    drawn = [
        (index, each.label)
        for index, each in enumerate(structures)
        if each.volume_ml and not _NO_TARGET.search(each.name)
    ]
    typical = [index for index, label in drawn if _names_target(label)]
    return typical or [index for index, label in drawn if not label.kind]


def internal_target(phases: Sequence[Structure], grid: Grid) -> Structure:
    """The union, with no margin, of one target's shapes, which must lie on `grid`."""
    box = grid.box_around(
        np.concatenate([each.grid.corners for each in phases if each.volume_ml] or [grid.corners[:1]])
    )
    union = Volume(np.zeros(grid.cropped(box).shape, np.uint8, order="F"), grid.cropped(box))
    for structure in phases:
        share, place = structure.within(union)
        np.maximum(place, share, out=place)
    label = phases[0].label
    # DICOM has no type for an ITV. A target that has no margin for set-up is nearest to a CTV.
    return Structure(
        Label(_ITV + label.name, label.number, label.colour, label.kind if label.kind == "GTV" else "CTV"),
        union.array,
        union.grid,
    )


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One target, by phase in breathing order."""

    phases: Mapping[str, Carried]

    @property
    def name(self) -> str:
        return next(iter(self.phases.values())).result.label.name

    @property
    def positions(self) -> np.ndarray:
        return np.array([carried.centroid_after for carried in self.phases.values()])

    def rows(self) -> list[Row]:
        """Offsets are from the mean position."""
        return [
            {
                "target": self.name,
                "phase": phase,
                **by_axis("offset", carried.centroid_after - self.positions.mean(0)),
                "volume_ml": carried.volume_after_ml,
                "volume_change_percent": carried.volume_change_percent,
                "flags": "; ".join(carried.flags),
            }
            for phase, carried in self.phases.items()
        ]

    def amplitude(self) -> Row:
        """From peak to peak: along each axis, and between the two phases that lie farthest apart."""
        positions = self.positions
        farthest = np.linalg.norm(positions[:, None] - positions, axis=2).max()
        changes = [abs(carried.volume_change_percent or 0) for carried in self.phases.values()]
        return {
            "target": self.name,
            **by_axis("amplitude", np.ptp(positions, axis=0)),
            "amplitude_mm": float(farthest) if np.isfinite(farthest) else None,
            **{key: value for key, value in by_axis("mean", positions.mean(0)).items() if key != "mean_mm"},
            "largest_volume_change_percent": max(changes),
            "flags": _by_phase({phase: carried.flags for phase, carried in self.phases.items()}),
        }


def flags_by_name(carried: Sequence[Carried]) -> dict[str, list[str]]:
    """Of the contours that have any."""
    flags: dict[str, list[str]] = {}
    for each in carried:
        if each.flags:
            flags.setdefault(each.result.label.name, []).extend(each.flags)
    return flags


def contour_flag_rows(phases: Mapping[str, Flags]) -> list[Row]:
    """Each contour that is flagged in any phase. Its mid-position rests on them all."""
    names = dict.fromkeys(name for flags in phases.values() for name in flags)
    return [{"name": name, "flags": _flags_of(name, phases)} for name in names]


def itv_rows(itvs: Sequence[Structure], phases: Mapping[str, Flags]) -> list[Row]:
    """Each ITV, with its target's flags in the phases that it is made of."""
    return [
        {"name": itv.name, "volume_ml": itv.volume_ml, "flags": _flags_of(itv.name.removeprefix(_ITV), phases)}
        for itv in itvs
    ]


def _flags_of(name: str, phases: Mapping[str, Flags]) -> str:
    return _by_phase({phase: flags.get(name, ()) for phase, flags in phases.items()})


def _by_phase(flags: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{phase}: {', '.join(own)}" for phase, own in flags.items() if own)
