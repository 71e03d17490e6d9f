"""Doses in any file, and lists of doses to sum. What RTDOSE or a volume cannot hold goes into a coverage mask."""

import hashlib
import json
import unicodedata
from dataclasses import replace
from os.path import lexists
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..core import ImageInfo, InputError
from ..core.privacy import hashed_id
from ..radiotherapy.dose.dose import CONVERTED, COVERED, Dose, DoseEntry, alpha_beta_in
from .dicom import is_dicom
from .dicom.files import only_file
from .dicom.rtdose import read_rtdose, write_rtdose
from .images import (
    DOSE_GRID_SCALING,
    is_series,
    itk_takes_for_dicom,
    open_image,
    provenance_of_image,
    read_volume,
    require_file,
    require_image_name,
    write_derived,
    write_volume,
)
from .itk import reading, volume_from_itk
from .paths import with_paths_withheld
from .records import pack_dose, unpack_dose
from .tables import Row, read_table

_KEY, _LABEL, _VERSION = "LungDIR_dose", "LungDIR_dose_label", 1
_COLUMNS: tuple[str, ...] = ("dose", "result", "from", "fractions", "delivered", "phase", "weight", "course", "session")
_COLUMNS += ("dose_type", "summation_type", "recovery", "date", "expected_error")
_SYNONYMS = {"registration": "result", "dose_summation_type": "summation_type", "expected_error_mm": "expected_error"}
_SYNONYMS |= dict.fromkeys(("planned", "planned_fractions", "fractions_planned"), "fractions")
_SYNONYMS |= dict.fromkeys(("delivered_fractions", "fractions_delivered"), "delivered")
_REMARKS = ("name", "note", "notes", "comment", "comments", "remark", "remarks")


def coverage_path(path: Path) -> Path:
    """Where a dose file's coverage mask lies."""
    return path.with_name(f"{path.name}.coverage.nrrd")


def is_rtdose_name(path: Path) -> bool:
    """Whether a name asks for RTDOSE. One that no dose can be written under is refused."""
    return path.suffix.lower() == ".dcm" or not require_image_name(path)


def open_dose(path: Path) -> Dose:
    """Read a dose, with the coverage mask beside it if there is one. A folder must hold one RTDOSE."""
    require_file(path := only_file(path, "RTDOSE"))
    rtdose, beside = read_rtdose(path) if is_dicom(path) or itk_takes_for_dicom(path) else None, coverage_path(path)
    volume = rtdose.volume if rtdose else read_volume(path, is_scan=False)
    if rtdose is None and not is_series(path):
        require_scaled(open_image(path), str(path))
    if not beside.exists():
        return rtdose or _as_labelled(replace(Dose.of(volume), provenance=provenance_of_image(path)), path)
    with reading(beside, "a coverage mask"):
        image = sitk.ReadImage(str(beside))
        stated = image.GetMetaData(_KEY)
    try:
        facts, mask = json.loads(stated), volume_from_itk(image, str(beside))
        if facts["version"] > _VERSION:
            raise ValueError("A later LungDIR wrote it.")
        if facts["sha256"] != _digest(path) or not mask.grid.same_as(volume.grid):
            raise ValueError("The dose has changed since. Remove the mask to use the dose without it.")
        dose = unpack_dose(facts, volume, mask)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{beside}: this is not the coverage of {path.name}. {error}") from error
    if rtdose is None:
        return dose
    origins, reference = dose.origins | rtdose.origins, rtdose.image_reference
    return replace(dose, volume=volume, image_reference=reference, origins=origins, scaling=rtdose.scaling)


def _as_labelled(dose: Dose, path: Path) -> Dose:
    """A volume that has lost its mask still says in its header that it is EQD2 or BED, and what has recovered."""
    if is_series(path) or not (reader := open_image(path)).HasMetaDataKey(_LABEL):
        return dose
    try:
        label = json.loads(reader.GetMetaData(_LABEL))
        if label["version"] > _VERSION or label["quantity"] not in CONVERTED:
            raise ValueError("A later LungDIR wrote it.")
        notes = tuple(map(str, label["notes"]))
        return replace(dose, quantity=label["quantity"], alpha_beta=alpha_beta_in(notes), notes=notes)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: the label in its header cannot be read. {error}") from error


def require_scaled(image: sitk.Image | sitk.ImageFileReader, name: str) -> None:
    """Refuse an image in which ITK has left an RTDOSE's stored whole numbers, which are no Gy."""
    if image.HasMetaDataKey(DOSE_GRID_SCALING) and "integer" in sitk.GetPixelIDValueAsString(image.GetPixelID()):
        raise InputError(
            f"{name}: it holds the stored values of an RTDOSE, without their Dose Grid Scaling. Give the RTDOSE file."
        )


