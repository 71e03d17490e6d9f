"""Telling the caller how far the work has come."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of the present stage and the share of all work done, from 0 to 1. Raise in it to cancel."""


def silent(stage: str, done: float) -> None:
    """Reports to nobody."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Make the progress of a step that takes the whole from `start` to `end`."""
    return lambda stage, done: progress(stage, start + done * (end - start))
