"""Making a finished transform follow guides, by changing it only near them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...anatomy import shapes
from ...anatomy.regions import mask_on
from ...core import Array, Grid, Transform, Volume, apply_matrix
from ...fields.constraints import constrain
from ...fields.jacobian import determinant
from ...fields.point_warp import PointPull, pull_points
from ...fields.sampling import as_tensor
from ...fields.separable import blur, shrink
from ...fields.surface_warp import pull_surface
from ...fields.unfolding import unfold
from ..solver import Solver
from .demands import NARROW_MM, Demands, PointDemand
from .rematching import fill, rematch

_FADE_MM = 10.0  # over which a correction ends
_HELD_MM, _RELEASE_MM = 2.0, 5.0  # around a guide the images have no say, and then gain it
_SLIP_MM = 2.5
_MISLED_MM = 8.0  # around a structure that should have been ignored, the field is not trusted
_ROUNDS, _UNFOLDING_ROUNDS, _ROOM_NODES = 6, 250, 2


class Correction(NamedTuple):
    """A corrected transform, the box of nodes outside which it is unchanged, and any points (n, 3) where it folds."""

    transform: Transform
    box: tuple[slice, ...]
    folds: Array


@torch.no_grad()
def meet_demands(solver: Solver, transform: Transform, demands: Demands) -> Correction:
    """Meet the demands as far as is possible, and match the images again around them."""
    box = transform.grid.box_around(np.concatenate([each.bounds for each in demands.new]))
    patch = _Patch(solver, transform, box, demands)
    patch.fill_ignored(_MISLED_MM)
    patch.move_structures()
    patch.move_points(first=True)
    patch.rematch()
    patch.fill_ignored(0)
    displacement = transform.displacement.copy()
    corrected = replace(transform, displacement=displacement)
    for _ in range(_ROUNDS):
        patch.move_points()
        displacement[:, *box] = patch.unfolded().cpu().numpy()
        if not len(folds := patch.new_folds()) and demands.are_met_closely(corrected):
            break
    return Correction(corrected, box, folds)


class _Patch:
    """The part of a field that a correction may change."""

    def __init__(self, solver: Solver, transform: Transform, box: tuple[slice, ...], demands: Demands) -> None:
        self._solver, self._demands, self._grid = solver, demands, transform.grid.cropped(box)
        self._before = torch.from_numpy(transform.displacement[:, *box]).to(solver.pair.device)
        self._field, self._inverse_rigid = self._before.clone(), np.linalg.inv(transform.rigid)
        fixed = solver.pair.fixed
        part = fixed.cropped(fixed.grid.box_around(self._grid.padded(4).corners))
        self._cavity = shrink(part.cavity, part.grid, self._grid) if solver.pair.has_walls else self._filled(1)
        soft = blur(self._cavity, self._grid, _SLIP_MM)
        self._sides = {True: (2 * soft).clamp_(max=1), False: (2 - 2 * soft).clamp_(0, 1)}

        self._windows = {each: self._window(each) for each in demands.points}
        self._near, self._guided = self._filled(0), self._filled(0)
        for each in demands.new:
            distance = self._distance(each.region)
            window = ((each.reach_mm - distance) / _FADE_MM).clamp_(0, 1)
            self._near = self._near.maximum(window * self._side(each) if isinstance(each, PointDemand) else window)
            if each not in demands.ignored:
                self._guided = self._guided.maximum(_closeness(distance))
        kept = self._filled(0)
        for region in demands.kept:
            kept = kept.maximum(_closeness(self._distance(region)))
        kept.mul_(1 - self._guided)  # a later guide outranks an earlier one
        self._free = (1 - kept).mul_(~self._faces())
        rigid = [each.region for each in demands.bodies if each.is_rigid]
        self._rigid = shapes.dilate(mask_on(rigid, self._grid, self._field.device))  # every corner of their cells
        self._guided.masked_fill_(self._rigid, 1)

    def fill_ignored(self, margin_mm: float) -> None:
        """Carry the motion around each ignored structure on through it and a margin."""
        for each in self._demands.ignored:
            hole, start = self._distance(each.region) <= margin_mm, self._field.clone()
            for tissue in (self._cavity > 0.5, self._cavity <= 0.5):
                fill(self._field, self._grid, hole, tissue)
            self._field = start.lerp_(self._field, self._free * (1 - self._guided))

    def move_structures(self) -> None:
        """Move each body and surface to its place. Rigid ones come last, and are held from then on."""
        demands, field, rigid = self._demands, self._field.clone(), self._solver.rigid
        starts, held = ([each.constraint for each in demands.bodies if each.is_rigid == kind] for kind in (False, True))
        constrain(field, self._grid, rigid, starts, self._cavity)
        for surface in demands.surfaces:
            pull_surface(field, self._grid, surface.points, surface.target.moved(self._inverse_rigid))
        self._field.lerp_(constrain(field, self._grid, rigid, held, self._cavity), self._free)

    def move_points(self, *, first: bool = False) -> None:
        """Pull each point to its partner. At first it draws only its own side of the pleura along, perhaps widely."""
        movable = self._free * ~self._rigid
        pulls = [self._pull(each, movable, first) for each in self._demands.points if each.pulls]
        pull_points(self._field, self._grid, [each for each in pulls if self._grid.contains(each.point)])

    def rematch(self) -> None:
        """Let the images lead wherever no guide does."""
        held = self._guided.clone()
        for each in self._demands.points:
            box, _, distance = self._windows[each]
            held[box] = held[box].maximum(_closeness(distance))
        rematch(self._solver, self._field, self._grid, self._near * self._free * (1 - held))

    def unfolded(self) -> Tensor:
        """Remove the folds, and give the field. Where nothing was changed, nothing is."""
        changed = shapes.dilate((self._field != self._before).any(0), _ROOM_NODES)
        # Beside nodes that are held, smoothing would fold again what each round has opened.
        unfolded = unfold(
            self._field, self._grid, _UNFOLDING_ROUNDS, smooth_from=_UNFOLDING_ROUNDS, movable=changed & ~self._rigid
        )
        self._field = unfolded.where(changed, self._before)
        return self._field

    def new_folds(self) -> Array:
        """The places of the nodes that are folded now, and were not."""
        return self._grid.to_patient(self._folded().nonzero().cpu().numpy())

    def _folded(self) -> Tensor:
        return (determinant(self._field, self._grid) <= 0) & (determinant(self._before, self._grid) > 0)

    def _pull(self, demand: PointDemand, movable: Tensor, first: bool) -> PointPull:
        box, window, _ = self._windows[demand]
        allowed = window * movable[box] * (self._side(demand)[box] if first else 1)
        target = apply_matrix(self._inverse_rigid, demand.moving)
        return PointPull(demand.fixed, target, demand.radius_mm if first else NARROW_MM, box, allowed)

    def _window(self, demand: PointDemand) -> tuple[tuple[slice, ...], Tensor, Tensor]:
        """The nodes around a point, how far its pull reaches each, and their distances from it."""
        reach = demand.reach_mm
        box = self._grid.box_around(demand.fixed + np.array([[-reach], [reach]]))
        distance = _distance_from(demand.fixed, self._grid.cropped(box), self._field.device)
        return box, ((reach - distance) / _FADE_MM).clamp_(0, 1), distance

    def _side(self, demand: PointDemand) -> Tensor:
        index = self._grid.to_index(demand.fixed).round().astype(int).clip(0, np.array(self._grid.shape) - 1)
        return self._sides[bool(self._cavity[tuple(index)] > 0.5)]

    def _distance(self, region: Volume | Array) -> Tensor:
        if not isinstance(region, Volume):
            return _distance_from(region, self._grid, self._field.device)
        inside = mask_on([region], self._grid, self._field.device).cpu().numpy()
        if not inside.any():
            return self._filled(shapes.FAR_MM)
        return as_tensor(ndimage.distance_transform_edt(~inside, self._grid.spacing), self._field.device)

    def _faces(self) -> Tensor:
        return shapes.slice_edges(self._cavity.bool(), 0) | shapes.slice_edges(self._cavity.bool(), 2)

    def _filled(self, value: float) -> Tensor:
        return self._before.new_full(self._grid.shape, value)


def _distance_from(point: Array, grid: Grid, device: torch.device) -> Tensor:
    x, y, z = (axis - float(mm) for axis, mm in zip(shapes.axis_positions(grid, device), point, strict=True))
    return (x**2 + y**2 + z**2).sqrt_()


def _closeness(distance: Tensor) -> Tensor:
    return (1 - (distance - _HELD_MM) / _RELEASE_MM).clamp_(0, 1)
