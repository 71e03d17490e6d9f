"""Long work on Slicer's main thread, cut into short steps so that the panel can let the event loop run between."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Close it to cancel."""


def finish(steps: Steps[T]) -> T:
    """Run steps to their end, and give their value."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value
