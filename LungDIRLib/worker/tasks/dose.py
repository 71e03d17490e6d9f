from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...geometry import Structure, Volume
from ...io.contributions import Way, contributions_of
from ...io.dose_lists import Entry
from ...io.doses import read_dose
from ...progress import part_of
from ...radiotherapy.accumulation import accumulate
from ...radiotherapy.adapted import Adapted
from ...radiotherapy.adaptive import adaptive_ct
from ...radiotherapy.contours import Contours, Row
from ...radiotherapy.dose import Dose
from ...radiotherapy.dose_warping import carry_dose
from ...radiotherapy.dvh import all_histograms
from ...radiotherapy.histograms import Histogram
from . import Channel

Term = tuple[Dose, Way, dict[str, Any]]
"""A dose, its way, and the fields of its `Entry`."""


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
                moved = volume.grid.reoriented().affine @ np.linalg.inv(dose.grid.reoriented().affine)
                findings = tuple(each.moved_by(moved) for each in dose.findings)
                citation = replace(dose.citation, name=volume.name)
                return replace(dose, volume=voxels, coverage=coverage, citation=citation, findings=findings)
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
    return all_histograms(dose, drawn, further, channel.progress)


def add_up(
    channel: Channel,
    terms: Sequence[Term],
    source_cts: Mapping[str, Volume] | None,
    contours: Contours | None,
    further: Sequence[str],
    **options: Any,
) -> tuple[Dose, list[Row], list[Histogram]]:
    found = contributions_of(
        [(Entry(Path(dose.name), **stated), dose, way) for dose, way, stated in terms],
        None if source_cts is None else lambda scan: source_cts[scan.digest],
    )
    drawn, citation = (contours.structures, contours.citation) if contours else ([], None)
    total = accumulate(
        found, structures=drawn, contours=citation, progress=part_of(channel.progress, 0, 0.7), **options
    )
    return total.dose, list(total.table), all_histograms(total, drawn, further, part_of(channel.progress, 0.7, 1))
