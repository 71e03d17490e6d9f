"""`lungdir batch`, `commission` and `evaluate`."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ..core.methods import METHODS
from .options import SIDES, AddParser, add_command, add_output, add_shared, add_tolerances
from .printing import DONE, call, print_outcome, print_rows, progress_bar

_BATCH_COLUMNS = {
    "name": "Name",
    "status": "Status",
    "findings": "Findings",
    "tre_before_mm": "TRE before (mm)",
    "tre_mean_mm": "TRE after (mm)",
    "lung_dice": "Lung Dice",
    "message": "Message",
}
_TEST_COLUMNS = {
    "test": "Test",
    "region": "Region",
    "mean_mm": "Mean, mm",
    "p95_mm": "95 %, mm",
    "max_mm": "Max, mm",
    "drift_mm": "Growth since last run, mm",
    "outcome": "Outcome",
}
_DATASETS = {"dirlab": "DIR-Lab 4DCT and COPD", "popi": "POPI and CREATIS", "learn2reg": "Learn2Reg LungCT and NLST"}


def add_to(add_parser: AddParser) -> None:
    """Add the commands."""
    shared = "--method", "--hu-offset", "--weights", "--device"
    status = "Exit status: 0 every pair passed; 2 the table or DIR cannot be used; 3 some pair did not pass."
    summary = "register every pair of a table; run it again to resume, since finished rows are kept"
    parser = add_command(add_parser, "batch", summary, _batch, *shared, epilog=status)
    add = parser.add_argument
    add("table", metavar="PAIRS.csv", type=Path, help="columns name, fixed, moving; paths count from its folder")
    add("-o", "--output", dest="folder", metavar="DIR", type=Path, required=True, help="gets a folder for each row")
    add("-j", "--jobs", type=int, default=1, metavar="N", help="pairs at once on this machine (default: 1)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers see the same files")
    add_shared(parser, "--same-patient", "--error-map", "--report", "--anonymous")

    summary = "test this installation, or another system, on scans with known answers"
    parser = add_command(add_parser, "commission", summary, _commission, *shared)
    add = parser.add_argument
    add_output(parser, "for the scans, the answers and the results", "DIR")
    add("--ct", metavar="F", help="your own chest CT, in place of the phantom")
    tests = "shift, rotation, deformation, and on the phantom breath (default: all)"
    add("--tests", nargs="+", metavar="TEST", help=tests)
    add("--transforms", metavar="DIR", help="score another system's transforms, named shift.dcm and so on")
    add("--last-run", metavar="DIR", help="the run to compare with (default: the one in the output folder)")
    add_tolerances(parser, "mean_mm (1), p95_mm (2) or drift_mm (0.2)")

    subjects = add_parser("evaluate", help="the papers' tables").add_subparsers(required=True, dest="subject")
    for name, title in _DATASETS.items():
        parser = _add_subject(subjects.add_parser, name, f"landmark errors on your own copy of {title}", "auto")
        parser.add_argument("folder", type=Path, metavar="FOLDER")
    summary = "image similarity of any pair, such as CT to cone-beam CT"
    parser = _add_subject(subjects.add_parser, "pair", summary, "rigid", "mjcnn", "auto")
    for side in SIDES:
        parser.add_argument(side, type=Path, metavar=side.upper())
    parser.add_argument("--target", type=Path, metavar="F", help="a mask of the target volume on FIXED")


def _add_subject(add_parser: AddParser, name: str, summary: str, *methods: str) -> argparse.ArgumentParser:
    parser = add_command(add_parser, name, summary, _evaluate, "--weights", "--device")
    parser.add_argument("--method", nargs="+", choices=METHODS, default=methods, help=f"default: {' '.join(methods)}")
    parser.add_argument("-o", "--output", type=Path, metavar="TABLE.csv", help="also save the table, as a new file")
    return parser


def _batch(given: dict[str, Any]) -> int:
    from ..tools.cohorts.batch import run_batch
    from ..tools.cohorts.rows import PASSED, Outcome
    from ..tools.cohorts.summary import tally

    def show(name: str, outcome: Outcome, done: int, count: int) -> None:
        kept = " (kept from an earlier run)" * outcome.reused
        print(
            f"{done}/{count} {name!r}: {outcome.status}{kept}. {outcome.message}".strip(), file=sys.stderr, flush=True
        )

    print_rows(rows := run_batch(**given, on_row=show), _BATCH_COLUMNS)
    print(tally(rows))
    return print_outcome({"passed": all(row["status"] == PASSED for row in rows)}, given["folder"])


def _commission(given: dict[str, Any]) -> int:
    record = call("commission", given)
    print_rows([row | {"outcome": "passed" if row["passed"] else "FAILED"} for row in record["results"]], _TEST_COLUMNS)
    print("Tolerances:", ", ".join(f"{name} {limit:g}" for name, limit in record["tolerances"].items()))
    print(f"Compared with the run of {record['last_run']}" if record["last_run"] else "No earlier run to compare with")
    print("Passed commissioning." if record["passed"] else "FAILED commissioning.")
    return print_outcome(record, given["output"])


def _evaluate(given: dict[str, Any]) -> int:
    from ..io.datasets import find_cases
    from ..io.images import read_volume
    from ..io.outputs import require_room
    from ..io.staging import staged
    from ..io.tables import as_text, write_cells
    from ..registration.pipeline import register_volumes
    from ..tools.evaluation.tables import landmark_table, similarity_table

    if output := given["output"]:
        require_room(output.parent, [output.name])
    register = partial(register_volumes, weights=given["weights"], device=given["device"])
    with progress_bar() as progress:
        if given["subject"] == "pair":
            target = given["target"] and read_volume(given["target"])
            rows = similarity_table(
                read_volume(given["fixed"]), read_volume(given["moving"]), target, given["method"], register, progress
            )
        else:
            rows = landmark_table(find_cases(given["subject"], given["folder"]), given["method"], register, progress)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for cells in (lines[0], ["-" * width for width in widths], *lines[1:]):
        print("|", " | ".join(map(str.ljust, cells, widths)), "|")
    if output:
        name = output.name
        with staged(output.parent, [name]) as folder:
            write_cells(folder / name, ([as_text(cells[0]), *cells[1:]] for cells in lines))
    return DONE
