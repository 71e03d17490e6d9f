"""Where rows run. Each runs in a child process, so that a crash or a kill costs only that row's work."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from ...core import InputError
from .rows import ERROR, Outcome, Task, claimed

if TYPE_CHECKING:
    from distributed import Client

_ATTEMPTS = 2
_CONNECT_SECONDS = 10

Outcomes = Generator[tuple[Task, Outcome], None, None]


class Worker:
    """A child process, kept from row to row and started again when it has died."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = {**(environment or {}), **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._process: subprocess.Popen[bytes] | None = None
        self._closed, self._starting = False, threading.Lock()

    def run(self, task: Task) -> Outcome:
        """Run a row, and once more in a new process if the first one dies."""
        for _ in range(_ATTEMPTS):
            try:
                return self._ask(task)
            except (EOFError, OSError, pickle.UnpicklingError) as error:
                cause = self._stop() or error
        with suppress(OSError, InputError), claimed(task.folder):
            pass
        return Outcome(ERROR, f"The worker died twice on this pair ({cause}). It may need more memory.")

    def close(self) -> None:
        """End the process for good."""
        with self._starting:
            self._closed = True
        self._stop()

    def _ask(self, task: Task) -> Outcome:
        with self._starting:
            if self._closed:
                raise EOFError
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__package__}.rows import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,  # Ctrl+C is the parent's to handle
            )
        assert process.stdin and process.stdout
        process.stdin.write(pickle.dumps(task))
        process.stdin.flush()
        outcome: Outcome = pickle.load(process.stdout)
        return outcome

    def _stop(self) -> str:
        with self._starting:
            process, self._process = self._process, None
        if process is None:
            return ""
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        with suppress(OSError), process:  # closes the pipes
            pass
        return f"exit status {process.wait()}"


def run_locally(tasks: Sequence[Task], jobs: int) -> Outcomes:
    """Run rows in child processes, which share the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = [Worker({"OMP_NUM_THREADS": str(max(1, cores // jobs))} if jobs > 1 else {}) for _ in range(jobs)]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: Task) -> tuple[Task, Outcome]:
        worker = idle.get()
        try:
            return task, worker.run(task)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(jobs)
    try:
        yield from (future.result() for future in as_completed([pool.submit(run, task) for task in tasks]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def run_on_cluster(tasks: Sequence[Task], client: "Client") -> Outcomes:
    """Run rows on a Dask cluster, which gives those of a worker that is lost to another."""
    from distributed import as_completed

    futures = {client.submit(_run_alone, task, pure=False): task for task in tasks}
    for future in as_completed(futures, loop=client.loop):
        try:
            outcome = future.result()
        except Exception as error:  # its workers died, or lack LungDIR, or the scheduler is gone
            outcome = Outcome(ERROR, f"The cluster could not run this pair. {type(error).__name__}: {error}")
        yield futures.pop(future), outcome


def connect(scheduler: str) -> "Client":
    """Connect to a Dask scheduler."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(f"{scheduler}: a cluster needs Dask. Install LungDIR with its `cluster` extra.") from error
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{scheduler}: no Dask scheduler answers there. {error}") from error


def _run_alone(task: Task) -> Outcome:
    """Leaves nothing in the memory of a worker that others use too."""
    with closing(Worker()) as worker:
        return worker.run(task)
