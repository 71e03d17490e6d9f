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
from ..io.results import open_result, phase_names
from ..io.tables import write_table
from ..radiotherapy import SpatialRegistration
from ..report import anatomy
from ..workflows import adapt as adaptation
from ..workflows.export import registration_to_export
from ..workflows.outputs import AdaptiveCt
from ..workflows.ventilation import estimate_ventilation, ventilation_of_cycle
from .result import Result, ResultLike, load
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
    folder = Output.at(
        Path(output) / "adaptive.json", "lungdir-adaptive-ct", inputs, ["adaptive.nrrd", "RTSTRUCT.dcm", "adaptive.png"]
    )
    done, title = adaptive_ct(result, **options), "LungDIR adaptive CT"
    registration = result.spatial_registration.starting_at(done.side)
    cone_beam = in_dicom(registration)[1]
    record = done.record() | {"not_seen_ml": done.not_seen.volume_ml, "table": done.table}
    day = registration.reversed().source_ct()
    picture = anatomy.adaptive_picture(
        done.ct, day, done.contours.items, done.not_seen, done.side == "fixed", done.provenance
    )
    with folder.writing(record) as unfinished:
        (unfinished / "adaptive.png").write_bytes(picture)
        write_derived(unfinished / "adaptive.nrrd", done.ct, done.provenance)
        series = export_derived_ct(unfinished / "CT", done.ct, cone_beam, registration.source, title, done.provenance)
        write_contours(unfinished / "RTSTRUCT.dcm", done.contours.items, series, title, done.provenance)
        export_if_not_dicom(unfinished / "CBCT", registration.destination, cone_beam, lambda _: day)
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
        result: A result of an inhale and an exhale scan, or its folder. Of a 4D folder, the phases with the smallest
            and the largest lungs are used.
        output: The folder for the maps and their picture.
        device: As for `register`.
        allow_failed, fixed_image, moving_image, progress: As for `propagate`.

    Example:
        >>> LungDIRLib.ventilation("demo", "ventilation")["jacobian_left_percent"]  # doctest: +SKIP
    """
    cycle = {} if isinstance(result, Result) else _open_cycle(Path(result), fixed_image, moving_image)
    pairs = list(cycle.values()) or [
        load(result, fixed_image=fixed_image, moving_image=moving_image).spatial_registration
    ]
    inputs, names = [scan.path for each in pairs for scan in each.scans], [*_MAPS.values(), "ventilation.png"]
    folder = Output.at(Path(output) / "ventilation.json", "lungdir-ventilation", inputs, names)
    options: dict[str, Any] = {"overrides": Overrides(allow_failed), "device": device, "progress": progress}
    if cycle:
        found, first, last = ventilation_of_cycle(cycle, **options)
        exhale, phases = cycle[first].reversed(), {"exhale_phase": first, "inhale_phase": last}
    else:
        found = estimate_ventilation(pairs[0], **options)
        exhale, phases = pairs[0].starting_at(found.side), {}
    picture = anatomy.ventilation_picture(
        exhale.source_ct(), found.by_jacobian, found.by_hu, found.mask, found.provenance
    )
    with folder.writing(record := found.record() | {"exhale": found.side, **phases, **found.figures}) as unfinished:
        (unfinished / "ventilation.png").write_bytes(picture)
        for part, name in _MAPS.items():
            write_derived(unfinished / name, getattr(found, part), found.provenance, compress=True)
    return record


def _open_cycle(folder: Path, *near: PathLike | None) -> dict[str, SpatialRegistration]:
    """Empty for the result of a pair. `near` are places where the phases may be now."""
    return {name: open_result(folder / "phases" / name, near=(*near, folder)) for name in phase_names(folder)}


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
