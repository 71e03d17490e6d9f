"""Public data sets, read from a user's own copy in the layout that they are published in."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..core import Grid, InputError, Landmarks, Volume
from ..core.inputs import stored_with_offset
from .images import read_volume
from .landmarks import read_landmarks

# Pixel size in millimetres, columns and slices, for cases 1 to 10.
_DIRLAB_4DCT = zip(
    (0.97, 1.16, 1.15, 1.13, 1.10, *[0.97] * 5),
    [256] * 5 + [512] * 5,
    (94, 112, 104, 99, 106, 128, 136, 128, 128, 120),
    strict=True,
)
_DIRLAB_COPD = zip(
    (0.625, 0.645, 0.652, 0.590, 0.647, 0.633, 0.625, 0.586, 0.664, 0.742),
    [512] * 10,
    (121, 102, 126, 126, 131, 119, 112, 115, 116, 135),
    strict=True,
)
DIRLAB_GRIDS = {
    f"{kind}{number}": Grid.create(
        (columns, columns, slices), spacing=(pixel, pixel, 2.5), direction=np.diag([1, 1, -1])
    )
    for kind, cases in (("case", _DIRLAB_4DCT), ("copd", _DIRLAB_COPD))
    for number, (pixel, columns, slices) in enumerate(cases, 1)
}

Side = tuple[Volume, Landmarks]


@dataclass(frozen=True)
class PublicCase:
    """The scans are read when asked for."""

    name: str
    fixed: Callable[[], Side]
    moving: Callable[[], Side]


def find_cases(dataset: str, folder: Path) -> list[PublicCase]:
    """Find a public data set's cases anywhere under a folder."""
    finders = {"dirlab": _dirlab, "popi": _popi, "learn2reg": _learn2reg}
    cases = list(finders[dataset](sorted(path for path in folder.rglob("*") if path.is_file())))
    if not cases:
        raise InputError(f"{folder}: no {dataset} case with landmarks was found in it. The manual gives the layouts.")
    return cases


def _named(files: list[Path], pattern: str) -> list[Path]:
    return [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]


def _in_hu(volume: Volume) -> Volume:
    return replace(volume, array=volume.array.astype(np.float32) - 1000) if stored_with_offset(volume) else volume


def _dirlab(files: list[Path]) -> Iterator[PublicCase]:
    """Inhale is the fixed image."""
    for name, grid in DIRLAB_GRIDS.items():
        phases = (("T00", "T00"), ("T50", "T50")) if name.startswith("case") else (("iBHCT", "iBH"), ("eBHCT", "eBH"))
        wanted = [
            pattern
            for image, points in phases
            for pattern in (rf"{name}_{image}(_s|-ssm)?\.img", rf"{name}_(dirLab)?300_{points}_xyz(_r1)?\.txt")
        ]
        found = [_named(files, pattern) for pattern in wanted]
        if all(found):
            yield PublicCase(name, *(partial(_dirlab_side, found[n][0], found[n + 1][0], grid) for n in (0, 2)))
        elif any(found):
            raise InputError(f"DIR-Lab {name} is incomplete: no file matches {wanted[found.index([])]}.")


def _dirlab_side(image: Path, points: Path, grid: Grid) -> Side:
    """Raw int16 of about HU + 1000, head first; landmarks are voxel indices that count from 1."""
    if image.stat().st_size != (expected := 2 * int(np.prod(grid.shape))):
        raise InputError(f"{image}: it has {image.stat().st_size:,} bytes, and this DIR-Lab case has {expected:,}.")
    values = np.fromfile(image, "<i2").reshape(grid.shape, order="F")
    return Volume(values.clip(0) - 1000, grid, str(image)), _from_indices(read_landmarks(points), grid, first=1)


def _from_indices(landmarks: Landmarks, grid: Grid, first: int) -> Landmarks:
    return replace(landmarks, points=grid.to_patient(landmarks.points - first))


def _popi(files: list[Path]) -> Iterator[PublicCase]:
    """Each patient's first phase with landmarks against the others; phase 10 for the original POPI model's ten."""
    patients: dict[Path, dict[str, dict[str, Path]]] = {}
    kinds = {"image": r"(phase)?\d0(-P)?\.(mhd|nii|nii\.gz)", "points": r"(phase|case)?\d0\.(pts|txt|csv)"}
    for kind, pattern in kinds.items():
        for path in _named(files, pattern):
            nested = re.fullmatch(r"mhd|pts|4DCT[-_]MetaImage|4DLandmarks", path.parent.name, re.IGNORECASE)
            phase = re.sub(r"\D", "", path.name)
            patients.setdefault(path.parents[1 if nested else 0], {}).setdefault(phase, {})[kind] = path
    for patient, phases in sorted(patients.items()):
        sides = {phase: partial(_popi_side, **paths) for phase, paths in sorted(phases.items()) if len(paths) == 2}
        if len(sides) > 1:
            creatis = next(iter(phases.values())).get("image", patient).parent.name == "mhd"
            reference = "10" if "10" in sides and not creatis else min(sides)
            for phase in sorted(sides.keys() - {reference}):
                yield PublicCase(f"{patient.name} {reference}-{phase}", sides[reference], sides[phase])


def _popi_side(image: Path, points: Path) -> Side:
    return _in_hu(read_volume(image)), read_landmarks(points)


def _learn2reg(files: list[Path]) -> Iterator[PublicCase]:
    """Image 0000 is fixed. Points are voxel indices from 0: manual landmarks where there are any, else keypoints."""
    for image in _named(files, r".+_0000\.nii\.gz"):
        if not image.parent.name.startswith("images"):
            continue
        name, split = image.name.removesuffix("_0000.nii.gz"), image.parent.name.removeprefix("images")
        for kind in ("landmarks", "keypoints"):
            lists = [image.parents[1] / f"{kind}{split}" / f"{name}_000{side}.csv" for side in (0, 1)]
            if all(path.is_file() for path in lists):
                images = image, image.with_name(f"{name}_0001.nii.gz")
                yield PublicCase(
                    f"{name} ({kind})", *(partial(_learn2reg_side, *s) for s in zip(images, lists, strict=True))
                )
                break


def _learn2reg_side(image: Path, points: Path) -> Side:
    volume = _in_hu(read_volume(image))
    return volume, _from_indices(read_landmarks(points), volume.grid, first=0)
