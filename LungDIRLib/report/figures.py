"""The report's numbers, as summary.json holds them."""

import hashlib
import math
import platform
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation

from .. import __version__
from ..core import Array, Contoured, Label, Marker, Structure, Transform, Volume, apply_matrix
from ..core.structure import FULL
from ..networks.weights import BUNDLED
from ..quality.error_map import ErrorMap, spread_of, values_at
from ..quality.findings import finding_flags
from ..quality.landmarks import LandmarkErrors
from ..quality.verdict import Verdict
from ..radiotherapy import SIDES, SpatialRegistration, fine_slices
from ..radiotherapy.contours.agreement import agreement
from ..radiotherapy.contours.propagation import propagate_structures
from ..registration.guidance.guides import Guides, same_name
from ..registration.result import Registration
from .options import ReportOptions, Tolerances
from .places import Place

_NETWORK_OF = {"auto": "mjcnn", "mjcnn": "mjcnn", "gdl-fire": "gdl-fire"}
_AUTOMATIC = "automatic"
Row = dict[str, Any]


def report_figures(
    registration: Registration,
    jacobian: Volume,
    error_map: ErrorMap,
    tre: LandmarkErrors | None,
    settings: Mapping[str, Any],
    options: ReportOptions,
    carried: Sequence[Structure],
    places: Sequence[Place],
) -> dict[str, Any]:
    """Measure all that the report lists. `jacobian` is on the transform's own nodes, where no fold is hidden."""
    thorax, folds = registration.pair.fixed, jacobian.grid.to_patient(np.argwhere(jacobian.array <= 0))
    lungs = Structure.from_mask(Label("Lungs"), error_map.lungs.array, error_map.lungs.grid)
    body = Structure.from_mask(Label("Body"), (thorax.body & thorax.field_of_view).cpu().numpy(), thorax.grid)
    drawn = [*((each, "fixed") for each in options.fixed_structures), *((each, "moving") for each in carried)]
    contours = _agreements(carried, options.fixed_structures, registration.guides)
    regions = [(lungs, _AUTOMATIC), (body, _AUTOMATIC), *drawn]
    verdict, transform = registration.verdict, registration.fixed_to_moving
    structures = [
        _within(structure, origin, jacobian, folds, error_map) | _in_findings(structure, verdict)
        for structure, origin in regions
    ]
    landmarks = [] if tre is None else _landmarks(tre, error_map, verdict)
    tests = _tests(structures, _evidence(landmarks), _evidence(contours), verdict, options.tolerances)
    return {
        "format_version": 1,
        "made": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": versions(),
        "weights": _weights(registration.method, settings.get("weights")),
        "tolerances": asdict(options.tolerances),
        "within_tolerances": all(test["passed"] for test in tests),
        "tests": tests,
        "inverse_consistency": structures[0]["inverse_consistency"],
        "structures": structures,
        "contours": contours,
        "landmarks": landmarks,
        "guide_misses_mm": _guide_misses(registration),
        "rigid": rigid_parameters(transform.rigid, registration.fixed.grid.corners.mean(0).round(1)),
        "places": [_place(place, transform, error_map) for place in places],
    }


def versions() -> dict[str, str]:
    """The versions of LungDIR and of what it computes with."""
    libraries = {"torch": torch, "numpy": np, "scipy": scipy, "SimpleITK": sitk}
    own = {"LungDIR": __version__, "Python": platform.python_version()}
    return own | {name: str(library.__version__) for name, library in libraries.items()}


def _weights(method: str, given: str | None) -> Row | None:
    if method not in _NETWORK_OF:
        return None
    path = Path(given) if given else BUNDLED.with_stem(_NETWORK_OF[method])
    digest = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    return {"network": _NETWORK_OF[method], "bundled": not given, "sha256": digest}


def carried_structures(registration: Registration, options: ReportOptions) -> list[Structure]:
    """Propagate the moving image's structures to the fixed image. Each has the flags of that."""
    if not options.moving_structures:
        return []
    spatial, grid = SpatialRegistration.of(registration).reversed(), fine_slices(registration.fixed.grid.slicewise())
    carried = propagate_structures(options.moving_structures, spatial, grid)
    return [replace(each.result, flags=tuple(each.flags)) for each in carried if isinstance(each.result, Structure)]


def _in_findings(item: Contoured, verdict: Verdict) -> Row:
    """The flags, and for the page each finding's number with the share that begins its flag."""
    flags = [(number, flag) for number, each in enumerate(verdict.findings, 1) for flag in finding_flags([each], item)]
    shares = [{"number": number, "share": flag.partition(" (")[0]} for number, flag in flags]
    return {"flags": [flag for _, flag in flags], "findings": shares}


def _agreements(carried: Sequence[Structure], drawn: Sequence[Structure], guides: Guides) -> list[Row]:
    rows = []
    for each in carried:
        if twin := next((other for other in reversed(drawn) if same_name(each.name, other.name)), None):
            known = {"name": twin.name, "flags": list(each.flags), "used_as_guide": guides.uses_contour(twin.name)}
            rows.append(known | agreement(each, twin))
    return rows


def _guide_misses(registration: Registration) -> list[float]:
    points = registration.guides.points
    here, there = (np.reshape([getattr(each, side) for each in points], (-1, 3)) for side in SIDES)
    return list(map(float, np.linalg.norm(registration.fixed_to_moving.map_points(here) - there, axis=1)))


