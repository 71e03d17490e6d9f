"""The commands as Python functions: paths in, files out."""

import os

PathLike = str | os.PathLike[str]
