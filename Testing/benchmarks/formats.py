"""How far the transform moves when both scans of a case come in another form.

From the repository's root: PYTHONPATH=Testing python -m benchmarks.formats CASE
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from forms import FORMS, PLAIN
from helpers import distances

import LungDIRLib
from LungDIRLib.io.images import read_volume


def transform_from(form, scans):
    with tempfile.TemporaryDirectory() as fixed, tempfile.TemporaryDirectory() as moving:
        paths = form(scans[0], Path(fixed)), form(scans[1], Path(moving))
        return LungDIRLib.register(*paths).registration


if __name__ == "__main__":
    scans = [read_volume(Path(sys.argv[1], f"{side}.nii.gz")).reoriented() for side in ("fixed", "moving")]
    plain = transform_from(PLAIN, scans)
    thorax = plain.pair.fixed
    points = thorax.grid.to_patient(np.argwhere(thorax.body.cpu().numpy())[::20])
    for name, form in FORMS.items():
        moved = distances(*(each.fixed_to_moving.map_points(points) for each in (plain, transform_from(form, scans))))
        print(f"{name:50} mean {moved.mean():.4f} mm, largest {moved.max():.4f} mm", flush=True)
