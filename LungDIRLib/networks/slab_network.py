"""GDL-FIRE4D's network (Sentker et al. 2018) and the autoencoder that it grows from.

A batch of slabs is (n, 5, y, z): a sagittal slice and its four neighbours. A field is (n, 3, y, z), in voxels.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .inception import InceptionResNet, Unit

SLICES = 5
MOST_PASSES = 4
_SLOPE = 0.3
_POOLING = 4
_HINTS = 18


@dataclass(frozen=True)
class SlabArchitecture:
    """The layout of GDL-FIRE4D's network and its passes; by default as published."""

    encoder: tuple[int, ...] = (64, 64, 32, 32)
    blocks: tuple[int, ...] = (5, 10, 5)
    """How many Inception-ResNet blocks of the kinds a, b and c."""
    a: tuple[int, ...] = (32, 32, 32, 32, 48, 64)
    b: tuple[int, ...] = (192, 128, 160, 192)
    c: tuple[int, ...] = (192, 192, 224, 256)
    decoder: tuple[int, ...] = (32, 32, 64, 64)
    head: tuple[int, ...] = (32, 16)
    dropout: float = 0.2
    hints: bool = False
    """Also show the core how the match changes with a shift along each axis, which convolutions take long to learn."""
    passes: int = MOST_PASSES
    coarse_passes: int = 0
    """How many of the first passes see voxels twice as large, and so reach twice as far. The last pass never does."""
    over_relaxation: float = 1
    """Each pass's field is multiplied by this, since a network that is unsure answers short."""
    samples: int = 10
    """Draws of dropout in each pass."""
    smoothing_mm: float = 0
    """If given, each pass's field is blurred within the region that was trained on, and carried on beyond it."""

    def __post_init__(self) -> None:
        widths = (self.encoder, self.a, self.b, self.c, self.decoder, self.head)
        if not (
            [len(part) for part in (*widths, self.blocks)] == [4, 6, 4, 4, 4, 2, 3]
            and all(1 <= width <= 512 for part in widths for width in part)
            and all(0 <= count <= 20 for count in self.blocks)
            and 0 < self.dropout < 1
            and 1 <= self.passes <= MOST_PASSES
            and 0 <= self.coarse_passes < MOST_PASSES
            and 1 <= self.over_relaxation < 2
            and 2 <= self.samples <= 100
            and 0 <= self.smoothing_mm <= 50
        ):
            raise ValueError(f"no such architecture: {self}")


def slabs_of(block: Tensor) -> Tensor:
    """Cut a slab around each slice of (x, y, z) but the two at either end."""
    return block.unfold(0, SLICES, 1).contiguous().movedim(-1, 1)


def _encoder(widths: tuple[int, ...]) -> nn.Sequential:
    units = [Unit(*sizes, slope=_SLOPE) for sizes in pairwise((SLICES, *widths))]
    return nn.Sequential(*units[:2], nn.MaxPool2d(2), *units[2:], nn.MaxPool2d(2))


def _decoder(inputs: int, widths: tuple[int, ...], outputs: int) -> nn.Sequential:
    units = [Unit(*sizes, slope=_SLOPE, norm=False) for sizes in pairwise((inputs, *widths))]
    last = nn.Conv2d(widths[-1], outputs, 3, padding=1)
    return nn.Sequential(*units[:2], nn.Upsample(scale_factor=2), *units[2:], nn.Upsample(scale_factor=2), last)


def _padded(slabs: Tensor) -> Tensor:
    y, z = (-count % _POOLING for count in slabs.shape[2:])
    return F.pad(slabs, (0, z, 0, y)) if y or z else slabs


class Autoencoder(nn.Module):
    """The CT autoencoder whose encoder the slab network takes over."""

    def __init__(self, architecture: SlabArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = _encoder(architecture.encoder)
        self.decoder = _decoder(architecture.encoder[-1], architecture.encoder[::-1], SLICES)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, slabs: Tensor) -> Tensor:
        """Encode a batch of slabs, and rebuild them."""
        return self.decoder(self.encoder(_padded(slabs)))[..., : slabs.shape[2], : slabs.shape[3]]


