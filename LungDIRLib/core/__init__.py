"""What everything else is written in: grids, images, transforms, structures, provenance and errors, in numpy.

There is one frame, LPS patient millimetres, and one axis order: shapes, indices, spacings, points and vectors are all
(x, y, z). ITK and VTK hand out arrays as (z, y, x), so `.T` converts, without a copy, in either direction.
"""

from .errors import InputError, Option
from .grid import Array, Grid, apply_matrix
from .identity import ImageReference, require_one_patient, resolve_image
from .progress import Progress, part_of, silent
from .provenance import Overrides, PatientCheck, Provenance
from .structure import Contoured, Label, Landmarks, Marker, Structure
from .transform import Transform, best_rigid_fit, rigid_matrix
from .volume import AIR_HU, Header, ImageInfo, ReadImage, Volume, reader_of
