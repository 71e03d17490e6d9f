"""A collapsed section for each job, in the order in which the panel shows them."""

from .contours import AdaptationSection, ContoursSection
from .dose import AccumulationSection, DoseSection, DvhSection
from .export import ExportSection
from .four_d import FourDSection, VentilationSection
from .qa import QaSection

SECTIONS = (
    ContoursSection,
    FourDSection,
    VentilationSection,
    DoseSection,
    AccumulationSection,
    DvhSection,
    AdaptationSection,
    QaSection,
    ExportSection,
)
