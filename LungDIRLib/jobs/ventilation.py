"""`lungdir ventilation`."""

from pathlib import Path
from typing import Any

from ..io.images import write_volume
from ..io.outputs import Output
from ..io.scans import read_again
from ..io.stored import open_result
from ..progress import Progress, silent
from ..radiotherapy.passage import Consent
from ..radiotherapy.ventilation import estimate_ventilation
from . import PathLike

_FILES = {"by_jacobian": "ventilation-jacobian.nrrd", "by_hu": "ventilation-hu.nrrd", "mask": "ventilation-mask.nrrd"}


def ventilation(
    result: PathLike,
    output: PathLike,
    *,
    allow_failed: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write both ventilation maps of a result folder into a folder. Returns the record that is left there."""
    folder = Output(Path(output) / "ventilation.json", "lungdir-ventilation")
    folder.require_room(_FILES.values())
    passage, consent = (
        open_result(Path(result), fixed_image=fixed_image, moving_image=moving_image),
        Consent(allow_failed),
    )
    passage.approve(consent)
    scans = read_again(passage.source), read_again(passage.destination)
    found = estimate_ventilation(*scans, passage, consent=consent, device=device, progress=progress)
    findings = [each.summary() for each in passage.findings]
    record = {**found.record, "findings": findings, "exhale": found.exhale_side, **found.figures}
    with folder.writing(record) as unfinished:
        for part, name in _FILES.items():
            write_volume(unfinished / name, getattr(found, part), compress=True)
    return record
