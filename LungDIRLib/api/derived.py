"""What is made of a result and its scans: the adaptive CT, ventilation maps, and the result as DICOM."""

from functools import partial
from pathlib import Path
from typing import Any

from ..core import Overrides, Progress, silent
from ..io import PathLike
from ..io.contours import write_contours
from ..io.dicom.export import export_derived_ct, export_if_not_dicom, export_registration, in_dicom
from ..io.images import write_derived
from ..io.outputs import Output
from ..io.tables import write_table
from ..workflows import adapt as adaptation
from ..workflows.export import registration_to_export
from ..workflows.outputs import AdaptiveCt
from ..workflows.ventilation import estimate_ventilation
from .result import ResultLike, load
from .values import ContoursLike, read_contours

_MAPS = {"by_jacobian": "ventilation-jacobian.nrrd", "by_hu": "ventilation-hu.nrrd", "mask": "ventilation-mask.nrrd"}


def adaptive_ct(
    result: ResultLike,
    *,
    side: str | None = None,
    contours: ContoursLike | None = None,
    allow_failed: bool = False,
    same_patient: bool = False,
    progress: Progress = silent,
) -> AdaptiveCt:
    """Deform the planning CT to the anatomy of a cone-beam CT, in memory.

    Args:
        result: A result of those two scans, or its folder.
        side: "fixed" or "moving": which of them is the planning CT, unless the contours refer to it.
        contours: On the planning CT, to be propagated with it.
        allow_failed, same_patient, progress: As for `propagate`.

    Returns:
        The `ct`, its `contours`, their `table`, and the structure `not_seen`.

    Example:
        >>> image = LungDIRLib.to_image(LungDIRLib.adaptive_ct(result, side="moving").ct)  # doctest: +SKIP
    """
    drawn, overrides = None if contours is None else read_contours(contours), Overrides(allow_failed, same_patient)
    registration = load(result).spatial_registration
    return adaptation.adaptive_ct(registration, side=side, contours=drawn, overrides=overrides, progress=progress)


def adapt(
    result: ResultLike,
    output: PathLike,
    *,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the adaptive CT into the folder `output`, as `lungdir adapt` does, and return the record there.

    The images are as for `load`, and the options are those of `adaptive_ct`.

    Example:
        >>> LungDIRLib.adapt("day", "adaptive", contours="RS.dcm")["not_seen_ml"]  # doctest: +SKIP
    """
    result = load(result, fixed_image=fixed_image, moving_image=moving_image)
    inputs = [options.get("contours"), *(scan.path for scan in result.spatial_registration.scans)]
    folder = Output.at(Path(output) / "adaptive.json", "lungdir-adaptive-ct", inputs, ["adaptive.nrrd", "RTSTRUCT.dcm"])
    done, title = adaptive_ct(result, **options), "LungDIR adaptive CT"
    registration = result.spatial_registration.starting_at(done.side)
    cone_beam = in_dicom(registration)[1]
    record = done.record() | {"not_seen_ml": done.not_seen.volume_ml, "table": done.table}
    with folder.writing(record) as unfinished:
        write_derived(unfinished / "adaptive.nrrd", done.ct, done.provenance)
        series = export_derived_ct(unfinished / "CT", done.ct, cone_beam, registration.source, title, done.provenance)
        write_contours(unfinished / "RTSTRUCT.dcm", done.contours.items, series, title, done.provenance)
        export_if_not_dicom(unfinished / "CBCT", registration.destination, cone_beam, registration.read)
        if done.propagated:
            write_table(unfinished / "contours.csv", done.table)
    return record


def ventilation(
    result: ResultLike,
    output: PathLike,
    *,
    allow_failed: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write two surrogates of ventilation, as `lungdir ventilation` does, and return the record of their figures.

    Args:
        result: A result of an inhale and an exhale scan, or its folder.
        output: The folder for the maps.
        device: As for `register`.
        allow_failed, fixed_image, moving_image, progress: As for `propagate`.

    Example:
        >>> LungDIRLib.ventilation("demo", "ventilation")["jacobian_left_percent"]  # doctest: +SKIP
    """
    registration = load(result, fixed_image=fixed_image, moving_image=moving_image).spatial_registration
    inputs = [scan.path for scan in registration.scans]
    folder = Output.at(Path(output) / "ventilation.json", "lungdir-ventilation", inputs, _MAPS.values())
    found = estimate_ventilation(registration, overrides=Overrides(allow_failed), device=device, progress=progress)
    with folder.writing(record := found.record() | {"exhale": found.side, **found.figures}) as unfinished:
        for part, name in _MAPS.items():
            write_derived(unfinished / name, getattr(found, part), found.provenance, compress=True)
    return record


def export_dicom(
    result: ResultLike,
    output: PathLike,
    *,
    allow_failed: bool = False,
    fixed_image: PathLike | None = None,
    moving_image: PathLike | None = None,
) -> dict[str, Any]:
    """Write a deformable REG and the warped CT into the folder `output`, as `lungdir export` does.

    The other arguments are as for `propagate`. It returns the record that is left there.

    Example:
        >>> LungDIRLib.export_dicom(result, "dicom")  # doctest: +SKIP
    """
    result = load(result, fixed_image=fixed_image, moving_image=moving_image)
    registration = result.spatial_registration
    folder = Output.at(Path(output) / "export.json", "lungdir-export", [scan.path for scan in registration.scans])
    done = registration_to_export(registration, partial(result.volume, "warped"), overrides=Overrides(allow_failed))
    with folder.writing(record := done.record()) as unfinished:
        export_registration(unfinished, registration, done.image, done.provenance)
    return record
