"""The multi-scale cascade. A batch of n images is (n, x, y, z); its fields are (n, 3, x, y, z), in input voxels."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core import Grid
from ..fields.jacobian import gradient
from ..fields.sampling import grid_points, sample
from ..fields.separable import Filter, gaussian
from .base_models import TwoStepModel, UNet

BASE_MODELS = ("two-step", "unet")
_COST_CHANNELS = 8


@dataclass(frozen=True)
class Architecture:
    """The layout of an MJ-CNN cascade; by default as published. The paper gives no widths, so those are ours."""

    scales: int = 3
    base_model: str = "two-step"
    initial_width: int = 8
    residual_width: int = 16
    cost_volume: bool = False
    """Also show each model the lung's own texture, its local correlation, and that one's gradient along each axis."""
    light: bool = False
    """Warp each scale's own copy of the source, squeeze the expansion path, and stride at the finest scale."""

    passes: int = 1
    """How often each scale but the finest runs."""

    def __post_init__(self) -> None:
        widths = (self.initial_width, self.residual_width)
        if (
            self.scales not in (2, 3, 4)
            or not 1 <= self.passes <= 8
            or self.base_model not in BASE_MODELS
            or not all(1 <= w <= 256 for w in widths)
        ):
            raise ValueError(f"no such architecture: {self}")

    @property
    def factors(self) -> list[int]:
        """How much each scale shrinks the input, from coarse to fine."""
        return [2**power for power in reversed(range(self.scales))]

    @property
    def pass_scales(self) -> list[int]:
        """For each pass in turn, the index of its scale."""
        return [scale for scale in range(self.scales - 1) for _ in range(self.passes)] + [self.scales - 1]

    def field_factor(self, scale: int) -> int:
        """How many voxels of the input a voxel of this scale's fields spans along each axis."""
        return self.factors[scale] if self.light else 1

    def padding(self, shape: tuple[int, ...]) -> list[int]:
        """What `F.pad` must add at the far ends of an input, so that every scale divides it."""
        return [amount for count in reversed(shape) for amount in (0, -count % self.factors[0])]


