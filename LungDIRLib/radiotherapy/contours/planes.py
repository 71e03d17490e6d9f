"""Giving planar contours their thickness, for each ROI: from the CT's slices, or else from the contoured planes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...core import Array, Grid, InputError, Label, Option, Structure
from ...core.inputs import MOST_VOXELS
from ...core.nesting import ring_weights
from ...core.outlines import fill_rings
from .structures import fine_slices

_SAME_PLANE_MM = 0.11  # files round their coordinates, some to a tenth of a millimetre
_FLAT_MM = 0.5
_ON_SLICE = 0.25  # of the spacing
_THICKEST_SLICE_MM = 10.1
_FINEST_STEP_MM = 0.4


@dataclass(frozen=True, eq=False)
class Outlined:
    """One ROI's closed contours, each (n, 3). With `is_xor`, whatever an even number of them enclose is outside."""

    label: Label
    rings: Sequence[Array]
    is_xor: bool = False


@dataclass(frozen=True, eq=False)
class _Stack:
    """Parallel slices. `grid` gives their pixels, and `uneven` their heights unless they are the grid's own."""

    grid: Grid
    uneven: Array | None = None

    @property
    def normal(self) -> Array:
        across = np.linalg.inv(self.grid.affine)[2, :3]
        return np.asarray(across / np.linalg.norm(across))

    @property
    def step(self) -> float:
        return float(self.grid.affine[:3, 2] @ self.normal)

    def heights(self, numbers: Array) -> Array:
        """Of slices, or at halves of the faces between them. The stack goes on beyond its ends."""
        if (known := self.uneven) is None:
            return np.asarray(self.grid.origin @ self.normal + numbers * self.step)
        return _continued(numbers, np.arange(len(known)), known)

    def numbers(self, heights: Array) -> Array:
        if (known := self.uneven) is None:
            return np.asarray((heights - self.grid.origin @ self.normal) / self.step)
        return _continued(heights, known, np.arange(len(known)))


@dataclass(frozen=True, eq=False)
class _Planes:
    """An ROI's rings, gathered by plane from the lowest to the highest."""

    roi: Outlined
    frame: Grid
    """Its third axis crosses the planes."""
    rings: list[list[Array]]

    def heights(self, normal: Array) -> Array:
        return np.asarray(self.centres @ normal)

    @cached_property
    def centres(self) -> Array:
        return np.array([np.concatenate(plane).mean(0) for plane in self.rings])

    @cached_property
    def joined(self) -> Array:
        """Whether each plane and the next could be neighbouring slices of one body."""
        flat = [self.frame.to_index(np.concatenate(plane))[:, :2] for plane in self.rings]
        meet = [(a.min(0) <= b.max(0)).all() and (b.min(0) <= a.max(0)).all() for a, b in pairwise(flat)]
        gaps = np.diff(self.heights(_Stack(self.frame).normal))
        return np.asarray(np.array(meet, bool) & (gaps < _THICKEST_SLICE_MM))

    @cached_property
    def own(self) -> _Stack | None:
        """The slices that its planes alone suggest."""
        heights = self.heights(_Stack(self.frame).normal)
        gaps = np.where(self.joined, np.diff(heights), np.nan)
        beside = np.fmax(np.r_[np.nan, gaps][:-1], np.r_[gaps, np.nan][1:])
        kept = np.flatnonzero(self.joined & ~(gaps > 1.6 * beside))  # one wide gap parts two bodies
        if not len(kept):
            return None
        slices = [heights[0]]
        for index, (low, high) in enumerate(pairwise(heights)):
            usual = gaps[kept[np.abs(kept - index).argmin()]]
            if abs(usual - np.median(gaps[kept])) < _SAME_PLANE_MM:
                usual = gaps[kept][np.abs(gaps[kept] - usual) < _SAME_PLANE_MM].mean()
            count = max(1, round((high - low) / usual))
            is_whole = count < 3 or abs((high - low) / count - usual) < 0.01 * usual
            between = np.linspace(low, high, count + 1)[1:-1] if is_whole else [low + usual, high - usual]
            slices += [*between, high]
        step, start = np.polyfit(np.arange(len(slices)), slices, 1)
        is_even = np.abs(start + step * np.arange(len(slices)) - slices).max() < _SAME_PLANE_MM
        grid = Grid((*self.frame.shape[:2], len(slices)), _restacked(self.frame, start, step).affine)
        return _Stack(grid, None if is_even else np.array(slices))

    def slices_in(self, stack: _Stack) -> Array | None:
        """The number of each plane's slice, if each lies on one of its own."""
        if abs(stack.normal @ _Stack(self.frame).normal) < 1 - 1e-6:
            return None
        heights = self.heights(stack.normal)
        numbers = (exact := stack.numbers(heights)).round()
        if np.abs(exact - numbers).max() > _ON_SLICE or len(set(numbers)) < len(numbers):
            return None
        drifts = np.ptp(heights - stack.heights(numbers)) > 1.5 * _SAME_PLANE_MM
        # Evenly spaced planes that drift against the slices have a spacing of their own, and are not just rounded.
        return None if drifts and self.own and self.own.uneven is None else numbers.astype(int)


