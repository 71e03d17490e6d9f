"""Reading a folder of training scans, and packing one for a machine that lacks SimpleITK or room."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from ..anatomy import shapes
from ..anatomy.thorax import find_thorax
from ..core import Grid, InputError, Landmarks, Volume
from ..core.inputs import require_ct

_IMAGE_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
_LANDMARK_SUFFIXES = (".mrk.json", ".fcsv", ".csv")
_BYTE_TO_HU = np.r_[-1000:-200:6, -200:1201:25].astype(np.int16)  # fine steps only where the lungs are
_PACK_VERSION = 1


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """A scan, with the landmarks from the file beside it if there is one."""

    volume: Volume
    landmarks: Landmarks | None = None


def read_single_scans(path: Path) -> Iterator[Volume]:
    """Read one scan for each patient: the images and DICOM folders in a folder, or the scans in a pack."""
    if path.suffix == ".npz":
        yield from _unpack(path)
    else:
        yield from (scan.volume for scan in read_scans(path))


def patient_folders(folder: Path) -> list[Path]:
    """List the subfolders, each of which holds one patient's phases or repeat scans."""
    patients = [path for path in _listing(folder) if path.is_dir()]
    if not patients:
        raise InputError(f"{folder}: it needs a subfolder for each patient, with two or more scans in each.")
    return patients


def _listing(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder.")
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _named_scans(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in _listing(folder):
        suffix = "" if path.is_dir() else next((s for s in _IMAGE_SUFFIXES if path.name.lower().endswith(s)), None)
        if suffix is not None:
            yield path.name[: len(path.name) - len(suffix)], path


def scan_paths(folder: Path) -> dict[str, Path]:
    """List the images and DICOM folders in a folder, by their names without suffixes."""
    paths: dict[str, Path] = {}
    for name, path in _named_scans(folder):
        if paths.setdefault(name, path) != path:
            raise InputError(f"{path}: it has the name of {paths[name].name}, so their fields could not be told apart.")
    return paths


def read_scans(folder: Path) -> Iterator[TrainingScan]:
    """Read each CT in a folder, with any landmarks of the same name."""
    from ..io.images import read_volume  # SimpleITK, which training from a pack does without
    from ..io.landmarks import read_landmarks

    for name, path in _named_scans(folder):
        require_ct(volume := read_volume(path))
        beside = (folder / f"{name}{end}" for end in _LANDMARK_SUFFIXES)
        yield TrainingScan(volume, next((read_landmarks(file) for file in beside if file.is_file()), None))


def pack(folder: Path, path: Path) -> None:
    """Write the chest of each scan to one file, as bytes at the working resolution of 2 to 3 mm. No names are kept."""
    arrays = {"version": np.array(_PACK_VERSION)}
    for number, volume in enumerate(read_single_scans(folder)):
        thorax = find_thorax(volume, torch.device("cpu"))
        box = thorax.grid.box_around(shapes.bounding_box(thorax.lungs, thorax.grid, 45))
        hu = torch.where(thorax.body, thorax.hu, -1000)[box].numpy()
        arrays[f"scan{number}"] = np.searchsorted((_BYTE_TO_HU[1:] + _BYTE_TO_HU[:-1]) / 2, hu).astype(np.uint8)
        arrays[f"affine{number}"] = thorax.grid.cropped(box).affine
    with path.open("xb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _unpack(path: Path) -> Iterator[Volume]:
    try:
        with np.load(path) as archive:
            if archive["version"] > _PACK_VERSION:
                raise ValueError("It needs a newer LungDIR.")
            scans = [(_BYTE_TO_HU[archive[f"scan{n}"]], archive[f"affine{n}"]) for n in range(len(archive) // 2)]
    except (OSError, ValueError, KeyError, TypeError, IndexError, BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as a pack of scans. {error}") from error
    return (Volume(hu, Grid(hu.shape, affine), f"scan {number} of {path}") for number, (hu, affine) in enumerate(scans))
