"""Drawing trajectories."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ..radiotherapy.motion import Trajectory

_MOST_PLOTS = 12


def plot_trajectories(path: Path, trajectories: Sequence[Trajectory]) -> None:
    shown = trajectories[:_MOST_PLOTS]
    figure = Figure(figsize=(7.5, 3 * len(shown)), layout="constrained")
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
