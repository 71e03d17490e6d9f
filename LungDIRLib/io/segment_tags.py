"""What Slicer keeps of a segment besides its name and colour, in a file and in a node alike."""

from collections.abc import Mapping
from dataclasses import replace

from ..geometry import Label

KIND_TAG = "RTROIInterpretedType"
_ID_TAG = "Segment ID"


def segment_label(label: Label, identifier: str, tags: Mapping[str, str]) -> Label:
    others = {key: text for key, text in tags.items() if key != KIND_TAG}
    return replace(label, kind=tags.get(KIND_TAG, ""), tags=others | {_ID_TAG: identifier})


def segment_tags(label: Label, index: int) -> tuple[str, dict[str, str]]:
    """The segment's ID, and its tags."""
    tags = {**label.tags, **({KIND_TAG: label.kind} if label.kind else {})}
    return tags.pop(_ID_TAG, f"LungDIR_{index + 1}"), tags
