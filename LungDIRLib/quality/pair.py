"""Two scans, with the comparisons that registration and its checks both make."""

from dataclasses import dataclass
from functools import cached_property

import torch

from ..anatomy.changes import Outlines
from ..anatomy.skin import Skin
from ..anatomy.thorax import Thorax
from .match import TextureMatcher

_VESSEL_VOXEL_MM, _WALL_VOXEL_MM = 3.5, 5


@dataclass(frozen=True, eq=False)
class Pair:
    """The working copies of the fixed and the moving scan, with comparisons that are prepared on first use."""

    fixed: Thorax
    moving: Thorax

    @property
    def device(self) -> torch.device:
        """The device that holds both scans."""
        return self.fixed.hu.device

    @property
    def has_walls(self) -> bool:
        """Whether both scans show a chest wall."""
        return self.fixed.has_wall and self.moving.has_wall

    @cached_property
    def vessels(self) -> TextureMatcher:
        """The matcher of the lungs' texture."""
        return TextureMatcher(self.fixed, self.moving, (self.fixed.lungs, self.moving.lungs), _VESSEL_VOXEL_MM)

    @cached_property
    def outlines(self) -> Outlines:
        """The coarse masks of both scans, ready to overlay."""
        return Outlines(self.fixed, self.moving)

    @cached_property
    def walls(self) -> TextureMatcher:
        """The matcher of the chest walls' texture."""
        here, there = (scan.body & ~scan.cavity for scan in (self.fixed, self.moving))
        return TextureMatcher(self.fixed, self.moving, (here, there), _WALL_VOXEL_MM)

    @cached_property
    def skin(self) -> Skin:
        """The fixed scan's skin, ready to compare with the moving scan's."""
        return Skin(self.fixed, self.moving)
