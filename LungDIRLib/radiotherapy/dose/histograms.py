"""A dose-volume histogram, and the figures that are read from it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core import Array, InputError, Label
from ...core.provenance import FAILED_FLAG
from ..contours.structures import Row
from .dose import PARTIAL, UNKNOWN, UNREGISTERED

LEAST_PERCENT = 0.01
"""Less of a structure than this may lack a dose without a flag."""
DEFAULT_METRICS = ("D0.03cc", "D2%", "D50%", "D95%", "D98%", "V5Gy", "V20Gy")
_METRIC = re.compile(
    r"D(?P<part>\d*\.?\d+)(?P<of>%|cc|ml)?|V(?P<gy>\d*\.?\d+)(?:Gy)?(?::(?P<as>%|cc|ml))?", re.IGNORECASE
)


@dataclass(frozen=True)
class Metric:
    """D95% or D0.03cc, the least dose of the hottest part; V20Gy or V20Gy:cc, the part that has at least a dose."""

    is_dose: bool
    amount: float
    in_ml: bool

    @classmethod
    def parse(cls, text: str) -> Metric:
        """Read a figure's name, such as D95%."""
        match = _METRIC.fullmatch(text.replace(" ", ""))
        if match:
            unit = match["of"] or match["as"] or "%"
            metric = cls(bool(match["part"]), float(match["part"] or match["gy"]), unit != "%")
            if not metric.is_dose or metric.in_ml or metric.amount <= 100:
                return metric
        raise InputError(f"{text}: this is no DVH figure. Write it like D95%, D0.03cc, V20Gy or V20Gy:cc.")

    @property
    def column(self) -> str:
        """Its column in the table."""
        if self.is_dose:
            return f"D{self.amount:g}{'cc' if self.in_ml else '%'}_gy"
        return f"V{self.amount:g}Gy_{'ml' if self.in_ml else 'percent'}"


def all_metrics(asked: Sequence[str]) -> list[str]:
    """The usual figures and those asked for, which are checked before any long work."""
    return list({Metric.parse(text): text for text in (*DEFAULT_METRICS, *asked)}.values())


@dataclass(frozen=True, eq=False)
class Histogram:
    """Of the part of a structure that has a dose. The rest is left out, and never counted as 0 Gy."""

    label: Label
    step_gy: float
    at_least_ml: Array
    """The volume with at least 0, 1, 2 ... steps of dose, up to the maximum."""
    mean_gy: float | None
    coverage_ml: tuple[float, ...]
    """The volume at each level of coverage."""
    unit_label: str = "Gy"
    alpha_beta: float | None = None
    """That of the EQD2 or BED dose which was measured, if it is known."""
    notes: tuple[str, ...] = ()
    finding_flags: tuple[str, ...] = ()
    contours_failed: bool = False
    """Whether the structure has come through a failed registration."""
    mixes_alpha_beta: bool = False
    """Whether it is a sum of structures that were given different values."""
    missed_ml: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """In a sum of several courses, by name: the volume at each level of that course's coverage below COVERED."""

    @property
    def volume_ml(self) -> float:
        """The whole structure's volume, with the part that has no dose."""
        return sum(self.coverage_ml)

    def percent_up_to(self, level: int) -> float | None:
        """The share of the structure whose coverage is no better than this."""
        return 100 * sum(self.coverage_ml[: level + 1]) / self.volume_ml if self.volume_ml else None

    def volume_with(self, gy: Array | float) -> Array:
        """The volume in mL that has at least this dose."""
        steps = np.ceil(np.asarray(gy) / self.step_gy - 1e-6).clip(0, len(self.at_least_ml)).astype(int)
        return np.asarray(np.append(self.at_least_ml, 0)[steps])

    def value(self, metric: Metric) -> float | None:
        """Read a figure from it; None where there is no such dose or volume."""
        if self.mean_gy is None:
            return None
        known_ml = float(self.at_least_ml[0])
        if not metric.is_dose:
            return float(self.volume_with(metric.amount)) * (1 if metric.in_ml else 100 / known_ml)
        wanted_ml = metric.amount * (1 if metric.in_ml else known_ml / 100)
        steps = int(np.count_nonzero(self.at_least_ml >= wanted_ml * (1 - 1e-12)))
        return (steps - 1) * self.step_gy if steps else None

    def dose_above(self, volume: float, in_ml: bool) -> float | None:
        """Find the least dose that no more than a volume reaches, in mL or in percent; None if there is no dose."""
        if self.mean_gy is None:
            return None
        ml = volume if in_ml else volume * float(self.at_least_ml[0]) / 100
        return self.step_gy * int(np.count_nonzero(self.at_least_ml > ml))

    def missed_by(self) -> list[str]:
        """Say which course's dose grid misses how much of the structure, and whose scans did not see it."""
        said = []
        for name, ml in self.missed_ml.items():
            said += [f"the dose grid of {name} misses {share}" for share in self._share(ml[UNKNOWN] + ml[PARTIAL])]
            said += [f"{share} is not registered for {name}" for share in self._share(ml[UNREGISTERED])]
        return said

    def _share(self, ml: float) -> list[str]:
        """A volume as a percentage of the structure, unless it is too small to mention."""
        percent = 100 * ml / (self.volume_ml or 1)
        return [f"{percent:.2g} %".replace("1e+02", "100")] * (percent >= LEAST_PERCENT)

    def flags(self) -> list[str]:
        """Say what makes its figures doubtful."""
        meanings = {
            UNKNOWN: "has no dose and is left out",
            PARTIAL: "lacks some of the doses, so the figures are lower bounds",
            UNREGISTERED: "lies outside a scan or the registered region",
        }
        found = [f"{share} {meanings[level]}" for level in meanings for share in self._share(self.coverage_ml[level])]
        found += self.missed_by()
        found += [f"contours from a {FAILED_FLAG}"] * self.contours_failed
        found += ["its parts differ in alpha/beta, so the default is used"] * self.mixes_alpha_beta
        return [*found, *self.finding_flags] if self.volume_ml else ["empty"]

    def row(self, metrics: Sequence[str] = DEFAULT_METRICS) -> Row:
        """Its row in the table."""
        return {
            "name": self.label.name,
            "volume_ml": self.volume_ml,
            "outside_percent": self.percent_up_to(UNREGISTERED),
            "outside_dose_grid_percent": self.percent_up_to(PARTIAL),
            "unit": self.unit_label,
            "alpha_beta_gy": self.alpha_beta,
            "mean_gy": self.mean_gy,
            "min_gy": self.value(Metric(True, 100, False)),
            "max_gy": self.value(Metric(True, 0, False)),
            **{metric.column: self.value(metric) for metric in map(Metric.parse, metrics)},
            "flags": "; ".join(self.flags()),
            "notes": "; ".join(self.notes),
        }


def curves(histograms: Sequence[Histogram]) -> tuple[Array, list[Array | None]]:
    """Round doses, some hundreds of them, and for each structure the percent with at least that, if it has a dose."""
    highest = max((len(each.at_least_ml) * each.step_gy for each in histograms), default=0) or 1
    step = 10.0 ** np.floor(np.log10(highest) - 2.3)
    doses = step * np.arange(int(highest / step) + 2)
    return doses, [
        None if each.mean_gy is None else 100 * each.volume_with(doses) / each.at_least_ml[0] for each in histograms
    ]
