"""The commands as Python functions: paths in, files out."""

from ..io import PathLike

__all__ = ["PathLike"]
