"""Finding the phases of a 4D CT, in one DICOM folder or in a file or folder each."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..core import Grid, ImageInfo, InputError
from ..radiotherapy import Phase
from .dicom import CHOICE, labels
from .dicom.files import text, understanding
from .dicom.series import Series, choose_series, find_series
from .images import is_series, read_volume, require_file

_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w*)+$")


def find_phases(paths: Sequence[Path]) -> list[Phase]:
    """Find the phases: in breathing order for one folder, and otherwise as given. No voxels are read."""
    if len(paths) == 1 and paths[0].exists() and is_series(paths[0]):
        return _labelled_phases(paths[0], find_series(paths[0], least_slices=1))
    return list(map(_phase_at, paths))


def _phase_at(path: Path) -> Phase:
    if path.is_dir() or (CHOICE in str(path) and not path.exists()):
        series = choose_series(path)
        name = path.resolve().name if path.is_dir() else str(path).partition(CHOICE)[2]
        return Phase(re.sub(r'[<>:"/\\|?*]|^\.+', "_", name), series.scan(), series.read)
    require_file(path)
    scan = ImageInfo(str(path), Grid.create((1, 1, 1), spacing=1), path=str(path.absolute()))
    return Phase(_EXTENSIONS.sub("", path.name) or path.name, scan, partial(read_volume, path))


def _labelled_phases(folder: Path, found: list[Series]) -> list[Phase]:
    problem = "no two of them are labelled as phases"
    for source in labels.SOURCES:
        with understanding(folder):
            labelled = _of_one_pattern(found, source)
            if not labelled:
                continue
            problem = _doubt(labelled, found, source)
        if problem:
            break
        orders = dict(zip(labelled, labels.breathing_order(list(labelled.values())), strict=True))
        return [Phase(labelled[each].name, each.scan(), each.read) for each in sorted(orders, key=orders.__getitem__)]
    raise InputError(
        f"{folder}: it holds {len(found)} CT series, and {problem}: {'; '.join(map(str, found))}. "
        f"Give the phases one by one, as in {found[0].name}"
    )


def _of_one_pattern(found: list[Series], source: str) -> dict[Series, labels.PhaseLabel]:
    """The most series whose labels differ, and follow the same words."""
    groups: dict[str, dict[Series, labels.PhaseLabel]] = defaultdict(dict)
    for series in found:
        for label in [] if labels.is_combined(series.headers[0]) else labels.common_labels(series.headers, source):
            groups[label.pattern].setdefault(series, label)
    return max((group for group in groups.values() if len(set(group.values())) > 1), key=len, default={})


def _doubt(labelled: dict[Series, labels.PhaseLabel], found: list[Series], source: str) -> str:
    """Why these may not be all the phases, each once. An ITV that lacks one would be too small."""
    used = list(labelled.values())
    orders, pattern = labels.breathing_order(used), used[0].pattern
    if twice := [label.name for label, order in zip(used, orders, strict=True) if orders.count(order) > 1]:
        return f"several are labelled {twice[0]}"
    if single := [label.name for series, label in labelled.items() if len(series.headers) < 2]:
        return f"phase {single[0]} has only one slice"
    others = {series: labels.common_labels(series.headers, source) for series in found if series not in labelled}
    plain = [series for series in others if not labels.is_combined(series.headers[0])]
    rivals = {others[series][0] for series in plain if others[series]}
    descriptions = {text(series.headers[0], "SeriesDescription") for series in labelled}
    for series, own in others.items():
        first, is_new = series.headers[0], bool(own) and own[0].number not in {label.number for label in used}
        if series not in plain:
            is_phase = is_new and own[0].pattern == pattern
        elif own:
            is_phase = is_new or len(rivals) > 1
        else:
            is_alike = text(first, "SeriesDescription") in descriptions and len(series.headers) > 1
            is_phase = is_alike or labels.follows_pattern(first, source, pattern)
        if is_phase:
            return f"{text(first, 'SeriesDescription')!r} may be a phase too, but is not labelled as the others are"
    return ""
