"""A summary that may leave the clinic."""

from typing import Any

_HARMLESS_SETTINGS = ("method", "device", "patient", "fixed_hu_offset", "moving_hu_offset")


def without_identifiers(summary: dict[str, Any]) -> dict[str, Any]:
    """Keeps only what is known to be harmless, since any path or free text may name the patient."""
    scans = {
        side: {"name": f"the {side} image", "grid": summary[side]["grid"], "dicom": {}} for side in ("fixed", "moving")
    }
    settings = {
        name: "given" if isinstance(value, str) and name not in _HARMLESS_SETTINGS else value
        for name, value in summary["settings"].items()
    }
    return summary | scans | {"settings": settings}
