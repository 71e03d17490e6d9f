"""Running steps between Qt's events."""

import time
from collections.abc import Callable
from typing import Any

import qt

from ..scene.steps import Steps

_TURN_S = 0.015


class Runner:
    """Runs one piece of work at a time."""

    def __init__(self) -> None:
        self._work: tuple[Steps[Any], Callable[[Any], None], Callable[[Exception], None]] | None = None
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)  # so that a step which processes events is not entered again
        self._timer.connect("timeout()", self._take_turn)

    @property
    def running(self) -> bool:
        return self._work is not None

    def start(self, steps: Steps[Any], finished: Callable[[Any], None], failed: Callable[[Exception], None]) -> None:
        self.cancel()
        self._work = steps, finished, failed
        self._timer.start(0)

    def cancel(self) -> None:
        work, self._work = self._work, None
        if work:
            work[0].close()

    def _take_turn(self) -> None:
        if self._work is None:
            return
        (steps, finished, failed), deadline = self._work, time.perf_counter() + _TURN_S
        try:
            while time.perf_counter() < deadline:
                next(steps)
        except StopIteration as end:
            self._work = None
            finished(end.value)
        except Exception as error:
            self._work = None
            failed(error)
        else:
            self._timer.start(0)
