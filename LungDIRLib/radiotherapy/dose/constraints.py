"""The user's dose constraints, read as people write them. No clinical limit is built in."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from ...core import InputError
from .dose import BED, EQD2, PHYSICAL
from .histograms import Histogram, Metric

_NUMBER = r"\d{1,3}(?:,\d{3}\.\d+|\.\d{3},\d+|'\d{3}(?:\.\d+)?)|\d+(?:[.,]\d*)?(?:e[+-]?\d+)?|[.,]\d+"
_UNITS = {"gy": "Gy", "gray": "Gy", "cgy": "cGy", "%": "%", "percent": "%", "cc": "cc", "ccm": "cc", "cm3": "cc"}
_UNITS |= {"ml": "cc"}
_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_QUANTITIES = {"eqd2": EQD2, "bed": BED, "physical": PHYSICAL}
_METRIC = re.compile(
    rf"(?:(?P<max>d?max(?:imum)?(?:point)?(?:dose)?)|(?P<mean>d?(?:mean|average|avg)(?:dose)?)"
    rf"|(?P<kind>[dv])(?P<amount>{_NUMBER})(?P<of>{_UNIT})?):?(?P<unit>{_UNIT})?"
)
_LIMIT = re.compile(rf"(?:<=?|=<|\N{{LESS-THAN OR EQUAL TO}})?(?P<number>{_NUMBER})(?P<unit>\D.*)?")
_LIMIT_UNIT = re.compile(rf"(?P<before>eqd2|bed|physical)?(?P<unit>{_UNIT})?(?:rbe)?(?P<after>eqd2|bed|physical)?")
_MOST_BARE_GY = 250  # above this, a limit without a unit is more likely in cGy
_MOST_BARE_THRESHOLD_GY = 75  # V80, V95 and V107 usually mean percent of the prescription


@dataclass(frozen=True)
class Constraint:
    """An upper limit on one DVH figure of a structure."""

    structure: str
    """A name, or a sum or difference of structures."""
    metric: Metric | None
    """None is the mean dose."""
    limit: float
    """In `unit`."""
    quantity: str = ""
    """What the limit is said to be: EQD2, BED or physical dose. If it is empty, whatever the sum is."""
    alpha_beta: float | None = None

    @classmethod
    def parse(
        cls,
        structure: str,
        metric: str,
        limit: str | float,
        unit: str = "",
        alpha_beta: str | float | None = None,
        *,
        heading: str = "",
    ) -> Constraint:
        """Read one row of a table, and refuse what could be read in two ways. `heading` is a column's own unit.

        >>> print(Constraint.parse("Lungs", "V 2000 cGy", "< 1500 cm3"))
        Lungs V20Gy at most 1500 cc
        """
        try:
            if not str(structure).strip():
                raise ValueError("The structure is missing")
            figure, metric_unit = _metric(metric)
            number, written = _limit(str(limit))
            quantity = _units(written, unit, heading)[1]
            units = (_units(written, unit)[0] | metric_unit) or _units(heading)[0]
            if figure and not figure.is_dose:
                figure, value = _volume_limit(figure, number, units)
            else:
                value = _dose_limit(number, units)
            ratio = None if alpha_beta in (None, "") else _alpha_beta(str(alpha_beta))
        except ValueError as error:
            row = ", ".join(filter(None, map(str, (structure, metric, limit, unit))))
            raise InputError(f"{row!r}. {error}.") from None
        return cls(str(structure).strip(), figure, value, quantity, ratio)

    def __str__(self) -> str:
        return f"{self.structure} {self.metric_name} at most {self.limit:g} {self.unit}"

    @property
    def metric_name(self) -> str:
        """Such as Dmean, Dmax, D0.03cc or V20Gy."""
        if self.metric is None:
            return "Dmean"
        return "Dmax" if self.metric.is_dose and not self.metric.amount else self.metric.column.partition("_")[0]

    @property
    def unit(self) -> str:
        """That of its limit and its value: Gy, % or cc."""
        return "Gy" if self.metric is None or self.metric.is_dose else "cc" if self.metric.in_ml else "%"

    def value(self, histogram: Histogram) -> float | None:
        """Read its figure from a structure's histogram; None if there is no such dose or volume."""
        value = histogram.mean_gy if self.metric is None else histogram.value(self.metric)
        return None if value is None else round(value, 4)

    def allowance(self, earlier: Histogram | None) -> float | None:
        """Find the dose that may be added at every point of the structure at once, with the limit still met.

        Hot spots need not coincide, so for most figures the sum's is not the sum of the courses'. But adding at most
        a Gy everywhere moves a DVH at most a Gy to the right. None if the earlier dose does not give the figure.
        """
        if self.metric is None or self.metric.is_dose:
            bound, used = self.limit, self.value(earlier) if earlier else 0
        else:
            bound = self.metric.amount
            used = earlier.dose_above(self.limit, self.metric.in_ml) if earlier else 0
        return None if used is None else max(0.0, bound - used)


