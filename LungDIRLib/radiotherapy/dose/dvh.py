"""Measuring a dose within structures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from ...core import Progress, Structure, silent
from ...core.grid import slabs, subdivided
from ...core.structure import FULL
from ...quality.findings import finding_flags
from ..contours.expressions import combined, terms_of
from .courses import Sum
from .dose import COVERED, UNKNOWN, Dose
from .histograms import Histogram
from .warping import CoverageSampler, DoseSampler

_ENOUGH_SAMPLES = 200_000
_FINEST_MM = 0.5


def measure_histograms(
    dose: Dose | Sum,
    structures: Sequence[Structure],
    chosen: Sequence[str] | None = None,
    progress: Progress = silent,
    *,
    with_findings: bool = True,
) -> list[Histogram]:
    """Measure all structures, or those `chosen` by name or as sums and differences. They lie on the dose's scan.

    In a converted sum, each is measured on the dose with its alpha/beta.
    """
    total = dose if isinstance(dose, Sum) else Sum((dose,), ())
    total.dose.require_gray()
    named = total.alpha_beta.by_structure if total.alpha_beta else {}
    ratios = {
        term: value
        # A structure's own value comes last, and so outranks that of a sum which it is part of.
        for name, value in sorted(named.items(), key=lambda each: -len(terms_of(each[0], structures)))
        for terms in [terms_of(name, structures)]
        for term in ([tuple(terms)] + [(each,) for each in terms if all(sign == "+" for sign, _ in terms)])
    }
    wanted = [([("+", each)], each) for each in structures] if chosen is None else []
    wanted += [(terms_of(name, structures), combined(name, structures)) for name in chosen or ()]
    doses, default = {each.alpha_beta: each for each in total.doses}, total.dose.alpha_beta
    notes = tuple(note for note in total.dose.remarks if len(doses) == 1 or note != total.dose.uniform_note)
    samplers: dict[float | None, DoseSampler] = {}
    coverages = total.coverages if len(total.coverages) > 1 else {}
    courses = {course.name: CoverageSampler(levels, total.dose.grid) for course, levels in coverages.items()}
    histograms = []
    for number, (terms, structure) in enumerate(wanted):
        progress("Measuring the dose", number / len(wanted))
        own = {ratios.get((term,), default) for term in terms if term[0] == "+"}
        is_mixed = len(own) > 1 and tuple(terms) not in ratios
        ratio = default if is_mixed else ratios.get(tuple(terms), own.pop())
        if ratio not in samplers:
            samplers[ratio] = DoseSampler(doses[ratio])
        flags = (*structure.flags, *finding_flags(total.dose.findings if with_findings else (), structure))
        histogram = _histogram(samplers[ratio], courses, structure)
        histogram = replace(histogram, finding_flags=flags, mixes_alpha_beta=is_mixed)
        histograms.append(replace(histogram, unit_label=total.dose.unit_label, alpha_beta=ratio, notes=notes))
    return histograms


@torch.no_grad()
def _histogram(sampler: DoseSampler, courses: Mapping[str, CoverageSampler], structure: Structure) -> Histogram:
    highest = max(float(sampler.values.max()), 1e-3)
    step = 10.0 ** (int(np.floor(np.log10(highest))) - 4)
    bins, levels = torch.zeros(int(highest / step) + 3).double(), torch.zeros(COVERED + 1).double()
    missed = {name: torch.zeros(COVERED + 1).double() for name in courses}
    # A small structure's voxels are split, since the dose may change much across one of them.
    sample_mm = max(_FINEST_MM, (1000 * structure.volume_ml / _ENOUGH_SAMPLES) ** (1 / 3))
    parts = np.maximum(1, np.round(structure.grid.spacing / sample_mm)).astype(int)
    for box, slab in slabs(structure.grid, 1_000_000 // int(parts.prod())):
        occupancy, fine = structure.occupancy[box], subdivided(slab, parts).transposed()
        for axis in np.flatnonzero(parts > 1):
            occupancy = occupancy.repeat(parts[axis], axis)
        weights = torch.from_numpy(np.ascontiguousarray(occupancy.T)).flatten()
        used = weights.nonzero()[:, 0]
        values, coverage = sampler.on(fine, used), sampler.coverage.on(fine, used)
        weights = weights[used].double().mul_(fine.voxel_ml / FULL)
        levels += torch.bincount(coverage, weights, len(levels))
        for name, course in courses.items() if (coverage < COVERED).any() else ():
            missed[name] += torch.bincount(course.on(fine, used), weights, len(levels))
        bins += torch.bincount(
            values.div_(step).round_().clamp_(min=0).int(), weights * (coverage > UNKNOWN), len(bins)
        )
    volumes = np.trim_zeros(bins.numpy(), "b")
    mean = step * float(volumes @ np.arange(len(volumes)) / volumes.sum()) if len(volumes) else None
    histogram = Histogram(structure.label, step, volumes[::-1].cumsum()[::-1].copy(), mean, tuple(levels.tolist()))
    return replace(histogram, missed_ml={name: tuple(ml[:COVERED].tolist()) for name, ml in missed.items()})
