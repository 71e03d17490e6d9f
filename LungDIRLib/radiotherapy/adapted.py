"""An adaptive CT, with what goes with it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..geometry import Contoured, Structure, Volume
from .contours import Carried


@dataclass(frozen=True, eq=False)
class Adapted:
    ct: Volume
    """In the cone-beam CT's frame, with the planning CT's extent, spacing and values."""
    not_seen: Structure
    """The planning CT's anatomy, and not that of the day."""
    not_scanned: Structure
    """The corners that the turned planning CT does not reach. They hold air."""
    carried: tuple[Carried, ...]
    record: Mapping[str, str]

    @property
    def items(self) -> list[Contoured]:
        marks = [self.not_seen, *[self.not_scanned] * bool(self.not_scanned.volume_ml)]
        return [*marks, *(each.result for each in self.carried)]
