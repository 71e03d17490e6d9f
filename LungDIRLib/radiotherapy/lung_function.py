"""What a ventilation estimate holds."""

from dataclasses import dataclass

from ..geometry import Volume


@dataclass(frozen=True, eq=False)
class Ventilation:
    """(inhale volume - exhale volume) / exhale volume, on the exhale image, and 0 outside `mask`."""

    by_jacobian: Volume
    by_hu: Volume
    mask: Volume
    """1 in the right lung and 2 in the left, without tumours and large vessels."""
    exhale_side: str
    figures: dict[str, float]
    record: dict[str, str]
