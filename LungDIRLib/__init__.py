"""Deformable registration of lung CT.

Importing this package is quick: torch and SimpleITK are loaded when a name that needs them is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .api import Result, register

__version__ = "0.1.0"
__all__ = ["InputError", "Result", "register"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
