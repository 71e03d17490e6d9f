"""The error map and its alarms, from the evidence."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..anatomy import shapes
from ..anatomy.thorax import Thorax
from ..core import Array, Grid, Transform, Volume
from ..fields.sampling import mapped_points
from ..fields.separable import blur, interpolate, shrink
from .error_map import FLOOR_MM, UNMATCHED_MM, Alarm, ErrorMap
from .error_model import ErrorModel
from .findings import Finding
from .pair import Pair
from .places import place_text, volume_text

_LOST_MM = 5.0
_SIGNS = {
    "lung_in_one_scan": "lung in one scan is solid in the other",
    "registrations_disagree": "two other registrations agree on another place",
    "lung_mismatch": "the vessels do not match",
}
"""By the kind of finding that each gives."""


def estimate(pair: Pair, transform: Transform, evidence: dict[str, Tensor], round_trip: Tensor, grid: Grid) -> ErrorMap:
    """Make the error map on `grid` from the evidence, with alarms where that points to a fault."""
    fixed, modelled = pair.fixed, ErrorModel.read()(evidence)
    # Where two independent opinions move a point the same way, that is the error, and needs no model.
    agreed = evidence["reverse"].minimum(evidence["loose"]).minimum(evidence["both"])
    judged = (shrink(fixed.lungs | fixed.masses, fixed.grid, grid) > 0.9) & (evidence["unseen"] < 0.05)

    # Little to match raises the expected error, but is no sign of a fault. These three are.
    unmatched = shapes.large_parts(_lung_in_one_scan(pair, transform, grid), grid, 10)
    mismatch = evidence["mismatch"]
    lost = shapes.large_parts(judged & (mismatch > (mismatch[judged].nanmedian() + 0.5).clamp(min=0.75)), grid, 15)
    signs = {
        "lung_in_one_scan": unmatched,
        "registrations_disagree": shapes.large_parts(judged & (agreed > 2), grid, 6),
        "lung_mismatch": lost | shapes.large_parts(judged & (mismatch > 0.6) & (modelled > 3), grid, 10),
    }
    # Vessels that share nothing are at least their own width apart, however well the reruns agree.
    soft = blur(torch.stack([unmatched, lost]), grid, 3).mul_(1.5).clamp_(0, 1)
    by_rule = torch.maximum(UNMATCHED_MM * soft[0], _LOST_MM * soft[1])
    expected = modelled.maximum(agreed).maximum(by_rule).square_().add_(FLOOR_MM**2).sqrt_()
    expected *= shapes.dilate(shrink(fixed.body | ~fixed.field_of_view, fixed.grid, grid) > 0.1, 2)
    volume = Volume(expected.cpu().numpy(), grid, "the expected error")
    found = _alarms(volume, {kind: where.cpu().numpy() for kind, where in signs.items()}, fixed)
    return ErrorMap(
        volume,
        Volume(round_trip.cpu().numpy(), grid, "the inverse consistency"),
        Volume((shrink(fixed.parenchyma, fixed.grid, grid) > 0.5).cpu().numpy(), grid, "the lungs"),
        tuple(alarm for alarm, _ in found),
        tuple(finding for _, finding in found),
    )


def _lung_in_one_scan(pair: Pair, transform: Transform, grid: Grid) -> Tensor:
    coarse = pair.outlines.grid
    outlines = pair.outlines(mapped_points(transform, coarse, pair.device))
    one_sided, here, there = outlines.solid_in_one_scan(), outlines.lung_only_in(0), outlines.lung_only_in(1)
    # A mask that has lost a whole lobe misleads the registration.
    one_sided |= shapes.large_parts(here | there, coarse, 200)
    return interpolate(one_sided, coarse, grid) > 0.5


def _alarms(expected: Volume, signs: dict[str, Array], fixed: Thorax) -> list[tuple[Alarm, Finding]]:
    """Each connected region, the largest first, as an alarm and as a finding of the kind that most of it shows."""
    alarms, labels = [], ndimage.label(np.any(list(signs.values()), axis=0))[0]
    for number, where in ndimage.value_indices(labels, ignore_value=0).items():
        errors, points = expected.array[where], expected.grid.to_patient(np.column_stack(where))
        middle = np.average(points, axis=0, weights=errors**2 + 1e-6)
        worst = points[errors >= 0.99 * np.percentile(errors, 75)]  # a shell's middle is not in it
        centre = worst[np.linalg.norm(worst - middle, axis=1).argmin()]
        counts = {kind: int(mask[where].sum()) for kind, mask in signs.items()}
        shown, size = tuple(_SIGNS[kind] for kind in counts if counts[kind]), len(errors) * expected.grid.voxel_ml
        alarm = Alarm(tuple(centre.round(1).tolist()), size, float(errors.mean()), float(errors.max()), shown)
        message = f"in {volume_text(size)} of the {place_text(centre, fixed)} lung, {' and '.join(shown)}"
        region = Volume(labels == number, expected.grid).cropped(expected.grid.box_around(points))
        figures = {"expected_error_mean_mm": alarm.mean_mm, "expected_error_max_mm": alarm.max_mm}
        kind = max(counts, key=counts.__getitem__)
        alarms.append((alarm, Finding(kind, message, alarm.centre_mm, size, region, figures)))
    return sorted(alarms, key=lambda both: -both[0].volume_ml)
