"""Slicer's end of the worker."""

import pickle
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any

from ...core import InputError
from .messages import GREETING, Call, Failed, Finished, Request, send

_WAIT_S = 0.02


class WorkerError(RuntimeError):
    """The worker failed, and not because of its input. The message is meant for the user."""


class Worker:
    """A child process that stays alive between jobs, so that torch is imported once."""

    def __init__(self, python: Sequence[str], first: Sequence[Path] = (), last: Sequence[Path] = ()) -> None:
        """`first` and `last` are folders of packages that go before and after the interpreter's own."""
        self._command = [*python, str(Path(__file__).with_name("start.py")), *map(str, [*first, "--", *last])]
        self._child: _Child | None = None
        self.busy = False

    @property
    def pid(self) -> int | None:
        """The process's ID; None unless it is running."""
        return self._child.process.pid if self._child and self._child.process.poll() is None else None

    def warm_up(self) -> None:
        """Start the process if there is none, and return at once."""
        if self.pid is None and not self.busy:
            self.stop()
            self._child = _Child(self._command)

    def require_idle(self) -> None:
        """Refuse a second job while one is running."""
        if self.busy:
            raise WorkerError("Another job of LungDIR's is still running.")

    def submit(self, request: Request) -> None:
        """Send a request, and return at once."""
        self.require_idle()
        self.warm_up()
        assert self._child
        self._child.outbox.put(request)
        self.busy = True

    def tell(self, function: str) -> None:
        """Have a function called, and wait for nothing. A busy worker is stopped instead."""
        if self.busy:
            self.stop()
        elif self._child:
            self._child.outbox.put(Request(function, {}, answers=False))

    def supply(self, value: object) -> None:
        """Answer a `Call` that waits. The value is not None."""
        if self._child:
            self._child.outbox.put(value)

    def receive(self) -> Call | Finished | None:
        """The next message, or None after a moment.

        Call it often: Slicer's idle event loop keeps Python's lock, so the pipes move only during this wait.
        """
        if self._child is None:
            raise WorkerError("The job was stopped.")
        try:
            message = self._child.inbox.get(timeout=_WAIT_S)
        except Empty:
            return None
        if message is None:
            child = self._child
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(0.1)
            self.stop()
            cause = child.last_words[-1].decode(errors="replace").strip() if child.last_words else ""
            # Of a child that was killed, Slicer's launcher says only this, and gives a status of its own.
            if not cause or "exit abnormally" in cause or (child.process.returncode or 0) < 0:
                cause = "It may have run out of memory."
            raise WorkerError(f"LungDIR's worker process ended unexpectedly. {cause}")
        self.busy = not isinstance(message, Finished | Failed)
        if isinstance(message, Failed):
            if isinstance(message.error, InputError):
                raise message.error
            self.stop()  # a GPU may stay unusable for the rest of a process's life
            raise WorkerError(message.error)
        return message

    def stop(self) -> None:
        """End the process, and whatever it is doing."""
        if self._child:
            self._child.end()
        self._child, self.busy = None, False


class _Child:
    """One process, and a thread for each of its pipes, since Windows cannot poll them."""

    def __init__(self, command: list[str]) -> None:
        pipe, hidden = subprocess.PIPE, getattr(subprocess, "CREATE_NO_WINDOW", 0)
        try:
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, creationflags=hidden)
        except OSError as error:
            raise WorkerError(f"{command[0]} cannot be started: {error}") from error
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.outbox: SimpleQueue[object] = SimpleQueue()
        self.last_words: deque[bytes] = deque(maxlen=1)
        jobs = (self._write, self.process.stdin), (self._read, self.process.stdout), (self._log, self.process.stderr)
        self._threads = [Thread(target=job, args=(stream,), daemon=True) for job, stream in jobs]
        for thread in self._threads:
            thread.start()

    def end(self) -> None:
        # PythonSlicer is a launcher, whose own child outlives a kill. That one ends when its input closes.
        self.outbox.put(None)
        self.process.kill()
        for thread in self._threads:
            thread.join(0.1)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0.1)

    def _write(self, stream: IO[bytes]) -> None:
        with suppress(OSError), stream:
            while (request := self.outbox.get()) is not None:
                send(request, stream)
                del request  # or a closed scene's scans would stay in memory

    def _read(self, stream: IO[bytes]) -> None:
        try:
            with suppress(EOFError, pickle.UnpicklingError), stream:
                if GREETING in stream:
                    while True:
                        self.inbox.put(pickle.load(stream))
        finally:
            self.inbox.put(None)

    def _log(self, stream: IO[bytes]) -> None:
        with stream:
            self.last_words.extend(line for line in stream if line.strip())
