"""Running a table of pairs."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from ...core import InputError, Option
from ...io.outputs import Output
from ...io.tables import write_table
from .rows import ERROR, LOCKS, Outcome, Task
from .summary import plot_summary, summary_rows
from .table import Pair, read_pairs
from .workers import connect, run_locally, run_on_cluster

_TABLE, _PLOT, _RECORD, _FORMAT = "summary.csv", "summary.png", "batch.json", "lungdir-batch"


def run_batch(
    table: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    on_row: Callable[[str, Outcome, int, int], None] = lambda *_: None,
    method: str = "auto",
    weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
    hu_offset: int = 0,
    same_patient: bool = False,
    error_map: bool = False,
    report: bool = False,
    anonymous: bool = False,
) -> list[dict[str, Any]]:
    """Register every row that `folder` does not already hold, and return the rows of summary.csv.

    Args:
        table: A CSV file with the columns name, fixed and moving.
        folder: Gets a result folder for each row, and the summary.
        jobs: How many pairs run at once on this machine.
        scheduler: The address of a Dask cluster to run them on.
        on_row: Gets each pair's name and outcome, and how many are done of how many.
        method, weights, device, hu_offset, same_patient, error_map, report, anonymous: As for `register`.

    Example:
        >>> rows = LungDIRLib.run_batch("pairs.csv", "cohort", jobs=2)  # doctest: +SKIP
    """
    if jobs < 1 or (jobs > 1 and scheduler):
        raise InputError(
            "The number of jobs", Option("jobs"), " must be at least 1, and is for this machine, not a cluster."
        )
    defaults = {
        "method": method,
        "weights": weights and Path(weights).absolute(),
        "device": device,
        "hu_offset": hu_offset,
        "same_patient": same_patient,
        "error_map": error_map or report,
        "report": report,
        "anonymous": anonymous,
    }
    output, pairs = Path(folder).absolute(), read_pairs(Path(table), defaults)
    names = {pair.folder_name: pair.name for pair in pairs}
    outcomes = {pair.folder_name: Outcome(ERROR, pair.fault) for pair in pairs if pair.fault}
    tasks = [Task(output / pair.folder_name, dict(pair.options)) for pair in pairs if not pair.fault]
    with ExitStack() as stack:
        client = stack.enter_context(connect(scheduler)) if scheduler else None
        summary = _claim(output, Path(table), pairs)
        for done, (key, outcome) in enumerate(outcomes.items(), 1):
            on_row(names[key], outcome, done, len(pairs))
        _write_if_there_is_room(summary, summary_rows(pairs, outcomes))
        running = run_on_cluster(tasks, client) if client else run_locally(tasks, jobs)
        for task, outcome in stack.enter_context(closing(running)):
            outcomes[task.folder.name] = outcome
            _write_if_there_is_room(summary, summary_rows(pairs, outcomes))
            on_row(names[task.folder.name], outcome, len(outcomes), len(pairs))
    rows = summary_rows(pairs, outcomes)
    with summary.writing({}) as unfinished:
        write_table(unfinished / _TABLE, rows)
        plot_summary(unfinished / _PLOT, rows)
    return rows


def _claim(output: Path, table: Path, pairs: Sequence[Pair]) -> Output:
    """The folder of locks also marks the summary as ours."""
    inputs = {table, *(value for pair in pairs for value in pair.options.values() if isinstance(value, Path))}
    try:
        receipt: dict[str, str] | None = {} if (output / LOCKS).is_dir() else None
        summary = Output(output / _RECORD, _FORMAT, inputs, (_TABLE, _PLOT), receipt).with_room()
        (output / LOCKS).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output}: cannot be written. {error.strerror or error}") from error
    return summary


def _write_if_there_is_room(summary: Output, rows: Sequence[dict[str, Any]]) -> None:
    """The plot goes, since it shows an earlier run."""
    with suppress(InputError), summary.writing({}) as unfinished:
        write_table(unfinished / _TABLE, rows)
