"""How scanners label the phases of a 4D CT."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from .files import text

_NUMBERED = {
    "NominalPercentageOfRespiratoryPhase": "{:g}%",
    "NominalRespiratoryTriggerDelayTime": "{:g} ms",
    "TriggerTime": "{:g} ms",
    "TemporalPositionIdentifier": "{:g}",
}
SOURCES = ("SeriesDescription", "NominalPercentageOfRespiratoryPhase", "ImageComments", *list(_NUMBERED)[1:])
"""The attributes that may name a phase, the most telling first."""

_PERCENT = re.compile(r"(?<![\d.])(\d{1,3}(?:[.,]\d+)?) ?%(?: ?(In|Ex)(?:\b|hal|sp|pir))?", re.IGNORECASE)
_NAMED = re.compile(r"(?:\bphase|\bph|\bCT|\bT)[ _=]?(\d{1,2}0|0)\s*$", re.IGNORECASE)
_RANGE = re.compile(r"(?<![\d.])(\d?0-|\d+(\.\d+)? ?% ?(-|to) ?)\d+(\.\d+)? ?%")  # "0-90%", but not "2.0 - 30%"
_COMBINED = re.compile(
    r"(?<![a-z])(t?-?mip|m(in|ax)-?ip|aip|ave-?ip|avg|ave|averaged?|mean|maximum|minimum|untag\w*|mid-?p(osition)?)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PhaseLabel:
    """A phase's name, and its place in the breath."""

    name: str
    order: float


def is_combined(header: Dataset) -> bool:
    """Whether it is an average or a projection over phases."""
    return any(_COMBINED.search(text(header, keyword)) for keyword in ("SeriesDescription", "ImageType"))


def phase_label(header: Dataset, source: str) -> PhaseLabel | None:
    """Read the phase that one attribute names, if it names one."""
    stated = text(header, source)
    if source in _NUMBERED:
        return PhaseLabel(_NUMBERED[source].format(float(stated)), float(stated)) if stated else None
    if not (found := _PERCENT.search(stated)):
        named = _NAMED.search(stated)
        return named and PhaseLabel(named[0].strip(), float(named[1]))
    if (span := _RANGE.search(stated)) and span.start() <= found.start():
        return None
    percent, way = float(found[1].replace(",", ".")), (found[2] or "").lower()
    if not way:
        return PhaseLabel(found[0], percent)
    # Amplitude bins run up through inspiration and down again.
    return PhaseLabel(f"{found[1]}% {found[2]}", percent if way == "in" else 200.5 - percent)


def common_label(headers: Sequence[Dataset], source: str) -> PhaseLabel | None:
    """The label that all these slices have."""
    labels = {phase_label(header, source) for header in headers}
    return labels.pop() if len(labels) == 1 else None
