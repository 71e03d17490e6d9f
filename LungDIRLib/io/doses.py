"""A dose in any file: RTDOSE or a volume in Gy. What those cannot hold goes into the coverage mask beside them."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..errors import InputError
from ..geometry import Scan
from ..identity import Citation
from ..radiotherapy.dose import COVERED, Dose
from .dicom import is_dicom
from .dicom.dose_reading import read_rtdose
from .dicom.dose_writing import write_rtdose
from .dicom.files import headers_in, text
from .findings import pack_findings, unpack_findings
from .images import read_volume, require_file, require_image_name, write_volume
from .itk import reading, volume_from_itk, volume_to_itk, write_image

_KEY, _VERSION = "LungDIR_dose", 1


def coverage_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.coverage.nrrd")


def is_rtdose_name(path: Path) -> bool:
    """Refuses a name that no dose can be written under."""
    return path.suffix.lower() == ".dcm" or not require_image_name(path)


def read_dose(path: Path) -> Dose:
    """A folder must hold one RTDOSE."""
    path = _only_dose(path) if path.is_dir() else path
    require_file(path)
    as_dicom = is_dicom(path)
    dose = read_rtdose(path) if as_dicom else None
    if not coverage_path(path).exists():
        return dose or Dose.of(read_volume(path, is_scan=False))
    with reading(coverage_path(path), "a coverage mask"):
        image = sitk.ReadImage(str(coverage_path(path)))
        stated = image.GetMetaData(_KEY)
    try:
        facts, mask = json.loads(stated), volume_from_itk(image, str(coverage_path(path)))
        if facts["version"] > _VERSION:
            raise ValueError("A later LungDIR wrote it.")
        if dose is None:
            volume = read_volume(path, is_scan=False)
            citation = {key: frozenset(v) if isinstance(v, list) else v for key, v in facts["citation"].items()}
            dose = Dose(replace(volume, dicom=facts["dicom"]), Citation(**citation | {"name": str(path)}))  # type: ignore[arg-type]
        if facts["sha256"] != _digest(path) or not mask.grid.same_as(dose.grid):
            raise ValueError("The dose has changed since. Remove the mask to use the dose without it.")
        return replace(
            dose,
            coverage=mask.array.astype(np.uint8).clip(0, COVERED),
            parts=frozenset(map(tuple, facts["parts"])),
            origins=dose.origins | frozenset(facts["origins"]),
            notes=tuple(facts["notes"]),
            findings=unpack_findings(facts.get("findings"), str(coverage_path(path))),
            **{key: facts[key] for key in ("units", "quantity", "summation", "fractions", "record")},
        )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{coverage_path(path)}: this is not the coverage of {path.name}. {error}") from error


def write_dose(path: Path, dose: Dose, scan: Scan) -> None:
    """RTDOSE if the name ends in .dcm, and then `scan` must be `identified`; and the coverage mask."""
    mask = dose.coverage_mask()
    if is_rtdose_name(path):
        write_rtdose(path, dose, scan)
        mask = mask.reoriented()
    else:
        write_volume(path, dose.volume)
    facts = describe_dose(dose) | {
        "version": _VERSION,
        "sha256": _digest(path),
        "parts": dose.parts,
        "origins": dose.origins,
        "citation": asdict(dose.citation),
        "dicom": {"PlanClasses": dose.volume.dicom.get("PlanClasses", {})},
        "record": dict(dose.record),
        "findings": pack_findings(dose.findings),
    }
    image = volume_to_itk(mask)
    image.SetMetaData(_KEY, json.dumps(facts, default=sorted))
    write_image(coverage_path(path), image, compress=True)


def describe_dose(dose: Dose) -> dict[str, Any]:
    voxels = np.bincount(dose.coverage_mask().array.ravel("K"), minlength=COVERED + 1)
    levels = ("unknown", "partial", "unregistered", "covered")
    return {key: getattr(dose, key) for key in ("units", "quantity", "summation", "fractions")} | {
        "label": dose.unit_label,
        "maximum": float(dose.volume.array.max()),
        "notes": list(dose.notes),
        "findings": [each.summary() for each in dose.findings],
        "coverage_percent": dict(zip(levels, (100 * voxels / voxels.sum()).round(3).tolist(), strict=True)),
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _only_dose(folder: Path) -> Path:
    found = [str(each.filename) for each in headers_in(folder, ["Modality"]) if text(each, "Modality") == "RTDOSE"]
    if len(found) != 1:
        raise InputError(f"{folder}: the folder holds {len(found)} doses. Give one file. {', '.join(found)}")
    return Path(found[0])
