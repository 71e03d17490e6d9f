"""What the worker can be asked for. Each task takes a `Channel` and keywords, and only calls the library."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..messages import Output, Stage, Supplied, Wanted


@dataclass(frozen=True)
class Channel:
    send: Callable[[object], object]
    receive: Callable[[], Supplied]

    def progress(self, stage: str, done: float) -> None:
        self.send(Stage(stage, done))

    def output(self, role: str, value: object) -> None:
        self.send(Output(role, value))

    def fetch(self, key: int) -> Any:
        self.send(Wanted(key))
        return self.receive().value
