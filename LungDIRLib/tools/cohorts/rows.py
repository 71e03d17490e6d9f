"""One row's work, as a worker process does it."""

import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...core import InputError
from ...io.staging import settled
from ...quality.findings import findings_text

LOCKS = ".locks"
PASSED, FAILED_CHECKS, ERROR, WAITING = "passed", "failed checks", "error", "waiting"


@dataclass(frozen=True)
class Task:
    """One row to register: its result folder, and the keywords of `register`."""

    folder: Path
    options: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """How a row ended, and its figures for the summary."""

    status: str
    message: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    reused: bool = False
    """Whether an earlier run had finished it."""


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Waits for whoever else works on this row, and clears away what a killed worker left."""
    if not (folder.parent / LOCKS).is_dir():
        raise InputError(f"{folder.parent}: the worker does not see this folder. Workers need a shared file system.")
    with FileLock(folder.parent / LOCKS / folder.name):
        with settled(folder):
            pass
        with suppress(OSError):  # only an empty folder goes
            folder.rmdir()
        yield


def run_row(task: Task) -> Outcome:
    """Register a row unless it is finished. Whatever goes wrong becomes its outcome."""
    try:
        with claimed(task.folder):
            return _finish(task)
    except InputError as error:
        return Outcome(ERROR, error.for_storing())
    except Exception as error:  # whatever one pair does, the others go on
        return Outcome(ERROR, f"{type(error).__name__}: {error}")


def _finish(task: Task) -> Outcome:
    from ...api.register import register
    from ...io.results import read_summary, result_output
    from .receipts import RECEIPT, is_finished, order_of, vouched_for, write_receipt

    folder, order = task.folder, order_of(task.options)
    if not (reused := is_finished(folder, order)):
        output = result_output(folder, task.options.values(), [RECEIPT], vouched_for(folder))
        result = register(**task.options)
        with output.writing(result.summary) as unfinished:
            result.write_into(unfinished)
            write_receipt(unfinished, order)
    return _outcome(read_summary(folder), reused)


def _outcome(summary: dict[str, Any], reused: bool) -> Outcome:
    verdict, figures = summary["verdict"], {"method": summary["settings"]["method"], "seconds": summary["seconds"]}
    findings = summary.get("findings", [])
    figures["findings"] = len(findings) if "findings" in summary else None  # a kept row may not have been searched
    if tre := summary.get("tre"):
        figures |= {"landmarks": tre["count"], "tre_before_mm": tre["before"]["mean_mm"]}
        figures |= {f"tre_{name}": tre[name] for name in ("mean_mm", "sd_mm", "p95_mm", "max_mm")}
    expected = summary.get("error_map", {}).get("lungs", {})
    figures |= {f"expected_error_{name}": value for name, value in expected.items()} | summary["figures"]
    message = "; ".join([*verdict["failures"], *findings_text(findings)])
    return Outcome(PASSED if verdict["passed"] else FAILED_CHECKS, message, figures, reused)


def serve() -> None:
    """Run the tasks that come on standard input, until it closes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a kill also removes unfinished files
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # what a library prints must not land among the answers
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            answers.write(pickle.dumps(run_row(pickle.load(sys.stdin.buffer))))
