"""The multi-scale cascade. Images are (x, y, z); fields are (3, x, y, z), in voxels of the input."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..fields.jacobian import gradient
from ..fields.sampling import grid_points, sample
from ..fields.separable import Filter, gaussian
from ..geometry import Grid
from .base_models import TwoStepModel, UNet

BASE_MODELS = ("two-step", "unet")
_COST_CHANNELS = 8


@dataclass(frozen=True)
class Architecture:
    """With its defaults, the network as published. The paper gives no widths, so those are ours."""

    scales: int = 3
    base_model: str = "two-step"
    initial_width: int = 8
    residual_width: int = 16
    cost_volume: bool = False
    """Also show each model the lung's own texture, its local correlation, and that one's slope along each axis."""
    light: bool = False
    """Warp each scale's own copy of the source, squeeze the expansion path, and stride at the finest scale."""

    passes: int = 1
    """How often each scale but the finest runs when predicting. Training always runs it once."""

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


class Cascade(nn.Module):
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
        self, target: Tensor, source: Tensor, scales: int | None = None, *, once: bool = False, bfloat16: bool = False
    ) -> list[Tensor]:
        """The field after each of the first `scales` scales; `at_full_size` brings one to the input's size.

        Each scale sees the original source, warped by the field so far, and adds its residual to that field.
        `once` leaves out the architecture's repeated passes.
        """
        architecture, factors = self.architecture, self.architecture.factors
        padding = [amount for count in reversed(target.shape) for amount in (0, -count % factors[0])]
        pair = F.pad(torch.stack([target, source])[None], padding, mode="replicate")[0]
        pyramid = {1: torch.stack([pair, _lung_detail(pair)], 1) if architecture.cost_volume else pair[:, None]}
        for factor in factors[-2::-1]:
            pyramid[factor] = _halved(pyramid[factor // 2])
        passes = 1 if once or torch.is_grad_enabled() else architecture.passes
        fields: list[Tensor] = []
        field = None
        for factor, model in zip(factors[:scales], self.models, strict=False):
            held_at = factor if architecture.light else 1
            (here, there), original = pyramid[factor], pyramid[held_at][1]
            strided = architecture.light and factor == 1
            # On a CPU, bfloat16 convolutions over a few voxels give garbage gradients; and small scales gain nothing.
            large = min(here.shape[1:]) >= (64 if strided or architecture.base_model == "unet" else 32)
            for _ in range(passes if factor > 1 else 1):
                if field is not None:
                    field = _resized(field.detach() if architecture.cost_volume else field, original[0])
                    there = warp_by(original, field / held_at)
                    while there.shape != here.shape:
                        there = _halved(there)
                channels = _cost_volume(here, there) if architecture.cost_volume else [here[0], there[0]]
                with torch.autocast(target.device.type, torch.bfloat16, enabled=bfloat16 and large):
                    residual = model(torch.stack(channels, -1).movedim(-1, 0)[None])[0]
                residual = _resized(residual.float().contiguous() * factor, original[0])
                field = residual if field is None else field + residual
            assert field is not None
            fields.append(field)
        return fields

    def at_full_size(self, field: Tensor, like: Tensor) -> Tensor:
        x, y, z = like.shape
        padded = [count + -count % self.architecture.factors[0] for count in like.shape]
        return _resized(field, like.new_empty(()).expand(padded))[:, :x, :y, :z]


def warp_by(image: Tensor, field: Tensor) -> Tensor:
    """image(x + field(x)), all in voxels."""
    grid = Grid.create(field.shape[1:], spacing=1)
    return sample(image, grid, grid_points(grid, image.device).add_(field))


def _halved(image: Tensor) -> Tensor:
    for axis in (-3, -2, -1):  # far quicker on a CPU than avg_pool3d
        even, odd = image.unflatten(axis, (-1, 2)).unbind(axis)
        image = even + odd
    return image / 8


def _resized(field: Tensor, like: Tensor) -> Tensor:
    return field if field.shape[1:] == like.shape else F.interpolate(field[None], like.shape, mode="trilinear")[0]


@lru_cache(maxsize=32)
def _window(shape: tuple[int, ...], sigma: float, device: torch.device) -> Filter:
    grid = Grid.create(shape, spacing=1)
    return gaussian(grid, grid, sigma, device)


def _lung_detail(images: Tensor) -> Tensor:
    """Vessels without the pleura, whose edge is far stronger and says nothing of sliding. Images run from 0 to 1."""
    small = _halved(images)
    near, wide = (_window(tuple(small.shape[1:]), sigma, images.device) for sigma in (0.7, 3))
    core = (0.5 - near(small)).mul_(10).clamp_(0, 1)
    mean = wide(core * small).div_(wide(core).add_(1e-4))
    return (images - _resized(mean, images[0])).mul_(_resized(core, images[0]))


def _cost_volume(target: Tensor, warped: Tensor) -> list[Tensor]:
    """Both images, their textures, the textures' product, and how the match changes with a shift along each axis."""
    window, textures = _window(tuple(target.shape[1:]), 1.5, target.device), []
    for detail in (target[1], warped[1]):
        textures.append(window(detail.square()).add_(0.01**2).rsqrt_().mul_(detail))
    here, there = (texture.add(image, alpha=2) for texture, image in zip(textures, (target[0], warped[0]), strict=True))
    slopes = gradient(here + there, Grid.create(here.shape, spacing=1)).mul_(here - there)
    return [2 * target[0] - 1, 2 * warped[0] - 1, *textures, textures[0] * textures[1], *slopes]
