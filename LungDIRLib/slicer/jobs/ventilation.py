"""The job of estimating ventilation from a result."""

from dataclasses import dataclass
from typing import Any

import slicer

from ...progress import Progress, part_of
from ...radiotherapy.contours.structures import Row
from ...workflows.outputs import Ventilation
from ..mrml.convert import table_node, volume_node
from ..mrml.display import VENTILATION, show_on_scale
from ..mrml.provenance import new_folder
from ..mrml.registrations import open_registration
from ..mrml.results import ResultNodes
from ..steps import Steps
from ..worker.running import in_worker, job

_METHODS = {"jacobian": "Jacobian", "hu": "HU change"}


@dataclass(frozen=True)
class VentilationNodes:
    """Both surrogates of ventilation, with their mask and their table."""

    by_jacobian: slicer.vtkMRMLScalarVolumeNode
    by_hu: slicer.vtkMRMLScalarVolumeNode
    mask: slicer.vtkMRMLLabelMapVolumeNode
    """1 in the right lung and 2 in the left."""
    exhale: slicer.vtkMRMLScalarVolumeNode
    """The scan that they lie on."""
    table: slicer.vtkMRMLTableNode
    rows: list[Row]


@job
def ventilation(result: ResultNodes, *, progress: Progress, **options: Any) -> Steps[VentilationNodes]:
    """Add both surrogates of ventilation."""
    options |= {"registration": (yield from open_registration(result)), "progress": part_of(progress, 0.1, 0.9)}
    found: Ventilation = yield from in_worker(
        "workflows.ventilation.estimate_ventilation", device=result.settings.device, **options
    )
    maps = []
    for volume in (found.by_jacobian, found.by_hu, found.mask):
        maps.append(volume_node(volume, of_labels=volume is found.mask))
        yield
    result.require_fresh()
    exhale, figures = result.scans[found.side], found.figures
    lungs = {key: value for key, value in figures.items() if "_lung_" in key}
    parts = "left_percent", "right_percent", "total_ml"
    rows: list[Row] = [
        {"by": title, **{part: figures[f"{key}_{part}"] for part in parts}, **lungs} for key, title in _METHODS.items()
    ]
    with new_folder(f"ventilation of {exhale.GetName()}", found.provenance) as folder:
        for node, title in zip(maps, _METHODS.values(), strict=False):
            folder.add(node, f"Ventilation by {title}", on=exhale)
            show_on_scale(node, VENTILATION, f"Ventilation\n(a surrogate)\nVolume gained,\nby {title}")
        folder.add(maps[2], "Ventilated lungs", on=exhale).CreateDefaultDisplayNodes()
        meaning = "A surrogate: (inhale volume - exhale volume) / exhale volume, without tumours and large vessels."
        table = folder.add(table_node(rows, meaning), "Ventilation shares")
    return VentilationNodes(maps[0], maps[1], maps[2], exhale, table, rows)
