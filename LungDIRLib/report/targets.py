"""Which structures are pictured as targets."""

import re
from collections.abc import Sequence

from ..core import Structure
from ..radiotherapy.contours.structures import is_target

_WIDER_TARGET = re.compile(r"i[tg]t?v|ptv", re.IGNORECASE)


def pictured_targets(structures: Sequence[Structure]) -> list[Structure]:
    """The GTVs and CTVs; and if there are none, the ITVs and PTVs."""
    drawn = [each for each in structures if each.volume_ml]
    wider = [each for each in drawn if each.label.kind in ("PTV", "ITV") or _WIDER_TARGET.match(each.name)]
    return list(filter(is_target, drawn)) or wider
