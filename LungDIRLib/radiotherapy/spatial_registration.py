"""A finished registration of two scans, which can be followed in either direction."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import Array, InputError, Option, Overrides, PatientCheck, Provenance, Transform
from ..core.approval import DIAGNOSIS_ONLY, Approval
from ..core.identity import ImageReference, require_one_patient, resolve_image
from ..core.provenance import FAILED_FLAG
from ..core.volume import ImageInfo, ReadImage, Volume, reader_of
from ..quality.findings import Finding
from ..registration.guidance.guides import NO_GUIDES, Guides
from ..registration.history import history_lines

if TYPE_CHECKING:
    from ..registration.result import Registration

SIDES = ("fixed", "moving")
UNSEEN, SEEN, LUNG = 0, 1, 2


@dataclass(frozen=True, eq=False)
class SpatialRegistration:
    """All that is needed to move data from the source scan to the destination, and to say whether one may."""

    source: ImageInfo
    destination: ImageInfo
    forward: Transform
    """Takes the source's points to the destination. Images are pulled along `backward`."""
    backward: Transform
    method: str = "auto"
    failures: tuple[str, ...] = ()
    """The quality checks that the registration failed."""
    regions: Volume | None = None
    """`Registration.regions`, on the fixed image."""
    findings: tuple[Finding, ...] = ()
    """On the fixed image."""
    patient: PatientCheck | None = None
    """How the IDs of the two scans compared."""
    read: ReadImage | None = None
    """Gives either scan's voxels, for the few workflows that need them."""
    source_side: str = "fixed"
    approval: Approval | None = None
    """The latest review of this very transform."""
    corrected: bool = False
    """Whether it is a correction of an earlier result."""
    edited: bool = False
    """Whether its file has been changed since it was written."""
    guides: Guides = NO_GUIDES
    """What steered it, and so is no evidence for it."""

    @classmethod
    def of(cls, registration: Registration, patient: PatientCheck | None = None) -> SpatialRegistration:
        """Take a new registration, from fixed to moving."""
        return cls(
            ImageInfo.of(registration.fixed),
            ImageInfo.of(registration.moving),
            registration.fixed_to_moving,
            registration.moving_to_fixed,
            registration.method,
            tuple(map(str, registration.verdict.failures)),
            registration.regions(),
            registration.verdict.findings,
            patient,
            reader_of(registration.fixed, registration.moving),
            corrected=registration.corrected_from is not None,
            guides=registration.guides,
        )

    def __str__(self) -> str:
        return f"from {self.source.name} to {self.destination.name}"

    @property
    def scans(self) -> list[ImageInfo]:
        """The fixed and the moving scan, whichever is the source."""
        return [self.starting_at(side).source for side in SIDES]

    @property
    def destination_side(self) -> str:
        """Whether the destination is the "fixed" or the "moving" scan."""
        return SIDES[1 - SIDES.index(self.source_side)]

    @property
    def objections(self) -> list[str]:
        """Why it may not be used: its failed checks, and a reviewer's rejection."""
        return [*self.failures, *([str(self.approval)] if self.approval and self.approval.rejected else [])]

    def source_ct(self) -> Volume:
        """Read the source's voxels."""
        assert self.read is not None
        return self.read(self.source)

    def starting_at(self, side: str) -> SpatialRegistration:
        """Follow it from the "fixed" or the "moving" scan."""
        if side not in SIDES:
            raise InputError(f"Unknown side {side!r}: use fixed or moving.")
        return self if side == self.source_side else self.reversed()

    def reversed(self) -> SpatialRegistration:
        """Follow it in the other direction."""
        turned = replace(self, forward=self.backward, backward=self.forward, source_side=self.destination_side)
        return replace(turned, source=self.destination, destination=self.source)

    def for_data(self, reference: ImageReference, side: str | None) -> SpatialRegistration:
        """Follow it from the scan that some contours or a dose lie on. `side` is what the user says."""
        chosen = None if side is None else SIDES.index(self.starting_at(side).source_side)
        fixed, moving = (
            (f"the {each} scan {scan.name}", Option("side", each)) for each, scan in zip(SIDES, self.scans, strict=True)
        )
        advice = ("Say which it is on: ", *fixed, ", or ", *moving, ".")
        return self.starting_at(SIDES[resolve_image(reference, self.scans, chosen, advice)])

    def authorize(self, overrides: Overrides, reference: ImageReference | None = None) -> Provenance:
        """Refuse a failed or rejected registration, or data of another patient, unless the user has overridden that."""
        review, failures = self.approval, "; ".join(self.objections)
        if failures and not overrides.allow_failed:
            cause = "failed its quality checks" if self.failures else "failed its review"
            message = f"The registration {self} {cause}: {failures}. "
            raise InputError(message, "To use it all the same, override that", Option("allow_failed", True), ".")
        if review and review.level == DIAGNOSIS_ONLY:
            logging.getLogger(__name__).warning("This registration is not approved for radiotherapy. %s.", review)
        patient = require_one_patient([reference, self.source], overrides) if reference else None
        route = self.source.name, self.destination.name, self.method
        lines = history_lines(self.method, self.guides, self.corrected, self.edited)
        history: dict[str, Any] = {"approval": str(review or ""), "corrected": "\n".join(lines)}
        made = Provenance(failures and f"{FAILED_FLAG}: {failures}", patient, *route, **history)
        return made.including(Provenance(patient=self.patient))

    @cached_property
    def source_findings(self) -> tuple[Finding, ...]:
        """The findings, at their places on the source."""
        return self.findings if self.source_side == "fixed" else self.reversed().map_findings(self.findings)

    def map_findings(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Map findings from the source to the destination."""
        forward, backward = self.forward, self.backward
        return tuple(each.moved(forward.map_points, backward.map_points, forward.rigid) for each in findings)

    def regions_at(self, points: Array) -> Array | None:
        """UNSEEN, SEEN or LUNG at points of the source; None if the result has no such map."""
        if self.regions is None:
            return None
        grid = self.regions.grid
        points = points if self.source_side == "fixed" else self.forward.map_points(points)
        indices = grid.to_index(points).round().astype(int).clip(0, np.array(grid.shape) - 1)
        return np.asarray(self.regions.array[tuple(indices.T)] * grid.padded(1).contains(points))
