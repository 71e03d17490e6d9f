"""What the workflows give. These are apart from the workflows, so that Slicer can receive them without torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from ..core import Contoured, ImageInfo, Provenance, Structure, Volume
from ..quality.findings import Finding
from ..radiotherapy import Contours, Dose, Histogram, PropagatedStructure, Row, SpatialRegistration
from ..radiotherapy.four_d.phases import Trajectory, flags_by_name

if TYPE_CHECKING:
    from ..registration.result import Registration


@dataclass(frozen=True, eq=False)
class Outcome:
    """What everything that was made through a registration says of that."""

    provenance: Provenance
    side: str
    """The scan that the input lay on: "fixed" or "moving"."""
    findings: tuple[Finding, ...] = field(repr=False)
    """The registration's, on the fixed image."""

    @classmethod
    def through(cls, registration: SpatialRegistration, provenance: Provenance, *more: Any) -> Self:
        """Make one for data that has followed a registration. `more` are the fields of a subclass."""
        return cls(provenance, registration.source_side, registration.findings, *more)

    def record(self) -> dict[str, Any]:
        """The entries of its JSON record."""
        return {**self.provenance.record(), "findings": [each.summary() for each in self.findings]}


@dataclass(frozen=True, eq=False)
class Propagation(Outcome):
    """Contours or points on the other scan, and what became of each."""

    contours: Contours = field(repr=False)
    propagated: list[PropagatedStructure] = field(repr=False)

    @property
    def table(self) -> list[Row]:
        """A row for each structure or point: its volumes, shifts and flags."""
        return [each.row() for each in self.propagated]


@dataclass(frozen=True, eq=False)
class WarpedImage(Outcome):
    """An image on the other scan's grid."""

    image: Volume = field(repr=False)


@dataclass(frozen=True, eq=False)
class AdaptiveCt(Propagation):
    """The planning CT in the anatomy of the day. Its `contours` begin with the parts that are not of the day."""

    ct: Volume = field(repr=False)
    """In the cone-beam CT's frame, with the planning CT's extent, spacing and values."""
    not_seen: Structure = field(repr=False)
    """Where it shows the planning CT's anatomy, since the cone-beam CT did not see the place."""


@dataclass(frozen=True, eq=False)
class Ventilation(Outcome):
    """(inhale volume - exhale volume) / exhale volume, on the exhale image, which is `side`; 0 outside `mask`."""

    by_jacobian: Volume = field(repr=False)
    by_hu: Volume = field(repr=False)
    mask: Volume = field(repr=False)
    """1 in the right lung and 2 in the left, without tumours and large vessels."""
    figures: dict[str, float]


@dataclass(frozen=True, eq=False)
class Dvh:
    """Dose-volume histograms, one for each structure."""

    provenance: Provenance
    histograms: list[Histogram] = field(repr=False)
    metrics: list[str]

    @property
    def table(self) -> list[Row]:
        """A row for each structure: its volume, dose figures and flags."""
        return [each.row(self.metrics) for each in self.histograms]


@dataclass(frozen=True, eq=False)
class Accumulation:
    """A sum of doses, with its histograms if there were contours."""

    doses: tuple[Dose, ...]
    """One; or, for EQD2 and BED, one for each alpha/beta, which holds throughout it."""
    table: list[Row] = field(repr=False)
    """What went into it."""
    dvh: Dvh
    scan: ImageInfo | None = field(repr=False)
    """The scan that it lies on, if a registration or the user names one."""
    courses: list[Row] = field(default_factory=list, repr=False)
    """A row for each course: its fractions, its recovery, and whether the allowances are for it."""
    constraints: list[Row] = field(default_factory=list, repr=False)
    """A row for each of the user's constraints: its value, outcome, range and allowance."""
    report: str | None = field(default=None, repr=False)
    """The re-irradiation report as HTML, if one was asked for. It names the patient."""

    @property
    def dose(self) -> Dose:
        """The only dose, or that with the default alpha/beta."""
        return self.doses[0]


@dataclass(frozen=True, eq=False)
class PhaseResult:
    """One phase of a 4D CT, as soon as it is registered."""

    name: str
    registration: SpatialRegistration
    """From the reference to this phase."""
    contours: Propagation | None
    """None if there are no contours, or if the registration failed and may not be used."""
    details: Registration | None

    def summary(self) -> dict[str, Any]:
        """Its entry in the 4D summary."""
        failures, findings = list(self.registration.failures), [each.summary() for each in self.registration.findings]
        flags = flags_by_name(self.contours.propagated if self.contours else ())
        return {"name": self.name, "passed": not failures, "failures": failures, "findings": findings, "flags": flags}


@dataclass(frozen=True, eq=False)
class Cycle:
    """A registered 4D CT. What needs every phase is missing if one failed its checks and that was not overridden."""

    provenance: Provenance
    reference: ImageInfo
    summary: dict[str, Any]
    average: Volume
    maximum: Volume
    itvs: list[Structure]
    mid_position: Volume | None
    mid_position_contours: list[Contoured]
    trajectories: list[Trajectory]


@dataclass(frozen=True, eq=False)
class Itvs:
    """Internal target volumes, on the reference phase."""

    provenance: Provenance
    structures: list[Structure]
    phases: list[str]
    table: list[Row]
