"""Turning a mask of doubtful voxels into findings, each with its place in words."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.thorax import Thorax
from ..core import Grid, Volume
from .findings import Finding


def findings_in(
    mask: Tensor, grid: Grid, fixed: Thorax, kind: str, message: str, least_ml: float, *, margin: int = 0
) -> list[Finding]:
    """Make one finding for each connected part of a mask of at least `least_ml`, the largest first.

    `message` may name its {volume} and {place}. Its region is larger than the part by `margin` voxels.
    """
    if float(mask.count_nonzero()) * grid.voxel_ml < least_ml:
        return []
    labels, findings = shapes.components(mask).cpu().numpy(), []
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        part = labels[box] == number
        if (volume_ml := float(part.sum()) * grid.voxel_ml) < least_ml:
            continue
        points = grid.cropped(box).to_patient(np.argwhere(part))
        centre = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]  # a shell's middle is not in it
        text = message.format(volume=volume_text(volume_ml), place=place_text(centre, fixed))
        grown = shapes.dilate(torch.from_numpy(np.pad(part, margin)), margin).numpy()
        region = Volume(grown, grid.cropped(box).padded(margin))
        findings.append(Finding(kind, text, tuple(centre.round(1).tolist()), volume_ml, region))
    return sorted(findings, key=lambda finding: -finding.volume_ml)


def volume_text(volume_ml: float) -> str:
    """Word a volume with two significant figures, or all the digits of a whole number."""
    return f"{volume_ml:.0f} mL" if volume_ml >= 10 else f"{volume_ml:.2g} mL"


def place_text(point: ArrayLike, scan: Thorax) -> str:
    """Word a point's side and height, such as "right lower", judged by the lungs that the scan holds."""
    low, high = shapes.bounding_box(scan.lungs, scan.grid)
    x, _, z = (np.asarray(point) - low) / (high - low)
    return f"{'left' if x > 0.5 else 'right'} {'lower' if z < 1 / 3 else 'upper' if z > 2 / 3 else 'mid'}"
