"""Reading a DICOM series, with every slice where its own header puts it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from ...core import ImageInfo, InputError, Volume
from ...core.inputs import require_plausible_grid
from . import CHOICE, attributes, labels
from .files import class_of, headers_in, read_header, text, understanding
from .frames import FRAME_NUMBER, GROUPS, MODALITIES, MULTI_FRAME, frames_of
from .pixels import PIXEL_TAGS, rescaled_slices
from .stacks import Stack

_GEOMETRY = {"ImagePositionPatient": 3, "ImageOrientationPatient": 6, "PixelSpacing": 2, "Rows": 1, "Columns": 1}
_TAGS = [
    *attributes.KEPT,
    *_GEOMETRY,
    *labels.SOURCES,
    labels.ACQUISITION,
    "SOPInstanceUID",
    "ImageType",
    "Modality",
    *PIXEL_TAGS,
]
_CT = ("CT",)


@dataclass(frozen=True, eq=False)
class Series:
    """One stack of slices, of which only the headers have been read. A frame of a multi-frame file is a slice."""

    folder: Path
    """Or one multi-frame file."""
    headers: list[Dataset]
    choice: str = ""
    """What picks it from its folder; empty if it is alone there."""
    shares_series: bool = False
    """Whether other stacks have its Series Instance UID too."""

    @property
    def name(self) -> str:
        """Its folder, with the choice that picks it from there."""
        return f"{self.folder}{CHOICE}{self.choice}" if self.choice else str(self.folder)

    @property
    def names(self) -> list[str]:
        """All that a user may call it."""
        phases = (label for source in labels.SOURCES for label in labels.common_labels(self.headers, source)[:1])
        acquisition = (label.name for label in labels.common_labels(self.headers, labels.ACQUISITION))
        stated = (text(self.headers[0], key) for key in ("SeriesNumber", "SeriesDescription", "SeriesInstanceUID"))
        first = "-".join(filter(None, (text(self.headers[0], key) for key in ("SOPInstanceUID", FRAME_NUMBER))))
        return [*(label.name for label in phases), *filter(None, stated), *acquisition, first]

    @property
    def modality(self) -> str:
        """CT, PET or MR."""
        return MODALITIES[class_of(self.headers[0])]

    def __str__(self) -> str:
        return f"{self.choice}: {text(self.headers[0], 'SeriesDescription')!r} ({len(self.headers)} slices)"

    def scan(self) -> ImageInfo:
        """Describe it from its headers alone."""
        return self._placed()[0]

    def read(self, *, keep_rounded: bool = True) -> Volume:
        """Read its voxels. A tilted series keeps its sheared grid, and uneven slices are interpolated to even ones.

        Without `keep_rounded`, so are slices whose positions are only rounded, as earlier releases had it.
        """
        scan, headers, stack = self._placed(keep_rounded)
        slices = rescaled_slices(headers, is_ct=self.modality == "CT")
        even = np.empty(scan.grid.shape[::-1], np.result_type(*{pixels.dtype for pixels in slices}))
        list(stack.interpolate(slices, even))
        return Volume(even.T, scan.grid, scan.name, scan.dicom, scan.path)

    def _placed(self, keep_rounded: bool = True) -> tuple[ImageInfo, list[Dataset], Stack]:
        first = self.headers[0]
        for keyword in list(_GEOMETRY)[1:]:
            if np.ptp(np.array([header.get(keyword) for header in self.headers], float), axis=0).max() > 1e-3:
                raise InputError(f"{self.name}: the slices differ in {keyword}, and so form no single volume.")
        across, down = np.array(first.ImageOrientationPatient, float).reshape(2, 3)
        normal = np.cross(across, down)
        if abs(np.linalg.norm(normal) - 1) > 0.01 or min(first.PixelSpacing) <= 0:
            raise InputError(f"{self.name}: the slices' ImageOrientationPatient or PixelSpacing is not valid.")
        headers = sorted(self.headers, key=lambda header: float(np.array(header.ImagePositionPatient, float) @ normal))
        corners = np.array([header.ImagePositionPatient for header in headers], float)
        row_step, column_step = map(float, first.PixelSpacing)  # between rows first, as DICOM has it
        steps = np.array([across * column_step, down * row_step])
        stack = Stack.of(corners, steps, (first.Columns, first.Rows), self.name, keep_rounded)
        require_plausible_grid(stack.grid, self.name)
        with understanding(first.filename):
            dicom: dict[str, Any] = {keyword: text(first, keyword) for keyword in attributes.KEPT}
        dicom["SOPInstanceUIDs"] = [str(header.SOPInstanceUID) for header in headers]
        if FRAME_NUMBER in first:
            dicom["FrameNumbers"] = [int(header.get(FRAME_NUMBER, 1)) for header in headers]
        if self.modality != "CT":
            dicom["Modality"] = text(first, "Modality") or self.modality
        if self.shares_series:
            dicom["SharesSeries"] = True
        dicom["SliceIndices"] = stack.slice_indices
        path = Series(self.folder.absolute(), headers, self.choice).name
        return ImageInfo(self.name, stack.grid, dicom, path), headers, stack


def find_series(folder: Path, modalities: Sequence[str] = _CT, *, least_slices: int = 2) -> list[Series]:
    """Find every stack under a folder or in a file. A series with several phases is one stack for each."""
    return _stacks(folder, headers_in(folder, [*_TAGS, *GROUPS]), modalities, least_slices)


def series_among(folder: Path, files: Sequence[Path]) -> list[Series]:
    """Find every CT stack that these DICOM files of a folder form."""
    return _stacks(folder, (read_header(file, [*_TAGS, *GROUPS]) for file in files), _CT, 2)


def _stacks(folder: Path, files: Iterable[Dataset], modalities: Sequence[str], least_slices: int) -> list[Series]:
    found: dict[tuple[str, int], dict[object, Dataset]] = defaultdict(dict)
    for header in _placeable(list(_slices_in(files, modalities))):
        plane = np.abs(np.cross(*np.reshape(header.ImageOrientationPatient, (2, 3)))).argmax()
        identity = text(header, "SOPInstanceUID"), header.get(FRAME_NUMBER)  # a copied file is the same slice
        found[text(header, "SeriesInstanceUID"), int(plane)][identity] = header
    with understanding(folder):
        stacks = [stack for slices in found.values() for stack in _stacks_of(list(slices.values()))]
        stacks = [stack for stack in stacks if len(stack) >= least_slices]
        names = [Series(folder, stack).names for stack in stacks]
    if not any(len(stack) > 1 for stack in stacks):
        raise InputError(f"{folder}: it holds no DICOM {' or '.join(modalities)} series of two or more slices.")
    if len(stacks) == 1:
        return [Series(folder, stacks[0])]
    counts = Counter(text(stack[0], "SeriesInstanceUID") for stack in stacks)
    choices = [next(n for n in own if "/" not in n and sum(n in other for other in names) == 1) for own in names]
    return [
        Series(folder, stack, choice, counts[text(stack[0], "SeriesInstanceUID")] > 1)
        for stack, choice in zip(stacks, choices, strict=True)
    ]


def choose_series(path: Path, modalities: Sequence[str] = _CT) -> Series:
    """Find the one series that a folder, or `FOLDER::SERIES`, names."""
    folder, _, choice = (str(path), "", "") if path.exists() else str(path).partition(CHOICE)
    if not Path(folder).exists():
        raise InputError(f"{folder}: there is no such folder.")
    found = find_series(Path(folder), modalities)
    chosen = [series for series in found if not choice or choice in series.names]
    if len(chosen) != 1:
        asked = f", and {choice!r} names {len(chosen)} of them" if choice else ""
        kinds = " and ".join(sorted({series.modality for series in found}))
        raise InputError(
            f"{folder}: it holds {len(found)} {kinds} series: {'; '.join(map(str, found))}{asked}. "
            f"Choose one, as in {found[0].name}"
        )
    return chosen[0]


def _slices_in(files: Iterable[Dataset], modalities: Sequence[str]) -> Iterator[Dataset]:
    """Plans, doses, structure sets and scouts are none."""
    for header in files:
        with understanding(header.filename):
            if MODALITIES.get(kind := class_of(header)) not in modalities:
                continue
            slices = frames_of(header, _TAGS) if kind in MULTI_FRAME else [header]
            slices = [each for each in slices if "LOCALIZER" not in text(each, "ImageType")]
        yield from slices


def _placeable(slices: list[Dataset]) -> list[Dataset]:
    """A series with no positions at all is a saved screen, such as a dose report, unless there is nothing else."""
    faults = [_missing(header) for header in slices]
    placed = [header for header, fault in zip(slices, faults, strict=True) if not fault]
    series = {"", *(text(header, "SeriesInstanceUID") for header in placed)}
    for header, fault in zip(slices, faults, strict=True):
        if fault and (not placed or text(header, "SeriesInstanceUID") in series):
            raise InputError(f"{header.filename}: the slice has no valid {fault}, so it cannot be placed.")
    return placed


def _missing(header: Dataset) -> str:
    with understanding(header.filename):
        for keyword, count in _GEOMETRY.items():
            values = np.array(header.get(keyword), float)
            if values.size != count or not (np.abs(values) < 1e6).all():
                return keyword
        return next((key for key in ("SeriesInstanceUID", "SOPInstanceUID") if not text(header, key)), "")


def _stacks_of(headers: list[Dataset]) -> list[list[Dataset]]:
    """Split a series that covers the patient several times, by the first label that leaves whole stacks."""
    normal = np.cross(*np.reshape(headers[0].ImageOrientationPatient, (2, 3)))
    heights = {id(header): float(np.array(header.ImagePositionPatient, float) @ normal) for header in headers}

    def places(stack: list[Dataset]) -> list[float]:
        return sorted({round(heights[id(header)], 1) for header in stack})

    def is_whole(stack: list[Dataset]) -> bool:
        own = places(stack)
        return len(own) == len(stack) and own[-1] - own[0] > (everywhere[-1] - everywhere[0]) / 2

    everywhere = places(headers)
    is_repeated = len(everywhere) < len(headers)
    # Two CT acquisitions may also lie between each other's slices. In an MR series that is one image.
    interleaved = [labels.ACQUISITION] if MODALITIES[class_of(headers[0])] == "CT" else []
    for source in (*labels.SOURCES, labels.ACQUISITION) if is_repeated else interleaved:
        stacks = defaultdict(list)
        for header in headers:
            stacks[labels.phase_label(header, source)].append(header)
        if None not in stacks and len(headers) > 2 * len(stacks) and all(map(is_whole, stacks.values())):
            return list(stacks.values())
    return [headers]
