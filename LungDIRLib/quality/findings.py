"""Findings: the places where a registration is in doubt, and what they flag. Needs no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core import Array, Contoured, Grid, Marker, Structure, Volume, apply_matrix
from ..core.structure import FULL

PointMap = Callable[[Array], Array]
_SAME_PLACE_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class Finding:
    """A doubt about one place. It does not fail the verdict, but flags whatever lies there."""

    kind: str
    """A fixed name for scripts, such as "lesion_size_changed"."""
    message: str
    """For the user, such as "a 4 mL mass in the right lower lung does not match"."""
    centre_mm: tuple[float, ...]
    """LPS, on the fixed image unless it has been `moved`."""
    volume_ml: float
    region: Volume
    """A small boolean image in the same space: all that the doubt touches."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """What else was measured, such as a lesion's volume in each scan."""

    def summary(self) -> dict[str, Any]:
        """The finding as plain values, as summary.json lists it."""
        figures = {name: None if x is None or not math.isfinite(x) else float(x) for name, x in self.figures.items()}
        place = {"centre_mm": [float(mm) for mm in self.centre_mm], "volume_ml": float(self.volume_ml)}
        return {"kind": self.kind, "message": self.message, **place, "figures": figures}

    @cached_property
    def points(self) -> Array:
        """The centres of the region's voxels."""
        return self.region.grid.to_patient(np.argwhere(self.region.array))

    def touches(self, points: Array) -> Array:
        """Test which points (n, 3) lie in the region."""
        return in_region(self.region, points)

    def overlap_ml(self, structure: Structure) -> float:
        """How much of a structure lies in the region. It is over 0 however small either of them is."""
        grid = self.region.grid
        near = Volume(structure.occupancy, structure.grid).cropped(structure.grid.box_around(grid.corners))
        part = replace(structure, occupancy=near.array, grid=near.grid)
        if not part.volume_ml:
            return 0.0
        points, weights = part.samples()
        if fraction := float(weights @ self.touches(points)):
            return fraction * part.volume_ml
        # The region may lie between the structure's samples.
        return min(float(_nearest(near, self.points).sum()) / FULL * grid.voxel_ml, part.volume_ml)

    def moved(self, forward: PointMap, backward: PointMap, rigid: Array) -> Finding:
        """Map the finding to another scan. `rigid` is the part of `forward` that turns the region's voxels."""
        from scipy import ndimage

        region = _mask_of(forward(self.points), self.region.grid.moved(rigid), margin=2)
        # Where tissue expands, the voxels land with gaps between them.
        gaps = np.argwhere(ndimage.maximum_filter(region.array, 5) & ~region.array)
        region.array[tuple(gaps.T)] = self.touches(backward(region.grid.to_patient(gaps)))
        return replace(self, centre_mm=tuple(forward(np.array([self.centre_mm]))[0].round(1).tolist()), region=region)

    def moved_by(self, matrix: Array) -> Finding:
        """Move the finding by a 4 x 4 matrix."""
        centre = tuple(apply_matrix(matrix, self.centre_mm).round(1).tolist())
        return replace(self, centre_mm=centre, region=replace(self.region, grid=self.region.grid.moved(matrix)))

    def widened(self, other: Finding) -> Finding:
        """Add another finding's region to this one's."""
        region = _mask_of(np.concatenate([self.points, other.points]), self.region.grid, margin=1)
        box = region.grid.box_around(other.region.grid.corners)
        near = region.cropped(box)
        indices = np.argwhere(~near.array)
        near.array[tuple(indices.T)] = other.touches(near.grid.to_patient(indices))
        return replace(self, region=region)


def finding_flags(findings: Iterable[Finding], item: Contoured) -> list[str]:
    """Word a flag for each finding that any part of a structure or marker lies in. All are in one scan's space."""
    flags = []
    for finding in findings:
        if isinstance(item, Marker):
            flags += [f"lies in a finding: {finding.message}"] * bool(finding.touches(item.points).any())
        elif ml := finding.overlap_ml(item):
            volume = f"{ml:.2f} mL" if ml >= 0.01 else "under 0.01 mL"
            flags.append(f"{percent_text(ml / item.volume_ml)} ({volume}) lies in a finding: {finding.message}")
    return flags


def percent_text(fraction: float) -> str:
    """Word a fraction as a whole percentage, or as "under 1 %"."""
    return f"{100 * fraction:.0f} %" if fraction >= 0.01 else "under 1 %"


def merged(known: Sequence[Finding], further: Iterable[Finding], *, any_kind: bool = False) -> tuple[Finding, ...]:
    """Merge two lists of findings: a further one that overlaps a known one of its kind only widens that.

    With `any_kind`, so does one that lies by a quarter or more in a known finding of another kind.
    """
    kept, new = list(known), []
    for finding in further:
        matches = [
            (each.kind == finding.kind, fraction, index)
            for index, each in enumerate(known)
            if (any_kind or each.kind == finding.kind) and (fraction := each.touches(finding.points).mean())
            if each.kind == finding.kind or fraction >= _SAME_PLACE_FRACTION
        ]
        if not matches:
            new.append(finding)
        elif (best := max(matches))[1] < 1:
            kept[best[2]] = kept[best[2]].widened(finding)
    return (*kept, *new)


def findings_text(findings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Word one line for the user from each finding's `summary`."""
    places = (", ".join(f"{mm:z.0f}" for mm in each["centre_mm"]) for each in findings)
    return [f"Finding: {each['message']}, at LPS ({place}) mm" for each, place in zip(findings, places, strict=True)]


def in_region(mask: Volume, points: Array) -> Array:
    """Test which points (n, 3) lie in a mask."""
    return _nearest(mask, points) > 0


def _nearest(volume: Volume, points: Array) -> Array:
    """The nearest voxel's value, and 0 outside the volume."""
    indices = volume.grid.to_index(points).round().astype(int)
    within = indices.clip(0, np.array(volume.grid.shape) - 1)
    return np.asarray(volume.array[tuple(within.T)] * (indices == within).all(-1))


def _mask_of(points: Array, lattice: Grid, margin: int) -> Volume:
    """The voxels that hold the points, on a grid whose voxels are those of `lattice`, continued without end."""
    indices = lattice.to_index(points).round().astype(int)
    low = indices.min(0) - margin
    shape = indices.max(0) + margin + 1 - low
    mask = np.zeros(shape, bool)
    mask[tuple((indices - low).T)] = True
    origin = lattice.to_patient(low)
    return Volume(mask, Grid.create(shape, spacing=lattice.spacing, origin=origin, direction=lattice.direction))
