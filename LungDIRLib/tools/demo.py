"""A registration that needs no data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..api.result import Result
from ..core import Progress, part_of
from ..io.images import write_volume
from ..io.landmarks import write_landmarks
from ..io.results import result_output
from ..quality.landmarks import LandmarkPairs
from ..workflows.register import register
from .simulation.phantom import Phantom

_FILES = ("phantom-exhale.nrrd", "phantom-inhale.nrrd", "phantom-exhale.csv", "phantom-inhale.csv")


def run_demo(output: Path, *, progress: Progress, **options: Any) -> Result:
    """Register the phantom, and leave its two scans and their landmarks in the result folder."""
    folder = result_output(output, (), _FILES)
    progress("Making the phantom", 0)
    phantom = Phantom()
    scans = [phantom.exhale(), phantom.inhale()]
    scans = [replace(scan, path=str(output.absolute() / f"{scan.name}.nrrd")) for scan in scans]
    marks = phantom.landmark_pairs()
    pairs = LandmarkPairs(marks[0].labels, marks[0].points, marks[1].points, "label")
    result = Result(register(*scans, landmarks=pairs, progress=part_of(progress, 0.3, 0.9), **options))
    progress("Writing", 0.9)
    with folder.writing(result.summary) as unfinished:
        for scan, landmarks in zip(scans, marks, strict=True):
            write_volume(unfinished / f"{scan.name}.nrrd", scan)
            write_landmarks(unfinished / f"{scan.name}.csv", landmarks)
        result.write_into(unfinished)
    return result
