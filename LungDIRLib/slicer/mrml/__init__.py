"""MRML nodes to library types and back. No Qt and no torch.

Slicer's frame is RAS and the library's is LPS. Everything here is in world coordinates: parent transforms are honoured.
"""

import numpy as np

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""
