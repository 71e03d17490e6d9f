"""Findings on Slicer's nodes, and in the panel."""

import json
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import slicer
from doses import dose_of
from helpers import bump_transform, distances, voxel_points
from rt import finding_at
from standins.application import CHECKOUT
from standins.fixtures import SHIFT
from standins.nodes import add, add_transform, put_under, save_and_reopen, segmentation, shown_at

from LungDIRLib.core import rigid_matrix
from LungDIRLib.io.doses import open_dose
from LungDIRLib.radiotherapy.dose.dose import DoseEntry
from LungDIRLib.slicer.mrml.convert import local_volume
from LungDIRLib.slicer.mrml.cycles import CycleNodes
from LungDIRLib.slicer.mrml.doses import coverage_of
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.worker import packages
from LungDIRLib.slicer.worker.client import Worker

PLACE = np.array([0.0, 0, -10])
FINDING = finding_at(PLACE, 8, "a <b>mass</b> does not match")
PLACES = {"fixed": PLACE, "moving": PLACE + SHIFT}


DOUBTING = """
import pickle, runpy, sys
from dataclasses import replace
from LungDIRLib.registration.series import SeriesRegistrar

finding, register = pickle.load(open(sys.argv[1], "rb")), SeriesRegistrar.register

def doubting(self, phase, progress):
    done = register(self, phase, progress)
    return replace(done, verdict=replace(done.verdict, findings=(finding,) * phase.name.endswith("b")))

SeriesRegistrar.register, sys.argv = doubting, sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def doubting_worker(folder):
    """Its registration of phase b has the finding."""
    (folder / "finding").write_bytes(pickle.dumps(FINDING))
    return Worker(
        [
            sys.executable,
            "-c",
            f"import sys; sys.path.insert(0, {str(CHECKOUT)!r})\n{DOUBTING}",
            str(folder / "finding"),
        ]
    )


def balls(scene, ct, **centres):
    points = voxel_points(local_volume(ct).grid)
    return segmentation(scene, ct, **{name: distances(points, centre) < 5 for name, centre in centres.items()})


def flagged(rows):
    return [row["name"] for row in rows if FINDING.message in row["flags"]]


@pytest.mark.parametrize(("side", "to"), [("fixed", "moving"), ("moving", "fixed")])
def test_findings_are_saved_and_flag_contours_and_dose(logic, scene, shifted, tmp_path, side, to):
    shifted.set_findings([FINDING])
    save_and_reopen(scene, tmp_path)
    (result,) = ResultNodes.all_in(scene)
    assert FINDING.message in result.inverse.GetAttribute("LungDIR.Verdict")
    drawn, plan = balls(scene, result.scans[side], **PLACES), add(scene, dose_of(2, name="plan").volume)
    assert flagged(logic.propagate(result, drawn, side=side).rows) == [side]
    assert flagged(logic.adaptiveCt(result, side=side, contours=drawn).rows) == [side]
    assert flagged(logic.accumulate([DoseEntry(plan, result, side)], contours=drawn).dvh.rows) == [to]
    name = logic.warpDose(result, plan, side=side).GetName()
    (again := tmp_path / "again").mkdir()
    save_and_reopen(scene, again)
    assert flagged(logic.dvh(slicer.util.getNode(name), slicer.util.getNode("contours")).rows) == [to]


def test_a_doses_findings_move_with_it(logic, scene, shifted, tmp_path):
    shifted.set_findings([FINDING])
    fixed = shifted.scans["fixed"]
    warped = logic.warpDose(shifted, add(scene, dose_of(2).volume), side="moving")
    logic.exportDicom(fixed, tmp_path, dose=warped)
    assert open_dose(next(tmp_path.rglob("RTDOSE.dcm"))).findings[0].summary() == FINDING.summary()
    bent = bump_transform(local_volume(fixed).grid.resized(8), 3, size_mm=25)
    for transform in (bent, rigid_matrix((0, 0, 0), (0, 25, 0))):
        put_under(add_transform(scene, transform), warped, coverage_of(warped))
        drawn = balls(scene, fixed, stored=PLACE, shown=shown_at(warped, PLACE[None])[0])
        assert flagged(logic.dvh(warped, drawn).rows) == ["shown"]
    assert warped.HardenTransform() and coverage_of(warped).HardenTransform()
    assert flagged(logic.dvh(warped, drawn).rows) == ["shown"]


def test_a_scene_saved_before_there_were_findings_has_none(logic, scene, shifted):
    warped = logic.warpDose(shifted, add(scene, dose_of(2).volume), side="moving")
    shifted.transform.RemoveAttribute("LungDIR.Findings")
    facts = json.loads(warped.GetAttribute("LungDIR.Dose"))
    warped.SetAttribute(
        "LungDIR.Dose", json.dumps({k: facts[k] for k in facts.keys() - {"findings", "affine", "shape"}})
    )
    drawn = balls(scene, shifted.scans["fixed"], GTV=PLACE)
    assert shifted.findings == () and logic.propagate(shifted, drawn, side="fixed").rows[0]["flags"] == ""
    assert logic.dvh(warped, drawn).rows[0]["flags"] == ""


@pytest.mark.slow
def test_the_error_map_adds_findings_which_the_panel_and_the_report_list(window, scene, known, coarse, tmp_path):
    logic, scans = window.widget.logic, [add(scene, scan) for scan in (coarse.exhale(), coarse.inhale())]
    at_once = known(*scans, (0, 0, 0), outputs=["error"])  # rigid, and so the breath is not followed
    alarms = [list(alarm["centre_mm"]) for alarm in at_once.error_figures["alarms"]]
    assert alarms and [each.summary()["centre_mm"] for each in at_once.findings] == alarms
    scene.RemoveNode(at_once.transform)

    result = known(*scans, (0, 0, 0))
    result.set_findings([FINDING])
    logic.mapErrors(result)
    assert [each.summary()["centre_mm"] for each in result.findings] == [PLACE.tolist(), *alarms]
    window.choose(window.ui.resultSelector, result.transform)
    listed = [window.ui.placesList.item(row).text() for row in range(len(result.findings))]
    assert listed == [f"Finding: {each.message}." for each in result.findings]
    approval, made = logic.approve(result, by="Reviewer", level=2), logic.report(result, tmp_path)
    assert made.summary["findings"] == [each.summary() for each in result.findings]
    assert f"by {approval.by}" in made.page.read_text("utf-8")


def test_a_phases_finding_flags_the_itv_and_the_4d_dose(window, scene, coarse, tmp_path, monkeypatch, request):
    logic, worker = window.widget.logic, doubting_worker(tmp_path)
    monkeypatch.setattr(packages, "shared_worker", lambda: worker)
    request.addfinalizer(worker.stop)
    nodes = [add(scene, replace(coarse.phase(share), name=name)) for name, share in (("a", 0), ("b", 0.15))]
    logic.register4D(nodes, contours=balls(scene, nodes[0], GTV=PLACE, GTV2=(0, 30, 20)), reference="a")
    save_and_reopen(scene, tmp_path)
    sequences = slicer.util.getNodesByClass("vtkMRMLSequenceNode")
    (cycle,) = (CycleNodes(node) for node in sequences if node.GetAttribute("LungDIR.Role") == "cycle")
    assert cycle.itv.GetDescription() == f"ITV GTV: {cycle.flag_table.GetCellText(0, 1)}"
    assert cycle.itv.GetDescription().startswith("ITV GTV: b: 100 %") and FINDING.message in cycle.itv.GetDescription()
    total = logic.accumulate(
        [DoseEntry(add(scene, dose_of(2).volume), cycle)], contours=slicer.util.getNode("contours")
    )
    assert flagged(total.dvh.rows) == ["GTV"]
    assert logic.rebuildItv(cycle, phases=["a"]).GetDescription() == ""
    ui = window.panel.sections["FourD"].ui
    window.choose(ui.cycleSelector, cycle.transforms)
    assert f"Phase b. Finding: {FINDING.message}." in ui.statusLabel.text