def _halved(images: Tensor) -> Tensor:
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def _hints(target: Tensor, source: Tensor) -> Tensor:
    """At the codes' size: for three resolutions and each axis, the least-squares shift and the evidence for it."""
    both, change, sums = (target + source).contiguous(), (target - source)[:, 1:-1].contiguous(), []
    for halvings in (2, 1, 0):
        rim = F.pad(both[:, 1:-1], (1, 1, 1, 1))
        derivatives = (
            both[:, 2:] - both[:, :-2],
            rim[..., 2:, 1:-1] - rim[..., :-2, 1:-1],
            rim[..., 1:-1, 2:] - rim[..., 1:-1, :-2],
        )
        products = torch.stack([(along * other).sum(1) for along in derivatives for other in (change, along)], 1)
        for _ in range(halvings):
            products = _halved(products)
        sums.append(products)
        if halvings:
            both, change = _halved(both), _halved(change)
    pull, steepness = F.avg_pool2d(torch.cat(sums, 1), 3, 1, 1).unflatten(1, (-1, 2)).unbind(2)
    return torch.cat([8 * pull / (steepness + 0.3), steepness.sqrt() / 2], 1).contiguous(
        memory_format=torch.channels_last
    )


class SlabNetwork(nn.Module):
    """GDL-FIRE4D's network, which estimates the field of a slab's middle slice.

    Its answers are z-scores by `mean` and `sd`, which hold a value for each of `pixels`, or one for all.
    """

    mean: Tensor
    sd: Tensor

    def __init__(self, architecture: SlabArchitecture, pixels: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.architecture, code = architecture, architecture.encoder[-1]
        self.encoder = _encoder(architecture.encoder)
        self.join = Unit(2 * code + _HINTS, 2 * code, (1, 1), slope=_SLOPE) if architecture.hints else nn.Identity()
        self.a, self.b, self.c = (
            nn.Sequential(*(InceptionResNet(kind, 2 * code, getattr(architecture, kind)) for _ in range(count)))
            for kind, count in zip("abc", architecture.blocks, strict=True)
        )
        self.narrow = Unit(2 * code, code, (1, 1), slope=_SLOPE)
        self.decoder = _decoder(code, architecture.decoder, 3)
        units = (Unit(*sizes, slope=_SLOPE, norm=False) for sizes in pairwise((3 + 2 * SLICES, *architecture.head)))
        self.head = nn.Sequential(*units, nn.Conv2d(architecture.head[-1], 3, 3, padding=1))
        self.register_buffer("mean", torch.zeros(3, *pixels or (1, 1)))
        self.register_buffer("sd", torch.ones(3, *pixels or (1, 1)))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, target: Tensor, source: Tensor, generator: torch.Generator | None, draws: int = 1) -> Tensor:
        """Estimate fields (draws, n, 3, y, z). Dropout is on whenever there is a `generator`, in training or not."""
        y, z = target.shape[2:]
        target, source = _padded(target), _padded(source)
        codes = [self.encoder(target), self.encoder(source)]
        if self.architecture.hints:
            codes.append(_hints(target, source).to(codes[0].dtype))
        common = self.a(self.join(torch.cat(codes, 1)))
        both, answers = torch.cat([target, source], 1).to(common.dtype), []
        for _ in range(draws):
            features = self.c(self._dropped(self.b(self._dropped(common, generator)), generator))
            answers.append(self.head(torch.cat([self.decoder(self.narrow(features)), both], 1))[..., :y, :z])
        return torch.stack([answer.movedim(1, -1) for answer in answers]).movedim(-1, 2)

    def _dropped(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """Torch's own dropout takes no generator. Cutting each random number in four is also much faster."""
        if generator is None:
            return features
        rate, last = self.architecture.dropout, features.movedim(1, -1)
        bits = torch.empty(-(-features.numel() // 4), dtype=torch.int64, device=features.device)
        dice = bits.random_(-(2**63), None, generator=generator).view(torch.int16)[: features.numel()]
        kept = (dice >= round((rate - 0.5) * 2**16)).view(torch.uint8).to(features.dtype).div_(1 - rate)
        return features * kept.view(last.shape).movedim(-1, 1)
