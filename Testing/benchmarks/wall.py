"""The skin after a change of weight, and the shoulders after the arms moved, on real CTs changed in a known way.

From Testing: python -m benchmarks.wall [SCAN ...], with names from the folder `anatomy` of the test data.
"""

import os
import sys
from pathlib import Path

import numpy as np
from helpers import distances
from postures import Patient

from LungDIRLib.io.images import read_volume
from LungDIRLib.registration.pipeline import register_volumes

from .compare import heading, row

SCANS = ("LIDC-IDRI-0001", "LIDC-IDRI-0306", "QIN-LSC-0003", "QIN-LSC-0064", "QIN-LUNG-01-0007")


def both_orders(patient, changed):
    """The registration with the changed scan fixed, and then moving; each with its transform from the changed scan."""
    first = register_volumes(changed, patient.original, device="cpu")
    yield first, first.fixed_to_moving
    second = register_volumes(patient.original, changed, device="cpu")
    yield second, second.moving_to_fixed


def skin(patient, changed, to_original):
    ribs = patient.ribs_in(changed, to_original)
    for result, transform in both_orders(patient, changed):
        rib_mm = distances(transform.map_points(ribs), to_original(ribs)).mean()
        yield result, f"{patient.skin_error_mm(result.fixed, result.warped()):.1f}", f"{rib_mm:.2f}", ""


def shoulders(patient, changed, to_original):
    points, ribs = patient.shoulders_in(changed, to_original), patient.ribs_in(changed, to_original)
    for result, transform in both_orders(patient, changed):
        errors, rib_errors = (distances(transform.map_points(each), to_original(each)) for each in (points, ribs))
        wrong = (points if result.fixed is changed else to_original(points))[errors > 5]
        flagged = sum((finding.touches(wrong) for finding in result.verdict.findings), np.zeros(len(wrong))) > 0
        moved = distances(points, to_original(points)).mean()
        doubts = f"{100 * len(wrong) / len(points):.0f} ({100 * flagged.mean():.0f})"
        yield result, f"{errors.mean():.1f} of {moved:.0f}", f"{rib_errors.mean():.2f}", doubts


def main(*names):
    heading("Scan", "Change", "Skin or shoulders, mm", "Ribs, mm", "Over 5 mm, % (of those flagged, %)", "Passed")
    for name in names or SCANS:
        patient = Patient(read_volume(Path(os.environ["LUNGDIR_TEST_DATA"], "anatomy", f"{name}.nii.gz")))
        changes = {
            "15 mm heavier": skin(patient, *patient.heavier(15)),
            "20 mm of fat laid on": skin(patient, *patient.padded_with_fat(20)),
            "arms down": shoulders(patient, *patient.shoulders_lowered(14)),
        }
        for change, runs in changes.items():
            columns = zip(
                *((*figures, "yes" if result.verdict.passed else "no") for result, *figures in runs), strict=True
            )
            row(f"`{name}`", change, *("; ".join(filter(None, cell)) for cell in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
