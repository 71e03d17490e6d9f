"""Dose-volume histograms and trajectories, as tables and plots."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..radiotherapy import Trajectory
from ..radiotherapy.dose.dose import UNREGISTERED
from ..radiotherapy.dose.histograms import Histogram, curves
from .tables import write_table

DVH_FILES = ("dvh.csv", "dvh-curves.csv", "dvh.png")
_MARKERS = ("", *"os^Dvx")
_MOST_PLOTS = 12


def write_histograms(folder: Path, histograms: Sequence[Histogram], metrics: Sequence[str]) -> None:
    """Write the table of figures, the curves and their plot."""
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
    _plot_histograms(histograms).savefig(folder / "dvh.png")


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    return Figure(figsize=(width, height), layout="constrained")


def _plot_histograms(histograms: Sequence[Histogram]) -> Any:
    """A dashed curve is of a structure that is not wholly covered."""
    rows = sum(1 + 1.2 * len(each.missed_by()[:2]) for each in histograms)
    figure = _figure(10, max(5.5, 1 + 0.22 * min(rows, 100)))
    axes, (doses, percents) = figure.subplots(), curves(histograms)
    lines, names, uses = [], [], Counter[tuple[int, ...]]()
    for each, percent in zip(histograms, percents, strict=True):
        outside, colour = each.percent_up_to(UNREGISTERED) or 0, np.array(each.label.colour).clip(0, 255) / 255
        colour *= min(1, 0.7 / max(colour @ [0.3, 0.6, 0.1], 0.1))  # contours are coloured to show on black
        # Structures often share a colour. Matplotlib cannot space markers along a curve that has no points.
        marker = "" if percent is None else _MARKERS[uses[each.label.colour] % len(_MARKERS)]
        uses[each.label.colour] += 1
        values, style = doses * np.nan if percent is None else percent, "--" if outside >= 0.5 else "-"
        lines += axes.plot(doses, values, color=colour, linestyle=style, marker=marker, markersize=4, markevery=0.08)
        remark = " (no dose)" if percent is None else f" ({outside:.0f} % outside)" * (outside >= 0.5)
        if each.alpha_beta and len({other.alpha_beta for other in histograms}) > 1:
            remark += f" (alpha/beta {each.alpha_beta:g} Gy)"
        remark += " (touches a finding)" * bool(each.finding_flags)
        if outside >= 0.5:
            remark += "".join(f"\n{textwrap.fill(said, 64)}" for said in each.missed_by()[:2])
        names.append(textwrap.shorten(each.label.name, 48, placeholder="...") + remark)
    for name in figure.legend(lines, names, loc="outside right upper", fontsize="small").get_texts():
        name.set_parse_math(False)
    axes.set(xlabel=f"Dose, {histograms[0].unit_label}", ylabel="Volume, %", xlim=(0, doses[-1]), ylim=(0, 101))
    axes.set_title(textwrap.fill("; ".join(histograms[0].notes), 72), fontsize="small", parse_math=False)
    axes.grid(alpha=0.3)
    return figure


def plot_trajectories(path: Path, trajectories: Sequence[Trajectory]) -> None:
    """Draw each target's offset from its mean position, by phase."""
    shown = trajectories[:_MOST_PLOTS]
    figure = _figure(7.5, 3 * len(shown))
    for axes, trajectory in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        offsets = trajectory.positions - trajectory.positions.mean(0)
        for values, name, marker in zip(offsets.T, ("left", "posterior", "superior"), "s^o", strict=True):
            axes.plot(values, marker=marker, label=f"to {name}")
        axes.set_xticks(range(len(offsets)), list(trajectory.phases), rotation=30, ha="right", parse_math=False)
        axes.set_title(trajectory.name, parse_math=False)
        axes.set_ylabel("From the mean position, mm")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)
