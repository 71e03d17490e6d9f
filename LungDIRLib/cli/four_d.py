"""`lungdir 4d` and `lungdir itv`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.methods import FOUR_D_METHODS
from .options import AddParser, add_command, add_output
from .printing import call, print_findings, print_outcome, print_rows

_COLUMNS = {
    "target": "Target",
    "amplitude_mm": "Amplitude, mm",
    "amplitude_x_mm": "left-right",
    "amplitude_y_mm": "front-back",
    "amplitude_z_mm": "head-foot",
    "flags": "Flags",
}


def add_to(add_parser: AddParser) -> None:
    """Add the commands."""
    shared = "--hu-offset", "--allow-failed", "--same-patient", "--weights", "--device"
    summary = "register the phases of a 4D CT, and follow contours through them"
    parser = add_command(add_parser, "4d", summary, _4d, *shared)
    add = parser.add_argument
    add("phases", metavar="PHASE", nargs="+", help="images in breathing order, or one DICOM folder")
    add_output(parser, metavar="DIR")
    add("--reference", metavar="PHASE", help="a path or label (default: the one that the contours cite, or the first)")
    add("--contours", metavar="F", help="an RTSTRUCT, .seg.nrrd or label map on the reference")
    _add_choices(parser, "each GTV and CTV", "--itv-phases")
    add("--dicom", action="store_true", help="write DICOM, even if the phases did not come as DICOM")
    add("--method", default="auto", help=f"{', '.join(FOUR_D_METHODS)} (default: auto)")

    parser = add_command(
        add_parser,
        "itv",
        "rebuild the ITV from a 4D result's contours, after editing them",
        _itv,
        "--fixed-image",
        "--moving-image",
    )
    parser.add_argument("folder", metavar="DIR", help="a result of `lungdir 4d`")
    add_output(parser, "an RTSTRUCT (.dcm), .seg.nrrd or label map", "OUTPUT")
    _add_choices(parser, "those that the 4D result followed", "--phases")


def _add_choices(parser: argparse.ArgumentParser, targets: str, phases: str) -> None:
    add = parser.add_argument
    add("--target", dest="targets", metavar="NAME", action="append", default=[], help=f"default: {targets}")
    add(phases, metavar="PHASE", nargs="+", default=[], help="the phases in the ITV (default: all)")


def _4d(given: dict[str, Any]) -> int:
    summary = call("register_4d", given)
    others = [each["name"] for each in summary["phases"] if each["name"] != summary["reference"]]
    print(f"Transforms from {summary['reference']} (fixed) to {', '.join(others)}")
    for phase in summary["phases"]:
        if not phase["passed"]:
            print(f"Phase {phase['name']} FAILED its quality checks: {'; '.join(phase['failures'])}")
    if summary["passed"]:
        print("Every phase passed its quality checks.")
    elif not given["allow_failed"]:
        print("Nothing that needs a failed phase was made: its contours, the ITV, trajectories and the mid-position.")
    for phase in summary["phases"]:
        print_findings(phase["findings"], f"Phase {phase['name']}. ")
    print_rows(summary["amplitudes"], _COLUMNS)
    targets = {row["target"] for row in summary["amplitudes"]}
    for name in (row["name"] for row in summary["flagged_contours"] if row["name"] not in targets):
        flags = {phase["name"]: own for phase in summary["phases"] if (own := phase["flags"].get(name))}
        first = next(iter(flags))
        more = f" It is flagged in {len(flags)} phases: see summary.json." * (len(flags) > 1)
        print(f"{name}, in phase {first}: {', '.join(flags[first])}.{more}")
    return _print_itvs(summary, given["output"])


def _itv(given: dict[str, Any]) -> int:
    from ..api.four_d import rebuild_itv

    return _print_itvs(rebuild_itv(**given), given["output"])


def _print_itvs(record: Mapping[str, Any], output: Path) -> int:
    for itv in record["itvs"]:
        flags = f". Flags: {itv['flags']}" if itv["flags"] else ""
        print(f"{itv['name']}: {itv['volume_ml']:.2f} mL, over {len(record['itv_phases'])} phases{flags}")
    return print_outcome(record, output)
