"""A person's review of one transform. It is a record, and no electronic signature."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any, Self

import numpy as np

from .errors import InputError
from .transform import Transform

LEVELS = (
    "aligned throughout the scan",
    "aligned in the region of interest",
    "usable, with a risk of deformation",
    "usable for diagnosis only",
    "not acceptable",
)
"""The accuracy levels of AAPM TG-132, from 0 to 4."""
DIAGNOSIS_ONLY, NOT_ACCEPTABLE = 3, 4
NO_SIGNATURE = "This is a record of a review, and no electronic signature."
_FORMAT, _VERSION = "lungdir-approval", 1


@dataclass(frozen=True)
class Approval:
    """Who reviewed a transform, when, and the accuracy level that they gave it. Level 4 rejects it."""

    by: str
    when: str
    """ISO 8601, with the time zone."""
    level: int
    comment: str
    transform_sha256: str
    inverse_sha256: str
    """Empty if the result had no inverse at hand."""

    @property
    def rejected(self) -> bool:
        """Whether the reviewer found the transform not acceptable."""
        return self.level == NOT_ACCEPTABLE

    def holds_for(self, forward: Transform, backward: Transform | None = None) -> bool:
        """Whether these are the transforms that were reviewed. Another inverse does not lift a rejection."""
        if backward is not None and not self.rejected and self.inverse_sha256 not in ("", transform_digest(backward)):
            return False
        return self.transform_sha256 == transform_digest(forward)

    def __str__(self) -> str:
        """Without the comment, which may name the patient."""
        outcome, when = "REJECTED" if self.rejected else "Approved", datetime.fromisoformat(self.when)
        return f"{outcome} by {self.by} on {when:%Y-%m-%d at %H:%M}: TG-132 level {self.level}, {LEVELS[self.level]}"

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read one review of those that `pack_approvals` gave."""
        approval = cls(**{each.name: record[each.name] for each in fields(cls)})
        if not isinstance(approval.level, int) or approval.level not in range(len(LEVELS)):
            raise ValueError(f"There is no level {approval.level!r}.")
        datetime.fromisoformat(approval.when)
        return approval


def transform_digest(transform: Transform) -> str:
    """The SHA-256 of a transform's content, which is the same in memory, in a file and in a Slicer scene."""
    geometry = transform.rigid.ravel()
    if not transform.is_rigid:
        geometry = np.r_[geometry, transform.grid.affine.ravel(), transform.grid.shape]
    # Files change the last bit of a matrix. The odd offset keeps round numbers away from the steps of the rounding.
    steps = np.floor(geometry * 1e5 + 1 / np.pi)
    digest = hashlib.sha256(steps.astype("<i8").tobytes())
    if not transform.is_rigid:
        digest.update((transform.displacement + 0).astype("<f4").tobytes())  # adding 0 takes the sign off -0
    return digest.hexdigest()


def current_approval(
    approvals: Iterable[Approval], forward: Transform, backward: Transform | None = None
) -> Approval | None:
    """The latest review of these very transforms, if there is one."""
    return next((each for each in reversed(list(approvals)) if each.holds_for(forward, backward)), None)


def pack_approvals(approvals: Iterable[Approval]) -> dict[str, Any]:
    """Give a result's reviews, the oldest first, as JSON."""
    return {
        "format": _FORMAT,
        "format_version": _VERSION,
        "note": NO_SIGNATURE,
        "reviews": list(map(asdict, approvals)),
    }


def unpack_approvals(stored: Any, name: str) -> list[Approval]:
    """Restore what `pack_approvals` gave. What cannot be read is refused, since it may be a rejection."""
    try:
        if stored["format_version"] > _VERSION:
            raise ValueError("A later LungDIR wrote it.")
        return list(map(Approval.from_record, stored["reviews"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{name}: this record of reviews cannot be read. {error}") from error
