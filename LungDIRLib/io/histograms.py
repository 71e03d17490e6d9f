"""Dose-volume histograms as tables and as a plot."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..radiotherapy.dose import UNREGISTERED
from ..radiotherapy.histograms import Histogram, curves
from .tables import write_table

DVH_FILES = ("dvh.csv", "dvh-curves.csv", "dvh.png")
_MARKERS = ("", *"os^Dvx")


def write_histograms(folder: Path, histograms: Sequence[Histogram], metrics: Sequence[str]) -> None:
    write_table(folder / "dvh.csv", [each.row(metrics) for each in histograms])
    doses, percents = curves(histograms)
    columns = {f"dose, {histograms[0].unit_label}": doses}
    uses: Counter[str] = Counter()
    for each, percent in zip(histograms, percents, strict=True):
        uses[name := each.label.name] += 1
        if percent is not None:
            columns[f"% of {name}" + f" ({uses[name]})" * (uses[name] > 1)] = percent
    rows = np.column_stack(list(columns.values())).tolist()
    write_table(folder / "dvh-curves.csv", [dict(zip(columns, row, strict=True)) for row in rows])
    plot_histograms(histograms).savefig(folder / "dvh.png")


def plot_histograms(histograms: Sequence[Histogram]) -> Figure:
    """A dashed curve is of a structure that is not wholly covered."""
    figure = Figure(figsize=(10, max(5.5, 1 + 0.22 * min(len(histograms), 100))), layout="constrained")
    axes, (doses, percents) = figure.subplots(), curves(histograms)
    lines, names, uses = [], [], Counter[tuple[int, ...]]()
    for each, percent in zip(histograms, percents, strict=True):
        outside, colour = each.percent_up_to(UNREGISTERED) or 0, np.array(each.label.colour).clip(0, 255) / 255
        colour *= min(1, 0.7 / max(colour @ [0.3, 0.6, 0.1], 0.1))  # contours are coloured to show on black
        marker = _MARKERS[uses[each.label.colour] % len(_MARKERS)]  # structures often share a colour
        uses[each.label.colour] += 1
        values, style = doses * np.nan if percent is None else percent, "--" if outside >= 0.5 else "-"
        lines += axes.plot(doses, values, color=colour, linestyle=style, marker=marker, markersize=4, markevery=0.08)
        remark = " (no dose)" if percent is None else f" ({outside:.0f} % outside)" * (outside >= 0.5)
        remark += " (touches a finding)" * bool(each.finding_flags)
        names.append(textwrap.shorten(each.label.name, 48, placeholder="...") + remark)
    for name in figure.legend(lines, names, loc="outside right upper", fontsize="small").get_texts():
        name.set_parse_math(False)
    axes.set(xlabel=f"Dose, {histograms[0].unit_label}", ylabel="Volume, %", xlim=(0, doses[-1]), ylim=(0, 101))
    axes.set_title(textwrap.fill("; ".join(histograms[0].notes), 100), fontsize="small", parse_math=False)
    axes.grid(alpha=0.3)
    return figure
