"""The 2D blocks of GDL-FIRE4D: normalised convolutions, and those of Inception-ResNet-v2 (Szegedy et al. 2017)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Kernel = tuple[int, int]
_ONE, _THREE = (1, 1), (3, 3)
_KINDS: dict[str, tuple[float, list[list[Kernel]]]] = {
    "a": (0.17, [[_ONE], [_ONE, _THREE], [_ONE, _THREE, _THREE]]),
    "b": (0.10, [[_ONE], [_ONE, (1, 7), (7, 1)]]),
    "c": (0.20, [[_ONE], [_ONE, (1, 3), (3, 1)]]),
}
"""The scale of the residual, and each branch's kernels."""


class Unit(nn.Sequential):
    """A convolution that keeps the size, batch normalisation and a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: Kernel = _THREE, *, slope: float, norm: bool = True) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=not norm)
        if not norm:
            nn.init.kaiming_normal_(convolution.weight, a=slope)
        super().__init__(convolution, *[nn.BatchNorm2d(outputs)] * norm, nn.LeakyReLU(slope, inplace=True))


def fold_norms(network: nn.Module) -> None:
    """Merge each normalisation into its convolution, after which the network is faster and cannot be trained."""
    for unit in list(network.eval().modules()):
        if isinstance(unit, Unit) and isinstance(unit[0], nn.Conv2d) and isinstance(unit[1], nn.BatchNorm2d):
            unit[0], unit[1] = fuse_conv_bn_eval(unit[0], unit[1]), nn.Identity()


class InceptionResNet(nn.Module):
    """An Inception-ResNet block of `kind` a, b or c. `widths` are its convolutions' filters, branch after branch."""

    def __init__(self, kind: str, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.scale, branches = _KINDS[kind]
        self.branches, remaining, joined = nn.ModuleList(), iter(widths), 0
        for kernels in branches:
            sizes = [channels, *(next(remaining) for _ in kernels)]
            units = (Unit(sizes[n], sizes[n + 1], kernel, slope=0) for n, kernel in enumerate(kernels))
            self.branches.append(nn.Sequential(*units))
            joined += sizes[-1]
        self.mix = nn.Conv2d(joined, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Add the branches' scaled residual to the features, and rectify the sum."""
        residual = self.mix(torch.cat([branch(features) for branch in self.branches], 1))
        return F.relu(features.add(residual, alpha=self.scale), inplace=True)
