"""Warping a dose from one scan to the other: the grid that it lands on, its values and its coverage."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core import AIR_HU, Array, Grid, InputError, Transform, Volume
from ...core.grid import axis_aligned_after, covering, slabs, subdivided
from ...core.inputs import require_valid_grid
from ...fields.jacobian import determinant
from ...fields.sampling import apply_affine, as_tensor, grid_points, mapped_points, sample
from ...fields.separable import interpolate
from ..field_of_view import follows_lung_only, inside, registered
from ..spatial_registration import SpatialRegistration
from .dose import PHYSICAL, UNKNOWN, UNREGISTERED, Dose

_CPU = torch.device("cpu")
_MASS_SAMPLE_MM = 1.5
_AIR_G_PER_ML = 0.0012
_COARSEST_MM = 3.0  # to resample a dose on coarser voxels would blur its penumbra a second time
_OVERHANG_MM = 15


def notes_on(registration: SpatialRegistration, energy: bool) -> list[str]:
    """What must be shown with a dose that has come through a registration."""
    notes = ["energy and mass transfer" if energy else "direct dose mapping"]
    if registration.findings:  # for a dose that is passed on without its coverage mask, which holds their places
        notes.append("a registration has findings")
    if follows_lung_only(registration):
        notes.append(f"{registration.method} follows the lung alone")
    if registration.regions is None and not registration.forward.is_rigid:
        notes.append("the result has no map of what the scans saw, so their whole grids count as seen")
    return notes


def require_on_source(dose: Dose, registration: SpatialRegistration, energy: bool) -> None:
    """Refuse a dose that cannot have been calculated on the source, or whose energy cannot be transferred."""
    (low, high), (start, end) = dose.grid.bounds, registration.source.grid.bounds
    if (high <= start).any() or (low >= end).any():
        raise InputError(
            f"{dose.name}: it lies wholly outside {registration.source.name}, so it was not calculated on it."
        )
    if not energy:
        return
    scans = registration.source, registration.destination
    frames = {scan.dicom.get("FrameOfReferenceUID", "") for scan in scans} - {""}
    if len(frames) > 1 or not scans[0].grid.same_as(scans[1].grid):
        raise InputError(
            f"{scans[0].name} and {scans[1].name} differ in grid or frame of reference, so they are no phases of one "
            "4D CT. Energy and mass transfer needs the same mass in both: use direct mapping."
        )
    if dose.quantity != PHYSICAL:
        raise InputError(f"{dose.name}: it is {dose.quantity} dose, and only physical dose is energy over mass.")


@torch.no_grad()
def dose_on(
    dose: Dose, registration: SpatialRegistration | None, grid: Grid, source_ct: Volume | None = None
) -> tuple[Array, Array]:
    """The values and the coverage on a grid of the destination. Without a registration the dose lies there already."""
    sampler = DoseSampler(dose)
    values, coverage = np.empty(grid.shape, np.float32, order="F"), np.empty(grid.shape, np.uint8, order="F")
    for box, slab in slabs(grid):
        here = grid_points(slab, _CPU)
        there = here if registration is None else mapped_points(registration.backward, slab, _CPU)
        levels = sampler.coverage(there)
        if registration is not None:
            levels = torch.where(registered(registration, here, there), levels, levels.clamp(max=UNREGISTERED))
        values[box], coverage[box] = sampler(there).numpy(), levels.numpy()
    if registration is not None and source_ct is not None:
        energy, mass = energy_and_mass(dose, source_ct, registration, grid)
        values[...] = energy / mass
    return values * (coverage > UNKNOWN), coverage


@torch.no_grad()
def energy_and_mass(
    dose: Dose, source_ct: Volume, registration: SpatialRegistration, grid: Grid
) -> tuple[Array, Array]:
    """The millijoules and the grams of the source that land in each voxel of `grid`.

    Each voxel gathers them in small parts, from wherever those came and as large as they were there.
    """
    sampler, hu = DoseSampler(dose), as_tensor(source_ct.array.T, _CPU)
    parts = np.ceil(grid.spacing / _MASS_SAMPLE_MM - 1e-3).astype(int)
    sums = np.empty((2, *grid.shape), np.float32)
    for box, slab in slabs(grid, 2_000_000 // int(parts.prod())):
        fine = subdivided(slab, parts)
        around = fine.padded(1)
        there = mapped_points(registration.backward, around, _CPU)
        size = determinant(there - grid_points(around, _CPU), around)[1:-1, 1:-1, 1:-1].clamp(min=1e-3)
        there = there[:, 1:-1, 1:-1, 1:-1].contiguous()
        density = sample(hu, source_ct.grid.transposed(), there).div_(-AIR_HU).add_(1)
        mass = density.mul_(inside(source_ct.grid, there)).clamp_(min=_AIR_G_PER_ML).mul_(size).mul_(fine.voxel_ml)
        both = torch.stack([mass * sampler(there), mass]).view(2, *np.c_[slab.shape, parts].ravel().tolist())
        sums[:, box[0], box[1], box[2]] = both.sum(2).sum(3).sum(4).numpy()
    return sums[0], sums[1]


def dose_grid(doses: Sequence[tuple[Grid, SpatialRegistration | None]]) -> Grid:
    """Choose a grid that holds some dose grids where they land. If their voxels coincide there, nothing blurs."""
    still = Transform.from_matrix(np.eye(4))
    moves = [(grid, registration.forward if registration else still) for grid, registration in doses]
    landed = np.concatenate([transform.map_points(_throughout(grid)) for grid, transform in moves])
    if (registration := doses[0][1]) and all(
        registration and grid.same_as(registration.source.grid) for grid, registration in doses
    ):
        scan = registration.destination.grid
        if scan.reoriented().axis_aligned and scan.padded(_OVERHANG_MM / scan.spacing).contains(landed).all():
            return scan
    shifted = [grid.moved(move.rigid) for grid, move in moves if _only_shifts(move)]
    base = shifted[0] if shifted else axis_aligned_after(moves[0][0], moves[0][1].rigid)
    if len(shifted) < len(moves) or not all(_on_grid(grid, base) for grid in shifted):
        base = axis_aligned_after(base, np.eye(4))
        finest = np.min([grid.moved(move.rigid).reoriented().spacing for grid, move in moves], axis=0)
        parts = np.ceil(base.spacing / np.minimum(1.25 * finest, _COARSEST_MM) - 1e-3)
        base = Grid.create(base.shape, spacing=base.spacing / parts, origin=base.origin)
    grid = covering(base, landed)
    require_valid_grid(grid, "The grid that would hold the dose")
    return grid


def _throughout(grid: Grid) -> Array:
    lines = (np.linspace(-0.5, count - 0.5, 24) for count in grid.shape)
    return grid.to_patient(np.reshape(np.meshgrid(*lines), (3, -1)).T)


def _only_shifts(transform: Transform) -> bool:
    return transform.is_rigid and bool(np.allclose(transform.rigid[:3, :3], np.eye(3), atol=1e-6))


def _on_grid(grid: Grid, base: Grid) -> bool:
    return covering(base, grid.corners).same_as(grid)


class CoverageSampler:
    """The coverage is that of the nearest voxel, and UNKNOWN beyond the grid."""

    def __init__(self, coverage: Array, grid: Grid) -> None:
        levels = torch.from_numpy(np.ascontiguousarray(coverage.T, np.uint8))
        self.grid, self._levels = grid.transposed(), F.pad(levels, (1,) * 6, value=UNKNOWN)

    def __call__(self, points: Tensor) -> Tensor:
        """At points (3, ...)."""
        indices = apply_affine(np.linalg.inv(self.grid.affine), points)
        return self._levels[tuple(map(_nearest, indices, self.grid.shape))]

    def on(self, grid: Grid, chosen: Tensor) -> Tensor:
        """At some voxels of a transposed grid, given by their flat indices."""
        if not grid.runs_along(self.grid.direction):
            return self(grid_points(grid, _CPU).flatten(1)[:, chosen])
        levels, starts, steps = self._levels, self.grid.to_index(grid.origin), grid.spacing / self.grid.spacing
        for axis, count in enumerate(grid.shape):
            indices = float(starts[axis]) + float(steps[axis]) * torch.arange(count)
            levels = levels.index_select(axis, _nearest(indices, self.grid.shape[axis]))
        return levels.flatten()[chosen]


class DoseSampler:
    """The dose is linear between voxels."""

    def __init__(self, dose: Dose) -> None:
        self.grid, self.values = dose.grid.transposed(), as_tensor(dose.volume.array.T, _CPU)
        levels = dose.coverage_mask().array
        self.coverage = CoverageSampler(levels, dose.grid)
        if not levels.all():
            # Unknown voxels take the mean of their known neighbours, so that their 0 thins out no dose near them.
            known = as_tensor(levels.T > UNKNOWN, _CPU)
            total, count = (_neighbourhood_sum(each) for each in (self.values * known, known))
            self.values = torch.where(known > 0, self.values, total / count.clamp_(min=1))

    def __call__(self, points: Tensor) -> Tensor:
        """At points (3, ...)."""
        return sample(self.values, self.grid, points)

    def on(self, grid: Grid, chosen: Tensor) -> Tensor:
        """At some voxels of a transposed grid, given by their flat indices."""
        if not grid.runs_along(self.grid.direction):
            return self(grid_points(grid, _CPU).flatten(1)[:, chosen])
        return interpolate(self.values, self.grid, grid).flatten()[chosen]


def _nearest(indices: Tensor, count: int) -> Tensor:
    """In an axis that has one more voxel at each end. What lies just on the grid's face is within it."""
    centred = (indices - (count - 1) / 2).mul_(1 - 1e-5)
    return centred.add_((count + 2) / 2).clamp_(0, count + 1).long()


def _neighbourhood_sum(values: Tensor) -> Tensor:
    total = F.pad(values, (1,) * 6)
    for axis, count in enumerate(values.shape):
        total = total.narrow(axis, 0, count) + total.narrow(axis, 1, count) + total.narrow(axis, 2, count)
    return total
