"""Image similarity where no landmarks exist, as Jiang et al. (2020) measure it."""

import numpy as np
from scipy import ndimage

from ..core import Array

WINDOW_HU = (-1000, 200)
_PATCH = np.array([17, 17, 3])


def windowed(hu: Array) -> Array:
    """Scale HU from 0 to 1 across `WINDOW_HU`, and clip the rest."""
    return np.asarray((hu.astype(np.float32).clip(*WINDOW_HU) - WINDOW_HU[0]) / (WINDOW_HU[1] - WINDOW_HU[0]))


def harris_corners(image: Array, mask: Array, count: int = 1000) -> Array:
    """Find the strongest corners within axial slices whose whole patch is in the image, as (n, 3) indices."""
    along_x, along_y = np.gradient(image, axis=(0, 1))
    xx, yy, xy = (ndimage.gaussian_filter(p, (1.5, 1.5, 0)) for p in (along_x**2, along_y**2, along_x * along_y))
    response = xx * yy - xy**2 - 0.04 * (xx + yy) ** 2
    peaks = np.argwhere(mask & (response > 0) & (response == ndimage.maximum_filter(response, (5, 5, 1))))
    peaks = peaks[((peaks >= _PATCH // 2) & (peaks < image.shape - _PATCH // 2)).all(1)]
    return np.asarray(peaks[np.argsort(-response[tuple(peaks.T)], kind="stable")[:count]])


def patches(image: Array, centres: Array) -> Array:
    """Cut out the patch around each centre, flattened to one row."""
    windows = np.lib.stride_tricks.sliding_window_view(image, tuple(_PATCH))
    return np.asarray(windows[tuple((centres - _PATCH // 2).T)].reshape(len(centres), _PATCH.prod()))


def similarity(a: Array, b: Array) -> dict[str, Array]:
    """SSIM, PSNR in dB (capped at 100) and NCC of each pair of rows, whose values lie from 0 to 1."""
    a, b = a.astype(float), b.astype(float)
    mean_a, mean_b, variance_a, variance_b = a.mean(1), b.mean(1), a.var(1), b.var(1)
    covariance = (a * b).mean(1) - mean_a * mean_b
    brightness = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    return {
        "SSIM": brightness * (2 * covariance + 0.03**2) / (variance_a + variance_b + 0.03**2),
        "PSNR": -10 * np.log10(((a - b) ** 2).mean(1).clip(1e-10)),
        "NCC": covariance / np.sqrt((variance_a * variance_b).clip(1e-20)),
    }
