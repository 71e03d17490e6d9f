"""From scans to the volumes that GDL-FIRE4D's slabs are cut from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..anatomy.thorax import Thorax
from ..core import Array, Grid
from ..fields.separable import blur, interpolate, shrink
from .preprocessing import LungScan, Preprocessing

_FAINTEST_TEXTURE = 0.025  # of the window; below it there is mostly noise


@dataclass(frozen=True)
class SlabPreprocessing(Preprocessing):
    """How scans are cropped, resampled and scaled for GDL-FIRE4D.

    The defaults are the paper's: the whole body at 2 mm, -1024 to 3071 HU as 0 to 1, and the background 0.
    """

    low_hu: float = -1024
    high_hu: float = 3071
    top: float = 1
    voxel_mm: float | None = 2
    pixels: tuple[int, ...] | None = (256, 192)
    """Along y and z: the size that slabs are cropped or padded to. Without it they are as large as the region."""

    def __post_init__(self) -> None:
        super().__post_init__()
        pixels = (8, 8) if self.pixels is None else self.pixels
        if self.voxel_mm is None or len(pixels) != 2 or not all(8 <= count <= 512 for count in pixels):
            raise ValueError(f"no such preprocessing: {self}")

    def with_voxels(self, voxel_mm: float | None) -> Self:
        """Change the voxel size, if one is given. Slabs of a fixed size keep their extent."""
        if voxel_mm is None or self.voxel_mm is None:
            return self
        changed = replace(self, voxel_mm=voxel_mm)
        return replace(changed, pixels=self.pixels and tuple(round(n * self.voxel_mm / voxel_mm) for n in self.pixels))

    def scan(self, thorax: Thorax) -> LungScan:
        """Take the part of a thorax that the network needs.

        Unless `lungs_only`, the whole body stands in for the lungs, with background on all sides.
        """
        if self.lungs_only:
            return super().scan(thorax)
        grid, rim = thorax.grid, [1] * 6
        body = F.pad(thorax.body, rim)
        wider = Grid.create(body.shape, spacing=grid.spacing, origin=grid.origin - grid.spacing)
        return LungScan(
            wider, F.pad(thorax.hu, rim).masked_fill_(~body, self.low_hu), body, F.pad(thorax.field_of_view, rim)
        )

    def grid(self, low: Array, high: Array) -> Grid:
        """Make the network's input grid, centred on the box between two corners."""
        assert self.voxel_mm is not None
        shape = np.maximum(8, np.round((high - low) / self.voxel_mm))
        shape[1:] = self.pixels or shape[1:]
        return Grid.create(shape, spacing=self.voxel_mm, origin=(low + high - (shape - 1) * self.voxel_mm) / 2)

    def shown(self, image: Tensor, grid: Grid) -> Tensor:
        """Turn a scaled image into what the network sees.

        With `lungs_only`, all but the lungs is the background, and vessels get one contrast everywhere.
        """
        if not self.lungs_only:
            return image
        image, coarse = image / self.top, grid.resized(2 * grid.spacing)
        small = shrink(image, grid, coarse)
        core = (0.5 - blur(small, coarse, 2)).mul_(8).clamp_(0, 1)  # without the pleura, whose edge drowns vessels
        total, weight = blur(torch.stack([core * small, core]), coarse, 10)
        mean, inside = interpolate(torch.stack([total / weight.add_(1e-4), core]), coarse, grid)
        detail = (blur(image, grid, 0.6 * grid.spacing) - mean).mul_(inside)
        power = blur(shrink(detail.square(), grid, coarse), coarse, 7).add_(_FAINTEST_TEXTURE**2)
        return (1 - image).mul_(1.5).addcmul_(detail, interpolate(power.rsqrt_(), coarse, grid), value=-0.7)
