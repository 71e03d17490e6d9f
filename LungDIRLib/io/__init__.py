"""Files and SimpleITK objects to library types, and back."""

import os

PathLike = str | os.PathLike[str]
