"""Paths in records. Archives name folders after patients, so such a part is withheld, and found again by its mark."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core import Header, InputError
from .dicom import CHOICE, is_dicom

_NUMBERS = ("PatientID", "PatientBirthDate", "AccessionNumber")
_PATH_KEYS = (
    *("path", "input", "contours", "dose", "from", "to", "notes", "flags", "course", "new_course"),
    *("transform", "initial", "fixed_mask", "moving_mask"),
)
_NAMED_BY_PATH = ("fixed", "moving", "contours")
_MARK = re.compile(r"\(withheld-[0-9a-f]{4}\)")


def headers_of(inputs: Iterable[object]) -> Iterator[Header]:
    """Read the patient of each input that is a DICOM file or folder. Other inputs are passed over."""
    for given in {os.fspath(each).partition(CHOICE)[0] for each in inputs if isinstance(each, str | os.PathLike)}:
        with suppress(OSError, InputError):
            files = Path(given).rglob("*") if given and Path(given).is_dir() else [Path(given)]
            if file := next((each for each in files if each.is_file() and is_dicom(each)), None):
                from .dicom.files import read_header, text, understanding

                header = read_header(file, keywords := ["PatientName", *_NUMBERS])
                with understanding(file):
                    patient = {keyword: text(header, keyword) for keyword in keywords}
                yield patient


def with_paths_withheld(record: Mapping[str, Any], headers: Iterable[Header]) -> dict[str, Any]:
    """Copy a record, with a mark wherever a path in it spells a name or a number of these patients."""
    words = set()
    for header in headers:
        words |= {number for key in _NUMBERS if len(number := header.get(key, "")) >= 4}
        if len(parts := re.findall(r"[^\s^=,]+", header.get("PatientName", ""))) > 1:  # one word is a placeholder
            words |= {part for part in parts if len(part) >= 3}
    if not words:
        return dict(record)
    either = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    pattern = re.compile(rf"{_MARK.pattern}|(?<![^\W_])({either})(?![^\W_])", re.IGNORECASE)

    def withheld(value: Any, key: str = "", above: str = "") -> Any:
        if isinstance(value, Mapping):
            return {inner: withheld(each, inner, key) for inner, each in value.items()}
        if isinstance(value, list):
            return [withheld(each, key, above) for each in value]
        if isinstance(value, str) and (key in _PATH_KEYS or (key == "name" and above in _NAMED_BY_PATH)):
            return pattern.sub(lambda found: _mark(found[1]) if found[1] else found[0], value)
        return value

    return dict(withheld(record))


def places_of(path: Path) -> list[Path]:
    """Find what exists at a recorded path. A mark is too short to tell what it withholds, so several may fit it."""
    if not _MARK.search(str(path)):
        return [path] if os.path.exists(path) else []  # noqa: PTH110 (never raises)
    pattern, marks = re.compile("(.+)".join(map(re.escape, _MARK.split(path.name)))), _MARK.findall(path.name)
    found = []
    for parent in places_of(path.parent):
        with suppress(OSError):
            for each in parent.iterdir() if marks else places_of(parent / path.name):
                fit = pattern.fullmatch(each.name)
                if not marks or (fit and (len(marks) > 1 or [_mark(fit[1])] == marks)):
                    found.append(each)
    return found


def _mark(word: str) -> str:
    return f"(withheld-{hashlib.sha256(word.encode(errors='replace')).hexdigest()[:4]})"
