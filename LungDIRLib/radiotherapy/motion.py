"""How targets move over a breath: their trajectories, amplitudes and ITVs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..geometry import Grid, Label, Structure, Volume
from .contours import Carried, Row, by_axis

_TARGET = re.compile(r"(?<![a-z])(gtv|ctv|tumou?r|lesion|nodule|target)", re.IGNORECASE)
_NO_TARGET = re.compile(r"(?<![a-z])(i[tg]t?v|ptv)|(lungs?|body).*(-|minus|sub)", re.IGNORECASE)
_VOLUME_FLAG_PERCENT = 15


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
    typical = [index for index, label in drawn if label.kind in ("GTV", "CTV") or _TARGET.search(label.name)]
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
        Label(f"ITV {label.name}", label.number, label.colour, label.kind if label.kind == "GTV" else "CTV"),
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
                "flags": "; ".join(_flags(carried)),
            }
            for phase, carried in self.phases.items()
        ]

    def amplitude(self) -> Row:
        """From peak to peak: along each axis, and between the two phases that lie farthest apart."""
        positions, flagged = self.positions, [phase for phase, carried in self.phases.items() if _flags(carried)]
        farthest = np.linalg.norm(positions[:, None] - positions, axis=2).max()
        changes = [abs(carried.volume_change_percent or 0) for carried in self.phases.values()]
        return {
            "target": self.name,
            **by_axis("amplitude", np.ptp(positions, axis=0)),
            "amplitude_mm": float(farthest) if np.isfinite(farthest) else None,
            **{key: value for key, value in by_axis("mean", positions.mean(0)).items() if key != "mean_mm"},
            "largest_volume_change_percent": max(changes),
            "flags": "; ".join(f"{phase}: {', '.join(_flags(self.phases[phase]))}" for phase in flagged),
        }


def _flags(carried: Carried) -> list[str]:
    change = carried.volume_change_percent or 0
    return [*carried.flags, *[f"volume changes by {change:+.0f} %"] * (abs(change) > _VOLUME_FLAG_PERCENT)]
