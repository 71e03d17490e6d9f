"""What files and Slicer's nodes store alike: findings with their regions, the facts of a dose, and segment tags."""

import base64
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Grid, ImageReference, InputError, Label, Provenance, Structure, Volume
from ..quality.findings import Finding
from ..radiotherapy.dose.dose import CONVERTED, COVERED, Dose, alpha_beta_in
from .tables import write_json

FINDINGS_FILE = "findings.json"
_FORMAT, _VERSION = "lungdir-findings", 1
KIND_TAG, PROVENANCE_TAG, _ID_TAG = "RTROIInterpretedType", "LungDIR.Provenance", "Segment ID"
_PLAIN_FACTS = ("units", "quantity", "summation", "fractions", "scaling", "alpha_beta", "fraction_groups")


def packed(labels: Volume) -> dict[str, Any]:
    """A mask or a label map as a few kilobytes of JSON."""
    voxels = base64.b64encode(zlib.compress(labels.array.astype(np.uint8).tobytes())).decode()
    return {"shape": labels.grid.shape, "affine": labels.grid.affine.tolist(), "voxels": voxels}


def unpacked(stored: Mapping[str, Any]) -> Volume | None:
    """Restore what `packed` gave; None where nothing was stored."""
    return _labels(stored, np.uint8) if stored else None


def _labels(stored: Mapping[str, Any], dtype: type) -> Volume:
    array = np.frombuffer(zlib.decompress(base64.b64decode(stored["voxels"])), np.uint8).reshape(stored["shape"])
    return Volume(array.astype(dtype), Grid(array.shape, np.array(stored["affine"], float)), "the regions")


def pack_findings(findings: Sequence[Finding]) -> dict[str, Any]:
    """Give findings with their regions as JSON."""
    listed = [each.summary() | {"region": packed(each.region)} for each in findings]
    return {"format": _FORMAT, "format_version": _VERSION, "findings": listed}


def unpack_findings(stored: Mapping[str, Any] | None, name: str) -> tuple[Finding, ...]:
    """Restore what `pack_findings` gave, if anything was stored. `name` is what messages call their owner."""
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
    """Write a result folder's findings, if it has any."""
    if findings:
        write_json(folder / FINDINGS_FILE, pack_findings(findings))


def read_findings(folder: Path, summary: Mapping[str, Any]) -> tuple[Finding, ...]:
    """Read the findings that a result folder's summary lists. Lost regions are refused: nothing would be flagged."""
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


def pack_dose(dose: Dose) -> dict[str, Any]:
    """Give all that is known of a dose besides its voxels and its coverage, as JSON."""
    facts = {key: getattr(dose, key) for key in (*_PLAIN_FACTS, "parts", "origins")}
    citation = asdict(replace(dose.image_reference, name=""))  # a path may name the patient
    facts |= {"notes": dose.remarks, "citation": citation, "record": dose.provenance.record()}
    return dict(json.loads(json.dumps(facts | {"findings": pack_findings(dose.findings)}, default=sorted)))


def unpack_dose(facts: Mapping[str, Any], volume: Volume, coverage: Volume | None) -> Dose:
    """Put a dose together again from what `pack_dose` gave."""
    stated, made = facts["citation"], Provenance.from_record(facts.get("record", {}))
    if facts.get("quantity") in CONVERTED:  # release 0.2 has alpha/beta only in the notes
        facts = {"alpha_beta": alpha_beta_in(facts["notes"]), **facts}
    series, instances, listed = (frozenset(stated.get(key, ())) for key in ("series", "instances", "listed"))
    return Dose(
        replace(volume, array=np.asarray(volume.array, np.float32), dicom=facts["dicom"]),
        ImageReference(volume.name, stated["patient_id"], stated["frame"], series, instances, listed),
        parts=frozenset(map(tuple, facts["parts"])),
        origins=frozenset(facts["origins"]),
        coverage=coverage.array.astype(np.uint8).clip(0, COVERED) if coverage else None,
        notes=tuple(facts["notes"]),
        provenance=made if made.failed else made.including(Provenance.from_release_0_2(facts["notes"])),
        findings=unpack_findings(facts.get("findings"), volume.name),
        **{key: facts[key] for key in _PLAIN_FACTS if key in facts},
    )


def segment_label(label: Label, identifier: str, tags: Mapping[str, str]) -> Label:
    """Add what Slicer keeps of a segment besides its name and colour."""
    others = {key: text for key, text in tags.items() if key != KIND_TAG}
    return replace(label, kind=tags.get(KIND_TAG, ""), tags=others | {_ID_TAG: identifier})


def segment_tags(label: Label, index: int, made: Provenance) -> tuple[str, dict[str, str]]:
    """Give a segment's ID and tags. The safety state is a tag, since Slicer keeps those when it edits a file."""
    own = {KIND_TAG: label.kind, PROVENANCE_TAG: made.dumps()}
    tags = {**label.tags, **{key: text for key, text in own.items() if text}}
    return tags.pop(_ID_TAG, f"LungDIR_{index + 1}"), tags


def provenance_of_segments(structures: Iterable[Structure]) -> Provenance:
    """Read the safety state from the tags of segments."""
    return Provenance().including(
        *(Provenance.loads(each.label.tags.get(PROVENANCE_TAG, ""), each.name) for each in structures)
    )
