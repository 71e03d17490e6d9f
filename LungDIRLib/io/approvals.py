"""A result folder's reviews: approval.json, and the approval on its report."""

import json
from pathlib import Path

from ..core import InputError
from ..core.approval import Approval, pack_approvals, unpack_approvals
from ..report.stamp import stamped
from .outputs import APPROVAL_FILE, amend
from .tables import write_json


def read_approvals(folder: Path) -> list[Approval]:
    """Read all reviews of a result, the oldest first. Some may be of a transform that has since been changed."""
    path = folder / APPROVAL_FILE
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: this record of reviews cannot be read. {error}") from error
    return unpack_approvals(stored, str(path))


def write_approval(folder: Path, approval: Approval, into: Path) -> None:
    """Write `into` a staged folder the reviews and the report of `folder`, with one more review."""
    write_json(into / APPROVAL_FILE, pack_approvals([*read_approvals(folder), approval]))
    if (page := folder / "report.html").is_file():
        html = stamped(page.read_text(encoding="utf-8", errors="surrogateescape"), approval)
        (into / page.name).write_text(html, encoding="utf-8", errors="surrogateescape")


def add_approval(folder: Path, approval: Approval) -> None:
    """Add a review to a finished result folder."""
    amend(folder, lambda unfinished: write_approval(folder, approval, unfinished))
