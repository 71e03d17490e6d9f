"""Two surrogates of regional ventilation, from an inhale and an exhale scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.thorax import Thorax, find_thorax
from ..core import AIR_HU, Grid, InputError, Overrides, Progress, Transform, Volume, silent
from ..fields.devices import choose_device
from ..fields.jacobian import determinant
from ..fields.sampling import grid_points, mapped_points, sample
from ..fields.separable import as_float, blur
from ..radiotherapy import SpatialRegistration
from ..radiotherapy.four_d.extremes import between_phases, extreme_phases
from .outputs import Ventilation

_VESSEL_ABOVE_HU = -250
_SMOOTHING_MM = 6.0
_LEAST_BREATH = 0.01
_ZYX = [2, 1, 0, 3]


@torch.no_grad()
def estimate_ventilation(
    registration: SpatialRegistration,
    *,
    overrides: Overrides = Overrides(),
    device: str = "auto",
    progress: Progress = silent,
) -> Ventilation:
    """Map ventilation on the exhale scan: the one whose lungs the transform finds smaller, whichever was fixed."""
    registration, chosen = registration.starting_at("fixed"), choose_device(device)
    registration.authorize(overrides)
    fixed, moving = registration.source_ct(), registration.reversed().source_ct()
    progress("Finding the lungs", 0)
    exhale, inhale = find_thorax(fixed, chosen), find_thorax(moving, chosen)
    progress("Estimating ventilation", 0.5)
    expansion, lungs, landed = _expansion(exhale, inhale, registration.forward)
    if (expansion * lungs).sum() < 0:
        exhale, inhale, registration, fixed = inhale, exhale, registration.reversed(), moving
        expansion, lungs, landed = _expansion(exhale, inhale, registration.forward)
    if not (expansion * lungs).sum() > _LEAST_BREATH * lungs.sum():
        raise InputError(
            f"The lungs change their volume by under 1 % {registration}, so there is no breath to measure."
        )

    grid, left = exhale.grid, _left_of_midline(exhale)
    tissue = lungs * (exhale.hu < _VESSEL_ABOVE_HU)
    # Vessels do not swell: all that a neighbourhood gains is gained by the lung tissue in it.
    by_jacobian = blur(expansion * lungs, grid, _SMOOTHING_MM) / (blur(tissue, grid, _SMOOTHING_MM) + 1e-6) * tissue
    # Tissue keeps its mass, so its volume goes inversely with its density. Edges would mix in the chest wall.
    inhale_hu, inhale_core = sample(torch.stack([inhale.hu, _core(inhale)]), inhale.grid, landed)
    weight = _core(exhale) * lungs * (inhale_core > 0.9)
    before, after = (blur((hu - AIR_HU) * weight, grid, _SMOOTHING_MM) + 1e-3 for hu in (exhale.hu, inhale_hu))
    by_hu = (before / after - 1) * tissue

    figures = {
        "exhale_lung_ml": float(exhale.parenchyma.sum()) * grid.voxel_ml,
        "inhale_lung_ml": float(inhale.parenchyma.sum()) * inhale.grid.voxel_ml,
        "measured_lung_percent": float(100 * lungs.sum() / exhale.parenchyma.sum()),
    }
    for name, values in (("jacobian", by_jacobian), ("hu", by_hu)):
        percent = float(100 * (values * left).sum() / values.sum())
        figures |= {f"{name}_total_ml": float(values.sum()) * grid.voxel_ml}
        figures |= {f"{name}_left_percent": percent, f"{name}_right_percent": 100 - percent}
    maps = by_jacobian, by_hu, (tissue * (1 + left)).byte()
    volumes = (_on_scan(values, exhale, fixed) for values in maps)
    return Ventilation.through(registration, registration.authorize(overrides), *volumes, figures)


def ventilation_of_cycle(cycle: Mapping[str, SpatialRegistration], **options: Any) -> tuple[Ventilation, str, str]:
    """Map ventilation between the phases of a 4D CT with the smallest and the largest lungs, and name those two.

    `cycle` runs from the reference to each phase. `options` are those of `estimate_ventilation`.
    """
    exhale, inhale = extreme_phases(cycle)
    return estimate_ventilation(between_phases(cycle, exhale, inhale), **options), exhale, inhale


def _expansion(here: Thorax, there: Thorax, transform: Transform) -> tuple[Tensor, Tensor, Tensor]:
    """The Jacobian less 1, the lung that both scans show, and where each voxel lands."""
    device = here.hu.device
    landed = mapped_points(transform, here.grid, device)
    lungs = as_float(here.parenchyma & (sample(as_float(there.field_of_view), there.grid, landed, "zeros") > 0.5))
    # In the lung's outermost voxels the derivative reaches into the slip, so those take their neighbours' value.
    core = as_float(shapes.erode(here.parenchyma))
    expansion = determinant(landed - grid_points(here.grid, device), here.grid) - 1
    inner = blur(expansion * core, here.grid, 3) / (blur(core, here.grid, 3) + 1e-6)
    return inner.lerp_(expansion, core), lungs, landed


def _core(thorax: Thorax) -> Tensor:
    return as_float(shapes.erode(thorax.parenchyma) & (thorax.hu < _VESSEL_ABOVE_HU))


def _left_of_midline(thorax: Thorax) -> Tensor:
    """From front to back, the plane near the spine that cuts the least lung."""
    x = shapes.axis_positions(thorax.grid, thorax.hu.device)[0]
    anchor = thorax.spine if thorax.has_wall else thorax.lungs
    middle = (x * anchor).sum() / anchor.sum()
    cost = blur(thorax.lungs, thorax.grid, 3).sum(2, keepdim=True) * thorax.grid.spacing[2] + 0.02 * (x - middle) ** 2
    return (x > x.flatten()[cost.argmin(0)]).expand(thorax.grid.shape)


def _on_scan(values: Tensor, thorax: Thorax, scan: Volume) -> Volume:
    """By the nearest voxel, so that the maps and their mask keep one outline."""
    array = values.cpu().numpy()
    result = np.zeros(scan.grid.shape, array.dtype, order="F")
    box = scan.grid.box_around(Grid.filling(*shapes.bounding_box(thorax.lungs, thorax.grid, 3), 1000).corners)
    into = np.linalg.inv(thorax.grid.affine) @ scan.grid.cropped(box).affine
    ndimage.affine_transform(array.T, into[np.ix_(_ZYX, _ZYX)], output=result[box].T, order=0, mode="nearest")
    return Volume(result, scan.grid, "ventilation")
