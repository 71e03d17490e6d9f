"""Each job of the panel, against the library's own function on values in memory. See benchmarks.panel."""

from functools import partial

import numpy as np
import slicer
from doses import dose_of
from helpers import distances, voxel_points
from standins.nodes import add

from LungDIRLib.geometry import Label, Scan, Structure
from LungDIRLib.io.dicom.export import export_registration
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.accumulation import accumulate
from LungDIRLib.radiotherapy.adaptive import adaptive_ct
from LungDIRLib.radiotherapy.breathing import follow_breathing
from LungDIRLib.radiotherapy.courses import Contribution
from LungDIRLib.radiotherapy.cycle import Phase
from LungDIRLib.radiotherapy.dose_warping import carry_dose
from LungDIRLib.radiotherapy.dvh import dose_volume_histograms
from LungDIRLib.radiotherapy.passage import Passage
from LungDIRLib.radiotherapy.propagation import propagate_contours
from LungDIRLib.radiotherapy.ventilation import estimate_ventilation
from LungDIRLib.registration.error_map import on_scan
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.report.review import error_map_for, report_for
from LungDIRLib.scene import accumulation, adaptation, assurance, dosimetry, export, four_d, propagation, ventilation
from LungDIRLib.scene.contours import segmentation_node

from .compare import heading, row
from .peers import timed


def twenty_structures(lungs):
    """The lungs, and balls from 4 to 40 mm across within them."""
    centres = lungs.grid.to_patient(np.random.default_rng(0).choice(np.argwhere(lungs.array), 19))
    structures = [Structure.from_mask(Label("Lungs"), lungs.array, lungs.grid)]
    for radius, centre in enumerate(centres, 2):
        near = lungs.grid.cropped(lungs.grid.box_around([centre - radius, centre + radius]))
        structures.append(
            Structure.from_mask(Label(f"Ball {radius}"), distances(voxel_points(near), centre) < radius, near)
        )
    return structures


def compare_jobs(case, window, folder, names):
    fixed, moving, lungs = map(read_volume, (*case.paths(), case.paths("_lungs")[0]))
    window.register()
    found, result, scene = register_volumes(fixed, moving), window.panel.shown_result, slicer.mrmlScene
    passage, transform, structures = Passage.of(found), found.fixed_to_moving, twenty_structures(lungs)
    dose = dose_of(
        lambda at: 60 * np.exp(-((distances(at, fixed.grid.corners.mean(0)) / 60) ** 2)), fixed.grid.resized(2.5)
    )
    drawn, plan = scene.AddNode(segmentation_node(structures, fixed.grid)), add(scene, dose.volume)
    drawn.SetName("drawn")
    phases = [Phase(name, Scan.of(scan), lambda scan=scan: scan) for name, scan in (("a", fixed), ("b", moving))]
    entry = accumulation.DoseEntry(plan, result, "fixed")
    (folder / "library").mkdir()
    jobs = {
        "contours": (
            lambda: propagate_contours(structures, passage, moving.grid.slicewise()),
            partial(propagation.propagation_steps, result, drawn, "fixed", None),
        ),
        "4d": (
            lambda: follow_breathing(phases, 0, lambda *_: None),
            partial(four_d.cycle_steps, four_d.CycleSettings(list(result.scans.values()))),
        ),
        "ventilation": (
            lambda: estimate_ventilation(fixed, moving, passage),
            partial(ventilation.ventilation_steps, result),
        ),
        "dose": (
            lambda: carry_dose(dose, passage, side="fixed"),
            partial(dosimetry.dose_steps, result, plan, "fixed", False),
        ),
        "sum": (
            lambda: accumulate([Contribution(dose, passage)]),
            partial(accumulation.sum_steps, accumulation.SumSettings([entry])),
        ),
        "dvh": (
            lambda: dose_volume_histograms(dose, structures),
            partial(dosimetry.dvh_steps, plan, drawn, None, (), ()),
        ),
        "adaptive": (lambda: adaptive_ct(fixed, passage), partial(adaptation.adaptation_steps, result, "fixed", None)),
        "export": (
            lambda: export_registration(
                folder / "library",
                passage,
                found.warped(),
                lambda scan: fixed if scan is passage.source else moving,
                {},
            ),
            partial(export.registration_export_steps, result, folder),
        ),
        "error": (
            lambda: on_scan(error_map_for(fixed, moving, transform, method="auto"), fixed.grid),
            lambda _consent, progress: assurance.error_steps(result, progress),
        ),
        "report": (
            lambda: report_for(fixed, moving, transform, method="auto"),
            partial(assurance.report_steps, assurance.ReportSettings(result), folder),
        ),
    }

    def in_panel(make):
        done, window.longest_hold_s = [], 0
        window.panel.control.start(make, done.append)
        window.wait_until(lambda: not window.panel.job.running)
        assert done, window.ui.statusLabel.text

    heading("Job", "Library, s", "Panel, s", "Ratio", "Longest hold, s")
    for name in names or jobs:
        library, panel = timed(jobs[name][0])[1], timed(partial(in_panel, jobs[name][1]))[1]
        row(name, *(f"{figure:.2f}" for figure in (library, panel, panel / library, window.longest_hold_s)))
    window.widget.cleanup()