class Cascade(nn.Module):
    """MJ-CNN: a chain of networks from coarse to fine, each of which adds a residual to the field."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        inputs, light = _COST_CHANNELS if architecture.cost_volume else 2, architecture.light
        self.models = nn.ModuleList()
        for factor in architecture.factors:
            width = architecture.residual_width if self.models else architecture.initial_width
            if architecture.base_model == "unet":
                self.models.append(UNet(inputs, width))
            else:
                self.models.append(TwoStepModel(inputs, width, squeeze=light, stride=2 if light and factor == 1 else 1))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(
        self, targets: Tensor, sources: Tensor, scales: int | None = None, *, bfloat16: bool = False
    ) -> list[Tensor]:
        """Give the fields after every pass of the first `scales` scales. `at_full_size` enlarges them.

        Each pass sees the original sources, warped by the fields so far, and adds its residuals to those fields.
        """
        architecture, factors = self.architecture, self.architecture.factors
        pyramid = self._pyramid(torch.stack([targets, sources], 1))
        fields: list[Tensor] = []
        for scale, (factor, model) in enumerate(zip(factors[:scales], self.models, strict=False)):
            held_at = architecture.field_factor(scale)
            (here, there), original = pyramid[factor].unbind(1), pyramid[held_at][:, 1]
            shape, texture = original.shape[2:], _texture(here[:, 1]) if architecture.cost_volume else None
            autocast = torch.autocast(here.device.type, torch.bfloat16, bfloat16 and self._suits_bfloat16(here, factor))
            for _ in range(architecture.pass_scales.count(scale)):
                field = None
                if fields:
                    field = _resized(fields[-1].detach() if architecture.cost_volume else fields[-1], shape)
                    there = warp_by(original, field / held_at)
                    while there.shape != here.shape:
                        there = halved(there)
                channels = [here[:, 0], there[:, 0]] if texture is None else _cost_volume(here[:, 0], texture, there)
                with autocast:
                    residual = model(torch.stack(channels, -1).movedim(-1, 1))
                residual = _resized(residual.float().contiguous() * factor, shape)
                fields.append(residual if field is None else field + residual)
        return fields

    def at_full_size(self, fields: Tensor, like: Tensor) -> Tensor:
        """Resize the fields of any pass to the voxels of the input `like`."""
        x, y, z = like.shape[-3:]
        padded = tuple(count + -count % self.architecture.factors[0] for count in (x, y, z))
        return _resized(fields, padded)[..., :x, :y, :z]

    def _pyramid(self, pairs: Tensor) -> dict[int, Tensor]:
        """By factor, (n, target and source, channels, x, y, z). A cost volume's second channel is the lung's detail."""
        pairs = F.pad(pairs, self.architecture.padding(pairs.shape[2:]), mode="replicate")
        levels = {
            1: torch.stack([pairs, _lung_detail(pairs)], 2) if self.architecture.cost_volume else pairs[:, :, None]
        }
        for factor in self.architecture.factors[-2::-1]:
            levels[factor] = halved(levels[factor // 2])
        return levels

    def _suits_bfloat16(self, images: Tensor, factor: int) -> bool:
        """On a CPU, bfloat16 convolutions over a few voxels give garbage gradients."""
        deep = (self.architecture.light and factor == 1) or self.architecture.base_model == "unet"
        return images.is_cuda or min(images.shape[2:]) >= (64 if deep else 32)


def warp_by(images: Tensor, fields: Tensor) -> Tensor:
    """Warp a batch of images (n, ..., x, y, z) to image(x + field(x)), all in voxels."""
    grid = Grid.create(fields.shape[2:], spacing=1)
    points = grid_points(grid, images.device) + fields
    return torch.stack([sample(image, grid, at) for image, at in zip(images, points, strict=True)])


def halved(images: Tensor) -> Tensor:
    """Halve the last three axes, by averaging over cubes of two voxels."""
    for axis in (-3, -2, -1):  # far quicker on a CPU than avg_pool3d
        even, odd = images.unflatten(axis, (-1, 2)).unbind(axis)
        images = even + odd
    return images / 8


def _resized(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return values if values.shape[2:] == shape else F.interpolate(values, shape, mode="trilinear")


@lru_cache(maxsize=32)
def _window(shape: tuple[int, ...], sigma: float, device: torch.device) -> Filter:
    grid = Grid.create(shape, spacing=1)
    return gaussian(grid, grid, sigma, device)


def _lung_detail(images: Tensor) -> Tensor:
    """Vessels without the pleura, whose edge is far stronger and says nothing of sliding. Images run from 0 to 1."""
    small, shape = halved(images), images.shape[2:]
    near, wide = (_window(small.shape[2:], sigma, images.device) for sigma in (0.7, 3))
    core = (0.5 - near(small)).mul_(10).clamp_(0, 1)
    total, weight = wide(torch.stack([core * small, core]))
    return (images - _resized(total / weight.add_(1e-4), shape)).mul_(_resized(core, shape))


def _texture(detail: Tensor) -> Tensor:
    """The lung's detail, brought to one contrast everywhere."""
    return _window(detail.shape[1:], 1.5, detail.device)(detail.square()).add_(0.01**2).rsqrt_().mul_(detail)


def _cost_volume(target: Tensor, texture: Tensor, warped: Tensor) -> list[Tensor]:
    """Both images, their textures, the textures' product, and how the match changes with a shift along each axis."""
    source, source_texture = warped[:, 0], _texture(warped[:, 1])
    here, there = texture.add(target, alpha=2), source_texture.add(source, alpha=2)
    cost_gradient = gradient(here + there, Grid.create(here.shape[1:], spacing=1)).mul_(here - there)
    return [2 * target - 1, 2 * source - 1, texture, source_texture, texture * source_texture, *cost_gradient]