def fill_outlines(
    rois: Sequence[Outlined], name: str, scan: Grid | None = None, slices: Array | None = None, *, cited: bool = False
) -> list[Structure]:
    """Fill each ROI in the slices that it was drawn on. `name` is what messages call the set.

    `slices` are the places of the scan's own slices on its grid's third axis. A scan that is not `cited` may have been
    resampled, and counts only as far as the contours bear it out.
    """
    of_scan = [] if scan is None else _stacks_of(scan, slices)
    frames = [stack.grid for stack in of_scan] + [stack.grid for stack in _stacks_of(Grid.create((2, 2, 2), spacing=1))]
    found = [_planes_of(roi, frames, name) for roi in rois]
    drawn = sorted(filter(None, found), key=lambda planes: -np.ptp(planes.heights(_Stack(planes.frame).normal)))
    trusted = [
        stack
        for number, stack in enumerate(of_scan)
        if (cited and number == 0) or any(_has_neighbours(planes.slices_in(stack)) for planes in drawn)
    ]
    inferred = [planes.own for planes in drawn if planes.own and len(planes.rings) > 2]
    inferred += [planes.own for planes in drawn if planes.own and len(planes.rings) == 2 and not trusted]
    stacks = [*trusted, *inferred, *(stack for stack in of_scan if stack not in trusted)]
    structures = []
    for roi, planes in zip(rois, found, strict=True):
        if planes is None:
            structures.append(Structure(roi.label, np.zeros((1, 1, 1), np.uint8), frames[0].cropped(np.s_[:1, :1, :1])))
            continue
        stack, flags = _stack_for(planes, stacks, name, cited), []
        if cited and stack not in of_scan and planes.slices_in(of_scan[0]) is not None:
            flags.append("is not contoured on every slice, and is filled in between")
        elif stack.uneven is not None and stack not in of_scan:
            flags.append("its contours are unevenly spaced, and their thickness is taken from that")
        structures.append(_filled(planes, stack, tuple(flags)))
    return structures


def _stacks_of(scan: Grid, slices: Array | None = None) -> list[_Stack]:
    """Its own slices, and its planes along the other two axes."""
    stacks = [_Stack(fine_slices(scan.permuted(axes))) for axes in ([0, 1, 2], [0, 2, 1], [1, 2, 0])]
    if slices is not None and np.abs(slices - np.arange(len(slices))).max() * stacks[0].step > _SAME_PLANE_MM:
        stacks[0] = _Stack(stacks[0].grid, stacks[0].heights(slices))
    return stacks


def _planes_of(roi: Outlined, frames: Sequence[Grid], name: str) -> _Planes | None:
    """None if it encloses nothing."""
    if not roi.rings:
        return None
    points, starts = np.concatenate(roi.rings), np.cumsum([0, *map(len, roi.rings)])
    following = np.arange(1, len(points) + 1)
    following[starts[1:] - 1] = starts[:-1]
    areas = np.add.reduceat(np.cross(points, points[following]), starts[:-1])
    if np.abs(areas).max() < 1e-6:
        return None
    normal = np.sign(areas @ areas[np.square(areas).sum(1).argmax()]) @ areas
    normal /= np.linalg.norm(normal)
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    across /= np.linalg.norm(across)
    oblique = Grid.create((2, 2, 2), spacing=1, direction=np.column_stack([across, np.cross(normal, across), normal]))
    for frame in (*frames, oblique):
        heights = points @ (facing := _Stack(frame).normal)
        low, high = (extreme.reduceat(heights, starts[:-1]) for extreme in (np.minimum, np.maximum))
        if abs(facing @ normal) > 0.99 and (high - low).max() < _FLAT_MM:
            order = np.argsort(middles := (low + high) / 2, kind="stable")
            apart = np.diff(middles[order]) > max(_SAME_PLANE_MM, (high - low).max())
            planes = np.split(order, np.flatnonzero(apart) + 1)
            return _Planes(roi, frame, [[roi.rings[index] for index in plane] for plane in planes])
    raise InputError(f"{name}: the contours of {roi.label.name} do not lie in parallel planes.")


def _has_neighbours(numbers: Array | None) -> bool:
    return numbers is not None and bool((np.abs(np.diff(numbers)) == 1).any())


