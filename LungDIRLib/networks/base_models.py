"""The networks that estimate a field at one scale. Both take any size, and give one 3-vector for each voxel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(inputs, outputs, 3, stride, padding=1)
    nn.init.kaiming_normal_(convolution.weight, a=0.2)
    return nn.Sequential(convolution, nn.LeakyReLU(0.2, inplace=True))


def _head(inputs: int) -> nn.Conv3d:
    """Starts near zero, so that an untrained scale leaves the field as it finds it."""
    convolution = nn.Conv3d(inputs, 3, 3, padding=1, bias=False)
    nn.init.normal_(convolution.weight, std=1e-4)
    return convolution


def _enlarged(features: Tensor, factor: int, like: Tensor) -> Tensor:
    x, y, z = like.shape[2:]
    return F.interpolate(features, scale_factor=factor)[..., :x, :y, :z]


class TwoStepModel(nn.Module):
    """The paper's base model: three strided steps down, then one step up by 4 and one by 2.

    `squeeze` adds a convolution between the two steps up, which spares the full resolution most of its channels.
    With a `stride` of 2, all but the first convolution work at half resolution, and so does the output.
    """

    def __init__(self, inputs: int, width: int, *, squeeze: bool = False, stride: int = 1) -> None:
        super().__init__()
        self.first = _block(inputs, width, stride)
        self.down = nn.ModuleList(
            nn.Sequential(_block(step * width, (step + 1) * width, 2), _block((step + 1) * width, (step + 1) * width))
            for step in (1, 2, 3)
        )
        self.squeeze = _block(6 * width, width) if squeeze else nn.Identity()
        self.enlarged = _block(width if squeeze else 6 * width, width)
        self.joined = _block(2 * width, width)
        self.head = _head(width)

    def forward(self, pair: Tensor) -> Tensor:
        """Estimate fields (n, 3, x, y, z) from the channels of a batch of pairs."""
        full = self.first(pair)
        half = self.down[0](full)
        eighth = self.down[2](self.down[1](half))
        features = self.squeeze(torch.cat([_enlarged(eighth, 4, half), half], 1))
        features = self.enlarged(_enlarged(features, 2, full))
        return self.head(self.joined(torch.cat([features, full], 1)))


class UNet(nn.Module):
    """VoxelMorph's U-Net (Balakrishnan et al. 2018), whose published size is a `width` of 16."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.down = nn.ModuleList(
            _block(a, b, 2) for a, b in ((inputs, width), (width, wide), (wide, wide), (wide, wide))
        )
        self.up = nn.ModuleList([_block(wide, wide), _block(2 * wide, wide), _block(2 * wide, wide)])
        self.up.append(nn.Sequential(_block(wide + width, wide), _block(wide, wide)))
        self.last = nn.Sequential(_block(wide + inputs, width), _block(width, width))
        self.head = _head(width)

    def forward(self, pair: Tensor) -> Tensor:
        """Estimate fields (n, 3, x, y, z) from the channels of a batch of pairs."""
        skips = [pair]
        for block in self.down:
            skips.append(block(skips[-1]))
        features = skips.pop()
        for block in self.up:
            skip = skips.pop()
            features = torch.cat([_enlarged(block(features), 2, skip), skip], 1)
        return self.head(self.last(features))
