"""The phases of a 4D CT, and how targets move over them: trajectories, amplitudes and ITVs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core import Grid, ImageInfo, InputError, Label, Option, Overrides, PatientCheck, Structure, Volume
from ...core.identity import ImageReference, require_one_patient, resolve_image
from ..contours.structures import PropagatedStructure, Row, by_axis

MOST_PHASES = 100
ITV_PREFIX = "ITV "
Flags = Mapping[str, Sequence[str]]
"""By the name of a contour."""


@dataclass(frozen=True, eq=False)
class Phase:
    """One phase of a 4D CT, before it is read."""

    name: str
    scan: ImageInfo
    """Only its name, path and DICOM attributes are used."""
    read: Callable[[], Any]
    """Gives its voxels, or its contours, when its turn comes, so that only one phase at a time is in memory."""


def require_one_acquisition(
    phases: Sequence[Phase], contours: ImageReference | None, overrides: Overrides
) -> PatientCheck:
    """Refuse phases that cannot be those of one 4D CT, and contours of another patient."""
    if not 2 <= len(phases) <= MOST_PHASES:
        raise InputError(f"A 4D CT has 2 to {MOST_PHASES} phases, and this has {len(phases)}.")
    names = [phase.name.casefold() for phase in phases]
    for phase in phases:
        if names.count(phase.name.casefold()) > 1:
            raise InputError(f"{phase.scan.name}: another phase is called {phase.name!r} too. Give each its own name.")
        if not ImageReference.of_scan(phases[0].scan).fits_frame_of(phase.scan):
            raise InputError(
                f"{phase.scan.name}: it lies in another frame of reference than {phases[0].scan.name}, so they are not "
                "phases of one 4D CT. Register them as a pair."
            )
    return require_one_patient([*(phase.scan for phase in phases), *filter(None, [contours])], overrides)


def phase_index(phases: Sequence[Phase], given: str) -> int:
    """Find a phase by its name, its path, or the number in its label: 50 finds "50.0%"."""

    def number(label: str) -> float | None:
        found = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?(%|ms)?", label.strip())
        return float(found[1].replace(",", ".")) if found else None

    for matches in (
        lambda phase: phase.name.casefold() == given.casefold(),
        lambda phase: phase.scan.path and Path(phase.scan.path).resolve() == Path(given).resolve(),
        lambda phase: number(given) is not None and number(phase.name) == number(given),
    ):
        if len(found := [index for index, phase in enumerate(phases) if matches(phase)]) == 1:
            return found[0]
    raise InputError(f"{given}: there is no such phase. There are: {', '.join(phase.name for phase in phases)}.")


def choose_reference(phases: Sequence[Phase], given: object, contours: ImageReference | None) -> int:
    """Find the phase that the contours were drawn on. Without contours it is the given one, or else the first."""
    chosen = None if given is None else phase_index(phases, str(given))
    if contours is None:
        return chosen or 0
    advice = "Say which phase it is on", Option("reference"), f": {', '.join(phase.name for phase in phases)}."
    return resolve_image(contours, [phase.scan for phase in phases], chosen, advice)


def internal_target(phases: Sequence[Structure], grid: Grid) -> Structure:
    """The union, with no margin, of one target's shapes, which must lie on `grid`."""
    box = grid.box_around(
        np.concatenate([each.grid.corners for each in phases if each.volume_ml] or [grid.corners[:1]])
    )
    union = Volume(np.zeros(grid.cropped(box).shape, np.uint8, order="F"), grid.cropped(box))
    for structure in phases:
        occupancy, place = structure.within(union)
        np.maximum(place, occupancy, out=place)
    label = phases[0].label
    # DICOM has no type for an ITV. A target that has no margin for set-up is nearest to a CTV.
    itv = Label(ITV_PREFIX + label.name, label.number, label.colour, label.kind if label.kind == "GTV" else "CTV")
    return Structure(itv, union.array, union.grid)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One target, by phase in breathing order."""

    phases: Mapping[str, PropagatedStructure]

    @property
    def name(self) -> str:
        """The target's name."""
        return next(iter(self.phases.values())).result.label.name

    @property
    def positions(self) -> np.ndarray:
        """The target's centroid in each phase."""
        return np.array([propagated.centroid_after for propagated in self.phases.values()])

    def rows(self) -> list[Row]:
        """Tabulate its offset from its mean position, and its volume, in each phase."""
        return [
            {
                "target": self.name,
                "phase": phase,
                **by_axis("offset", propagated.centroid_after - self.positions.mean(0)),
                "volume_ml": propagated.volume_after_ml,
                "volume_change_percent": propagated.volume_change_percent,
                "flags": "; ".join(propagated.flags),
            }
            for phase, propagated in self.phases.items()
        ]

    def amplitude(self) -> Row:
        """Measure it from peak to peak: along each axis, and between the two phases that lie farthest apart."""
        positions = self.positions
        farthest = np.linalg.norm(positions[:, None] - positions, axis=2).max()
        changes = [abs(propagated.volume_change_percent or 0) for propagated in self.phases.values()]
        return {
            "target": self.name,
            **by_axis("amplitude", np.ptp(positions, axis=0)),
            "amplitude_mm": float(farthest) if np.isfinite(farthest) else None,
            **{key: value for key, value in by_axis("mean", positions.mean(0)).items() if key != "mean_mm"},
            "largest_volume_change_percent": max(changes),
            "flags": _by_phase({phase: propagated.flags for phase, propagated in self.phases.items()}),
        }


def flags_by_name(propagated: Sequence[PropagatedStructure]) -> dict[str, list[str]]:
    """Gather the flags of the contours that have any."""
    flags: dict[str, list[str]] = {}
    for each in propagated:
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
        {"name": itv.name, "volume_ml": itv.volume_ml, "flags": _flags_of(itv.name.removeprefix(ITV_PREFIX), phases)}
        for itv in itvs
    ]


def _flags_of(name: str, phases: Mapping[str, Flags]) -> str:
    return _by_phase({phase: flags.get(name, ()) for phase, flags in phases.items()})


def _by_phase(flags: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{phase}: {', '.join(own)}" for phase, own in flags.items() if own)
