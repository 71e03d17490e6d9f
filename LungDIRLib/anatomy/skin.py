"""How far the skin of one scan lies from the skin of the other."""

import torch
from torch import Tensor

from ..core import Array, Grid
from ..fields.jacobian import dot, gradient
from ..fields.sampling import apply_linear, grid_points, sample
from ..fields.separable import as_float, blur, shrink
from . import shapes
from .thorax import Thorax

WIDEST_GAP_MM = 28  # beyond this it is not a change of weight, but a limb that the other scan lacks
_VOXEL_MM = 5
_STEP_MM = 2
_SMOOTHING_MM = 6
_IN_VIEW_FRACTION = 0.9
_BESIDE_CAVITY_VOXELS = 2
_WHOLLY_IN_VIEW_FRACTION = 0.99


class Skin:
    """Points on the fixed scan's skin: one for each voxel of `surface`, on `grid`."""

    def __init__(self, fixed: Thorax, moving: Thorax) -> None:
        self.grid = grid = fixed.grid.resized(_VOXEL_MM)
        body, field_of_view = (
            shrink(mask, fixed.grid, grid) for mask in (fixed.body & fixed.field_of_view, fixed.field_of_view)
        )
        self.body = body > 0.5
        edge = self.body & shapes.dilate((field_of_view - body > 0.5) & (field_of_view > _IN_VIEW_FRACTION))
        smooth = blur(torch.stack([body, field_of_view]), grid, _SMOOTHING_MM)
        normals = gradient(smooth[0] / (smooth[1] + 1e-3), grid)[:, edge]
        normals /= -dot(normals, normals).sqrt_().clamp_(min=1e-9)
        centres = grid_points(grid, edge.device)[:, edge]
        depth = _distance_to_skin(_masks(fixed), fixed.grid, centres, normals, 2 * _VOXEL_MM)
        found = depth.isfinite()
        self.surface = edge.masked_scatter(edge, found)
        self.points, self.normals = (centres + depth * normals)[:, found], normals[:, found]
        self._moving = moving

    def gaps(self, landed: Tensor, rigid: Array) -> Tensor:
        """Measure how far outwards the moving scan's skin lies from where `points` landed, in millimetres.

        It is infinite where there is no skin within reach, and NaN where the moving scan does not show.
        """
        return _distance_to_skin(
            _masks(self._moving), self._moving.grid, landed, apply_linear(rigid, self.normals), WIDEST_GAP_MM
        )

    def averaged(self, values: Tensor, chosen: Tensor) -> Tensor:
        """Average `values` (channels, points) over the `chosen` points near each point; 0 where there are none."""
        sums = values.new_zeros(len(values) + 1, *self.grid.shape)
        sums[:, self.surface] = torch.cat([values, torch.ones_like(values[:1])]).where(chosen, 0)
        sums = blur(sums, self.grid, _SMOOTHING_MM)[:, self.surface]
        return sums[:-1] / (sums[-1] + 1e-3)

    def area_cm2(self, chosen: Tensor) -> float:
        """The approximate area of skin that the `chosen` points cover."""
        return float(chosen.sum()) * self.grid.voxel_ml ** (2 / 3)


def _masks(thorax: Thorax) -> Tensor:
    """The body, and where skin can be seen: not beside the cavity, where it is a lung that the scan cuts open."""
    visible = thorax.field_of_view & ~shapes.dilate(thorax.cavity, _BESIDE_CAVITY_VOXELS)
    return as_float(torch.stack([thorax.body, visible]))


def _distance_to_skin(masks: Tensor, grid: Grid, points: Tensor, directions: Tensor, reach_mm: int) -> Tensor:
    """Along each direction or against it, to the nearest place where a ray in that direction leaves the body."""
    along = torch.arange(-reach_mm, reach_mm + 1, _STEP_MM, device=points.device)
    body, field_of_view = sample(masks, grid, points[..., None] + directions[..., None] * along, "zeros")
    in_view = field_of_view > _WHOLLY_IN_VIEW_FRACTION
    inner, outer = body[:, :-1], body[:, 1:]
    leaves = (inner > 0.5) & (outer <= 0.5) & in_view[:, :-1] & in_view[:, 1:]
    distances = (along[:-1] + _STEP_MM * (inner - 0.5) / (inner - outer)).where(leaves, torch.inf)
    nearest = distances.gather(1, distances.abs().argmin(1, keepdim=True))[:, 0]
    middle = len(along) // 2
    searched = torch.where(body[:, middle] > 0.5, in_view[:, middle:].all(1), in_view[:, : middle + 1].all(1))
    return nearest.where(nearest.isfinite() | searched, torch.nan)
