"""`lungdir accumulate` and `lungdir dvh`."""

import argparse
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..core import InputError
from .options import SIDES, AddParser, add_command, add_output, add_shared
from .printing import call, print_dose, print_outcome, print_rows

_EXAMPLES = """examples:
  a 4D dose:   --dose plan.dcm --result 4D_DIR --contours RS.dcm -o sum
  two courses: --dose new.dcm --fractions 5 --dose old.dcm --result DIR --fractions 30 -o sum
  and limits:  ... --recovery 0.25 --contours RS.dcm --constraints limits.csv --report -o sum
  a table:     doses.csv -o sum
"""
_SUM_COLUMNS = {"dose": "Dose", "from": "From", "fractions": "Planned", "delivered": "Delivered", "factor": "Factor"}
_SUM_COLUMNS |= {"recovery": "Recovery"}
_CHECK_COLUMNS = {"structure": "Structure", "metric": "Metric", "limit": "Limit", "value": "Value", "unit": "Unit"}
_CHECK_COLUMNS |= {"rigid_value": "Rigid alone", "range_low": "Range from", "range_high": "to", "outcome": "Outcome"}
_ALLOWANCE_COLUMNS = {"structure": "Structure", "metric": "Metric"}
_ALLOWANCE_COLUMNS |= {"allowance_eqd2_gy": "EQD2", "allowance_with_error_eqd2_gy": "EQD2 with error"}
_ALLOWANCE_COLUMNS |= {"allowance_physical_gy": "Physical", "allowance_with_error_physical_gy": "Physical with error"}


class _OfDose(argparse.Action):
    """--dose begins a block of options, and the others belong to the last block."""

    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, _: Any = None) -> None:
        if self.dest == "dose":
            options.blocks = [*options.blocks, {}]
        if not options.blocks or self.dest in options.blocks[-1]:
            parser.error(f"{self.option_strings[0]} belongs once after each --dose")
        options.blocks[-1][self.dest] = value


