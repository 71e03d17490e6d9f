"""`lungdir export`: a result as DICOM."""

from pathlib import Path
from typing import Any

from ..io.dicom.export import export_registration
from ..io.images import read_volume
from ..io.outputs import Output
from ..io.scans import read_again
from ..io.stored import open_result
from ..radiotherapy.passage import Consent
from . import PathLike


def export_dicom(
    result: PathLike,
    output: PathLike,
    *,
    allow_failed: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
) -> dict[str, Any]:
    """Write a result folder's deformable REG and warped CT into a folder. Returns the record that is left there."""
    passage = open_result(Path(result), fixed_image=fixed_image, moving_image=moving_image)
    record = passage.approve(Consent(allow_failed))
    content = {**record, "findings": [each.summary() for each in passage.findings]}
    with Output(Path(output) / "export.json", "lungdir-export").writing(content) as unfinished:
        export_registration(unfinished, passage, read_volume(Path(result) / "warped.nrrd"), read_again, record)
    return content
