"""The simulated patient of the tutorials, written as a planning system would export it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import dcmread
from pydicom.uid import RTPlanStorage

from ..core import Grid, ImageInfo, Label, Landmarks, Progress, Provenance, Structure, Transform, Volume, rigid_matrix
from ..core.structure import FULL
from ..io.dicom.derived import identified, item, new_object, save
from ..io.dicom.export import derived_scan, write_ct
from ..io.dicom.rtdose import write_rtdose
from ..io.dicom.structures import write_structure_set
from ..io.landmarks import write_landmarks
from ..io.outputs import Output
from ..io.tables import write_table
from ..radiotherapy import fine_slices
from ..radiotherapy.dose.dose import Dose
from .simulation.faults import with_bump
from .simulation.patient import Ball, Visit, occupancy, on_grid
from .simulation.phantom import Phantom

PHANTOM = Phantom(spacing_mm=(2.0, 2.0, 2.5))
PHASES = {0: 0.0, 10: 0.12, 20: 0.42, 30: 0.74, 40: 0.94, 50: 1.0, 60: 0.9, 70: 0.66, 80: 0.34, 90: 0.08}
"""How far the phantom has breathed out, by the percentage of the cycle."""
_PATIENT = {"PatientName": "LungDIR^Phantom", "PatientID": "LungDIR-demo", "StudyDescription": "Simulated"}
_PTV_MARGIN_MM = 7
_LABELS = {
    "Body": ("EXTERNAL", (200, 200, 200)),
    "Lung R": ("ORGAN", (80, 160, 255)),
    "Lung L": ("ORGAN", (80, 220, 220)),
    "Heart": ("ORGAN", (255, 160, 60)),
    "Spinal cord": ("ORGAN", (255, 240, 80)),
    "GTV": ("GTV", (255, 60, 60)),
    "PTV": ("PTV", (60, 90, 255)),
}
_EXAMPLE_LIMITS = (
    ("Spinal cord", "D0.03cc", "20 Gy"),
    ("Heart", "D0.03cc", "13 Gy"),
    ("Lung R + Lung L - GTV", "V20Gy", "7.5 %"),
)
"""Chosen to show the report. They are not clinical limits."""


def write_case(case: str, output: Path, progress: Progress) -> list[str]:
    """Write the files of one tutorial, and give the names of the folders that they are in."""
    folder = Output.at(output / f"{case}.json", "lungdir-demo")
    with folder.writing({"case": case, "simulated": True}) as unfinished:
        _CASES[case](unfinished, progress)
        return sorted(path.name for path in unfinished.iterdir())


def _cone_beam(folder: Path, progress: Progress) -> None:
    progress("Simulating the planning CT", 0.01)
    planning = Visit(PHANTOM, 0.3)
    _write_course(folder / "planning", planning, planning.depths["GTV"], "20250106", 60, 30)
    progress("Simulating the cone-beam CT", 0.5)
    day = Visit(PHANTOM, 0.8, Transform.from_matrix(rigid_matrix(np.radians([1, 0, -2]), (4, -3, 6))))
    scan = _write_ct(folder / "cbct", day.cone_beam_ct(np.array([-20.0, 0, 0])), "cone-beam CT", "20250120")
    _write_contours(folder / "cbct", {name: day.depths[name] for name in ("GTV", "Heart")}, scan)


def _four_d(folder: Path, progress: Progress) -> None:
    reference = _identity(PHANTOM.exhale(), "20250106")
    for number, (percent, exhaled) in enumerate(PHASES.items()):
        progress(f"Simulating phase {percent}%", (number + 0.1) / len(PHASES))
        ct = (visit := Visit(PHANTOM, exhaled)).ct()
        (phase := folder / "4dct" / f"{percent:02}").mkdir(parents=True)
        _write_series(phase, ct, scan := derived_scan(ct, reference), f"4D CT, {percent}%")
        if exhaled == 1:
            _write_contours(folder / "4dct", visit.depths, scan)


def _reirradiation(folder: Path, progress: Progress) -> None:
    """The first tumour has become a scar, which hides the vessels there and has been drawn towards the chest wall."""
    progress("Simulating the earlier course", 0.01)
    earlier, old_tumour = Visit(PHANTOM, 0.5), np.array([PHANTOM.tumour_centre_mm])
    marker = earlier.from_inhale(old_tumour)
    earlier = replace(earlier, masses={"Marker": Ball(marker[0], 2.5, 2500)})
    _write_course(folder / "earlier", earlier, earlier.depths["GTV"], "20230109", 60, 30)

    progress("Simulating the new course", 0.5)
    grid, retraction = Grid.filling(*PHANTOM.grid.bounds, 3), np.array([-6.0, 7.0, 5.0])
    setup = Transform(rigid_matrix(np.radians([-1, 1, 2]), (-5, 4, 2)), np.zeros((3, *grid.shape), np.float32), grid)
    new = Visit(PHANTOM, 0.2, setup)
    new = replace(new, change=with_bump(setup, new.from_inhale(old_tumour)[0] + retraction, -retraction, 14))
    moved_marker = new.from_inhale(old_tumour)
    lobes = moved_marker + np.array([[0, 0, 0], [-12, 14, 4], [12, -10, -4], [-14, 0, 12], [0, 14, -10]])
    masses = {f"Scar {number}": Ball(centre, 19) for number, centre in enumerate(lobes)}
    masses |= {"Marker": Ball(moved_marker[0], 2.5, 2500), "New tumour": Ball((-46, 26, 16), 9)}
    new = replace(new, masses=masses)
    _write_course(folder / "new", new, new.depths["New tumour"], "20250106", 50, 5)

    around = moved_marker + 12 * np.vstack([np.eye(3), -np.eye(3)])
    labels = ("left", "posterior", "superior", "right", "anterior", "inferior")
    for name, mark, checks in (
        ("earlier", marker, earlier.from_inhale(new.to_inhale(around))),
        ("new", moved_marker, around),
    ):
        write_landmarks(folder / name / "marker.csv", Landmarks(mark, ("marker",)))
        write_landmarks(folder / name / "landmarks.csv", Landmarks(checks, labels))
    rows = [dict(zip(("structure", "metric", "limit"), row, strict=True)) for row in _EXAMPLE_LIMITS]
    write_table(folder / "new" / "example-constraints.csv", rows)


_CASES: dict[str, Callable[[Path, Progress], None]] = {
    "cbct": _cone_beam,
    "4d": _four_d,
    "reirradiation": _reirradiation,
}


def _identity(ct: Volume, date: str) -> ImageInfo:
    scan = identified(ImageInfo.of(ct))
    return replace(scan, dicom={**scan.dicom, **_PATIENT, "StudyDate": date})


def _write_series(folder: Path, ct: Volume, scan: ImageInfo, title: str) -> None:
    write_ct(folder, ct, scan, f"Simulated {title}", scanner={}, how="a simulated phantom")


def _write_ct(folder: Path, ct: Volume, title: str, date: str) -> ImageInfo:
    folder.mkdir()
    _write_series(folder / "CT", ct, scan := _identity(ct, date), title)
    return scan


def _write_contours(folder: Path, depths: Mapping[str, Volume], scan: ImageInfo) -> None:
    structures = list(_structures(depths, scan.grid))
    write_structure_set(folder / "RS.dcm", structures, scan, "Simulated true contours", Provenance())


def _structures(depths: Mapping[str, Volume], grid: Grid) -> Iterable[Structure]:
    fine = fine_slices(grid)
    for number, (name, (kind, colour)) in enumerate(_LABELS.items(), 1):
        if depth := depths.get(name):
            near = depth.grid.to_patient(np.argwhere(depth.array > -grid.spacing.max()))
            depth = on_grid(depth, fine.cropped(fine.box_around(near)))
            shares = (FULL * occupancy(depth, fine.spacing[0])).round().astype(np.uint8)
            yield Structure(Label(name, number, colour, kind), shares, depth.grid).trimmed()


def _write_course(folder: Path, visit: Visit, gtv: Volume, date: str, prescription_gy: float, fractions: int) -> None:
    """Write a planning CT with its structure set, its dose, and a plan that holds only the number of fractions."""
    scan = _write_ct(folder, visit.ct(), "planning CT", date)
    ptv = replace(gtv, array=gtv.array + _PTV_MARGIN_MM)
    _write_contours(folder, visit.depths | {"GTV": gtv, "PTV": ptv}, scan)

    drawn, plan = dcmread(folder / "RS.dcm"), new_object(RTPlanStorage, "RTPLAN", scan, "Simulated plan")
    cited = item(ReferencedSOPClassUID=drawn.SOPClassUID, ReferencedSOPInstanceUID=drawn.SOPInstanceUID)
    group = item(NumberOfFractionsPlanned=fractions, NumberOfBeams=0, NumberOfBrachyApplicationSetups=0)
    group.FractionGroupNumber = 1
    plan.update(item(RTPlanLabel=f"Simulated {date[:4]}", RTPlanDate=date, RTPlanTime=None, OperatorsName=None))
    plan.update(item(RTPlanGeometry="PATIENT", ReferencedStructureSetSequence=[cited], FractionGroupSequence=[group]))
    save(plan, folder / "RP.dcm")

    dose = replace(Dose.of(visit.dose(ptv, prescription_gy)), parts=frozenset({(plan.SOPInstanceUID,)}))
    write_rtdose(folder / "RD.dcm", dose, scan)
    stored = dcmread(folder / "RD.dcm")  # the writer calls every dose warped or summed
    stored.SeriesDescription = stored.DoseComment = "Simulated dose, from a formula"
    save(stored, folder / "RD.dcm")
