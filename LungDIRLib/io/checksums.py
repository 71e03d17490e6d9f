"""Telling whether a file is still as it was written. CRC-32 is fast, and sees any edit that is not made to fool it."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_SHA256_DIGITS = 64


def checksum(path: Path) -> str:
    """A file's length and CRC-32; empty if it is a link or cannot be read."""
    crc = length = 0
    try:
        with path.open("rb", buffering=0) as file:
            while block := file.read(2**18):
                crc, length = zlib.crc32(block, crc), length + len(block)
    except OSError:
        return ""
    return "" if path.is_symlink() else f"{length}:{crc:08x}"


def checksums(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The checksum of each of these files, by name."""
    listed = list(names)
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(listed, pool.map(checksum, (folder / name for name in listed)), strict=True))


def record_checksum(record: Mapping[str, Any]) -> str:
    """The checksum of a JSON record, without the checksums that it holds."""
    text = json.dumps({key: value for key, value in record.items() if key != "checksums"}).encode()
    return f"{len(text)}:{zlib.crc32(text):08x}"


def has_checksum(path: Path, expected: str | None) -> bool:
    """Whether a file has this checksum, or this SHA-256, which release 0.2 kept in the receipts of a cohort."""
    if expected and len(expected) == _SHA256_DIGITS and path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == expected
    return bool(expected) and checksum(path) == expected
