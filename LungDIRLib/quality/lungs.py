"""Findings in the lungs: lung that is solid in the other scan, and vessels that do not match."""

import numpy as np

from ..anatomy.changes import Overlay
from ..anatomy.thorax import Thorax
from .findings import Finding, merged
from .match import Match
from .places import findings_in

_SOLID_ML = 1
_UNMATCHED_ML = 5  # for scans that correlate perfectly; noise alone makes larger patches in others
_JUDGED_FRACTION = 0.45
_MUCH_LARGER = 5


def lung_findings(fixed: Thorax, overlay: Overlay, vessels: Match, of_lesions: list[Finding]) -> list[Finding]:
    """Report lung that is solid in the other scan and vessels that do not match, with the findings `of_lesions`.

    Each place is told once: as a mass, unless much more lung is in doubt there.
    """
    message = "{volume} of the {place} lung is aerated in one scan and solid in the other"
    solid = findings_in(
        overlay.solid_in_one_scan(), overlay.grid, fixed, "lung_in_one_scan", message, _SOLID_ML, margin=2
    )
    message, least_ml = (
        "the vessels do not match in {volume} of the {place} lung",
        _UNMATCHED_ML / (vessels.overall**2 + 0.01),
    )
    lost = findings_in(
        vessels.lost > _JUDGED_FRACTION, vessels.grid, fixed, "lung_mismatch", message, least_ml, margin=1
    )
    regions, masses = [], list(of_lesions)
    for region in solid + lost:
        if not any(_holds(mass, region) and region.volume_ml < _MUCH_LARGER * mass.volume_ml for mass in masses):
            regions.append(region)
    within = [each for each in masses if each.kind == "lesion_mismatch" and any(_holds(r, each) for r in regions)]
    return [*(each for each in masses if each not in within), *merged(regions, within, any_kind=True)]


def _holds(finding: Finding, other: Finding) -> bool:
    return bool(finding.touches(np.array([other.centre_mm]))[0])
