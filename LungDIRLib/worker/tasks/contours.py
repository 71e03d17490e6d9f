from pathlib import Path
from typing import Any

from ...geometry import Scan, Structure, Volume
from ...identity import Citation
from ...io.contours import label_map_contours, open_contours
from ...radiotherapy.contours import Carried, Contours
from ...radiotherapy.propagation import propagate_contours
from . import Channel


def citation(channel: Channel, path: Path) -> Citation:
    return open_contours(path).citation


def read(channel: Channel, path: Path, scan: Scan) -> Contours:
    return open_contours(path).on(scan)


def split(channel: Channel, image: Volume) -> list[Structure]:
    return label_map_contours(image).on(Scan(image.name, image.grid)).structures


def propagate(channel: Channel, **arguments: Any) -> list[Carried]:
    return propagate_contours(progress=channel.progress, **arguments)
