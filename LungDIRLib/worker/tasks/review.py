from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ...geometry import Grid, Structure, Volume
from ...progress import part_of
from ...quality.findings import Finding
from ...quality.trust import ErrorMap, with_alarms
from ...registration.adoption import adopt
from ...registration.error_map import map_errors, on_scan
from . import Channel


def error_map(
    channel: Channel, findings: Sequence[Finding], **arguments: Any
) -> tuple[Volume, dict[str, Any], tuple[Finding, ...]]:
    """The map, its figures, and the result's `findings` with those that it adds."""
    adopted = adopt(progress=part_of(channel.progress, 0, 0.3), **arguments)
    found = map_errors(adopted.pair, adopted.fixed_to_moving, part_of(channel.progress, 0.3, 1))
    return *for_scene(found, adopted.fixed.grid), with_alarms(findings, found.findings)


def for_scene(found: ErrorMap, grid: Grid) -> tuple[Volume, dict[str, Any]]:
    return on_scan(found, grid), {"lungs": found.figures(), "alarms": list(map(asdict, found.alarms))}


def report(
    channel: Channel,
    structures: Sequence[tuple[Structure, ...]],
    tolerances: Mapping[str, float],
    anonymous: bool,
    **arguments: Any,
) -> tuple[str, dict[str, Any]]:
    from ...report.options import ReportOptions, Tolerances
    from ...report.review import report_for  # needs matplotlib and Jinja2, which the error map does not

    options = ReportOptions(structures[0], structures[1], Tolerances.of(tolerances), anonymous)
    made = report_for(options=options, progress=channel.progress, **arguments)
    return made.html, made.summary
