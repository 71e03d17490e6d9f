"""The result folder. docs/command-line.md describes its format."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from .. import __version__
from ..errors import InputError
from ..geometry import Volume
from ..quality.landmarks import LandmarkErrors, statistics
from ..quality.trust import FLOOR_MM, ErrorMap
from ..registration.error_map import on_scan
from ..registration.result import Registration
from .findings import FINDINGS_FILE, write_findings
from .folders import protect_inputs, require_folder
from .itk import transform_to_itk, volume_to_itk, write_image, writing
from .scans import describe_scan
from .tables import as_text, write_cells, write_json

FORMAT, FORMAT_VERSION = "lungdir-result", 1
RESULT_FILES = (
    *("transform.h5", "inverse.h5", "warped.nrrd", "jacobian.nrrd", "regions.nrrd"),
    *("spread.nrrd", "error.nrrd", "report.html", "tre.csv", FINDINGS_FILE, "summary.json"),
)
_SPREAD = "how far the network's answers scatter under dropout, in mm; a spread, and not an error"


def require_room(folder: Path, inputs: Collection[Path], names: Collection[str] = RESULT_FILES) -> None:
    """An earlier result may be replaced. An input may not, nor another file that happens to have one of our names."""
    require_folder(folder)
    protect_inputs((folder / name for name in names), inputs)
    if (taken := [folder / name for name in names if (folder / name).exists()]) and not _holds_result(folder):
        raise InputError(
            f"{taken[0]}: this is not part of a LungDIR result, and would be overwritten. Choose another folder."
        )


def _holds_result(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / "summary.json").read_bytes())["format"] == FORMAT)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write_result(
    folder: Path, registration: Registration, tre: LandmarkErrors | None, summary: Mapping[str, Any]
) -> None:
    with writing():
        sitk.WriteTransform(transform_to_itk(registration.fixed_to_moving), str(folder / "transform.h5"))
        sitk.WriteTransform(transform_to_itk(registration.moving_to_fixed), str(folder / "inverse.h5"))
    write_image(folder / "warped.nrrd", volume_to_itk(registration.warped()))
    write_image(folder / "jacobian.nrrd", volume_to_itk(registration.jacobian()))
    write_image(folder / "regions.nrrd", volume_to_itk(registration.regions()), compress=True)
    if registration.spread is not None:
        _write_labelled(folder / "spread.nrrd", registration.spread, _SPREAD)
    if tre is not None:
        write_tre(folder / "tre.csv", tre)
    write_findings(folder, registration.verdict.findings)
    write_json(folder / "summary.json", summary)


def write_review(folder: Path, fixed: Volume, error_map: ErrorMap | None, html: str | None) -> None:
    """error.nrrd and report.html, of those that there are."""
    if error_map is not None:
        _write_labelled(folder / "error.nrrd", on_scan(error_map, fixed.grid), "expected registration error, in mm")
    if html is not None:
        (folder / "report.html").write_text(html, encoding="utf-8")


def _write_labelled(path: Path, volume: Volume, meaning: str) -> None:
    image = volume_to_itk(volume)
    image.SetMetaData("LungDIR_content", meaning)
    write_image(path, image)


def write_tre(path: Path, tre: LandmarkErrors) -> None:
    columns = tre.columns()
    rows = zip(tre.pairs.labels, *columns.values(), strict=True)
    lines = ([as_text(label), *(f"{value:.3f}" for value in values)] for label, *values in rows)
    write_cells(path, [["label", *columns], *lines])


def summarise(
    registration: Registration,
    tre: LandmarkErrors | None,
    settings: Mapping[str, Any],
    error_map: ErrorMap | None = None,
) -> dict[str, Any]:
    verdict = registration.verdict
    summary: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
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
    if registration.settings is not None:
        summary["solver"] = json.loads(json.dumps(asdict(registration.settings)))  # with lists, as it is read back
    if registration.coarse_search is not None:
        summary["coarse_search"] = registration.coarse_search
    if tre is not None:
        summary["tre"] = statistics(tre.after) | {
            "count": len(tre.after),
            "paired_by": tre.pairs.paired_by,
            "before": statistics(tre.before),
            "after_rigid": statistics(tre.after_rigid),
        }
    if registration.spread is not None:
        summary["spread"] = {"file": "spread.nrrd", "meaning": _SPREAD}
    if error_map is not None:
        alarms = [asdict(alarm) for alarm in error_map.alarms]
        summary["error_map"] = {"lungs": error_map.figures(), "floor_mm": FLOOR_MM, "alarms": alarms}
    return summary
