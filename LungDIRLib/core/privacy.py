"""What files that are not DICOM may hold of a patient: UIDs, and a salted hash of the ID to compare patients by."""

import hashlib
from functools import lru_cache

from .volume import ID_HASH, Header

_PREFIX, _ROUNDS = "pbkdf2-sha256$", 20_000
_HARMLESS = (
    *("SliceIndices", "SharesSeries", "FrameNumbers", "PatientPosition", "SeriesNumber", "Modality"),
    *("Manufacturer", "ManufacturerModelName", "StationName", "DeviceSerialNumber", "KVP", "ConvolutionKernel"),
)


def shareable(header: Header) -> dict[str, object]:
    """Keep only what is known not to name the patient. `ID_HASH` in it says that the rest is in the series."""
    kept = {key: value for key, value in header.items() if key.endswith(("UID", "UIDs")) or key in _HARMLESS}
    if "PatientID" in header or ID_HASH in header:
        patient_id = header.get("PatientID") or header.get(ID_HASH, "")
        kept[ID_HASH] = hashed_id(patient_id, header.get("FrameOfReferenceUID", ""))
    return kept


def hashed_id(patient_id: str, frame: str) -> str:
    """Hash an ID, salted by the frame of reference, so that only data on one scan can be linked by it."""
    if not patient_id.strip() or is_hashed(patient_id):
        return patient_id.strip()
    return _hash(patient_id.strip(), hashlib.sha256(frame.encode()).hexdigest()[:16])


def is_hashed(patient_id: str) -> bool:
    """Whether `hashed_id` gave this. It is longer than a DICOM ID may be."""
    return patient_id.startswith(_PREFIX) and patient_id.count("$") == 2


def same_id(first: str, second: str) -> bool | None:
    """Compare two IDs, either of which may be hashed. Hashes with different salts cannot be compared, and give None."""
    first, second = sorted((first, second), key=is_hashed)
    if not is_hashed(second):
        return first == second
    salt = second.split("$")[1]
    if is_hashed(first):
        return first == second if first.split("$")[1] == salt else None
    return _hash(first, salt) == second


@lru_cache(256)
def _hash(patient_id: str, salt: str) -> str:
    digest = hashlib.pbkdf2_hmac("sha256", patient_id.encode(errors="replace"), salt.encode(), _ROUNDS)
    return f"{_PREFIX}{salt}${digest.hex()}"
