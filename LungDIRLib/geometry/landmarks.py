"""Named points."""

from dataclasses import dataclass

from .grid import Array


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points (n, 3) in LPS millimetres, each with a label that may be empty. `name` is what messages call the list."""

    points: Array
    labels: tuple[str, ...]
    name: str = "the landmarks"
