"""Deformable registration of lung CT.

Importing this package is quick: torch and SimpleITK are loaded when a name that needs them is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .api import Result, register
    from .cohorts.batch import run_batch
    from .commissioning.run import commission
    from .jobs.accumulate import accumulate
    from .jobs.adapt import adapt
    from .jobs.dvh import dvh
    from .jobs.export import export_dicom
    from .jobs.four_d import register_4d
    from .jobs.itv import rebuild_itv
    from .jobs.propagate import propagate
    from .jobs.ventilation import ventilation

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "Result",
    "accumulate",
    "adapt",
    "commission",
    "dvh",
    "export_dicom",
    "propagate",
    "rebuild_itv",
    "register",
    "register_4d",
    "run_batch",
    "ventilation",
]
_HOMES = {
    "Result": "api",
    "register": "api",
    "run_batch": "cohorts.batch",
    "commission": "commissioning.run",
    "export_dicom": "jobs.export",
    "rebuild_itv": "jobs.itv",
    "register_4d": "jobs.four_d",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("." + _HOMES.get(name, f"jobs.{name}"), __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