def rigid_parameters(rigid: Array, centre: Array) -> Row:
    """Give a rigid matrix as turns about `centre`, first about x, then y, then z, and the shift that follows them."""
    with warnings.catch_warnings(action="ignore"):  # at a yaw of 90 degrees, pitch and roll are one turn
        angles = Rotation.from_matrix(rigid[:3, :3]).as_euler("xyz", degrees=True)
    shift = apply_matrix(rigid, centre) - centre
    return {"centre_mm": centre.tolist(), "shift_mm": shift.tolist(), "angles_degrees": angles.tolist()}


def _place(place: Place, transform: Transform, error_map: ErrorMap) -> Row:
    centre = place.centre[None]
    landed = transform.map_points(centre)
    return {
        "kind": place.kind,
        "name": place.name,
        "centre_mm": place.centre.tolist(),
        "moving_mm": landed[0].tolist(),
        "deformation_mm": float(np.linalg.norm(landed - apply_matrix(transform.rigid, centre))),
        "expected_mm": float(error_map.at(centre)[0]),
        "width_mm": place.width_mm,
    }


def _within(structure: Structure, origin: str, jacobian: Volume, folds: Array, error_map: ErrorMap) -> Row:
    """Every folded node counts, while the other figures come from a sample."""
    points, weights = structure.samples(100_000 if origin == _AUTOMATIC else 30_000)
    row: Row = {"name": structure.name, "origin": origin, "volume_ml": structure.volume_ml}
    mapped = error_map.expected.grid.contains(points)
    points, weights = points[mapped], weights[mapped]
    row["assessed_percent"] = float(100 * weights.sum())
    if not len(points):
        return row | dict.fromkeys(("jacobian", "folded_percent", "expected_error", "inverse_consistency"))
    determinants = values_at(jacobian, points, order=0)
    folds = folds[structure.grid.contains(folds)]
    occupancies = values_at(Volume(structure.occupancy, structure.grid), folds, order=0) / FULL
    folded = occupancies.sum() * jacobian.grid.voxel_ml / structure.volume_ml
    return row | {
        "jacobian": {
            "min": float(values_at(jacobian, folds[occupancies > 0], order=0).min(initial=determinants.min())),
            "mean": float(np.average(determinants, weights=weights)),
            "max": float(determinants.max()),
        },
        "folded_percent": 100 * min(1.0, float(folded or np.average(determinants <= 0, weights=weights))),
        "expected_error": spread_of(values_at(error_map.expected, points), weights),
        "inverse_consistency": spread_of(values_at(error_map.inconsistency, points), weights),
    }


def _landmarks(tre: LandmarkErrors, error_map: ErrorMap, verdict: Verdict) -> list[Row]:
    columns: dict[str, Array] = {name: tre.columns()[name] for name in ("before_mm", "after_rigid_mm", "after_mm")}
    columns["expected_mm"] = error_map.at(tre.pairs.fixed)
    flags = [finding_flags(verdict.findings, Marker(Label(""), point[None])) for point in tre.pairs.fixed]
    columns["used_as_guide"] = np.zeros(len(flags), bool) if tre.used is None else tre.used
    return [
        {"label": label, **{name: values[index].item() for name, values in columns.items()}, "flags": flags[index]}
        for index, label in enumerate(tre.pairs.labels)
    ]


def _evidence(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row["used_as_guide"]]


def _tests(
    structures: list[Row], landmarks: list[Row], contours: list[Row], verdict: Verdict, limits: Tolerances
) -> list[Row]:
    lungs, assessed = structures[0], [row for row in structures if row["jacobian"]]
    expected, consistency = lungs["expected_error"]["mean_mm"], lungs["inverse_consistency"]["p95_mm"]
    folds = [(row["folded_percent"], row["name"] if row["folded_percent"] else "") for row in assessed]
    tests = [
        _test("Expected error in the lungs, mean", expected, "mm", limits.expected_error_mm),
        _test("Inverse consistency in the lungs, 95th percentile", consistency, "mm", limits.consistency_mm),
        _worst("Folded share of the worst structure", max(folds), "%", limits.folded_percent),
    ]
    if verdict.findings or verdict.passed:  # beside a failure, a count of 0 would read as an all-clear
        tests.append(_test("Findings", len(verdict.findings), "", 0))
    if drawn := [(row["expected_error"]["mean_mm"], row["name"]) for row in assessed if row["origin"] != _AUTOMATIC]:
        tests.append(_worst("Expected error in the worst contour, mean", max(drawn), "mm", limits.expected_error_mm))
    if landmarks:
        mean = float(np.mean([row["after_mm"] for row in landmarks]))
        tests.append(_test(f"Landmark error, mean of {len(landmarks)}", mean, "mm", limits.landmark_mm))
    if compared := [row for row in contours if row["dice"] is not None]:
        distances = [(math.inf if (mm := row["mean_distance_mm"]) is None else mm, row["name"]) for row in compared]
        tests.append(_worst("Mean distance to agreement, worst contour", max(distances), "mm", limits.contour_mm))
        dice = min((row["dice"], row["name"]) for row in compared)
        tests.append(_worst("Dice, worst contour", dice, "", limits.dice, "at least"))
    return tests


def _worst(name: str, value_and_structure: tuple[float, str], *limit: Any) -> Row:
    return _test(name, value_and_structure[0], *limit) | {"structure": value_and_structure[1]}


def _test(name: str, value: float, unit: str, limit: float, bound: str = "at most") -> Row:
    passed = bool(value <= limit if bound == "at most" else value >= limit)
    known = value if math.isfinite(value) else None
    return {"name": name, "value": known, "unit": unit, "bound": bound, "limit": limit, "passed": passed}
