"""Differentiable measures of a field. Images are (x, y, z), and fields (..., 3, x, y, z) in voxels."""

import torch
import torch.nn.functional as F
from torch import Tensor


def correlation(a: Tensor, b: Tensor) -> Tensor:
    """The normalised cross-correlation of two whole images."""
    a, b = a - a.mean(), b - b.mean()
    return (a * b).mean() * (a.square().mean() * b.square().mean() + 1e-12).rsqrt()


def local_correlation(a: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean of two images' correlation in overlapping cubes of 8 voxels."""
    moments = F.avg_pool3d(torch.stack([a, b, a * a, b * b, a * b, weight])[None], 4, ceil_mode=True)
    mean_a, mean_b, aa, bb, ab, weight = F.avg_pool3d(moments, 2, stride=1)[0]
    floor = 1e-3 * a.var()
    local = (ab - mean_a * mean_b) * ((aa - mean_a**2 + floor) * (bb - mean_b**2 + floor)).rsqrt()
    return (local * weight).sum() / (weight.sum() + 1e-6)


def roughness(field: Tensor) -> Tensor:
    """The mean squared gradient of a field."""
    return torch.stack([field.diff(dim=axis).square().mean() for axis in (-3, -2, -1)]).mean()


def end_point_error(field: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean distance between two fields."""
    return (((field - truth).square().sum(-4) + 1e-3).sqrt() * weight).sum() / (weight.sum() + 1e-6)
