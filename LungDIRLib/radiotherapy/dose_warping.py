"""Carrying a dose from one scan to the other."""

from dataclasses import replace

import numpy as np
import torch

from ..errors import InputError
from ..fields.jacobian import determinant
from ..fields.sampling import as_tensor, grid_points, mapped_points, sample
from ..geometry import AIR_HU, Array, Grid, Scan, Volume
from ..identity import Citation
from ..progress import Progress, silent
from .confinement import follows_lung_only, inside, registered
from .dose import PHYSICAL, UNKNOWN, UNREGISTERED, Dose
from .dose_sampling import DoseSampler
from .lattices import dose_grid, slabs, subdivided
from .passage import Consent, Passage

_CPU = torch.device("cpu")
_MASS_SAMPLE_MM = 1.5
_AIR_G_PER_ML = 0.0012


def carry_dose(
    dose: Dose,
    passage: Passage,
    *,
    side: str | None = None,
    consent: Consent = Consent(),
    source_ct: Volume | None = None,
    grid: Grid | None = None,
    progress: Progress = silent,
) -> Dose:
    """To the other scan, with its coverage. `side` is the scan that it lies on, where its references cannot say.

    Each point keeps its dose. Given the voxels of the scan that it lies on, energy and mass are transferred instead.
    """
    passage = dose.way(passage, side)
    record = passage.approve(consent, dose.citation)
    require_on_source(dose, passage, source_ct)
    progress("Warping the dose", 0)
    grid = grid or dose_grid([(dose.grid, passage)])
    values, coverage = dose_on(dose, passage, grid, source_ct)
    carried = replace(
        dose,
        volume=Volume(values, grid, f"{dose.name} on {passage.destination.name}", dose.volume.dicom),
        citation=replace(Citation.of_scan(passage.destination), name=dose.name),
        origins=dose.identities,
        coverage=coverage,
        findings=dose.findings_after(passage),
        notes=tuple(dict.fromkeys((*dose.notes, *notes_on(passage, record, source_ct)))),
    )
    return replace(carried, record={**dose.record, **record, **carried.override})


def notes_on(passage: Passage, record: dict[str, str], source_ct: Volume | None) -> list[str]:
    notes = [record["override"]] if "override" in record else []
    notes.append("direct dose mapping" if source_ct is None else "energy and mass transfer")
    if passage.findings:  # for a dose that is passed on without its coverage mask, which holds their places
        notes.append("a registration has findings")
    if follows_lung_only(passage):
        notes.append(f"{passage.method} follows the lung alone")
    if passage.regions is None and not passage.forward.is_rigid:
        notes.append("the result has no map of what the scans saw, so their whole grids count as seen")
    return notes


def require_on_source(dose: Dose, passage: Passage, source_ct: Volume | None) -> None:
    (low, high), (start, end) = dose.grid.bounds, passage.source.grid.bounds
    if (high <= start).any() or (low >= end).any():
        raise InputError(f"{dose.name}: it lies wholly outside {passage.source.name}, so it was not calculated on it.")
    if source_ct is None:
        return
    scans = passage.source, passage.destination
    frames = {scan.dicom.get("FrameOfReferenceUID", "") for scan in scans} - {""}
    if len(frames) > 1 or not scans[0].grid.same_as(scans[1].grid):
        raise InputError(
            f"{scans[0].name} and {scans[1].name} differ in grid or frame of reference, so they are no phases of one "
            "4D CT. Energy and mass transfer needs the same mass in both: use direct mapping."
        )
    if dose.quantity != PHYSICAL:
        raise InputError(f"{dose.name}: it is {dose.quantity} dose, and only physical dose is energy over mass.")
    if not source_ct.grid.same_as(scans[0].grid) or scans[0].digest not in ("", Scan.of(source_ct).digest):
        raise InputError(f"{source_ct.name}: this is not {scans[0].name}, which {dose.name} lies on.")


@torch.no_grad()
def dose_on(dose: Dose, passage: Passage | None, grid: Grid, source_ct: Volume | None = None) -> tuple[Array, Array]:
    """The values and the coverage on a grid of the destination. Without a passage the dose lies there already."""
    sampler = DoseSampler(dose)
    values, coverage = np.empty(grid.shape, np.float32, order="F"), np.empty(grid.shape, np.uint8, order="F")
    for box, slab in slabs(grid):
        here = grid_points(slab, _CPU)
        there = here if passage is None else mapped_points(passage.backward, slab, _CPU)
        levels = sampler.coverage(there)
        if passage is not None:
            levels = torch.where(registered(passage, here, there), levels, levels.clamp(max=UNREGISTERED))
        values[box], coverage[box] = sampler(there).numpy(), levels.numpy()
    if passage is not None and source_ct is not None:
        energy, mass = energy_and_mass(dose, source_ct, passage, grid)
        values[...] = energy / mass
    return values * (coverage > UNKNOWN), coverage


@torch.no_grad()
def energy_and_mass(dose: Dose, source_ct: Volume, passage: Passage, grid: Grid) -> tuple[Array, Array]:
    """The millijoules and the grams of the source that land in each voxel of `grid`.

    Each voxel gathers them in small parts, from wherever those came and as large as they were there.
    """
    sampler, hu = DoseSampler(dose), as_tensor(source_ct.array.T, _CPU)
    parts = np.ceil(grid.spacing / _MASS_SAMPLE_MM - 1e-3).astype(int)
    sums = np.empty((2, *grid.shape), np.float32)
    for box, slab in slabs(grid, 2_000_000 // int(parts.prod())):
        fine = subdivided(slab, parts)
        around = fine.padded(1)
        there = mapped_points(passage.backward, around, _CPU)
        size = determinant(there - grid_points(around, _CPU), around)[1:-1, 1:-1, 1:-1].clamp(min=1e-3)
        there = there[:, 1:-1, 1:-1, 1:-1].contiguous()
        density = sample(hu, source_ct.grid.transposed(), there).div_(-AIR_HU).add_(1)
        mass = density.mul_(inside(source_ct.grid, there)).clamp_(min=_AIR_G_PER_ML).mul_(size).mul_(fine.voxel_ml)
        both = torch.stack([mass * sampler(there), mass]).view(2, *np.c_[slab.shape, parts].ravel().tolist())
        sums[:, box[0], box[1], box[2]] = both.sum(2).sum(3).sum(4).numpy()
    return sums[0], sums[1]
