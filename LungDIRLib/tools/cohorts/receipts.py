"""Knowing a finished row again: by what went in and what came out, and never by names or dates."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from ... import __version__
from ...core import InputError
from ...io.checksums import checksum
from ...io.images import is_series, open_image, require_file
from ...io.itk import reading
from ...io.outputs import CHECKSUMS_FILE, Output
from ...io.tables import write_json
from ...report.summary import RESULT_FORMAT

RECEIPT = "batch.json"
_FORMAT = {"format": "lungdir-batch-row", "format_version": 1}
_BUNDLED = Path(__file__).parents[2] / "networks" / "bundled"
_VOXELS_ELSEWHERE = re.compile(rb"^(ElementDataFile\s*=(?!\s*LOCAL\b)|data ?file:)", re.MULTILINE)


def order_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Gather all that decides a result, as JSON holds it. The device does not."""
    stated = {key: value for key, value in sorted(options.items()) if key != "device" and value is not None}
    return _FORMAT | {
        "lungdir_version": __version__,
        "bundled_weights": _digest(sorted(_BUNDLED.glob("*.safetensors"))),
        "options": {key: _content(value) if isinstance(value, Path) else value for key, value in stated.items()},
    }


def write_receipt(folder: Path, order: Mapping[str, Any]) -> None:
    """Record the order. The result has its own checksums, this file's among them."""
    write_json(folder / RECEIPT, {"order": order})


def is_finished(folder: Path, order: Mapping[str, Any]) -> bool:
    """Whether a folder holds the untouched result of this very order."""
    output = Output(folder / "summary.json", RESULT_FORMAT, names=[CHECKSUMS_FILE], receipt=vouched_for(folder))
    return _receipt(folder).get("order") == order and output.is_untouched(RECEIPT)


def vouched_for(folder: Path) -> dict[str, str] | None:
    """The checksums of a folder's receipt and of the files that one of release 0.2 lists; None without a receipt."""
    if not (receipt := _receipt(folder)):
        return None
    return dict(receipt.get("files", {})) | {RECEIPT: checksum(folder / RECEIPT)}


def _receipt(folder: Path) -> dict[str, Any]:
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        return dict(receipt) if receipt["order"]["format"] == _FORMAT["format"] else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _content(path: Path) -> str:
    if is_series(path):
        from ...io.dicom.series import choose_series

        series = choose_series(path)
        frames = series.scan().dicom.get("FrameNumbers", [])
        files = sorted(_digest([Path(name)]) for name in {str(header.filename) for header in series.headers})
        return hashlib.sha256(json.dumps([files, frames]).encode()).hexdigest()
    require_file(path)
    with path.open("rb") as file:
        apart = _VOXELS_ELSEWHERE.search(file.read(2**16)) or re.search(r"\.(hdr|img)(\.gz)?$", path.name.lower())
    if not apart:
        return _digest([path])
    with reading(path, "an image"):
        image = open_image(path).Execute()
    return f"{sitk.Hash(image)} {image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()}"


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        except OSError as error:
            raise InputError(f"{path}: cannot be read. {error.strerror or error}") from error
    return digest.hexdigest()
