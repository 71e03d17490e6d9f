"""A dose, and all that is known of it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...core import Array, Grid, ImageInfo, ImageReference, InputError, Provenance, Volume
from ...quality.findings import Finding, merged
from ..spatial_registration import SIDES, SpatialRegistration

UNKNOWN, PARTIAL, UNREGISTERED, COVERED = range(4)
"""Coverage: no dose grid reaches here; only some of a sum's do; all do, but a scan did not see it; all is known."""

PHYSICAL, EFFECTIVE, EQD2, BED, ERROR = "physical", "effective", "EQD2", "BED", "error"
RBE_WEIGHTED, EQD2_OR_BED = "RBE-weighted", "EQD2 or BED"
"""DICOM's Dose Type is EFFECTIVE for either. A derivation code marks the second, and does not say which."""
CONVERTED = (EQD2, BED, EQD2_OR_BED)
"""The quantities in which fractionation is already allowed for."""
DESCRIBED_AS_EQD2 = "the Dose Type is PHYSICAL, and the description says EQD2"
WITH_RECOVERY = "with recovery"
"""Labels a sum in which a course counts less than in full, and begins the note that says by how much."""
_MOST_GY = 1000
_ALPHA_BETA = re.compile(
    r"(?<![a-z])(?:alpha[ /_-]?beta|a/?b|\N{GREEK SMALL LETTER ALPHA}/\N{GREEK SMALL LETTER BETA})"
    r"(?: ratio)?[ =:_]*(\d+(?:[.,]\d+)?)",
    re.IGNORECASE,
)
_UNIFORM = re.compile(r"alpha/beta ([\d.]+) Gy throughout")
_MIXED = re.compile(r"elsewhere|alpha/beta [\d.]+ Gy in |no one alpha/beta")

Part = tuple[str, ...]
"""A plan's UID, and then as far as they apply its fraction group, beam and control point."""


@dataclass(frozen=True, eq=False)
class Dose:
    """A dose distribution, with what it is the dose of, how it was made, and where it is known."""

    volume: Volume
    """Already scaled. Where the coverage is UNKNOWN it holds 0, which means nothing."""
    image_reference: ImageReference
    units: str = "GY"
    quantity: str = PHYSICAL
    summation: str = "PLAN"
    """DICOM's Dose Summation Type."""
    parts: frozenset[Part] = frozenset()
    fractions: int | None = None
    """As planned."""
    origins: frozenset[str] = frozenset()
    """Its own UID, and the UIDs and digests of the doses that it was made from."""
    coverage: Array | None = None
    """On its grid. None is COVERED throughout."""
    notes: tuple[str, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)
    scaling: float | None = None
    """The Dose Grid Scaling that it came with."""
    findings: tuple[Finding, ...] = ()
    """Of the registrations that it has come through, at their places on its own scan."""
    alpha_beta: float | None = None
    """In Gy, if it is EQD2 or BED with one known value throughout."""
    fraction_groups: Mapping[str, int] = field(default_factory=dict)
    """The planned fractions by group number, if it spans several groups and so has no one fraction size."""

    @classmethod
    def of(cls, volume: Volume) -> Dose:
        """A plain volume, as the physical dose in Gy of all fractions."""
        values = np.asarray(volume.array, np.float32)
        lowest, highest = float(values.min()), float(values.max())
        if not -1e-3 * highest <= lowest <= highest <= _MOST_GY:
            raise InputError(
                f"{volume.name}: its values run from {lowest:g} to {highest:g}, and a dose volume must be in Gy, from "
                f"0 to {_MOST_GY}."
            )
        return cls(replace(volume, array=values), ImageReference(volume.name, volume.patient_id))

    def __repr__(self) -> str:
        return f"<Dose {self.name!r}: up to {self.volume.array.max():.2f} {self.unit_label}>"

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.volume.name

    @property
    def grid(self) -> Grid:
        """Where its voxels lie."""
        return self.volume.grid

    @property
    def unit_label(self) -> str:
        """Such as "Gy", "Gy (EQD2)" or "Gy (EQD2, with recovery)"."""
        unit = "Gy" if self.units == "GY" else self.units.lower()
        kinds = [self.quantity] * (self.quantity != PHYSICAL) + [WITH_RECOVERY] * bool(self.recovery_notes)
        return f"{unit} ({', '.join(kinds)})" if kinds else unit

    @property
    def recovery_notes(self) -> tuple[str, ...]:
        """The notes that say which of its courses count less than in full."""
        return tuple(note for note in self.notes if note.startswith(f"{WITH_RECOVERY}:"))

    @property
    def quantity_label(self) -> str:
        """Such as "physical" or "EQD2, alpha/beta 3 Gy"."""
        return self.quantity + (f", alpha/beta {self.alpha_beta:g} Gy" if self.alpha_beta else "")

    @property
    def uniform_note(self) -> str:
        """The note of a dose that was converted with one alpha/beta."""
        return f"{self.quantity_label} throughout"

    @property
    def fraction_group_list(self) -> str:
        """List the fraction groups that it spans; empty unless there are several."""
        groups = [
            f"group {number} of {count or 'unstated'} fractions" for number, count in self.fraction_groups.items()
        ]
        return f"{len(groups)} fraction groups ({', '.join(groups)})" if groups else ""

    @property
    def remarks(self) -> tuple[str, ...]:
        """What must be shown with it: any override, and its notes."""
        override = self.provenance.override
        return (*filter(None, [override]), *(note for note in self.notes if note not in override))

    @property
    def plans(self) -> frozenset[str]:
        """The UIDs of the plans that it is a dose of."""
        return frozenset(part[0] for part in self.parts)

    @cached_property
    def identities(self) -> frozenset[str]:
        """Its UIDs and digests. Two doses that share one hold the same dose, whatever their files are called."""
        values = np.ascontiguousarray(self.volume.reoriented().array.T, "<f4")
        return (
            self.origins | {"sha256:" + hashlib.sha256(values.data).hexdigest()[:32]} if values.any() else self.origins
        )

    def coverage_mask(self) -> Volume:
        """Its coverage as a volume, from UNKNOWN to COVERED."""
        levels = np.full(self.grid.shape, COVERED, np.uint8, order="F") if self.coverage is None else self.coverage
        return Volume(levels, self.grid, f"the coverage of {self.name}")

    def findings_after(self, registration: SpatialRegistration | None) -> tuple[Finding, ...]:
        """Map its findings through a registration, and add that one's. Without one, it lies there already."""
        if registration is None:
            return self.findings
        return merged(registration.reversed().source_findings, registration.map_findings(self.findings))

    def own_scan(self) -> ImageInfo:
        """Stands in for the scan that it lies on, where that is not at hand."""
        return ImageInfo(self.name, self.grid, self.volume.dicom)

    def require_gray(self) -> None:
        """Refuse relative doses, and differences of doses."""
        if self.units != "GY":
            raise InputError(f"{self.name}: its units are {self.units or 'not stated'}. Export the dose in Gy.")
        if self.quantity == ERROR:
            raise InputError(f"{self.name}: its Dose Type is ERROR, so it is a difference of doses and no dose.")

    def direction(self, registration: SpatialRegistration, side: str | None = None) -> SpatialRegistration:
        """Follow a registration from the scan that it lies on. Its frame decides if just one scan is in that."""
        scans = {each: registration.starting_at(each).source for each in SIDES}
        in_frame = [
            each for each, scan in scans.items() if scan.dicom.get("FrameOfReferenceUID") == self.image_reference.frame
        ]
        if side is None and self.image_reference.frame and len(in_frame) == 1:
            side = in_frame[0]
        return registration.for_data(self.image_reference, side)


