"""What the user has overridden, and the record of that which travels with contours, doses and images."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from .errors import InputError

FAILED_FLAG = "FAILED registration, used by override"
UNREVIEWED = "Also made with a registration that was not reviewed"
_VERSION = 1


@dataclass(frozen=True)
class Overrides:
    """What the user has allowed that is otherwise refused. The fields are named like the options that set them."""

    allow_failed: bool = False
    same_patient: bool = False


class PatientCheck(StrEnum):
    """How the comparison of patient IDs came out. Each value is the sentence that is recorded."""

    AGREE = "the IDs agree"
    MISSING = "not checked: an ID is missing"
    CONFIRMED = "the IDs differ, and the user confirmed that this is one patient"

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """The check that a record states, if it states one."""
        return next((each for each in cls if str(text).startswith(each)), None)


@dataclass(frozen=True)
class Provenance:
    """How data was made. Its safety state passes to all that is made from it.

    That is `override`, a confirmed `patient`, `approval` and `corrected`.
    """

    override: str = ""
    """Names each failed registration that the data has come through; empty if there is none."""
    patient: PatientCheck | None = None
    source: str = ""
    destination: str = ""
    method: str = ""
    summed: int = 0
    """For a sum of doses, how many there are."""
    approval: str = ""
    """A line for each review of a registration that the data has come through."""
    corrected: str = ""
    """A line for each such registration that the user steered, changed or imported."""

    @property
    def failed(self) -> bool:
        """Whether the data rests on a registration that failed its checks."""
        return bool(self.override)

    @property
    def confirmed(self) -> bool:
        """Whether the data rests on the user's word that differing IDs are one patient."""
        return self.patient is PatientCheck.CONFIRMED

    def including(self, *earlier: "Provenance") -> Self:
        """Add the safety state of what the data was made from."""
        override, every = "", list[Provenance]([*earlier, self])
        for each in every:
            override = override if each.override in override else f"{override} {each.override}".strip()
        patient = next((each.patient for each in earlier if each.confirmed), self.patient)
        approvals, corrected = [each.approval for each in every], _distinct_lines(each.corrected for each in every)
        if any(approvals) and any(each.source and not each.approval for each in every):
            approvals.append(UNREVIEWED)  # so that one approval is not read as covering the whole chain
        return replace(
            self, override=override, patient=patient, approval=_distinct_lines(approvals), corrected=corrected
        )

    @property
    def statements(self) -> list[str]:
        """What people are told of the corrections and reviews of the registrations behind the data."""
        lines = [*self.corrected.splitlines(), *self.approval.splitlines()]
        return [line if line == UNREVIEWED else f"Registration: {line}" for line in lines]

    def marked(self, title: str) -> str:
        """Begin a title with FAILED, if the data has."""
        return "FAILED " + title.removeprefix("FAILED ") if self.failed else title

    def record(self) -> dict[str, str]:
        """The entries of a JSON record."""
        route = {"from": self.source, "to": self.destination, "method": self.method}
        entries = route | {"patient": self.patient, "override": self.override, "sum": self.summed}
        entries |= {"approval": self.approval, "corrected": self.corrected}
        return {key: str(value) for key, value in entries.items() if value}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read what `record` gave. Release 0.2 kept a confirmation of the scans under a key of its own."""
        patient, of_scans = (PatientCheck.parse(record.get(key)) for key in ("patient", "patient_of_scans"))
        route = (record.get(key, "") for key in ("from", "to", "method"))
        made = cls(record.get("override", ""), patient, *route, summed=int(record.get("sum", 0)))  # type: ignore[misc]
        made = replace(made, approval=record.get("approval", ""), corrected=record.get("corrected", ""))
        return made.including(cls(patient=of_scans))

    def dumps(self) -> str:
        """The safety state as JSON for a file's header, or nothing if there is none. It names no scan."""
        state = Provenance().including(self).record()
        return json.dumps({"format_version": _VERSION} | state) if state else ""

    @classmethod
    def loads(cls, text: str, name: str) -> Self:
        """Read what `dumps` gave. `name` is what messages call its owner."""
        try:
            stored = json.loads(text) if text else {}
            if stored.get("format_version", _VERSION) > _VERSION:
                raise ValueError("A later LungDIR wrote it.")
            return cls.from_record(stored)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{name}: the record of how it was made cannot be read. {error}") from error

    @classmethod
    def from_release_0_2(cls, sentences: Iterable[str]) -> Self:
        """Migrate the DICOM objects of that release, which held their safety state only as text."""
        lines = list(sentences)
        override = " ".join(line for line in lines if line.startswith("FAILED registration"))
        return cls(override, PatientCheck.CONFIRMED if PatientCheck.CONFIRMED in lines else None)


def _distinct_lines(texts: Iterable[str]) -> str:
    return "\n".join(dict.fromkeys(line for text in texts for line in text.splitlines()))
