"""How scanners label the phases of a 4D CT."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydicom import Dataset

from .files import text

ACQUISITION = "AcquisitionNumber"
"""It tells the stacks of one series apart, which need not be phases."""
_NUMBERED = {
    "NominalPercentageOfRespiratoryPhase": "{:g}%",
    "NominalRespiratoryTriggerDelayTime": "{:g} ms",
    "TriggerTime": "{:g} ms",
    "TemporalPositionIdentifier": "{:g}",
    ACQUISITION: "acquisition-{:g}",
}
SOURCES = ("SeriesDescription", "NominalPercentageOfRespiratoryPhase", "ImageComments", *list(_NUMBERED)[1:-1])
"""The attributes that may name a phase, the most telling first."""

_NUMBER = r"\d+(?:[.,]\d+)?"
_BREATH = r"(?:in|ex)(?:hal|sp|pir)[a-z]*"
_BREATH_WORDS = rf"(?<![a-z])(?:{_BREATH}|in|ex|end|peak|mid|max(?:imum)?|min(?:imum)?)(?![a-z])"
_PERCENT = re.compile(r"(?<![\d.])(\d{1,3}(?:[.,]\d+)?) ?%(?: ?(In|Ex)(?:\b|hal|sp|pir))?", re.IGNORECASE)
_NAMED = re.compile(
    r"(?<![a-z])(?:ph(?:ase)?[ _=:-]{0,2}(\d{1,3}(?:\.\d+)?)(?![\d.]| ?mm)|(?:CT|T)[ _=]?(\d{1,2}[05]|0)\s*$)",
    re.IGNORECASE,
)
_RANGE = re.compile(rf"(?<![\d.])(\d?0-|0 ?(-|to) ?|{_NUMBER} ?% ?(-|to) ?){_NUMBER} ?%")  # but not "2.0 - 30%"
_STRENGTH = re.compile(  # of an iterative reconstruction, or of the tube current
    rf"(?<![a-z])(asir[ -]?v?|ar|ss|ir|idose|safire|admire|aidr|blend|dose)[ _:=-]*{_NUMBER} ?%", re.IGNORECASE
)
_COMBINED = re.compile(
    r"(?<![a-z])(t?-?mip|m(in|ax)-?ip|aip|ave-?ip|avg|ave|averaged?|mean|maximum|minimum|untag\w*|mid-?p(osition)?)(?![a-z])",
    re.IGNORECASE,
)
_EXTREME = re.compile(rf"m(ax|in)imum[ _-]*{_BREATH}|{_BREATH}[ _-]*m(ax|in)imum", re.IGNORECASE)


@dataclass(frozen=True)
class PhaseLabel:
    """A phase's name, and its place in the breath."""

    name: str
    number: float
    way: str = ""
    """Whether an amplitude bin lies on the way "in" or "ex"."""
    pattern: str = field(default="", compare=False)
    """The words before it, which the phases of one 4D CT share."""


def is_combined(header: Dataset) -> bool:
    """Whether it is an average or a projection over phases. A "maximum inhale" is none."""
    return any(_COMBINED.search(_EXTREME.sub("", text(header, key))) for key in ("SeriesDescription", "ImageType"))


def phase_labels(header: Dataset, source: str) -> list[PhaseLabel]:
    """Read whatever could name a phase in one attribute, from left to right."""
    stated = text(header, source)
    if source in _NUMBERED:
        return [PhaseLabel(_NUMBERED[source].format(float(stated)), float(stated))] if stated else []
    stated = _STRENGTH.sub(" ", _RANGE.sub(" ", stated))
    return [
        PhaseLabel(
            f"{found[1]}% {found[2]}" if found[2] else found[0],
            float(found[1].replace(",", ".")),
            (found[2] or "").lower(),
            _pattern(stated[: found.start()]),
        )
        for found in _PERCENT.finditer(stated)
    ] or [
        PhaseLabel(
            re.sub(r":", " ", found[0].strip()),
            float(found[1] or found[2]),
            pattern=_pattern(stated[: found.start(1 if found[1] else 2)]),
        )
        for found in _NAMED.finditer(stated)
    ]


def phase_label(header: Dataset, source: str) -> PhaseLabel | None:
    """Read the phase that one attribute names, if it names one."""
    return next(iter(phase_labels(header, source)), None)


def common_labels(headers: Sequence[Dataset], source: str) -> list[PhaseLabel]:
    """The labels that all these slices have."""
    first, *others = (phase_labels(each, source) for each in {text(h, source): h for h in headers}.values())
    return [label for label in first if all(label in other for other in others)]


def follows_pattern(header: Dataset, source: str, pattern: str) -> bool:
    """Whether an attribute is worded as the phases of this pattern are, with a number or a breath in their place."""
    stated = text(header, source)
    if source in _NUMBERED or _RANGE.search(stated) or _STRENGTH.search(stated):
        return False
    bare = re.sub(rf"(?<![a-z\d.]){_NUMBER}\W*$", "", re.sub(_BREATH_WORDS, "", stated, flags=re.I), flags=re.I)
    return bare != stated and _pattern(bare) == pattern


def breathing_order(labels: Sequence[PhaseLabel]) -> list[float]:
    """Give each label its place. Amplitude bins, which all say their way, run up through inspiration and down again."""
    numbers = [label.number for label in labels]
    by_amplitude = all(label.way for label in labels) or len(set(numbers)) < len(numbers)
    return [200.5 - label.number if by_amplitude and label.way == "ex" else label.number for label in labels]


def _pattern(words: str) -> str:
    """Without the numbers and the words for a state of the breath, in which phases differ."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(_BREATH_WORDS, "", words.casefold())))
