"""A collapsed section for each job, in the order in which the panel shows them."""

from .accumulation import AccumulationSection
from .adaptation import AdaptationSection
from .assurance import AssuranceSection
from .contours import ContoursSection
from .dose import DoseSection
from .dvh import DvhSection
from .export import ExportSection
from .four_d import FourDSection
from .ventilation import VentilationSection

SECTIONS = (
    ContoursSection,
    FourDSection,
    VentilationSection,
    DoseSection,
    AccumulationSection,
    DvhSection,
    AdaptationSection,
    AssuranceSection,
    ExportSection,
)
