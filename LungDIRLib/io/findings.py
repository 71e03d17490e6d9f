"""Findings with their regions as JSON, for result folders, doses and Slicer's nodes alike."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Grid, Volume
from ..quality.findings import Finding
from .tables import write_json

FINDINGS_FILE = "findings.json"
_FORMAT, _VERSION = "lungdir-findings", 1


def packed(labels: Volume) -> dict[str, Any]:
    """A mask or a label map as a few kilobytes of JSON."""
    voxels = base64.b64encode(zlib.compress(labels.array.astype(np.uint8).tobytes())).decode()
    return {"shape": labels.grid.shape, "affine": labels.grid.affine.tolist(), "voxels": voxels}


def unpacked(stored: Mapping[str, Any]) -> Volume | None:
    """None where nothing was stored."""
    return _labels(stored, np.uint8) if stored else None


def _labels(stored: Mapping[str, Any], dtype: type) -> Volume:
    array = np.frombuffer(zlib.decompress(base64.b64decode(stored["voxels"])), np.uint8).reshape(stored["shape"])
    return Volume(array.astype(dtype), Grid(array.shape, np.array(stored["affine"], float)), "the regions")


def pack_findings(findings: Sequence[Finding]) -> dict[str, Any]:
    listed = [each.summary() | {"region": packed(each.region)} for each in findings]
    return {"format": _FORMAT, "format_version": _VERSION, "findings": listed}


def unpack_findings(stored: Mapping[str, Any] | None, name: str) -> tuple[Finding, ...]:
    """What was saved before there were findings has none. `name` is what messages call their owner."""
    if not stored:
        return ()
    try:
        if stored["format_version"] > _VERSION:
            raise ValueError("A later LungDIR wrote them.")
        return tuple(
            Finding(
                each["kind"],
                each["message"],
                tuple(each["centre_mm"]),
                each["volume_ml"],
                _labels(each["region"], bool),
                each["figures"],
            )
            for each in stored["findings"]
        )
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise InputError(f"{name}: its findings cannot be read. {error}") from error


def write_findings(folder: Path, findings: Sequence[Finding]) -> None:
    if findings:
        write_json(folder / FINDINGS_FILE, pack_findings(findings))


def read_findings(folder: Path, summary: Mapping[str, Any]) -> tuple[Finding, ...]:
    """Those that a result folder's summary lists. Lost regions are refused, since nothing would be flagged."""
    if not summary.get("findings"):
        return ()
    try:
        findings = unpack_findings(json.loads((folder / FINDINGS_FILE).read_bytes()), str(folder))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{folder}: it has findings, and their regions cannot be read. {error}") from error
    if [each.summary() for each in findings] != summary["findings"]:
        raise InputError(f"{folder}: {FINDINGS_FILE} does not hold the findings that summary.json lists.")
    return findings
