"""Deformable registration of lung CT, and what it is for: contours, dose, 4D CT and ventilation.

Importing this package is quick: torch and SimpleITK are loaded when a name that needs them is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.approve import approve
    from .api.correct import correct
    from .api.derived import adapt, adaptive_ct, export_dicom, ventilation
    from .api.dose import accumulate, dose_volume_histograms, dvh, sum_doses
    from .api.four_d import rebuild_itv, register_4d
    from .api.propagate import propagate, propagate_contours, warp_dose
    from .api.register import register, review
    from .api.result import Result, load
    from .api.values import read_contours, read_dose, to_image
    from .core import InputError
    from .quality.error_map import error_over
    from .radiotherapy.contours.structures import Contours
    from .radiotherapy.dose.dose import Dose, DoseEntry
    from .tools.cohorts.batch import run_batch
    from .tools.commissioning.run import commission

__version__ = "0.3.0"
_NAMES = {
    "api.approve": "approve",
    "api.correct": "correct",
    "api.derived": "adapt adaptive_ct export_dicom ventilation",
    "api.dose": "accumulate dose_volume_histograms dvh sum_doses",
    "api.four_d": "rebuild_itv register_4d",
    "api.propagate": "propagate propagate_contours warp_dose",
    "api.register": "register review",
    "api.result": "Result load",
    "api.values": "read_contours read_dose to_image",
    "core": "InputError",
    "quality.error_map": "error_over",
    "radiotherapy.contours.structures": "Contours",
    "radiotherapy.dose.dose": "Dose DoseEntry",
    "tools.cohorts.batch": "run_batch",
    "tools.commissioning.run": "commission",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