def add_to(add_parser: AddParser) -> None:
    """Add the commands."""
    more: dict[str, Any] = {"epilog": _EXAMPLES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = add_command(add_parser, "accumulate", "sum doses over phases, fractions and courses", _accumulate, **more)
    add, group = parser.add_argument, parser.add_argument_group("a dose, and the options that follow it")
    add("doses", metavar="TABLE", nargs="?", type=Path, help="a CSV file with a row for each dose")
    parser.set_defaults(blocks=[])
    own = partial(group.add_argument, action=_OfDose, default=argparse.SUPPRESS)
    own("--dose", help="RTDOSE, or Gy", metavar="F", nargs="+")
    own("--result", help="of `register` or `4d`; none if the dose lies on the scan of the sum", metavar="DIR")
    own("--from", help="the scan that it is on, unless it refers to one", dest="side", choices=SIDES)
    own("--fractions", help="how many were planned (default: as its RTPLAN says)", metavar="N", type=int)
    own("--delivered", help="how many it stands for (default: all)", metavar="N", type=int)
    own("--phase", help="the phase of a 4D result that it is on, unless it refers to one", metavar="NAME")
    own("--weights", help="of a 4D result's phases, in order (default: equal)", metavar="W", type=float, nargs="+")
    own("--course", help="a name for the course that it belongs to", metavar="NAME")
    own("--session", help="doses of one course and session are given in the same fractions", metavar="NAME")
    own("--dose-type", help="physical, RBE-weighted, EQD2 or BED, if its file leaves that open", metavar="TYPE")
    summations = (
        "PLAN or BEAM for all fractions, FRACTION_SESSION or BEAM_SESSION for one, if its file leaves that open"
    )
    own("--summation-type", help=summations, metavar="TYPE")
    own("--recovery", help="its course counts as 1 - FRACTION of its EQD2 (default: 0)", metavar="FRACTION", type=float)
    own("--date", help="when its course was given, for the report (default: its RTPLAN's date)", metavar="TEXT")
    own("--expected-error", help="in place of its result's error map", metavar="MM", type=float)
    quantities = "physical, EQD2 or BED; by default EQD2 if fractionation differs, or with recovery or constraints"
    add("--sum", dest="quantity", metavar="KIND", default="auto", help=quantities)
    add(
        "--alpha-beta",
        metavar="[NAME=]GY",
        action="append",
        help="for a structure, or for the others (3); each value gets its own dose",
    )
    add("--energy", action="store_true", help="transfer energy and mass between phases")
    add("--contours", metavar="F", help="on the scan of the sum, for the DVH and for alpha/beta")
    add("--dicom", action="store_true", help="write RTDOSE, even if nothing came as DICOM")
    add("--constraints", metavar="TABLE", type=Path, help="a CSV file of your limits: structure, metric, limit")
    add(
        "--new-course",
        metavar="NAME",
        default="",
        help="the one that allowances are for (default: that without result)",
    )
    add("--new-fractions", metavar="N", type=int, help="give allowances for a further course of N fractions instead")
    add("--report", action="store_true", help="write report.html, a re-irradiation report")
    _add_dvh_options(parser, "--allow-failed", "--fixed-image", "--moving-image")

    parser = add_command(add_parser, "dvh", "tabulate and plot dose-volume histograms", _dvh)
    parser.add_argument("dose", metavar="DOSE", help="an RTDOSE, or a volume in Gy")
    parser.add_argument("contours", metavar="CONTOURS", help="an RTSTRUCT, .seg.nrrd or label map on the same scan")
    _add_dvh_options(parser)


def _add_dvh_options(parser: argparse.ArgumentParser, *shared: str) -> None:
    add_output(parser)
    for name, metavar, help in (
        ("structure", "SUM", 'a further structure, such as "Lung L + Lung R - GTV"'),
        ("metric", "FIGURE", "a further figure, such as D90%%, D2cc, V30Gy or V30Gy:cc"),
    ):
        parser.add_argument(f"--{name}", dest=f"{name}s", metavar=metavar, action="append", default=[], help=help)
    parser.add_argument("--scan", metavar="F", help="the CT that the contours lie on, if no result names it")
    add_shared(parser, "--same-patient", *shared)


def _accumulate(given: dict[str, Any]) -> int:
    entries = [block | {"dose": dose} for block in given.pop("blocks") for dose in block["dose"]]
    if bool(given["doses"]) == bool(entries):
        raise InputError("Give the doses either in a table or with --dose.")
    summary = call("accumulate", given | {"doses": given["doses"] or entries})
    print("Summed" + (f" on {summary['to']}" if "to" in summary else ""))
    print_rows([row | {"recovery": row["recovery"] or None} for row in summary["table"]], _SUM_COLUMNS)
    return _print_dvh(summary, given["output"])


def _dvh(given: dict[str, Any]) -> int:
    return _print_dvh(call("dvh", given), given["output"])


def _print_dvh(record: Mapping[str, Any], output: Path) -> int:
    print_dose(record)
    for dose in record.get("doses", []):
        if dose["alpha_beta_gy"]:
            print(f"With alpha/beta {dose['alpha_beta_gy']:g} Gy throughout: {', '.join(dose['files'])}")
    figures = {
        key: key.split("_")[0] + ", mL" * key.endswith("ml") for row in record["dvh"] for key in row if key[0] in "DV"
    }
    columns = {"name": "Name", "volume_ml": "mL", "outside_percent": "Outside, %"}
    columns |= {"alpha_beta_gy": "Alpha/beta", "mean_gy": "Mean"}
    print_rows(record["dvh"], columns | figures)
    for row in record["dvh"]:
        if row["flags"]:
            print(f"{row['name']}: {_in_brief(row['flags'], record['dose']['findings'])}")
    if rows := record.get("constraints"):
        print(f"\nConstraints, in {rows[0]['dose_unit']}")
        print_rows(rows, _CHECK_COLUMNS)
        fractions = f" in {rows[0]['new_fractions']} fractions" if rows[0]["new_fractions"] else ""
        print(f"\nAllowance for {rows[0]['new_course']}{fractions}: the highest dose, in Gy, that the whole course")
        print("may give anywhere in the structure and still be sure to meet the constraint")
        print_rows(rows, _ALLOWANCE_COLUMNS)
    return print_outcome(record, output)


def _in_brief(flags: str, findings: Sequence[Mapping[str, Any]]) -> str:
    """The findings are printed above the table, and dvh.csv has the share that lies in each."""
    touched = 0
    for finding in findings:
        flags, count = re.subn(rf"[^;]* lies in a finding: {re.escape(finding['message'])};?", "", flags)
        touched += count
    listed = [flags.strip("; "), f"it lies in {touched} of the findings" * bool(touched)]
    return "; ".join(filter(None, listed))
