"""What an RT Structure Set observes of an ROI: its type, its code, and the density or material that it is assigned."""

from collections.abc import Sequence

from pydicom import Dataset

from ...core.structure import CODE_TAG, MATERIAL_TAG, PROPERTIES_TAG, Label
from .derived import item
from .files import text

_CODE_PARTS = ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")
_PROPERTY = ("ROIPhysicalProperty", "ROIPhysicalPropertyValue")
_ELEMENT = ("ROIElementalCompositionAtomicNumber", "ROIElementalCompositionAtomicMassFraction")


def read_observations(notes: Sequence[Dataset]) -> tuple[str, dict[str, str]]:
    """Give the type and the tags of an ROI, which may have several observations."""

    def first(keyword: str) -> str:
        return next(filter(None, (text(note, keyword) for note in notes)), "")

    codes = [code for note in notes for code in note.get("RTROIIdentificationCodeSequence") or ()]
    properties = [each for note in notes for each in note.get("ROIPhysicalPropertiesSequence") or ()]
    tags = {
        CODE_TAG: "^".join(text(codes[0], part) for part in _CODE_PARTS) if codes else "",
        PROPERTIES_TAG: ";".join(dict.fromkeys(map(_as_text, properties))),
        MATERIAL_TAG: first("MaterialID"),
    }
    return first("RTROIInterpretedType"), {key: value for key, value in tags.items() if value}


def observation(label: Label, number: int) -> Dataset:
    """Make the observation of the ROI of this number."""
    note = item(ObservationNumber=number, ReferencedROINumber=number, ROIInterpreter=None)
    note.RTROIInterpretedType = label.kind or None
    if all(code := label.tags.get(CODE_TAG, "").split("^", 2)) and len(code) == 3:
        note.RTROIIdentificationCodeSequence = [item(**dict(zip(_CODE_PARTS, code, strict=True)))]
    if properties := label.tags.get(PROPERTIES_TAG):
        note.ROIPhysicalPropertiesSequence = list(map(_from_text, properties.split(";")))
    if material := label.tags.get(MATERIAL_TAG):
        note.MaterialID = material
    return note


def _as_text(stated: Dataset) -> str:
    """Such as REL_ELEC_DENSITY=0.6, or with its elements ELEM_FRACTION=1^1=0.112^8=0.888."""
    parts = [(stated, _PROPERTY), *((each, _ELEMENT) for each in stated.get("ROIElementalCompositionSequence") or ())]
    return "^".join("=".join(text(part, keyword) for keyword in keywords) for part, keywords in parts)


def _from_text(stated: str) -> Dataset:
    (name, value), *elements = (part.partition("=")[::2] for part in stated.split("^"))
    made = item(ROIPhysicalProperty=name, ROIPhysicalPropertyValue=value or None)
    if elements:
        made.ROIElementalCompositionSequence = [
            item(**{_ELEMENT[0]: int(number), _ELEMENT[1]: float(share)}) for number, share in elements
        ]
    return made
