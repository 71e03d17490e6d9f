"""Finding the phases of a 4D CT, in one DICOM folder or in a file or folder each."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..core import Grid, ImageInfo, InputError
from ..radiotherapy import Phase
from .dicom import CHOICE, labels
from .dicom.series import Series, choose_series, find_series
from .images import is_series, read_volume, require_file

_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w*)+$")


def find_phases(paths: Sequence[Path]) -> list[Phase]:
    """Find the phases: in breathing order for one folder, and otherwise as given. No voxels are read."""
    if len(paths) == 1 and paths[0].exists() and is_series(paths[0]):
        return _labelled_phases(paths[0], find_series(paths[0]))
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
    candidates = [series for series in found if not labels.is_combined(series.headers[0])]
    problem = "no two of them are labelled as phases"
    for source in labels.SOURCES:
        labelled = [(label, series) for series in candidates if (label := labels.common_label(series.headers, source))]
        orders = [label.order for label, _ in labelled]
        if len(set(orders)) == len(orders) > 1:
            labelled.sort(key=lambda pair: pair[0].order)
            return [Phase(label.name, series.scan(), series.read) for label, series in labelled]
        if len(set(orders)) > 1:
            problem = (
                f"several are labelled {next(label.name for label, _ in labelled if orders.count(label.order) > 1)}"
            )
            break
    raise InputError(
        f"{folder}: it holds {len(found)} CT series, and {problem}: {'; '.join(map(str, found))}. "
        f"Give the phases one by one, as in {found[0].name}"
    )
