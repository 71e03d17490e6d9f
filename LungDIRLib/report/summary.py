"""The summary of a registration, as summary.json holds it and the report shows it."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .. import __version__
from ..core import ImageInfo, Volume
from ..core.privacy import shareable
from ..quality.error_map import FLOOR_MM, ErrorMap
from ..quality.landmarks import LandmarkErrors, statistics
from ..registration.result import Registration

RESULT_FORMAT, RESULT_VERSION = "lungdir-result", 2
SPREAD_MEANING = "how far the network's answers scatter under dropout, in mm; a spread, and not an error"
_HARMLESS_SETTINGS = ("method", "device", "patient", "fixed_hu_offset", "moving_hu_offset")


def summarise(
    registration: Registration,
    tre: LandmarkErrors | None,
    settings: Mapping[str, Any],
    error_map: ErrorMap | None = None,
) -> dict[str, Any]:
    """Gather the scans, the settings and all figures of a registration."""
    verdict = registration.verdict
    summary: dict[str, Any] = {
        "format": RESULT_FORMAT,
        "format_version": RESULT_VERSION,
        "lungdir_version": __version__,
        "direction": "transform.h5 takes points from fixed to moving, in LPS millimetres; inverse.h5 takes them back",
        "fixed": describe_scan(registration.fixed),
        "moving": describe_scan(registration.moving),
        "settings": {"method": registration.method, "device": str(registration.device), **settings},
        "seconds": round(registration.seconds, 2),
        "rigid_matrix": registration.fixed_to_moving.rigid.tolist(),
        "rigid_outside_field_of_view": True,
        "figures": {name: value if math.isfinite(value) else None for name, value in verdict.figures.items()},
        "verdict": {
            "passed": verdict.passed,
            "scope": verdict.scope,
            "failures": [str(check) for check in verdict.failures],
            "limits": {check.name: {"at_least": check.at_least, "at_most": check.at_most} for check in verdict.checks},
        },
        "findings": [each.summary() for each in verdict.findings],
    }
    if registration.coarse_search is not None:
        summary["coarse_search"] = registration.coarse_search
    if registration.settings is not None:
        summary["solver"] = json.loads(json.dumps(asdict(registration.settings)))  # with lists, as it is read back
    if registration.guides:
        used = 0 if tre is None or tre.used is None else int(tre.used.sum())
        summary["guides"] = registration.guides.summary() | {"landmarks_used": used}
    if registration.corrected_from is not None:
        summary["corrected_from"] = dict(registration.corrected_from)
    if tre := tre and tre.independent():
        summary["tre"] = statistics(tre.after) | {
            "count": len(tre.after),
            "paired_by": tre.pairs.paired_by,
            "before": statistics(tre.before),
            "after_rigid": statistics(tre.after_rigid),
        }
    if registration.spread is not None:
        summary["spread"] = {"file": "spread.nrrd", "meaning": SPREAD_MEANING}
    if error_map is not None:
        alarms = [asdict(alarm) for alarm in error_map.alarms]
        summary["error_map"] = {"lungs": error_map.figures(), "floor_mm": FLOOR_MM, "alarms": alarms}
    return summary


def describe_scan(volume: Volume) -> dict[str, Any]:
    """Record a scan without its voxels or its patient, so that it can be found and known again."""
    scan, grid = ImageInfo.of(volume), volume.grid
    geometry = {"spacing_mm": grid.spacing, "origin_mm": grid.origin, "direction": grid.direction.ravel()}
    return {
        "name": scan.name,
        "path": scan.path,
        "digest": scan.digest,
        "grid": {"size": grid.shape} | {name: values.tolist() for name, values in geometry.items()},
        "dicom": shareable(scan.dicom),
    }


def with_identifiers(summary: dict[str, Any], fixed: Volume, moving: Volume) -> dict[str, Any]:
    """Add the patient and the study, for a report's page."""
    scans = {"fixed": fixed, "moving": moving}
    return summary | {side: summary[side] | {"dicom": scan.dicom} for side, scan in scans.items()}


def without_identifiers(summary: dict[str, Any]) -> dict[str, Any]:
    """Keeps only what is known to be harmless, since any path or free text may name the patient."""
    scans = {
        side: {"name": f"the {side} image", "grid": summary[side]["grid"], "dicom": {}} for side in ("fixed", "moving")
    }
    settings = {
        name: "given" if isinstance(value, str) and name not in _HARMLESS_SETTINGS else value
        for name, value in summary["settings"].items()
    }
    origin = {"corrected_from": summary["corrected_from"] | {"path": None}} if "corrected_from" in summary else {}
    return summary | scans | {"settings": settings} | origin
