"""`lungdir accumulate` and `lungdir dvh`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from .printing import DONE, AddParser, print_findings, progress_bar
from .register import add_patient_option
from .results import add_override_option, print_outcome, print_rows

_EXAMPLES = """examples:
  a 4D dose:   --dose plan.dcm --result 4D_DIR --contours RS.dcm -o sum
  two courses: --dose new.dcm --fractions 5 --dose old.dcm --result DIR --fractions 30 -o sum
  a table:     doses.csv -o sum
"""
_SUM_COLUMNS = {"dose": "Dose", "from": "From", "fractions": "Planned", "delivered": "Delivered", "factor": "Factor"}


class _NewDose(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, values: Any, _: Any = None
    ) -> None:
        options.blocks = [*options.blocks, {"doses": values}]


class _OfLastDose(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, values: Any, _: Any = None
    ) -> None:
        if not options.blocks or self.dest in options.blocks[-1]:
            parser.error(f"{self.option_strings[0]} belongs once after each --dose")
        options.blocks[-1][self.dest] = tuple(values) if isinstance(values, list) else values


def add_to(add_parser: AddParser) -> None:
    summary = "sum doses over phases, fractions and courses"
    parser = add_parser(
        "accumulate",
        help=summary,
        description=f"{summary.capitalize()}.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("table", metavar="TABLE", nargs="?", type=Path, help="a CSV file with a row for each dose")
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, required=True)
    group = parser.add_argument_group("a dose, and the options that follow it")
    group.add_argument(
        "--dose", dest="blocks", metavar="F", nargs="+", type=Path, action=_NewDose, default=[], help="RTDOSE, or Gy"
    )

    def add(name: str, help: str, **more: Any) -> None:
        group.add_argument(name, action=_OfLastDose, default=argparse.SUPPRESS, help=help, **more)

    add("--result", "of `register` or `4d`; none if the dose lies on the scan of the sum", metavar="DIR", type=Path)
    add("--from", "the scan that it is on, unless it refers to one", dest="side", choices=("fixed", "moving"))
    add("--fractions", "how many were planned (default: as its RTPLAN says)", metavar="N", type=int)
    add("--delivered", "how many it stands for (default: all)", metavar="N", type=int)
    add("--phase", "the phase of a 4D result that it is on, unless it refers to one", metavar="NAME")
    add("--weights", "of a 4D result's phases, in order (default: equal)", metavar="W", type=float, nargs="+")
    add("--course", "a name for the course that it belongs to", metavar="NAME")
    add("--session", "doses of one course and session are given in the same fractions", metavar="NAME")
    parser.add_argument(
        "--sum",
        dest="quantity",
        type=lambda text: text.upper() if text.lower() in ("eqd2", "bed") else text.lower(),
        choices=("auto", "physical", "EQD2", "BED"),
        default="auto",
        help="auto is EQD2 for courses that differ in fractionation, and physical otherwise",
    )
    parser.add_argument(
        "--alpha-beta", metavar="[NAME=]GY", action="append", default=[], help="in a structure, or elsewhere (3)"
    )
    parser.add_argument("--energy", action="store_true", help="transfer energy and mass between phases")
    parser.add_argument("--contours", metavar="F", help="on the scan of the sum, for the DVH and for alpha/beta")
    parser.add_argument("--dicom", action="store_true", help="write RTDOSE, even if nothing came as DICOM")
    _add_dvh_options(parser)
    add_override_option(parser)
    parser.set_defaults(run=run)

    parser = add_parser("dvh", help="tabulate and plot dose by structure", description="Dose-volume histograms.")
    parser.add_argument("dose", metavar="DOSE", help="an RTDOSE, or a volume in Gy")
    parser.add_argument("contours", metavar="CONTOURS", help="an RTSTRUCT, .seg.nrrd or label map on the same scan")
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, required=True)
    _add_dvh_options(parser)
    parser.set_defaults(run=run_dvh)


def _add_dvh_options(parser: argparse.ArgumentParser) -> None:
    for name, metavar, help in (
        ("structure", "SUM", 'a further structure, such as "Lung L + Lung R - GTV"'),
        ("metric", "FIGURE", "a further figure, such as D90%%, D2cc, V30Gy or V30Gy:cc"),
    ):
        parser.add_argument(f"--{name}", dest=f"{name}s", metavar=metavar, action="append", default=[], help=help)
    parser.add_argument("--scan", metavar="F", help="the CT that the contours lie on, if no result names it")
    add_patient_option(parser)


def run(options: argparse.Namespace) -> int:
    from ..io.dose_lists import Entry
    from ..jobs.accumulate import accumulate
    from ..radiotherapy.courses import AlphaBeta

    given = {name: value for name, value in vars(options).items() if name not in ("run", "table", "blocks")}
    if bool(options.table) == bool(options.blocks):
        raise InputError("Give the doses either in a table or with --dose.")
    entries = [
        Entry(dose, **{name: value for name, value in block.items() if name != "doses"})
        for block in options.blocks
        for dose in block["doses"]
    ]
    given["alpha_beta"] = AlphaBeta.parse(options.alpha_beta) if options.alpha_beta else None
    with progress_bar() as progress:
        summary = accumulate(options.table or entries, **given, progress=progress)
    print("Summed" + (f" on {summary['to']}" if "to" in summary else ""))
    print_rows(summary["table"], _SUM_COLUMNS)
    return _print_dvh(summary, options.output)


def run_dvh(options: argparse.Namespace) -> int:
    from ..jobs.dvh import dvh

    with progress_bar() as progress:
        record = dvh(**{name: value for name, value in vars(options).items() if name != "run"}, progress=progress)
    return _print_dvh(record, options.output)


def print_dose(dose: Mapping[str, Any]) -> None:
    shares = ", ".join(f"{share:.1f} % {level}" for level, share in dose["coverage_percent"].items() if share)
    print(f"Up to {dose['maximum']:.2f} {dose['label']}. Of its grid: {shares}")
    for note in dose["notes"]:
        if not note.startswith("FAILED"):  # the outcome says that
            print(f"Note: {note}")
    print_findings(dose["findings"])


def _print_dvh(record: Mapping[str, Any], output: Path) -> int:
    print_dose(record["dose"])
    figures = {
        key: key.split("_")[0] + ", mL" * key.endswith("ml") for row in record["dvh"] for key in row if key[0] in "DV"
    }
    columns = {"name": "Name", "volume_ml": "mL", "outside_percent": "Outside, %", "mean_gy": "Mean"}
    print_rows(record["dvh"], columns | figures | {"flags": "Flags"})
    print_outcome(record, output)
    return DONE
