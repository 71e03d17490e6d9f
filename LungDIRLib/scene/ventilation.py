"""The job of estimating ventilation from a result."""

from dataclasses import dataclass

import slicer

from ..progress import Progress, part_of
from ..radiotherapy.contours import Row
from ..radiotherapy.lung_function import Ventilation
from ..radiotherapy.passage import Consent
from .display import VENTILATION, show_on_scale
from .passages import approved, open_passage
from .products import new_folder
from .results import ResultNodes
from .running import in_worker, job
from .steps import Steps
from .writing import table_node, volume_node

_METHODS = {"jacobian": "Jacobian", "hu": "HU change"}


@dataclass(frozen=True)
class VentilationNodes:
    by_jacobian: slicer.vtkMRMLScalarVolumeNode
    by_hu: slicer.vtkMRMLScalarVolumeNode
    mask: slicer.vtkMRMLLabelMapVolumeNode
    """1 in the right lung and 2 in the left."""
    exhale: slicer.vtkMRMLScalarVolumeNode
    """The scan that they lie on."""
    table: slicer.vtkMRMLTableNode
    rows: list[Row]


@job
def ventilation_steps(result: ResultNodes, consent: Consent, progress: Progress) -> Steps[VentilationNodes]:
    progress("Reading the inputs", 0)
    passage, scans = yield from open_passage(result)
    record = approved(result, passage, consent)
    found: Ventilation = yield from in_worker(
        "registration.ventilation",
        part_of(progress, 0.1, 0.9),
        fixed=scans["fixed"],
        moving=scans["moving"],
        passage=passage,
        consent=consent,
        device=result.settings.device,
    )
    maps = []
    for volume in (found.by_jacobian, found.by_hu, found.mask):
        maps.append(volume_node(volume, of_labels=volume is found.mask))
        yield
    result.require_fresh()
    exhale, figures = result.scans[found.exhale_side], found.figures
    lungs = {key: value for key, value in figures.items() if "_lung_" in key}
    rows: list[Row] = [
        {
            "by": title,
            **{part: figures[f"{key}_{part}"] for part in ("left_percent", "right_percent", "total_ml")},
            **lungs,
        }
        for key, title in _METHODS.items()
    ]
    with new_folder(f"ventilation of {exhale.GetName()}", record) as folder:
        for node, title in zip(maps, _METHODS.values(), strict=False):
            folder.add(node, f"Ventilation by {title}", on=exhale)
            show_on_scale(node, VENTILATION, f"Ventilation\n(a surrogate)\nVolume gained,\nby {title}")
        folder.add(maps[2], "Ventilated lungs", on=exhale).CreateDefaultDisplayNodes()
        meaning = "A surrogate: (inhale volume - exhale volume) / exhale volume, without tumours and large vessels."
        table = folder.add(table_node(rows, meaning), "Ventilation shares")
    progress("Done", 1)
    return VentilationNodes(maps[0], maps[1], maps[2], exhale, table, rows)
