"""Registering two scans, and reviewing a transform from any system: its error map and its QA report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..core import ImageInfo, InputError, Option, Overrides, PatientCheck, Structure, Transform, Volume
from ..core.identity import require_one_patient, resolve_image
from ..core.progress import Progress, part_of, silent
from ..quality.error_map import ErrorMap, with_alarms
from ..quality.findings import Finding, merged
from ..quality.landmarks import LandmarkErrors, LandmarkPairs, landmark_errors, mapped_errors
from ..radiotherapy import ContourSet
from ..registration.error_map import map_errors
from ..registration.importing import import_transform
from ..registration.pipeline import register_volumes
from ..registration.result import Registration
from ..report.options import Report, ReportOptions, Tolerances
from ..report.summary import summarise, without_identifiers

_OF_RESULT_FOLDERS = ("format", "format_version", "direction", "rigid_outside_field_of_view", "seconds")


@dataclass(frozen=True, eq=False)
class RegistrationRun:
    """A new registration with its landmark errors, and with its error map and report if those were asked for."""

    registration: Registration
    tre: LandmarkErrors | None
    settings: Mapping[str, Any]
    """As the summary lists them."""
    error_map: ErrorMap | None = None
    report: Report | None = None

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        if self.report:
            return self.report.summary
        return summarise(self.registration, self.tre, self.settings, self.error_map)

    def reviewed(self, options: ReportOptions | None = None, progress: Progress = silent) -> "RegistrationRun":
        """Add the error map, whose alarms become findings, and given options for one, the report."""
        registration, found, report = self.registration, self.error_map, None
        if found is None:
            found = map_errors(registration.pair, registration.fixed_to_moving, part_of(progress, 0, 0.8))
            registration = _with_findings(registration, with_alarms(registration.verdict.findings, found.findings))
        if options is not None:
            from ..report.pages import make_report  # needs matplotlib and Jinja2, which the error map does not

            progress("Making the report", 0.8)
            report = make_report(registration, found, self.tre, self.settings, options)
        return replace(self, registration=registration, error_map=found, report=report)


def register(
    fixed: Volume,
    moving: Volume,
    *,
    landmarks: LandmarkPairs | None = None,
    error_map: bool = False,
    report: bool = False,
    contours: Sequence[ContourSet | None] = (None, None),
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    listed: Mapping[str, Any] | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
    **options: Any,
) -> RegistrationRun:
    """Register two scans of one patient. `options` go to `register_volumes`, and `listed` into the summary.

    `contours`, on the fixed and on the moving scan, `tolerances` and `anonymous` are for the report.
    """
    if not report and (any(contours) or tolerances or anonymous):
        raise InputError(
            "Contours, tolerances and anonymity are for the report. Ask for one too", Option("report", True), "."
        )
    settings = {**(listed or {}), "patient": str(require_one_patient([fixed, moving], overrides))}
    asked = _report_options((fixed, moving), contours, tolerances, anonymous, overrides) if report else None
    end = 0.45 if error_map or report else 1
    registration = register_volumes(fixed, moving, progress=part_of(progress, 0, end), **options)
    tre = None if landmarks is None else landmark_errors(landmarks, registration.fixed_to_moving)
    run = RegistrationRun(registration, tre, settings)
    return run.reviewed(asked, part_of(progress, end, 1)) if error_map or report else run


def map_error(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    findings: Sequence[Finding] = (),
    progress: Progress = silent,
    **options: Any,
) -> RegistrationRun:
    """Check any transform from fixed to moving, and map its error. `options` go to `import_transform`.

    `findings` are those stored with a result. Some are made only while registering, so they are kept.
    """
    checked = import_transform(fixed, moving, transform, progress=part_of(progress, 0, 0.3), **options)
    checked = _with_findings(checked, merged(findings, checked.verdict.findings))
    return RegistrationRun(checked, None, {}).reviewed(progress=part_of(progress, 0.3, 1))


def review(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    landmarks: LandmarkPairs | None = None,
    contours: Sequence[ContourSet | None] = (None, None),
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    listed: Mapping[str, Any] | None = None,
    patient: PatientCheck | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
    **options: Any,
) -> Report:
    """Make the QA report on any transform, a failed one too. `options` go to `map_error`.

    `patient` is the check that a result was made with: what was confirmed then is not asked again.
    """
    if patient is not PatientCheck.CONFIRMED:
        patient = require_one_patient([fixed, moving], overrides)
    asked = _report_options((fixed, moving), contours, tolerances, anonymous, overrides)
    run = map_error(fixed, moving, transform, progress=part_of(progress, 0, 0.85), **options)
    rigid = run.registration.fixed_to_moving.rigid
    tre = None if landmarks is None else mapped_errors(landmarks, rigid, transform.map_points(landmarks.fixed))
    run = replace(run, tre=tre, settings={**(listed or {}), "patient": str(patient)})
    report = run.reviewed(asked, part_of(progress, 0.3, 1)).report
    assert report is not None
    summary = without_identifiers(report.summary) if anonymous else report.summary
    return replace(report, summary={key: value for key, value in summary.items() if key not in _OF_RESULT_FOLDERS})


def _with_findings(registration: Registration, findings: tuple[Finding, ...]) -> Registration:
    return replace(registration, verdict=replace(registration.verdict, findings=findings))


def _report_options(
    volumes: Sequence[Volume],
    contours: Sequence[ContourSet | None],
    tolerances: Mapping[str, float] | None,
    anonymous: bool,
    overrides: Overrides,
) -> ReportOptions:
    limits = Tolerances.of(tolerances or {})

    def structures(side: int) -> tuple[Structure, ...]:
        if (drawn := contours[side]) is None:
            return ()
        scans = [ImageInfo.of(volume) for volume in volumes]
        scan = scans[resolve_image(drawn.image_reference, scans, side)]
        require_one_patient([drawn.image_reference, scan], overrides)
        found = tuple(drawn.on(scan).structures)
        if not any(scan.grid.contains(each.samples(1000)[0]).any() for each in found):
            raise InputError(f"{drawn.image_reference.name}: it holds no structure that lies within {scan.name}.")
        return found

    return ReportOptions(structures(0), structures(1), limits, anonymous)
