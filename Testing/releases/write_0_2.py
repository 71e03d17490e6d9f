"""Wrote 0.2.tar.xz. It runs in an empty folder, with release 0.2.0 (commit f26a8c0) and its Testing on the path.

One number of that release was changed, so that the fields stay small: `_MOST_NODES` in refinement.py was 12,000.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from doses import dose_of, ramp
from helpers import distances, voxel_points
from LungDIRLib.simulation.phantom import Phantom
from rt import sphere
from standins import application, nodes

import LungDIRLib
from LungDIRLib.geometry import Grid, Scan, rigid_matrix
from LungDIRLib.io.contours import write_contours
from LungDIRLib.io.images import write_volume

phantom, expected = Phantom(spacing_mm=(8, 8, 10), breath_mm=12, noise_hu=0), {}
scans = replace(phantom.exhale(), name="exhale"), replace(phantom.inhale(), name="inhale")
centres = {"GTV": (-70, 20, -15), "Node": (60, 0, 20)}
plan = dose_of(lambda points: ramp(points) + 20, Grid.filling(np.array([-100, -40, -60]), np.array([90, 50, 50]), 10))
for volume in (*scans, plan.volume):
    write_volume(Path(f"{volume.name}.nrrd"), volume, compress=True)
drawn = [sphere(phantom.grid, centre, 18, name, number=n) for n, (name, centre) in enumerate(centres.items(), 1)]
write_contours(Path("drawn.seg.nrrd"), drawn, Scan.of(scans[0]), "", {})

files, allowed = ("exhale.nrrd", "inhale.nrrd"), {"side": "fixed", "allow_failed": True}
result = LungDIRLib.register(*files)
result.save("result")
LungDIRLib.register(*files, method="rigid", initial=sitk.TranslationTransform(3, (32, 0, 0))).save("failed")
expected["verdict"] = str(result.verdict)
expected["mapped"] = [result.transform.TransformPoint(centre) for centre in centres.values()]
expected["table"] = LungDIRLib.propagate("result", "drawn.seg.nrrd", "passed.seg.nrrd", **allowed)["table"]
for name in ("contours.seg.nrrd", "contours.nii.gz", "contours.dcm"):
    LungDIRLib.propagate("failed", "drawn.seg.nrrd", name, **allowed)
for name in ("warped.nrrd", "warped.dcm"):
    LungDIRLib.propagate("failed", "dose.nrrd", name, kind="dose", **allowed)
expected["dvh"] = LungDIRLib.dvh("warped.nrrd", "contours.seg.nrrd", "dvh")["dvh"]
LungDIRLib.register_4d(files, "4d", reference="exhale", contours="drawn.seg.nrrd", targets=["Node"], allow_failed=True)

application.install()
module, scene = application.load_module(), application.new_scene(".")
logic, (fixed, moving) = module.LungDIRLogic(), (nodes.add(scene, scan) for scan in scans)
masks = {name: distances(voxel_points(phantom.grid), centre) < 18 for name, centre in centres.items()}
contours, allowed = nodes.segmentation(scene, fixed, **masks), {"side": "fixed", "allowFailed": True}
logic.register(fixed, moving, outputs=["inverse"])
start = nodes.add_transform(scene, rigid_matrix((0, 0, 0), (32, 0, 0)))
failed = logic.register(fixed, moving, method="rigid", initial=start, outputs=[])
logic.propagate(failed, contours, **allowed)
logic.warpDose(failed, nodes.add(scene, plan.volume), **allowed)
logic.register4D([fixed, moving], reference="exhale", contours=contours, targets=["Node"], allowFailed=True)
assert scene.WriteToMRB(str(Path("scene.mrb").absolute()))
module.packages.shared_worker().stop()
Path("expected.json").write_text(json.dumps(expected))
