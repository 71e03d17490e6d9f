"""Make a teacher's fields. `python -m LungDIRLib.training.teacher` is `lungdir train teacher`."""

import json
import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from ..anatomy.thorax import Thorax, find_thorax
from ..core import Grid, InputError, Progress, Transform, Volume, silent
from ..core.inputs import require_ct
from ..core.methods import TEACHERS
from ..fields.devices import choose_device
from ..fields.sampling import apply_affine, grid_points, mapped_points, sample
from ..fields.separable import shrink
from ..io.images import read_volume
from ..io.itk import volume_to_itk, write_image
from ..io.staging import staged
from ..registration.pipeline import register_volumes
from ..registration.rigid import align_rigidly
from .outside_teachers import OUTSIDE_TEACHERS
from .patients import patient_folders, scan_paths
from .runs import run_as_command
from .teacher_dataset import chosen_pairs, field_name

_RECORD, _RECORD_VERSION = "teacher.json", 1
_NODE_MM = 3
_log = logging.getLogger(__name__)


@torch.no_grad()
def write_teacher_fields(
    data: Path,
    folder: Path,
    teacher: str,
    *,
    reference: str | None = None,
    voxel_mm: float = 2,
    device: str = "auto",
    progress: Progress = silent,
) -> list[Path]:
    """Register each patient's pairs with a teacher, write the fields to `folder`, and return the new files.

    Those of an earlier run stay, and pairs that fail LungDIR's own checks are left out.
    """
    if teacher not in TEACHERS:
        raise InputError(f"Unknown teacher {teacher!r}: use {', '.join(TEACHERS)}.")
    if not 1 <= voxel_mm <= 8:
        raise InputError(f"A teacher's voxels go from 1 to 8 mm, and not to {voxel_mm}.")
    record = json.dumps({"format_version": _RECORD_VERSION, "teacher": teacher, "voxel_mm": float(voxel_mm)})
    _require_ours(folder, record)
    pairs = [(patient, *names) for patient in patient_folders(data) for names in chosen_pairs(patient, reference)]
    chosen, read, made = choose_device(device), lru_cache(2)(read_volume), []
    for number, (patient, *names) in enumerate(pairs):
        progress(name := field_name(patient, *names), number / len(pairs))
        if (path := folder / f"{name}.nrrd").exists():
            continue
        fixed, moving = (read(scan_paths(patient)[side]) for side in names)
        with staged(path.parent, [path.name]) as scratch:
            if teacher == "lungdir":
                result = register_volumes(fixed, moving, device=device)
                if not result.verdict.passed:
                    _log.warning("%s is left out, because its registration failed its checks.", name)
                    continue
                transform, grid = result.fixed_to_moving, result.pair.fixed.grid
            else:
                require_ct(fixed)
                require_ct(moving)
                thoraxes = find_thorax(fixed, chosen), find_thorax(moving, chosen)
                transform, grid = outside_transform(teacher, *thoraxes, voxel_mm, scratch), thoraxes[0].grid
            (folder / _RECORD).write_text(record)
            _write_field(transform, grid.resized(_NODE_MM), scratch / path.name, chosen)
        made.append(path)
    return made


def outside_transform(teacher: str, fixed: Thorax, moving: Thorax, voxel_mm: float, scratch: Path) -> Transform:
    """Register with another tool, which is given both chests, rigidly aligned, in voxels of this size."""
    rigid, grid, coarse = align_rigidly(fixed, moving), fixed.grid.resized(voxel_mm), moving.grid.resized(voxel_mm)
    here = shrink(fixed.hu, fixed.grid, grid)
    there = sample(shrink(moving.hu, moving.grid, coarse), coarse, apply_affine(rigid, grid_points(grid, here.device)))
    images = (volume_to_itk(Volume(hu.cpu().numpy(), grid)) for hu in (here, there))
    field = sitk.GetArrayFromImage(OUTSIDE_TEACHERS[teacher](next(images), next(images), scratch))
    if not np.isfinite(field).all():
        raise InputError(f"{teacher}: its field holds NaN or infinite values.")
    return Transform(rigid, np.ascontiguousarray(field.T, np.float32), grid)


def _require_ours(folder: Path, record: str) -> None:
    """So that a student never learns from two teachers by mistake."""
    if (folder / _RECORD).is_file():
        if (folder / _RECORD).read_bytes() != record.encode():
            raise InputError(f"{folder}: its fields are of another teacher or voxel size. Choose another folder.")
    elif folder.is_dir() and any(folder.glob("[!.]*/[!.]*")):
        raise InputError(f"{folder}: it holds files that no teacher wrote. Choose another folder.")


def _write_field(transform: Transform, grid: Grid, path: Path, device: torch.device) -> None:
    field = mapped_points(transform, grid, device) - grid_points(grid, device)
    write_image(path, sitk.Compose([volume_to_itk(Volume(part, grid)) for part in field.cpu().numpy()]))


if __name__ == "__main__":
    run_as_command("teacher")