def _stack_for(planes: _Planes, stacks: Sequence[_Stack], name: str, cited: bool) -> _Stack:
    """`stacks` has the most trusted first."""
    is_body = len(planes.rings) > 2 and planes.joined.all()  # and not clips, which are one slice thick
    normal = _Stack(planes.frame).normal
    like = next((stack for stack in stacks if abs(stack.normal @ normal) > 0.99), None)
    for stack in stacks:
        if (numbers := planes.slices_in(stack)) is None:
            continue
        # That a few planes lie on the slices of a less trusted stack may be chance.
        is_near = not planes.own and not cited and numbers.min() >= 0 and numbers.max() < stack.grid.shape[2]
        if _has_neighbours(numbers) or (not is_body and (stack is like or is_near)):
            return stack
    if planes.own:
        return planes.own
    if like is None:
        raise InputError(
            f"{name}: {planes.roi.label.name} is contoured on single slices, and nothing says how thick they are. "
            "Name the CT that it was drawn on",
            Option("scan"),
            ".",
        )
    heights, nearest = planes.heights(normal), like.numbers(planes.heights(like.normal)).round()
    thickness = like.heights(nearest + 0.5) - like.heights(nearest - 0.5)
    thickness = np.minimum(thickness, np.diff(heights).min(initial=np.inf) / 2.5)
    slices = np.sort(np.r_[heights - thickness, heights, heights + thickness])
    grid = _restacked(planes.frame, heights[0], thickness[0])
    return _Stack(grid, slices if len(heights) > 1 else None)


def _filled(planes: _Planes, stack: _Stack, flags: tuple[str, ...]) -> Structure:
    roi, grid = planes.roi, stack.grid
    first = stack.numbers(planes.heights(stack.normal)).round()
    after = first + 1
    if stack.uneven is not None:
        faces = stack.heights(np.array([first - 0.5, first + 0.5]))
        step = _common_step(faces)
        grid = _restacked(grid, faces.min() + step / 2, step)
        first, after = ((faces - faces.min()) / step).round()
    rings, slices, weights = [], [], []
    for plane, start, stop in zip(planes.rings, first.astype(int), after.astype(int), strict=True):
        points, ends = np.concatenate(plane), np.cumsum(list(map(len, plane)))[:-1]
        flat = grid.to_index(points)[:, :2]
        own = ring_weights([] if roi.is_xor else np.split(flat * grid.spacing[:2], ends))
        for number in range(start, stop):
            # On a tilted scan, each slice's pixels are shifted against those of the next.
            lift = grid.to_patient([0, 0, number]) @ stack.normal - points[0] @ stack.normal
            rings += np.split(flat + np.linalg.solve(grid.affine[:3, :3], lift * stack.normal)[:2], ends)
            slices += [number] * len(plane)
            weights += list(own)
    points = np.concatenate(rings)
    low = np.r_[np.floor(points.min(0)) - 1, min(slices)]
    shape = (np.r_[np.ceil(points.max(0)) + 2, max(slices)] + 1 - low).astype(int)
    if np.prod(shape, dtype=float) > MOST_VOXELS:
        raise InputError(f"{roi.label.name}: this structure is far larger than any patient.")
    places = [number - int(low[2]) for number in slices]
    occupancy = fill_rings([ring - low[:2] for ring in rings], places, shape, None if roi.is_xor else weights)
    box = Grid.create(shape, spacing=grid.spacing, origin=grid.to_patient(low), direction=grid.direction)
    return Structure(roi.label, occupancy, box, flags)


def _common_step(faces: Array) -> float:
    """The thickest even slices, of which these slabs, given by their lower and upper faces, are whole numbers."""
    span, thinnest = np.ptp(faces), np.diff(faces, axis=0).min()
    fewest = max(1, round(span / thinnest))
    steps = span / np.arange(fewest, max(fewest, span / _FINEST_STEP_MM) + 1)
    counts = (faces - faces.min()).reshape(-1, 1) / steps
    errors = np.abs(counts - counts.round()).max(0) * steps
    return float(steps[np.maximum(errors, 0.02 * thinnest).argmin()])


def _restacked(grid: Grid, first: float, step: float) -> Grid:
    """The same pixels, in slices `step` apart from the height `first`."""
    stack, affine = _Stack(grid), grid.affine.copy()
    affine[:3, 3] = grid.to_patient([0, 0, float(stack.numbers(np.array(first)))])
    affine[:3, 2] *= step / stack.step
    return Grid(grid.shape, affine)


def _continued(at: Array, known: Array, values: Array) -> Array:
    """Interpolate linearly, and go on beyond both ends."""
    index = np.searchsorted(known, at).clip(1, len(known) - 1)
    slope = (values[index] - values[index - 1]) / (known[index] - known[index - 1])
    return np.asarray(values[index] + slope * (at - known[index]))
