"""Structures as label maps."""

import colorsys
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

from ...core import Array, Grid, InputError, Label, Structure, Volume, rigid_matrix
from ...core.structure import FULL, INSIDE

MOST_LABELS, _FEW_LABELS = 1000, 200


def label_values(image: Volume) -> list[int] | None:
    """The values other than 0 of what looks like a label map: whole, not negative, and few or in wide patches."""
    flat = image.array.ravel("K")
    runs = flat[np.r_[True, flat[1:] != flat[:-1]]]
    values, in_patches = np.unique(runs), np.count_nonzero(runs) < 0.3 * np.count_nonzero(flat)
    if (
        len(values) > (MOST_LABELS if in_patches else _FEW_LABELS) + 1
        or not ((values >= 0) & (values == values.round())).all()
    ):
        return None
    return [int(value) for value in values if value]


def default_colour(number: int) -> tuple[int, ...]:
    """A colour for a label that has none, unlike those of the numbers near it."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((number - 1) * 0.382 % 1, 0.65, 0.9))


def split_labels(image: Volume, labels: Sequence[Label]) -> list[Structure]:
    """One structure for each label, whose number is its value in the image."""
    numbers = [label.number for label in labels]
    if len(labels) > 3 and image.array.dtype.kind in "iu" and max(numbers) < 2**16:
        found = ndimage.find_objects(image.array.T, max(numbers))
        parts = [image.cropped((found[number - 1] or np.s_[:1, :1, :1])[::-1]) for number in numbers]
    else:
        parts = [image] * len(labels)
    return [
        Structure.from_mask(label, part.array == label.number, part.grid)
        for label, part in zip(labels, parts, strict=True)
    ]


def abutting(structures: Sequence[Structure]) -> set[Structure]:
    """The masks that lie directly above or below another without overlapping it, as the parts of a label map do."""
    masks, found = [(each, *each.grid.bounds) for each in structures if each.is_mask], set[Structure]()
    for (first, low, high), (second, other_low, other_high) in combinations(masks, 2):
        near = (low < other_high + 0.1).all() and (other_low < high + 0.1).all()
        if near and not {first, second} <= found and first.lies_on(second.grid):
            steps = (
                second.grid.moved(rigid_matrix((0, 0, 0), step * second.grid.affine[:3, 2])) for step in (0, -1, 1)
            )
            meets = (np.bitwise_and(*first.within(Volume(second.occupancy, grid))).any() for grid in steps)
            if not next(meets) and any(meets):
                found |= {first, second}
    return found


def require_no_overlap(structures: Sequence[Structure], name: str) -> None:
    """Refuse structures that a label map cannot hold. Neighbours may share the pixels on their border."""
    for first, second in combinations(structures, 2):
        if first.lies_on(second.grid):
            occupancy, other = first.within(Volume(second.occupancy, second.grid))
            if ((occupancy == FULL) & (other >= INSIDE) | (other == FULL) & (occupancy >= INSIDE)).any():
                raise InputError(
                    f"{name}: {first.name} and {second.name} overlap, which a label map cannot hold. Write a "
                    ".seg.nrrd or an RTSTRUCT (.dcm)."
                )


def merge_labels(structures: Sequence[Structure], grid: Grid) -> Array:
    """Make a label map. A voxel goes to the structure that fills most of it, so neighbours neither overlap nor part."""
    kind = np.min_scalar_type(max((structure.label.number for structure in structures), default=1))
    labels, best, total = (Volume(np.zeros(grid.shape, dtype, order="F"), grid) for dtype in (kind, np.uint8, np.uint8))
    for structure in structures:
        (occupancy, numbers), (_, leading), (_, filled) = map(structure.within, (labels, best, total))
        numbers[occupancy > leading] = structure.label.number
        np.maximum(leading, occupancy, out=leading)
        filled += np.minimum(occupancy, INSIDE - filled)
    return np.asarray(labels.array * (total.array >= INSIDE))


def stack_labels(structures: Sequence[Structure], grid: Grid) -> tuple[list[Array], list[tuple[int, int]]]:
    """As few label maps as hold overlapping structures whole, and each structure's layer and value."""
    layers: list[Volume] = []
    places: list[tuple[int, int]] = []
    for structure in structures:
        for index in range(len(layers) + 1):
            if index == len(layers):
                layers.append(Volume(np.zeros(grid.shape, np.uint8, order="F"), grid))
            occupancy, numbers = structure.within(layers[index])
            mask, value = occupancy >= INSIDE, 1 + sum(layer == index for layer, _ in places)
            if value < 256 and not (mask & (numbers > 0)).any():
                numbers += mask * np.uint8(value)
                places.append((index, value))
                break
    return [layer.array for layer in layers], places
