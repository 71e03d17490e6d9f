"""A finished registration, as a way from one scan to the other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ConsentError, InputError
from ..geometry import Array, Scan, Transform, Volume
from ..identity import Citation, drawn_on, require_one_patient
from ..quality.findings import Finding

if TYPE_CHECKING:
    from ..registration.result import Registration

SIDES = ("fixed", "moving")
UNSEEN, SEEN, LUNG = 0, 1, 2


@dataclass(frozen=True)
class Consent:
    """What the user has allowed that is otherwise refused."""

    allow_failed: bool = False
    same_patient: bool = False


@dataclass(frozen=True, eq=False)
class Passage:
    source: Scan
    destination: Scan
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
    source_side: str = "fixed"

    @classmethod
    def of(cls, registration: Registration) -> Passage:
        """From fixed to moving."""
        return cls(
            Scan.of(registration.fixed),
            Scan.of(registration.moving),
            registration.fixed_to_moving,
            registration.moving_to_fixed,
            registration.method,
            tuple(map(str, registration.verdict.failures)),
            registration.regions(),
            registration.verdict.findings,
        )

    @classmethod
    def identity(cls, source: Scan, destination: Scan) -> Passage:
        still = Transform.from_matrix(np.eye(4))
        return cls(source, destination, still, still)

    def __str__(self) -> str:
        return f"from {self.source.name} to {self.destination.name}"

    def starting_at(self, side: str) -> Passage:
        if side not in SIDES:
            raise InputError(f"Unknown side {side!r}: use fixed or moving.")
        return self if side == self.source_side else self.reversed()

    def reversed(self) -> Passage:
        side = SIDES[1 - SIDES.index(self.source_side)]
        turned = replace(self, forward=self.backward, backward=self.forward, source_side=side)
        return replace(turned, source=self.destination, destination=self.source)

    def for_data(self, citation: Citation, side: str | None) -> Passage:
        """Starting at the scan that some contours or a dose lie on. `side` is what the user says."""
        scans = [self.starting_at(each).source for each in SIDES]
        chosen = None if side is None else SIDES.index(self.starting_at(side).source_side)
        choices = f"Say which it is on: --from fixed for {scans[0].name}, or --from moving for {scans[1].name}."
        return self.starting_at(SIDES[drawn_on(citation, scans, chosen, choices)])

    def approve(self, consent: Consent, citation: Citation | None = None) -> dict[str, str]:
        """Refuse what must not be used, and give the record that goes with everything made from it."""
        if self.failures and not consent.allow_failed:
            raise ConsentError(
                f"The registration {self} failed its quality checks: {'; '.join(self.failures)}. "
                "To use it all the same, override that (--allow-failed).",
                "allow_failed",
            )
        record = {"from": self.source.name, "to": self.destination.name, "method": self.method}
        if citation is not None:
            ids = (citation.name, citation.patient_id), (self.source.name, self.source.dicom.get("PatientID", ""))
            record["patient"] = require_one_patient(ids, consent.same_patient)
        if self.failures:
            record["override"] = f"FAILED registration, used by override: {'; '.join(self.failures)}"
        return record

    @cached_property
    def source_findings(self) -> tuple[Finding, ...]:
        """The findings, at their places on the source."""
        return self.findings if self.source_side == "fixed" else self.reversed().map_findings(self.findings)

    def map_findings(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """From the source to the destination."""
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
