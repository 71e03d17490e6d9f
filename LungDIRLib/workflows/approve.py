"""Recording a person's review of a result."""

import re
from datetime import datetime

from ..core import InputError, Option, Transform
from ..core.approval import LEVELS, Approval, transform_digest

_LONGEST_NAME, _LONGEST_COMMENT = 64, 2000


def approve(forward: Transform, backward: Transform | None, *, by: str, level: int, comment: str = "") -> Approval:
    """Record a review of the transform from fixed to moving, and of its inverse. It lifts no failed check."""
    by, comment = _plain(by), _plain(comment)
    if not 0 < len(by) <= _LONGEST_NAME:
        raise InputError(f"Give the reviewer's name, in at most {_LONGEST_NAME} characters", Option("by"), ".")
    if isinstance(level, bool) or level not in range(len(LEVELS)):
        levels = "; ".join(f"{number}, {meaning}" for number, meaning in enumerate(LEVELS))
        raise InputError(f"There is no accuracy level {level!r}", Option("level"), f". Use {levels}.")
    if len(comment) > _LONGEST_COMMENT:
        raise InputError(f"The comment is longer than {_LONGEST_COMMENT} characters", Option("comment"), ".")
    when = datetime.now().astimezone().isoformat(timespec="seconds")
    inverse = "" if backward is None else transform_digest(backward)
    return Approval(by, when, int(level), comment, transform_digest(forward), inverse)


def _plain(text: str | None) -> str:
    """On one line, and without what a terminal would obey or UTF-8 cannot hold."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text or "").strip().encode(errors="replace").decode()
