"""The error map against true error at the cases' points, and what the map and the report cost.

From Testing/: python -m benchmarks.error_map [accuracy] [spread] [speed]. LUNGDIR_TEST_DATA names the data.
"""

import statistics
import sys

import numpy as np
from helpers import distances, through_itk
from scipy.stats import mannwhitneyu, spearmanr

import LungDIRLib
from LungDIRLib.io.images import read_volume
from LungDIRLib.report.options import ReportOptions
from LungDIRLib.workflows.register import register

from .cases import Case
from .compare import CASES, USUAL_CASES, heading, row
from .peers import timed


def scores(image, points, true):
    """Spearman's correlation, the area under the ROC curve for errors above 2 mm, and mean over mean."""
    last = np.array(image.GetSize()) - 1
    indices = (np.clip(image.TransformPhysicalPointToContinuousIndex(point), 0, last) for point in points.tolist())
    predicted, large = np.array([image.EvaluateAtContinuousIndex(index.tolist()) for index in indices]), true > 2
    area = np.nan
    if 0 < large.sum() < len(large):
        area = mannwhitneyu(predicted[large], predicted[~large]).statistic / large.sum() / (~large).sum()
    return [spearmanr(predicted, true).statistic, area, predicted.mean() / true.mean()]


def table(methods, maps):
    heading("Case", "Method", "Map", "Mean true error, mm", "Spearman", "AUC", "Predicted over true", "Alarms")
    found = {}
    for folder in USUAL_CASES:
        case, kind = Case(folder), "real" if folder.name.startswith(("popi", "trees")) else "simulated"
        start, end = np.hsplit(np.loadtxt(folder / "points.csv", delimiter=",", skiprows=1, usecols=range(1, 7)), 2)
        for method in methods:
            result = LungDIRLib.register(*case.images(), **case.given_masks(), method=method, error_map=True)
            true = distances(through_itk(result.transform, start), end)
            for name in maps:
                figures = [true.mean(), *scores(getattr(result, name), start, true)]
                row(folder.name, method, name, *(f"{each:.2f}" for each in figures), len(result.error_map.alarms))
                for group in {(kind, method, name), (kind, "all", name), ("all", "all", name)}:
                    found.setdefault(group, []).append(figures)
    for group, figures in sorted(found.items()):
        row(*group, *(f"{each:.2f}" for each in np.nanmean(figures, axis=0)), "")


def accuracy():
    table(("auto", "mjcnn"), ("error",))


def spread():
    table(("gdl-fire",), ("error", "spread"))


def speed():
    """The median of three, on loaded images."""
    images, times = list(map(read_volume, Case(CASES / "breathing-large").paths())), []
    for _ in range(3):
        plain, registering = timed(lambda: register(*images, device="cpu"))
        mapped, mapping = timed(plain.reviewed)
        _, placing = timed(lambda mapped=mapped: LungDIRLib.Result(mapped).error)
        _, reporting = timed(lambda mapped=mapped: mapped.reviewed(ReportOptions()))
        times.append((registering, mapping + placing, reporting))
    heading("Part", "Seconds", "Registrations")
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    for name, seconds in zip(("registration", "error map", "report"), medians, strict=True):
        row(name, f"{seconds:.2f}", f"{seconds / medians[0]:.2f}")


if __name__ == "__main__":
    tables = {each.__name__: each for each in (accuracy, spread, speed)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
