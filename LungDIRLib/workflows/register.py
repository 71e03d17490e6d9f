"""Registering two scans, and reviewing a transform from any system: its error map and its QA report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..core import InputError, Landmarks, Option, Overrides, PatientCheck, Transform, Volume
from ..core.approval import Approval
from ..core.identity import require_one_patient
from ..core.progress import Progress, part_of, silent
from ..quality.error_map import ErrorMap, with_alarms
from ..quality.findings import Finding, merged
from ..quality.landmarks import LandmarkErrors, LandmarkPairs, mapped_errors
from ..radiotherapy import ContourSet
from ..registration.error_map import map_errors
from ..registration.guidance.guides import NO_GUIDES, Guides
from ..registration.importing import import_transform
from ..registration.pipeline import register_volumes
from ..registration.result import Registration
from ..report.options import Report, ReportOptions, Tolerances
from ..report.summary import summarise, without_identifiers
from .guides import NOTHING_GIVEN, GuideInputs, contours_on, guides_of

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
            upheld = registration.guides.upheld(registration.verdict.findings)
            found = map_errors(registration.pair, registration.fixed_to_moving, part_of(progress, 0, 0.8), upheld)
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
    guides: GuideInputs = NOTHING_GIVEN,
    landmarks: LandmarkPairs | None = None,
    error_map: bool = False,
    report: bool = False,
    contours: Sequence[ContourSet | None] = (None, None),
    tolerances: Mapping[str, float] | None = None,
    anonymous: bool = False,
    report_points: Landmarks | None = None,
    listed: Mapping[str, Any] | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
    **options: Any,
) -> RegistrationRun:
    """Register two scans of one patient. `options` go to `register_volumes`, and `listed` into the summary.

    `contours`, on the fixed and on the moving scan, hold the structures that `guides` name and the report measures.
    """
    settings = {**(listed or {}), "patient": str(require_one_patient([fixed, moving], overrides))}
    settings |= {name: options[name] for name in ("stiffness", "lesion_search") if options.get(name, 1) != 1}
    for_report = {"tolerances": tolerances, "anonymous": anonymous, "points": report_points}
    steering, asked = prepared((fixed, moving), guides, contours, report, for_report, overrides)
    end = 0.45 if error_map or report else 1
    registration = register_volumes(fixed, moving, guides=steering, progress=part_of(progress, 0, end), **options)
    run = RegistrationRun(registration, measured(registration, landmarks), settings)
    return run.reviewed(asked, part_of(progress, end, 1)) if error_map or report else run


def map_error(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    *,
    findings: Sequence[Finding] = (),
    corrected_from: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> RegistrationRun:
    """Check any transform from fixed to moving, and map its error. `options` go to `import_transform`.

    `findings` are those stored with a result. Some are made only while registering, so they are kept.
    """
    checked = import_transform(fixed, moving, transform, progress=part_of(progress, 0, 0.3), **options)
    checked = replace(
        _with_findings(checked, merged(findings, checked.verdict.findings)), corrected_from=corrected_from
    )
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
    report_points: Landmarks | None = None,
    listed: Mapping[str, Any] | None = None,
    patient: PatientCheck | None = None,
    approval: Approval | None = None,
    overrides: Overrides = Overrides(),
    progress: Progress = silent,
    **options: Any,
) -> Report:
    """Make the QA report on any transform, a failed one too. `options` go to `map_error`.

    `patient` is the check that a result was made with: what was confirmed then is not asked again.
    """
    if patient is not PatientCheck.CONFIRMED:
        patient = require_one_patient([fixed, moving], overrides)
    for_report = {"tolerances": tolerances, "anonymous": anonymous, "points": report_points, "approval": approval}
    asked = prepared((fixed, moving), NOTHING_GIVEN, contours, True, for_report, overrides)[1]
    run = map_error(fixed, moving, transform, progress=part_of(progress, 0, 0.85), **options)
    tre = measured(run.registration, landmarks, transform)
    run = replace(run, tre=tre, settings={**(listed or {}), "patient": str(patient)})
    report = run.reviewed(asked, part_of(progress, 0.3, 1)).report
    assert report is not None
    summary = without_identifiers(report.summary) if anonymous else report.summary
    return replace(report, summary={key: value for key, value in summary.items() if key not in _OF_RESULT_FOLDERS})


def _with_findings(registration: Registration, findings: tuple[Finding, ...]) -> Registration:
    return replace(registration, verdict=replace(registration.verdict, findings=findings))


def measured(
    registration: Registration, landmarks: LandmarkPairs | None, transform: Transform | None = None
) -> LandmarkErrors | None:
    """Measure the errors at landmarks, and mark those that steered. `transform` is as another system gave it."""
    if landmarks is None:
        return None
    own = registration.fixed_to_moving
    errors = mapped_errors(landmarks, own.rigid, (transform or own).map_points(landmarks.fixed))
    used = registration.guides.uses_points(landmarks.fixed, landmarks.moving)
    return replace(errors, used=used) if used.any() else errors


def prepared(
    volumes: Sequence[Volume],
    guides: GuideInputs,
    contours: Sequence[ContourSet | None],
    report: bool,
    for_report: Mapping[str, Any],
    overrides: Overrides,
    earlier: Guides = NO_GUIDES,
) -> tuple[Guides, ReportOptions | None]:
    """Check the guides and what is meant for the report, before the long work begins."""
    if not report and (any(for_report.values()) or (any(contours) and not guides.names_structures)):
        message = "Contours, points to picture, tolerances and anonymity are for the report. Ask for one too"
        raise InputError(message, Option("report", True), ".")
    limits = Tolerances.of(for_report["tolerances"] or {})
    drawn = [contours_on(each, volumes, side, overrides) if each else None for side, each in enumerate(contours)]
    here, there = (tuple(each.structures) if each else () for each in drawn)
    asked = ReportOptions(here, there, **{**for_report, "tolerances": limits}) if report else None
    if asked:
        asked.require_points_in(volumes[0])
    return guides_of(guides, volumes, drawn, overrides, earlier), asked