def write_dose(path: Path, dose: Dose, scan: ImageInfo) -> None:
    """Write a dose and its coverage mask: as RTDOSE if the name ends in .dcm, and then `scan` must be `identified`."""
    mask, headers = dose.coverage_mask(), [scan.dicom, dose.volume.dicom]
    if is_rtdose_name(path):
        write_rtdose(path, dose, scan)
        mask = mask.reoriented()
    else:
        notes = [*[dose.uniform_note] * bool(dose.alpha_beta), *dose.recovery_notes]
        label = with_paths_withheld({"version": _VERSION, "quantity": dose.quantity, "notes": notes}, headers)
        header = {_LABEL: json.dumps(label)} if dose.quantity in CONVERTED else None
        write_derived(path, dose.volume, dose.provenance, header=header)
    facts: dict[str, Any] = describe_dose(dose) | pack_dose(dose) | {"version": _VERSION, "sha256": _digest(path)}
    facts["citation"]["patient_id"] = hashed_id(dose.image_reference.patient_id, dose.image_reference.frame)
    facts = with_paths_withheld(facts, headers)
    facts["dicom"] = {"PlanClasses": dose.volume.dicom.get("PlanClasses", {})}
    write_volume(coverage_path(path), mask, compress=True, header={_KEY: json.dumps(facts)})


def describe_dose(dose: Dose) -> dict[str, Any]:
    """Give a dose's entry in a JSON record."""
    voxels = np.bincount(dose.coverage_mask().array.ravel("K"), minlength=COVERED + 1)
    levels = ("unknown", "partial", "unregistered", "covered")
    return {key: getattr(dose, key) for key in ("units", "quantity", "summation", "fractions")} | {
        "label": dose.unit_label,
        "alpha_beta_gy": dose.alpha_beta,
        "fraction_groups": dict(dose.fraction_groups),
        "maximum": float(dose.volume.array.max()),
        "notes": list(dose.remarks),
        "findings": [each.summary() for each in dose.findings],
        "coverage_percent": dict(zip(levels, (100 * voxels / voxels.sum()).round(3).tolist(), strict=True)),
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_entries(path: Path) -> list[DoseEntry]:
    """Read a table of doses. Its paths start from its own folder."""
    table = read_table(path, ["dose"], files=["dose"], wanted=f"dose, and as needed {', '.join(_COLUMNS[1:])}")
    names = {_SYNONYMS.get(column, column): column for column in table.columns}
    if len(names) < len(table.columns):
        raise InputError(f"{path}: two of its columns mean the same: {', '.join(table.columns)}.")
    if unknown := [name for name in names if name not in (*_COLUMNS, *_REMARKS)]:  # a misspelt one would change the sum
        raise InputError(f"{path}: there is no column {unknown[0]!r}. Use {', '.join(_COLUMNS)} and note.")
    if not table.rows:
        raise InputError(f"{path}: the table lists no dose.")
    return [_entry(row, {name: name for name in _COLUMNS} | names) for row in table.rows]


def _entry(row: Row, names: dict[str, str]) -> DoseEntry:
    def count(name: str) -> int | None:
        if not row[names[name]]:
            return None
        if not (number := row.number(names[name])).is_integer():
            raise row.error(f"has {number:g} in column {names[name]}, where a whole number should be")
        return int(number)

    if not row["dose"]:
        raise row.error("names no dose")
    folder, result = row.path.parent, row[names["result"]]
    if row["dose"].startswith("#") and not lexists(folder / row["dose"]):
        raise row.error(f"names {row['dose']!r}, and there is no such file")
    return DoseEntry(
        folder / row["dose"],
        folder / result if result else None,
        row["from"].lower() or None,
        count("fractions"),
        count("delivered"),
        row["phase"],
        weight=row.number("weight") if row["weight"] else None,
        course=unicodedata.normalize("NFC", row["course"]),
        session=unicodedata.normalize("NFC", row["session"]),
        dose_type=row["dose_type"],
        summation_type=row[names["summation_type"]],
        recovery=_fraction(row, "recovery"),
        date=row["date"],
        expected_error=row.number(names["expected_error"]) if row[names["expected_error"]] else None,
    )


def _fraction(row: Row, column: str) -> float | None:
    """A spreadsheet saves 0.25 as 25% if that is how it shows it."""
    if not (text := row[column]):
        return None
    return replace(row, cells={column: text.rstrip("%").strip()}).number(column) / (100 if text.endswith("%") else 1)
