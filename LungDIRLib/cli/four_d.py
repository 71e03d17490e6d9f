"""`lungdir 4d`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..methods import METHODS
from .printing import DONE, FAILED_CHECKS, AddParser, print_findings, progress_bar
from .register import add_device_option, add_offset_option, add_patient_option, add_weights_option
from .results import add_override_option, print_outcome, print_rows

_COLUMNS = {
    "target": "Target",
    "amplitude_mm": "Amplitude, mm",
    "amplitude_x_mm": "left-right",
    "amplitude_y_mm": "front-back",
    "amplitude_z_mm": "head-foot",
    "flags": "Flags",
}


def add_to(add_parser: AddParser) -> None:
    summary = "register the phases of a 4D CT, and carry contours through them"
    parser = add_parser("4d", help=summary, description=f"R{summary[1:]}.")
    parser.add_argument("phases", metavar="PHASE", nargs="+", help="images in breathing order, or one DICOM folder")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True)
    parser.add_argument(
        "--reference", metavar="PHASE", help="a path or label (default: the phase that the contours cite, or the first)"
    )
    parser.add_argument("--contours", metavar="F", help="an RTSTRUCT, .seg.nrrd or label map on the reference")
    add_target_options(parser, "--itv-phases")
    parser.add_argument("--dicom", action="store_true", help="write DICOM, even if the phases did not come as DICOM")
    parser.add_argument("--method", choices=[name for name in METHODS if name != "rigid"], default="auto")
    for add_option in (
        add_offset_option,
        add_override_option,
        add_patient_option,
        add_weights_option,
        add_device_option,
    ):
        add_option(parser)
    parser.set_defaults(run=run)


def add_target_options(parser: argparse.ArgumentParser, phases: str) -> None:
    parser.add_argument(
        "--target", dest="targets", metavar="NAME", action="append", default=[], help="default: each GTV and CTV"
    )
    parser.add_argument(phases, metavar="PHASE", nargs="+", default=[], help="the phases in the ITV (default: all)")


def run(options: argparse.Namespace) -> int:
    from ..jobs.four_d import register_4d

    keywords = {name: value for name, value in vars(options).items() if name != "run"}
    with progress_bar() as progress:
        summary = register_4d(**keywords, progress=progress)
    print(f"Transforms from {summary['reference']} (fixed) to {', '.join(each['name'] for each in summary['phases'])}")
    for phase in summary["phases"]:
        if not phase["passed"]:
            print(f"Phase {phase['name']} FAILED its quality checks: {'; '.join(phase['failures'])}")
    if summary["passed"]:
        print("Every phase passed its quality checks.")
    elif "override" not in summary:
        print("Nothing that needs a failed phase was made: its contours, the ITV, trajectories and the mid-position.")
    for phase in summary["phases"]:
        print_findings(phase["findings"], f"Phase {phase['name']}. ")
    print_rows(summary["amplitudes"], _COLUMNS)
    targets = {row["target"] for row in summary["amplitudes"]}
    others = [row for row in summary["flagged_contours"] if row["name"] not in targets]
    print_rows(others, {"name": "Contour", "flags": "Flags"})
    print_itvs(summary, options.output)
    return DONE if summary["passed"] else FAILED_CHECKS


def print_itvs(record: Mapping[str, Any], output: Path) -> None:
    for itv in record["itvs"]:
        flags = f". Flags: {itv['flags']}" if itv["flags"] else ""
        print(f"{itv['name']}: {itv['volume_ml']:.2f} mL, over {len(record['itv_phases'])} phases{flags}")
    print_outcome(record, output)
