"""Opening DICOM files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom import Dataset

from ...core import InputError
from . import is_dicom


@contextmanager
def understanding(path: object) -> Iterator[None]:
    """Report any error within as a damaged file. pydicom parses late, and has no one exception for that."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: the DICOM file is damaged or incomplete. {error}") from error


def read_header(path: Path, keywords: Sequence[str] | None = None) -> Dataset:
    """Read a file's attributes, or only those named, without its pixels."""
    with understanding(path):
        tags = None if keywords is None else ["SOPClassUID", *keywords]
        return pydicom.dcmread(path, stop_before_pixels=True, specific_tags=tags, force=True)


def headers_in(folder: Path, keywords: Sequence[str]) -> Iterator[Dataset]:
    """Read the header of every DICOM file at any depth, or of one file."""
    for path in [folder] if folder.is_file() else sorted(folder.rglob("*")):
        if path.is_file() and is_dicom(path):
            yield read_header(path, keywords)


def class_of(header: Dataset) -> str:
    """The SOP Class UID."""
    return str(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID", ""))


def text(header: Dataset, keyword: str) -> str:
    """Read an attribute as text, empty if it is missing. Several values are joined by backslashes."""
    value = header.get(keyword)
    if isinstance(value, pydicom.multival.MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def only_file(path: Path, modality: str) -> Path:
    """Find the one file of a modality in a folder. A path that is no folder stands for itself."""
    if not path.is_dir():
        return path
    found = [str(each.filename) for each in headers_in(path, ["Modality"]) if text(each, "Modality") == modality]
    if len(found) != 1:
        raise InputError(f"{path}: the folder holds {len(found)} {modality} files. Give one file. {', '.join(found)}")
    return Path(found[0])