def _plain(text: str) -> str:
    """Without spaces, brackets and subscripts, in lower case."""
    return re.sub(r"[\s_^()\[\]{}]", "", unicodedata.normalize("NFKC", text)).casefold()


def _number(text: str, unit: str) -> float:
    """Three digits after one mark are thousands of cGy, decimals of Gy or %, and could be either of cc."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        if unit == "cc":
            raise ValueError(
                f"{text} cc may or may not be thousands. Write it without the mark, or with fewer decimals"
            )
        text = re.sub("[.,]", "", text) if unit == "cGy" else text
    value = float(re.sub(r"'|[.,](?=.*[.,])", "", text).replace(",", ".")) / (100 if unit == "cGy" else 1)
    if value > 1e6:
        raise ValueError(f"{text} is too large")
    return value


def _metric(text: str) -> tuple[Metric | None, set[str]]:
    """The figure, and the unit of its limit if that is written beside it."""
    if not (match := _METRIC.fullmatch(_plain(str(text)))):
        raise ValueError("This is no metric. Write it like Dmax, Dmean, D0.03cc, D2% or V20Gy")
    of, units = _UNITS.get(match["of"], ""), {_UNITS[match["unit"]]} if match["unit"] else set()
    if not match["kind"]:
        return Metric(True, 0, False) if match["max"] else None, units
    written, amount = match["amount"], _number(match["amount"], of)
    if match["kind"] == "d":
        if of not in ("%", "cc"):
            raise ValueError(f"D{written} may be of a percentage or of a volume. Write D{written}% or D{written}cc")
        if of == "%" and amount > 100:
            raise ValueError("No part of a structure is more than 100 % of it")
        return Metric(True, amount, of == "cc"), units
    if of == "cc":  # V20 [cc]
        of, units = "", units | {of}
    if of == "%" or (not of and amount > _MOST_BARE_THRESHOLD_GY):
        raise ValueError("The dose of this metric may be relative to a prescription. Write it in Gy, like V20Gy")
    return Metric(False, amount, False), units


def _limit(text: str) -> tuple[str, str]:
    """The number as it is written, and what follows it."""
    if re.search("[>\N{GREATER-THAN OR EQUAL TO}]", text):
        raise ValueError("Only upper limits can be checked. Leave this row out")
    has_two_numbers = re.search(r"\d\s+(?!\d{3}(?!\d))\d|\d\s*[(\[]\s*\d", text)
    if has_two_numbers or not (match := _LIMIT.fullmatch(_plain(text))):
        raise ValueError("The limit must be one number, like 45 Gy, 30 % or 700 cc")
    return match["number"], match["unit"] or ""


def _units(*texts: str) -> tuple[set[str], str]:
    """The units that some texts state, and the quantity if they state one."""
    units, quantities = set(), set()
    for text in texts:
        if not (stated := _LIMIT_UNIT.fullmatch(_plain(text))):
            raise ValueError("The limit must be one number in Gy, cGy, % or cc, to which EQD2 or BED may be added")
        units |= {_UNITS[stated["unit"]]} if stated["unit"] else set()
        quantities |= {_QUANTITIES[each] for each in (stated["before"], stated["after"]) if each}
    if len(quantities) > 1:
        raise ValueError(f"The limit is said to be {' and '.join(sorted(quantities))}")
    return units, next(iter(quantities), "")


def _one_unit(units: set[str], fitting: tuple[str, str]) -> str:
    if len(units) > 1 or not units <= set(fitting):
        raise ValueError(f"Its limit is in {' and '.join(sorted(units))}, and must be in {' or '.join(fitting)}")
    return next(iter(units), "")


def _dose_limit(number: str, units: set[str]) -> float:
    unit = _one_unit(units, ("Gy", "cGy"))
    if not unit and (_number(number, "Gy") > _MOST_BARE_GY or re.fullmatch(r"[1-9][.,]\d{3}", number)):
        raise ValueError(f"The limit may be in Gy or in cGy. Write {number} Gy or {number} cGy")
    return _number(number, unit)


def _volume_limit(metric: Metric, number: str, units: set[str]) -> tuple[Metric, float]:
    if not (unit := _one_unit(units, ("%", "cc"))):
        raise ValueError(f"The limit may be a percentage or a volume. Write {number} % or {number} cc")
    if (value := _number(number, unit)) > 100 and unit == "%":
        raise ValueError("No part of a structure is more than 100 % of it")
    return Metric(False, metric.amount, unit == "cc"), value


def _alpha_beta(text: str) -> float:
    if not (match := re.fullmatch(rf"({_NUMBER})(?:gy)?", _plain(text))) or not (value := _number(match[1], "Gy")):
        raise ValueError(f"Its alpha/beta, {text}, is not a positive number of Gy")
    return value
