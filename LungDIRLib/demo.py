"""A registration that needs no data."""

from dataclasses import replace
from pathlib import Path

from .api import Result
from .io.folders import staged
from .io.itk import volume_to_itk, write_image
from .io.points import write_landmarks
from .io.results import RESULT_FILES, require_room
from .progress import Progress, part_of
from .quality.landmarks import LandmarkPairs, landmark_errors
from .registration.pipeline import register_volumes
from .report.options import ReportOptions
from .simulation.phantom import Phantom

_FILES = ("phantom-exhale.nrrd", "phantom-inhale.nrrd", "phantom-exhale.csv", "phantom-inhale.csv", *RESULT_FILES)


def run_demo(folder: Path, *, device: str, progress: Progress, error_map: bool = False, report: bool = False) -> Result:
    """Leaves a result folder, and in it the phantom's two scans and their landmarks."""
    require_room(folder, (), _FILES)
    progress("Making the phantom", 0)
    phantom = Phantom()
    scans = [
        replace(scan, path=str(folder.absolute() / f"{scan.name}.nrrd"))
        for scan in (phantom.exhale(), phantom.inhale())
    ]
    registration = register_volumes(*scans, device=device, progress=part_of(progress, 0.3, 0.6))
    marks = phantom.landmark_pairs()
    pairs = LandmarkPairs(marks[0].labels, marks[0].points, marks[1].points, "label")
    result = Result(registration, landmark_errors(pairs, registration.fixed_to_moving), {}, ())
    if error_map or report:
        result = result.reviewed(ReportOptions() if report else None, part_of(progress, 0.6, 0.9))
    progress("Writing", 0.9)
    with staged(folder, _FILES) as unfinished:
        for scan, landmarks in zip(scans, marks, strict=True):
            write_image(unfinished / f"{scan.name}.nrrd", volume_to_itk(scan))
            write_landmarks(unfinished / f"{scan.name}.csv", landmarks)
        result.write_into(unfinished)
    return result
