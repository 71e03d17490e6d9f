"""What people are told of a transform that is not simply the automatic one. Needs no torch."""

from ..core.methods import EDITED, EXTERNAL, IMPORTED
from .guidance.guides import Guides, guides_text

ORIGINS = {IMPORTED: "Imported transform", EXTERNAL: "Imported transform", EDITED: "Edited transform"}


def history_lines(method: str, guides: Guides, corrected: bool = False, edited: bool = False) -> list[str]:
    """Word how a transform was imported, steered or edited. There is nothing to say of an automatic one."""
    lines = [ORIGINS.get(method), guides_text(guides.summary(), corrected) if guides else None]
    return list(dict.fromkeys(filter(None, [*lines, ORIGINS[EDITED] * edited])))
