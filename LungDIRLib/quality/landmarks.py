"""Target registration error (TRE) at pairs of landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from ..core import Array, ImageInfo, InputError, Landmarks, Transform, Volume, apply_matrix
from .misreadings import better_reading, in_open_air

_ADVICE = (
    "They must be millimetres, not voxels; a table with columns x, y, z is read as LPS, so name them r, a, s if it is "
    "RAS."
)


@dataclass(frozen=True, eq=False)
class LandmarkPairs:
    """Corresponding points of the fixed and the moving image, row by row."""

    labels: tuple[str, ...]
    fixed: Array
    moving: Array
    paired_by: str
    """Either "label" or "order"."""


@dataclass(frozen=True, eq=False)
class LandmarkErrors:
    """The errors at each stage, as vectors from each moving landmark to where its fixed partner lands."""

    pairs: LandmarkPairs
    before: Array
    after_rigid: Array
    after: Array
    used: Array | None = None
    """Marks the pairs that lie at guide points, and so are no evidence. None if there are none."""

    def independent(self) -> "LandmarkErrors | None":
        """Leave out the pairs that were `used`. None if that is all of them."""
        if self.used is None:
            return self
        kept, pairs = ~self.used, self.pairs
        pairs = LandmarkPairs(
            tuple(compress(pairs.labels, kept)), pairs.fixed[kept], pairs.moving[kept], pairs.paired_by
        )
        return (
            LandmarkErrors(pairs, self.before[kept], self.after_rigid[kept], self.after[kept]) if kept.any() else None
        )

    def columns(self) -> dict[str, Array]:
        """The table's numeric columns, one row for each pair."""
        columns = {
            f"{stage}_mm": np.linalg.norm(getattr(self, stage), axis=1) for stage in ("before", "after_rigid", "after")
        }
        for prefix, vectors in (("after", self.after), ("fixed", self.pairs.fixed), ("moving", self.pairs.moving)):
            columns |= {f"{prefix}_{axis}_mm": values for axis, values in zip("xyz", vectors.T, strict=True)}
        return columns

    def outliers(self) -> Array:
        """Mark the pairs that miss by over 3 mm, and by three robust standard deviations more than the median pair."""
        lengths = np.linalg.norm(self.after, axis=1)
        typical = np.median(lengths)
        return np.asarray(lengths > max(3.0, typical + 3 * 1.4826 * np.median(np.abs(lengths - typical))))


def statistics(errors: Array) -> dict[str, float]:
    """Summarise the lengths of error vectors: their mean, SD, 95th percentile and maximum."""
    lengths = np.linalg.norm(errors, axis=1)
    spread = lengths.std(ddof=1) if len(lengths) > 1 else 0
    figures = {
        "mean_mm": lengths.mean(),
        "sd_mm": spread,
        "p95_mm": np.percentile(lengths, 95),
        "max_mm": lengths.max(),
    }
    return {name: float(value) for name, value in figures.items()}


def landmark_errors(pairs: LandmarkPairs, fixed_to_moving: Transform) -> LandmarkErrors:
    """Measure the errors at landmarks: before registration, after the rigid part, and after the whole transform."""
    return mapped_errors(pairs, fixed_to_moving.rigid, fixed_to_moving.map_points(pairs.fixed))


def mapped_errors(pairs: LandmarkPairs, rigid: Array, mapped: Array) -> LandmarkErrors:
    """Measure the errors at landmarks for a transform with this rigid part, which took the fixed points to `mapped`."""
    landed = (pairs.fixed, apply_matrix(rigid, pairs.fixed), mapped)
    return LandmarkErrors(pairs, *(points - pairs.moving for points in landed))


def pair_landmarks(fixed: Landmarks | None, moving: Landmarks | None, scans: Sequence[Volume]) -> LandmarkPairs | None:
    """Pair and check two lists of landmarks; None if neither is given.

    They pair wholly by label when both lists have the same distinct labels, and otherwise wholly by order.
    """
    if fixed is None and moving is None:
        return None
    if fixed is None or moving is None:
        raise InputError("Landmarks come in pairs: give them for both the fixed and the moving image.")
    require_within(fixed, scans[0])
    require_within(moving, scans[1])
    return _require_matching(paired(fixed, moving), (fixed.name, moving.name), scans)


def paired(fixed: Landmarks, moving: Landmarks) -> LandmarkPairs:
    """Pair two lists, without checking them against the scans."""
    count = len(fixed.labels)
    if count != len(moving.labels):
        raise InputError(
            f"{fixed.name} has {count} points and {moving.name} has {len(moving.labels)}, so they do not pair."
        )
    if len(set(fixed.labels) - {""}) == count and set(fixed.labels) == set(moving.labels):
        order = [moving.labels.index(label) for label in fixed.labels]
        return LandmarkPairs(fixed.labels, fixed.points, moving.points[order], "label")
    for label, other in zip(fixed.labels, moving.labels, strict=True):
        if label and other and label != other and label in moving.labels:
            raise InputError(
                f"{fixed.name} and {moving.name} share only some labels, and have {label!r} in different rows. "
                "Give both the same labels, or the same order."
            )
    labels = tuple(label or str(number) for number, label in enumerate(fixed.labels, 1))
    return LandmarkPairs(labels, fixed.points, moving.points, "order")


def require_within(landmarks: Landmarks, scan: Volume | ImageInfo) -> None:
    """Refuse landmarks unless three quarters lie in the scan and, where its voxels are at hand, in the patient."""
    count = len(landmarks.points)
    if not count:
        raise InputError(f"{landmarks.name}: the list holds no points.")
    missing, where = ~scan.grid.contains(landmarks.points), scan.name
    if missing.mean() <= 1 / 4 and isinstance(scan, Volume) and scan.array.size:
        missing, where = missing | in_open_air(landmarks.points, scan), f"the patient in {scan.name}"
    if missing.mean() > 1 / 4:
        raise InputError(f"{landmarks.name}: {missing.sum()} of {count} points lie outside {where}. {_ADVICE}")


def _require_matching(pairs: LandmarkPairs, names: Sequence[str], scans: Sequence[Volume]) -> LandmarkPairs:
    """Points in the wrong frame often still land in the patient, as in the other lung."""
    if all(scan.array.size for scan in scans) and (better := better_reading((pairs.fixed, pairs.moving), scans)):
        raise InputError(
            f"{' and '.join(names[side] for side in better.sides)}: the points seem to be {better.frame}. Read as LPS "
            f"millimetres, {better.as_given:.0%} of the pairs mark the same anatomy in both scans, and read as "
            f"{better.frame}, {better.matching:.0%}. {_ADVICE}"
        )
    return pairs
