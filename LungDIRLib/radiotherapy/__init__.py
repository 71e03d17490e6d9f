"""What a registration is for: contours, 4D CT, ventilation and dose. The values named here need no torch."""

from .contours.structures import Contours, ContourSet, PropagatedStructure, Row, fine_slices, slicewise_grid
from .dose.dose import Dose, DoseEntry
from .dose.histograms import Histogram
from .four_d.phases import Flags, Phase, Trajectory, choose_reference, phase_index
from .spatial_registration import SIDES, SpatialRegistration
