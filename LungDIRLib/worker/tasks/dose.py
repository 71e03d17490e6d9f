from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...geometry import Structure, Volume
from ...io.contributions import _over_cycle, _stated
from ...io.dose_lists import Entry
from ...io.doses import read_dose
from ...progress import Progress, part_of
from ...radiotherapy.accumulation import accumulate
from ...radiotherapy.adapted import Adapted
from ...radiotherapy.adaptive import adaptive_ct
from ...radiotherapy.contours import Contours, Row
from ...radiotherapy.courses import Contribution, Sum
from ...radiotherapy.dose import Dose
from ...radiotherapy.dose_warping import carry_dose
from ...radiotherapy.dvh import dose_volume_histograms
from ...radiotherapy.histograms import Histogram
from ...radiotherapy.passage import Passage
from . import Channel

Term = tuple[Dose, Passage | dict[str, Passage] | None, dict[str, Any]]
"""A dose; its passage, or those of a 4D CT by phase; and the fields of its `Entry`."""


def read(channel: Channel, path: Path) -> Dose:
    return read_dose(path)


def as_filed(channel: Channel, volume: Volume, files: Sequence[str]) -> Dose | None:
    """What the file with these values says of them. A series may hold the doses of many beams."""
    ours = volume.reoriented().array
    for file in files:
        with suppress(InputError):
            dose = read_dose(Path(file))
            theirs = dose.volume.reoriented().array
            if ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-4, atol=1e-6):
                voxels = replace(volume, array=np.asarray(volume.array, np.float32), dicom=dose.volume.dicom)
                coverage = None if dose.coverage is None else _ordered_like(dose.coverage_mask(), volume)
                return replace(
                    dose, volume=voxels, coverage=coverage, citation=replace(dose.citation, name=volume.name)
                )
    return None


def _ordered_like(mask: Volume, volume: Volume) -> np.ndarray:
    array = np.empty(volume.grid.shape, mask.array.dtype)
    replace(volume, array=array).reoriented().array[...] = mask.reoriented().array
    return array


def carry(channel: Channel, **arguments: Any) -> Dose:
    return carry_dose(progress=channel.progress, **arguments)


def adapt(channel: Channel, **arguments: Any) -> Adapted:
    return adaptive_ct(progress=channel.progress, **arguments)


def measure(channel: Channel, dose: Dose, drawn: Sequence[Structure], further: Sequence[str]) -> list[Histogram]:
    return _histograms(dose, drawn, further, channel.progress)


def add_up(
    channel: Channel,
    terms: Sequence[Term],
    source_cts: Mapping[str, Volume] | None,
    contours: Contours | None,
    further: Sequence[str],
    **options: Any,
) -> tuple[Dose, list[Row], list[Histogram]]:
    found = _contributions(terms)
    if source_cts is not None:
        phased = [each for each in found if each.weight is not None] or found
        found = [
            replace(each, source_ct=source_cts[each.passage.source.digest]) if each.passage and each in phased else each
            for each in found
        ]
    drawn, citation = (contours.structures, contours.citation) if contours else ([], None)
    total = accumulate(
        found, structures=drawn, contours=citation, progress=part_of(channel.progress, 0, 0.7), **options
    )
    return total.dose, list(total.table), _histograms(total, drawn, further, part_of(channel.progress, 0.7, 1))


def _contributions(terms: Sequence[Term]) -> list[Contribution]:
    found, cycles, ways = [], defaultdict(list), {}
    for dose, way, stated in terms:
        entry = Entry(Path(dose.name), **stated)
        if isinstance(way, dict):
            ways[id(way)] = way
            cycles[id(way), entry.course, entry.session].append((entry, dose))
        else:
            found.append(_stated(Contribution(dose, way), entry))
    for number, ((key, _, session), members) in enumerate(cycles.items()):
        found += [replace(each, session=f"{session} 4D {number}") for each in _over_cycle(members, ways[key])]
    return found


def _histograms(
    dose: Dose | Sum, drawn: Sequence[Structure], further: Sequence[str], progress: Progress
) -> list[Histogram]:
    return dose_volume_histograms(dose, drawn, progress=progress) + dose_volume_histograms(dose, drawn, further)