def alpha_beta_in(texts: Iterable[str]) -> float | None:
    """Read alpha/beta from a dose's descriptions or notes, if they state one value for all of it."""
    joined = "; ".join(texts)
    if own := _UNIFORM.search(joined):
        return None if _MIXED.search(joined) else float(own[1])
    values = {float(number.replace(",", ".")) for number in _ALPHA_BETA.findall(joined)}
    return (values.pop() or None) if len(values) == 1 and not _MIXED.search(joined) else None


@dataclass(frozen=True)
class DoseEntry:
    """One dose of a sum, with the registration that takes it to the scan of the sum, and its fractions.

    Args:
        dose: In Python a path, a `sitk.Image` in Gy or a `Dose`; in Slicer a volume node.
        result: A result or a 4D result, or None if the dose lies on the scan of the sum.
        side: "fixed" or "moving": the scan that the dose is on, unless it refers to one.
        fractions: How many were planned; by default as its RTPLAN says.
        delivered: How many of them it stands for; by default all.
        phase: With a 4D result, the phase that the dose is on. One dose for all phases is a static one.
        weights: The fraction of the breath that each phase of a 4D result lasts, in order; by default equal.
        course: Doses of one name are one course.
        session: Doses of one course and session were given in the same fractions.
        weight: This dose's own weight, in place of its phase's.
        dose_type: "physical", "RBE-weighted", "EQD2" or "BED", where its file leaves that open.
        summation_type: "PLAN" or "BEAM" for all fractions, and "FRACTION_SESSION" or "BEAM_SESSION" for one, where its
            file leaves that open.
        recovery: From 0 to 1. Its course counts as (1 - recovery) of its EQD2 or BED.
        date: When its course was given, in any words. It is only shown in the report.
        expected_error: In mm, for the range of each constraint: a number, or an image on the result's fixed scan. By
            default it is the result's error map, which is made if there is none.

    Example:
        >>> DoseEntry("old/RD.dcm", "earlier", fractions=30, delivered=25).delivered
        25
    """

    dose: Any
    result: Any = None
    side: str | None = None
    fractions: int | None = None
    delivered: int | None = None
    phase: str = ""
    weights: Sequence[float] | None = None
    course: str = ""
    session: str = ""
    weight: float | None = None
    dose_type: str = ""
    summation_type: str = ""
    recovery: float | None = None
    date: str = ""
    expected_error: Any = None
