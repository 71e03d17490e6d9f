"""The guides that a result follows, as its folder and Slicer's nodes store them. Needs no torch."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core import InputError, Label, Structure, Volume
from ..registration.guidance.guides import NO_GUIDES, GuideContour, GuidePoint, Guides
from .records import packed, unpacked
from .tables import write_json

GUIDES_FILE = "guides.json"
_FORMAT, _VERSION = "lungdir-guides", 1
_LISTS = ("rigid", "ignored_fixed", "ignored_moving")


def pack_guides(guides: Guides) -> dict[str, Any]:
    """Give guides, with the shapes of their structures, as JSON."""
    return {
        "format": _FORMAT,
        "format_version": _VERSION,
        "points": [asdict(each) for each in guides.points],
        "contours": [[_packed(each.fixed), _packed(each.moving)] for each in guides.contours],
        **{name: [_packed(each) for each in getattr(guides, name)] for name in _LISTS},
        "focus": guides.focus and _packed(guides.focus),
    }


def unpack_guides(stored: Mapping[str, Any] | None, name: str) -> Guides:
    """Restore what `pack_guides` gave, if anything was stored. `name` is what messages call their owner."""
    if not stored:
        return NO_GUIDES
    try:
        if stored["format_version"] > _VERSION:
            raise ValueError("A later LungDIR wrote them.")
        return Guides(
            tuple(GuidePoint(each["label"], tuple(each["fixed"]), tuple(each["moving"])) for each in stored["points"]),
            tuple(GuideContour(*map(_unpacked, each)) for each in stored["contours"]),
            **{key: tuple(map(_unpacked, stored[key])) for key in _LISTS},
            focus=stored["focus"] and _unpacked(stored["focus"]),
        )
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise InputError(f"{name}: its guides cannot be read. {error}") from error


def write_guides(folder: Path, guides: Guides) -> None:
    """Write a result folder's guides, if it has any."""
    if guides:
        write_json(folder / GUIDES_FILE, pack_guides(guides))


def read_guides(folder: Path, summary: Mapping[str, Any]) -> Guides:
    """Read the guides that a result folder's summary lists. Lost ones are refused: they would count as evidence."""
    if not summary.get("guides"):
        return NO_GUIDES
    try:
        stored = json.loads((folder / GUIDES_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: it follows guides, and {GUIDES_FILE} cannot be read. {error}") from error
    return unpack_guides(stored, str(folder))


def _packed(structure: Structure) -> dict[str, Any]:
    return {"name": structure.name, "occupancy": packed(Volume(structure.occupancy, structure.grid))}


def _unpacked(stored: Mapping[str, Any]) -> Structure:
    if (occupancy := unpacked(stored["occupancy"])) is None:
        raise ValueError("A structure has no shape.")
    return Structure(Label(stored["name"]), occupancy.array, occupancy.grid)
