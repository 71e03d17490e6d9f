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
    fixed: Thorax
    moving: Thorax

    @property
    def device(self) -> torch.device:
        return self.fixed.hu.device

    @property
    def has_walls(self) -> bool:
        return self.fixed.has_wall and self.moving.has_wall

    @cached_property
    def vessels(self) -> TextureMatcher:
        return TextureMatcher(self.fixed, self.moving, (self.fixed.lungs, self.moving.lungs), _VESSEL_VOXEL_MM)

    @cached_property
    def outlines(self) -> Outlines:
        return Outlines(self.fixed, self.moving)

    @cached_property
    def walls(self) -> TextureMatcher:
        here, there = (scan.body & ~scan.cavity for scan in (self.fixed, self.moving))
        return TextureMatcher(self.fixed, self.moving, (here, there), _WALL_VOXEL_MM)

    @cached_property
    def skin(self) -> Skin:
        return Skin(self.fixed, self.moving)
