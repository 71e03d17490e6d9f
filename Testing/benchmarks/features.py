"""Every command, and the Python function behind it, on a small, a usual and a tenfold scan.

From Testing/: python -m benchmarks.features [small] [usual] [tenfold]. Nothing is tuned on this phantom.
"""

import contextlib
import io
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from helpers import distances, voxel_points

from LungDIRLib.cli.main import main
from LungDIRLib.core import AIR_HU, Grid, ImageInfo, Label, Structure, Transform, Volume
from LungDIRLib.fields.sampling import warp
from LungDIRLib.io.contours import write_contours
from LungDIRLib.io.dicom.derived import identified
from LungDIRLib.io.dicom.export import write_ct
from LungDIRLib.io.images import write_volume
from LungDIRLib.radiotherapy.contours.interpolation import resampled
from LungDIRLib.radiotherapy.contours.structures import fine_slices
from LungDIRLib.tools.simulation.phantom import Phantom

from .compare import heading, measured, row
from .peers import timed

SHAPES = {"small": (128, 128, 72), "usual": (512, 512, 114), "tenfold": (1024, 1024, 285)}
COMMANDS = {
    "register": "register inhale exhale -o result",
    "register --error-map": "register inhale exhale -o checked --error-map",
    "register --report": "register inhale exhale -o reported --report",
    "correct": "correct result -o corrected --fixed-contours in.seg.nrrd --rigid-structure GTV",
    "propagate, RTSTRUCT": "propagate result RS.dcm -o out.dcm",
    "propagate, .seg.nrrd": "propagate result in.seg.nrrd --from fixed -o out.seg.nrrd",
    "propagate, dose": "propagate result dose.nrrd --as dose --from fixed -o dose.dcm",
    "dvh": "dvh dose.nrrd RS.dcm --scan inhale -o dvh",
    "export": "export result -o dicom",
    "adapt": "adapt result --contours RS.dcm -o adaptive",
    "ventilation": "ventilation result -o ventilation",
    "4d, three phases": "4d inhale middle exhale --contours RS.dcm -o cycle",
    "accumulate, over those": "accumulate --dose dose.nrrd --result cycle --contours RS.dcm -o sum",
    "accumulate --constraints --report": "accumulate --dose dose.nrrd --fractions 5 --dose earlier.nrrd --fractions 30 "
    "--result checked --from moving --recovery 0.25 --contours RS.dcm --constraints limits.csv --report -o courses",
}


def write_inputs(phases, shape):
    """Three DICOM series over 450 x 450 mm, with four structures, two doses and made-up limits."""
    grid, first = (
        Grid.filling(np.array([-225, -225, -150]), np.array([225, 225, 135]), np.divide([450, 450, 285], shape)),
        None,
    )
    for name, phase in phases.items():
        volume = warp(phase, Transform.from_matrix(np.eye(4)), grid, torch.device("cpu"), fill=AIR_HU)
        scan = identified(ImageInfo.of(volume), [first] if first else [], first)
        first = first or scan
        write_ct(Path(name), volume, scan, name, scanner={})
    inhale = phases["inhale"]
    points = voxel_points(inhale.grid)
    body = np.hypot(points[..., 0] / 155, points[..., 1] / 112) < 1
    masks = {"Body": body, "Lungs": body & (inhale.array < -400), "Bone": inhale.array > 250}
    masks["GTV"] = distances(points, Phantom.tumour_centre_mm) < 12
    drawn = [Structure.from_mask(Label(name, n), mask, inhale.grid) for n, (name, mask) in enumerate(masks.items(), 1)]
    for name, lattice in (("RS.dcm", fine_slices(grid)), ("in.seg.nrrd", grid)):
        write_contours(Path(name), [resampled(each, lattice) for each in drawn], first, "drawn")
    coarse = inhale.grid.resized(2.5)
    dose = 60 * np.exp(-((distances(voxel_points(coarse), Phantom.tumour_centre_mm) / 50) ** 2))
    write_volume(Path("dose.nrrd"), Volume(dose.astype(np.float32), coarse))
    write_volume(Path("earlier.nrrd"), Volume(np.roll(dose, 10, 2).astype(np.float32), coarse))
    limits = "Bone,D0.03cc,100", "Lungs - GTV,V20Gy,30 %", "Lungs - GTV,Dmean,20", "Body,D2%,80", "GTV,Dmax,200"
    Path("limits.csv").write_text("\n".join(["structure,metric,limit", *limits]))


def in_this_process(arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        status, seconds = timed(lambda: main(arguments))
    assert status == 0, arguments
    return seconds


if __name__ == "__main__":
    sizes, phantom, cells = sys.argv[1:] or list(SHAPES), Phantom(seed=7, breath_mm=14), {name: [] for name in COMMANDS}
    phases = {
        name: replace(phantom.phase(share), name=name)
        for name, share in (("inhale", 0), ("middle", 0.5), ("exhale", 1))
    }
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_inputs(phases, SHAPES[size])
            for name, line in COMMANDS.items():
                seconds, gigabytes = measured(*line.split())
                warm = "" if size == "tenfold" else f" ({in_this_process(line.split()):.1f})"
                cells[name].append(f"{seconds:.1f}{warm} s, {gigabytes:.1f} GB")
                print(size, name, cells[name][-1], file=sys.stderr)
    heading("Command", *(" x ".join(map(str, SHAPES[size])) for size in sizes))
    for name, figures in cells.items():
        row(f"`{name}`", *figures)
