"""Finding a recorded scan again, where it was or where its project has moved, and seeing that it is the same."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from ..core import ImageInfo, InputError, Option, Volume
from ..core.inputs import without_offset
from ..core.volume import ID_HASH
from .dicom import CHOICE, is_dicom
from .images import read_volume
from .paths import places_of

_Found = TypeVar("_Found")


def read_scan(scan: ImageInfo) -> Volume:
    """Read the voxels of a recorded scan, which must be the same as when it was registered."""

    def read(path: Path) -> Volume | None:
        volume = without_offset(read_volume(path), scan.hu_offset)
        if volume.dicom and not scan.describes(volume):  # an earlier release may have interpolated it
            from .dicom.series import choose_series

            volume = without_offset(choose_series(path).read(keep_rounded=False), scan.hu_offset)
        converted = scan.digest and not volume.dicom
        same = converted or not _slices(scan) or _slices(volume) == _slices(scan)
        return volume if same and scan.describes(volume) else None

    return _found(scan, read)


def with_patient(scan: ImageInfo) -> ImageInfo:
    """Give a recorded scan its patient and study again, which only its series holds. No voxels are read."""
    if ID_HASH not in scan.dicom:
        return scan
    from .dicom.series import choose_series

    def read(path: Path) -> ImageInfo | None:
        return found if _slices(found := choose_series(path).scan()) == _slices(scan) else None

    found = _found(scan, read)
    factor = (scan.grid.shape[2] - 1) / (found.grid.shape[2] - 1)  # not 1 if an earlier release interpolated it
    return replace(
        scan, dicom={**found.dicom, "SliceIndices": [index * factor for index in found.dicom["SliceIndices"]]}
    )


def _slices(scan: ImageInfo | Volume) -> set[tuple[str, int]]:
    uids = scan.dicom.get("SOPInstanceUIDs", ())
    return set(zip(uids, scan.dicom.get("FrameNumbers") or [1] * len(uids), strict=False))


def _found(scan: ImageInfo, read: Callable[[Path], _Found | None]) -> _Found:
    """`read` gives None for another scan. If none is found, the refusal is about the recorded place."""
    message = f"{scan.path or scan.name}: this registered scan is needed, and is not there. Say where it is now"
    refusal = InputError(message, Option("fixed_image"), Option("moving_image"), ".")
    old, mark, choice = scan.path.partition(CHOICE)
    for place in places_of(Path(old)) if old else ():
        try:
            if found := read(Path(f"{place}{mark}{choice}")):
                return found
            refusal = InputError(f"{scan.path}: this is not the scan that was registered as {scan.name}.")
        except InputError as error:
            refusal = error
    if scan.digest or _slices(scan):  # otherwise a stranger could not be told from it
        for path in _other_places(scan):
            with suppress(InputError):
                if found := read(path):
                    return found
    raise refusal


def _other_places(scan: ImageInfo) -> Iterator[Path]:
    """Each ending of its old path, in and above each place that it is near; and then those places themselves."""
    old, mark, choice = scan.path.partition(CHOICE)
    parts = [part for part in re.split(r"[\\/]", os.path.normpath(old)) if part]
    seen, series = set(places_of(Path(old))), scan.dicom.get("SeriesInstanceUID")
    if choice and series:
        yield from (Path(f"{place}{CHOICE}{series}") for place in list(seen))
    for near in scan.near:
        if CHOICE in near:
            yield Path(near)
        given = Path(near.partition(CHOICE)[0]).absolute()
        endings = [base.joinpath(*parts[start:]) for base in (given, *given.parents) for start in range(len(parts))]
        around = (folder for folder in given.parents[:3] if series and _holds_slices(folder, series))
        for path in chain(*map(places_of, (*endings, given)), around):
            if path not in seen:
                seen.add(path)
                if series or not path.is_dir():
                    yield Path(f"{path}{mark}{choice}")
                if series and path.is_dir():
                    yield Path(f"{path}{CHOICE}{series}")


def _holds_slices(folder: Path, series: str) -> bool:
    """Whether files of the series lie in the folder itself, as they do when a result was written among them."""
    from .dicom.files import read_header, text

    with suppress(OSError, InputError):
        files = (path for path in folder.iterdir() if path.is_file() and is_dicom(path))
        return any(text(read_header(path, ["SeriesInstanceUID"]), "SeriesInstanceUID") == series for path in files)
    return False
