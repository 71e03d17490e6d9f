"""Findings in the lungs: lung that is solid in the other scan, and vessels that do not match."""

from dataclasses import replace

import numpy as np

from ..anatomy.changes import Overlay
from ..anatomy.surfaces import Surfaces
from ..anatomy.thorax import Thorax
from ..core import Volume
from .findings import Finding, merged
from .match import Match
from .places import findings_in

_SOLID_ML = 1
_UNMATCHED_ML = 5  # for scans that correlate perfectly; noise alone makes larger patches in others
_JUDGED_FRACTION = 0.45
_MUCH_LARGER = 5
_AIRWAY_ML, _AIRWAY_MARGIN_VOXELS = 5, 2  # the trachea and bronchi narrow by so much in a breath
_LESION_MARGIN_MM, _HIDDEN_MARGIN = 4.0, 0.25


def lung_findings(
    fixed: Thorax, overlay: Overlay, vessels: Match, of_lesions: list[Finding], in_place: list[Surfaces]
) -> list[Finding]:
    """Report lung that is solid in the other scan and vessels that do not match, with the findings `of_lesions`.

    Each place is told once: as a mass, unless much more lung is in doubt there. The lesions that are
    `in_place` were judged by their own surfaces, so vessels that do not match beside them do not flag them.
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
    solid = [each for each in solid if each.volume_ml > _AIRWAY_ML or not _in_airway(each, fixed)]
    for region in solid + [_without(in_place, each) for each in lost]:
        if not any(_holds(mass, region) and region.volume_ml < _MUCH_LARGER * mass.volume_ml for mass in masses):
            regions.append(region)
    within = [each for each in masses if each.kind == "lesion_mismatch" and any(_holds(r, each) for r in regions)]
    return [*(each for each in masses if each not in within), *merged(regions, within, any_kind=True)]


def _in_airway(finding: Finding, scan: Thorax) -> bool:
    box = scan.grid.box_around(
        scan.grid.to_patient(scan.grid.to_index(finding.centre_mm) + np.array([[-1], [1]]) * _AIRWAY_MARGIN_VOXELS)
    )
    return bool(scan.airways[box].any())


def _without(lesions: list[Surfaces], finding: Finding) -> Finding:
    """Cut lesions out of a finding's region, which gets finer voxels for that."""
    if not lesions:
        return finding
    grid = finding.region.grid.resized(finding.region.grid.spacing / 3)
    outside = ~Surfaces.joined(lesions).widened_where_hidden(_HIDDEN_MARGIN).mask(grid, _LESION_MARGIN_MM).cpu().numpy()
    region = finding.region.array.repeat(3, 0).repeat(3, 1).repeat(3, 2) & outside
    return replace(finding, region=Volume(region, grid)) if region.any() else finding


def _holds(finding: Finding, other: Finding) -> bool:
    return bool(finding.touches(np.array([other.centre_mm]))[0])
