"""The contours of one ROI, to and from bytes.

A thresholded lung or skeleton has tens of thousands, and pydicom would spend a minute making objects of them.
"""

import struct
from collections.abc import Iterable, Iterator

import numpy as np
from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from ...geometry import Array

_ITEM, _SEQUENCE, _GEOMETRY, _COUNT, _DATA = 0xFFFEE000, 0x30060040, 0x30060042, 0x30060046, 0x30060050


def read_contours(roi: Dataset) -> Iterator[tuple[str, Array]]:
    """The geometric type and the points of each contour that has any."""
    for contour in roi.get("ContourSequence", []):
        stored = contour.get_item(_DATA)
        if stored is not None and stored.value:
            points = np.array(list(map(float, stored.value.rstrip(b" \0").split(b"\\")))).reshape(-1, 3)
            if not np.abs(points).max() < 1e5:
                raise ValueError("A contour has coordinates that are not finite, or beyond 100 m.")
            geometry = contour.get_item(_GEOMETRY).value
            yield (geometry.decode() if isinstance(geometry, bytes) else geometry).strip(" \0"), points


def on_slice(image: Dataset) -> bytes:
    """How a contour names the slice that it lies on."""
    holder, stream = Dataset(), DicomBytesIO()
    holder.ContourImageSequence = [image]
    stream.is_little_endian = stream.is_implicit_VR = True
    write_dataset(stream, holder)
    return bytes(stream.getvalue())


def set_contours(roi: Dataset, contours: Iterable[tuple[bytes, str, Array]]) -> None:
    """Each is `on_slice` or nothing, its geometric type, and its points. Only for a file in implicit VR."""
    items = []
    for where, geometry, points in contours:
        data = b"\\".join([b"%.3f"] * points.size) % tuple(points.ravel().tolist())
        fields = (_GEOMETRY, geometry.encode()), (_COUNT, b"%d" % len(points)), (_DATA, data)
        items.append(_element(_ITEM, where + b"".join(_element(*field) for field in fields)))
    if items:
        roi.add_new(_SEQUENCE, "OB", b"".join(items))  # an implicit VR file does not store "OB"


def _element(tag: int, value: bytes) -> bytes:
    value += b" " * (len(value) % 2)
    return struct.pack("<HHI", *divmod(tag, 2**16), len(value)) + value
