"""A dose, and all that is known of it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..geometry import Array, Grid, Scan, Volume
from ..identity import Citation, drawn_on, require_one_patient
from ..quality.findings import Finding, merged
from .passage import SIDES, Consent, Passage

UNKNOWN, PARTIAL, UNREGISTERED, COVERED = range(4)
"""Coverage: no dose grid reaches here; only some of a sum's do; all do, but a scan did not see it; all is known."""

PHYSICAL, EFFECTIVE, EQD2, BED, ERROR = "physical", "effective", "EQD2", "BED", "error"
_MOST_GY = 1000

Part = tuple[str, ...]
"""A plan's UID, and then as far as they apply its fraction group, beam and control point."""


@dataclass(frozen=True, eq=False)
class Dose:
    volume: Volume
    """Already scaled. Where the coverage is UNKNOWN it holds 0, which means nothing."""
    citation: Citation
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
    """What must be shown with it."""
    record: Mapping[str, str] = field(default_factory=dict)
    """What `Passage.approve` gave, if it was carried or summed."""
    scaling: float | None = None
    """The Dose Grid Scaling that it came with."""
    findings: tuple[Finding, ...] = ()
    """Of the registrations that it has come through, at their places on its own scan."""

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
        return cls(replace(volume, array=values), Citation(volume.name, volume.dicom.get("PatientID", "")))

    @property
    def name(self) -> str:
        return self.volume.name

    @property
    def grid(self) -> Grid:
        return self.volume.grid

    @property
    def unit_label(self) -> str:
        unit = "Gy" if self.units == "GY" else self.units.lower()
        return unit if self.quantity == PHYSICAL else f"{unit} ({self.quantity})"

    @property
    def override(self) -> dict[str, str]:
        """For a record: the failed registrations that it has come through, if any."""
        failed = [note for note in self.notes if note.startswith("FAILED")]
        return {"override": " ".join(failed)} if failed else {}

    @property
    def plans(self) -> frozenset[str]:
        return frozenset(part[0] for part in self.parts)

    @cached_property
    def identities(self) -> frozenset[str]:
        """Two doses that share one of these hold the same dose, whatever their files are called."""
        values = np.ascontiguousarray(self.volume.reoriented().array.T, "<f4")
        return (
            self.origins | {"sha256:" + hashlib.sha256(values.data).hexdigest()[:32]} if values.any() else self.origins
        )

    def coverage_mask(self) -> Volume:
        levels = np.full(self.grid.shape, COVERED, np.uint8, order="F") if self.coverage is None else self.coverage
        return Volume(levels, self.grid, f"the coverage of {self.name}")

    def findings_after(self, passage: Passage | None) -> tuple[Finding, ...]:
        """Its own and the passage's, on the destination. Without a passage it lies there already."""
        if passage is None:
            return self.findings
        return merged(passage.reversed().source_findings, passage.map_findings(self.findings))

    def own_scan(self) -> Scan:
        """Stands in for the scan that it lies on, where that is not at hand."""
        return Scan(self.name, self.grid, self.volume.dicom)

    def require_gray(self) -> None:
        if self.units != "GY":
            raise InputError(f"{self.name}: its units are {self.units or 'not stated'}. Export the dose in Gy.")
        if self.quantity == ERROR:
            raise InputError(f"{self.name}: its Dose Type is ERROR, so it is a difference of doses and no dose.")

    def require_under(self, contours: Citation, consent: Consent, scan: Scan | None = None) -> str:
        """Refuse contours of another scan or patient. `scan` is what the user says that both lie on.

        Gives the sentence to record.
        """
        if scan is not None:
            for citation in (self.citation, contours):
                drawn_on(citation, [scan], 0, "")
        elif on_different_scans(self.citation, contours):
            raise InputError(
                f"{contours.name} and {self.name} refer to different scans. Propagate one of them first. If their "
                "references are wrong, name the one scan that they lie on (--scan)."
            )
        ids = [(each.name, each.patient_id) for each in (self.citation, contours)]
        return require_one_patient(ids, consent.same_patient)

    def way(self, passage: Passage, side: str | None = None) -> Passage:
        """Starting at the scan that it lies on. Its frame of reference decides only if just one scan is in it."""
        scans = {each: passage.starting_at(each).source for each in SIDES}
        in_frame = [
            each for each, scan in scans.items() if scan.dicom.get("FrameOfReferenceUID") == self.citation.frame
        ]
        if side is None and self.citation.frame and len(in_frame) == 1:
            side = in_frame[0]
        return passage.for_data(self.citation, side)


def on_different_scans(first: Citation, second: Citation) -> bool:
    """As far as they say."""
    marks = [({each.frame} - {""}, each.series, each.instances) for each in (first, second)]
    return any(mine and theirs and mine.isdisjoint(theirs) for mine, theirs in zip(*marks, strict=True))
