"""Each job of the panel, against the library's own function on values in memory. See benchmarks.panel."""

from functools import partial

import numpy as np
import slicer
from doses import dose_of
from helpers import distances, voxel_points
from standins.nodes import add

from LungDIRLib.core import ImageInfo, Label, Provenance, Structure
from LungDIRLib.io.dicom.export import export_registration
from LungDIRLib.io.images import read_volume
from LungDIRLib.radiotherapy.contours.propagation import propagate_structures
from LungDIRLib.radiotherapy.dose.accumulation import sum_contributions
from LungDIRLib.radiotherapy.dose.courses import Contribution
from LungDIRLib.radiotherapy.dose.dose import DoseEntry
from LungDIRLib.radiotherapy.dose.dvh import measure_histograms
from LungDIRLib.radiotherapy.four_d.phases import Phase
from LungDIRLib.radiotherapy.spatial_registration import SpatialRegistration
from LungDIRLib.registration.error_map import on_scan
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.slicer.jobs import contours, export, four_d
from LungDIRLib.slicer.jobs import dose as doses
from LungDIRLib.slicer.jobs import four_d as ventilation
from LungDIRLib.slicer.jobs import register as qa
from LungDIRLib.slicer.mrml.contours import segmentation_node
from LungDIRLib.slicer.mrml.settings import Settings
from LungDIRLib.workflows.adapt import adaptive_ct
from LungDIRLib.workflows.four_d import register_4d
from LungDIRLib.workflows.propagate import warp_dose
from LungDIRLib.workflows.register import map_error, review
from LungDIRLib.workflows.ventilation import estimate_ventilation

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
    spatial, transform, structures = SpatialRegistration.of(found), found.fixed_to_moving, twenty_structures(lungs)
    dose = dose_of(
        lambda at: 60 * np.exp(-((distances(at, fixed.grid.corners.mean(0)) / 60) ** 2)), fixed.grid.resized(2.5)
    )
    drawn, plan = scene.AddNode(segmentation_node(structures, fixed.grid, Provenance())), add(scene, dose.volume)
    drawn.SetName("drawn")
    phases = [Phase(name, ImageInfo.of(scan), lambda scan=scan: scan) for name, scan in (("a", fixed), ("b", moving))]
    entry = DoseEntry(plan, result, "fixed")
    (folder / "library").mkdir()
    jobs = {
        "contours": (
            lambda: propagate_structures(structures, spatial, moving.grid.slicewise()),
            partial(contours.propagate, result, drawn, "fixed", None),
        ),
        "4d": (
            lambda: register_4d(phases, on_phase=lambda _: None),
            partial(four_d.register_4d, list(result.scans.values()), None, None),
        ),
        "ventilation": (
            lambda: estimate_ventilation(spatial),
            partial(ventilation.ventilation, result),
        ),
        "dose": (
            lambda: warp_dose(dose, spatial, side="fixed"),
            partial(doses.warp, result, plan, "fixed"),
        ),
        "sum": (
            lambda: sum_contributions([Contribution(dose, spatial)]),
            partial(doses.accumulate, [entry], None, None),
        ),
        "dvh": (
            lambda: measure_histograms(dose, structures),
            partial(doses.dvh, plan, drawn, None),
        ),
        "adaptive": (lambda: adaptive_ct(spatial, side="fixed"), partial(contours.adapt, result, "fixed", None)),
        "export": (
            lambda: export_registration(folder / "library", spatial, found.warped(), Provenance()),
            partial(export.export_registration, result, folder),
        ),
        "error": (
            lambda: on_scan(map_error(fixed, moving, transform, method="auto").error_map, fixed.grid),
            lambda overrides, progress: qa.map_error(result, progress=progress),
        ),
        "report": (
            lambda: review(fixed, moving, transform, method="auto"),
            partial(qa.report, result, folder, Settings(), (None, None)),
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
