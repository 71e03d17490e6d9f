"""Each job's section, driven by clicks."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from doses import dose_of, ramp
from helpers import distances, voxel_points
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox
from standins.fixtures import SHIFT
from standins.nodes import FLIP, add, add_transform, column, segmentation
from standins.pythonqt import answers, opened, questions, real
from standins.views import SliceView

from LungDIRLib.core import rigid_matrix
from LungDIRLib.slicer.mrml.convert import volume_node
from LungDIRLib.slicer.mrml.results import ResultNodes


def run(window, button):
    window.click(button)
    window.wait_until(lambda: not window.panel.job.running and not window.panel.review.busy)


def cells(table):
    return [[table.item(row, col).text() for col in range(table.columnCount)] for row in range(table.rowCount)]


def gtv(scene, ct, grid):
    return segmentation(scene, ct, GTV=distances(voxel_points(grid), (0, 0, 0)) < 15)


@pytest.fixture
def shown(window, shifted):
    window.settle()
    window.choose(window.ui.resultSelector, shifted.transform)
    return shifted


def test_each_tab_says_what_it_needs_next(window):
    titles = [window.ui.tabs.tabText(index) for index in range(window.ui.tabs.count)]
    assert titles == ["Register and review", "Contours", "4D CT", "Dose", "Report and export"]
    assert all(label.text.startswith("There is no result yet") for label in window.panel.tabs.result_labels)
    for name in window.panel.sections:
        ui = window.section(name)
        if name == "Correction":  # it comes with the first result
            continue
        assert ui.statusLabel.visible and ui.statusLabel.text.startswith("Next: "), name
        assert not any(each.visible and each.enabled for key, each in vars(ui).items() if key.endswith("Button"))


def test_contours_need_a_side_that_is_then_forgotten(window, scene, shown, shifted_scans):
    ui, view, points = window.section("Contours"), SliceView(scene), voxel_points(shifted_scans[0].grid)
    centres = {"GTV": (0, 0, 0), "Heart": (40, 0, 0), "Node": (-60, 20, 10)}
    drawn = segmentation(scene, shown.settings.fixed, **{n: distances(points, at) < 15 for n, at in centres.items()})
    window.settle()
    ui.structureList.item(1).setCheckState(Qt.Unchecked)
    ui.suffixText.text = "_DIR"
    run(window, ui.propagateButton)
    assert "does not say which image" in ui.statusLabel.text and "--" not in ui.statusLabel.text
    ui.sideBox.currentText = "planning (fixed)"

    before = set(scene.GetNodes())
    window.click(ui.propagateButton)
    assert ui.progressRow.visible and not window.ui.progressRow.visible and not ui.propagateButton.enabled
    real(ui.cancelButton).click()  # before any step is taken, since the job is over in a moment
    window.settle()
    assert ui.statusLabel.text == "Cancelled." and set(scene.GetNodes()) == before

    run(window, ui.propagateButton)
    assert ui.statusLabel.text.startswith("Propagated from planning to today")
    assert [row[::3] for row in cells(ui.outcomeTable)] == [["GTV_DIR", "0.00"], ["Node_DIR", "0.00"]]  # as the bones
    window.panel.review.choose("overlay")
    window.settle()
    window.click_row(real(ui.outcomeTable), 1)
    assert view.boxes == ["today", "None"] and distances(view.centre, np.add(centres["Node"], SHIFT)) < 4
    export = window.panel.tabs.export.ui
    assert export.contoursSelector.currentNode().GetName() == "contours on today"
    scene.RemoveNode(drawn)
    assert ui.contoursSelector.currentNode() is None and ui.sideBox.currentIndex == 0
    scene.Clear()
    window.settle()
    assert ui.statusLabel.text.startswith("Next: register")


def test_the_user_is_asked_each_time_about_patients_and_failed_results(
    window, scene, series, database, tmp_path, caplog
):
    for selector, (folder, _) in zip((window.ui.fixedSelector, window.ui.movingSelector), series, strict=True):
        window.choose(selector, database.load(scene, folder))
    window.choose(window.ui.initialSelector, add_transform(scene, rigid_matrix((0, 0, 0), np.add(SHIFT, 30))))
    window.ui.methodBox.currentText = "rigid"
    caplog.set_level("DEBUG")
    answers[:] = [Qt.Key_Return]
    window.register()
    assert "patient ID 'B-2'" in questions[-1] and not ResultNodes.all_in(scene) and "B-2" not in caplog.text
    answers[:] = [QMessageBox.Yes]
    window.register()
    assert "the user confirmed" in window.ui.detailsLabel.text and window.ui.verdictLabel.text.startswith("FAILED")

    ui = window.section("Export")
    ui.folderPathEdit.currentPath = str(tmp_path / "out")
    for answer in (QMessageBox.Yes, Qt.Key_Return):
        answers[:] = [answer]
        run(window, ui.registrationButton)
        (written,) = (tmp_path / "out").iterdir()
        assert "failed its quality checks" in questions.pop() and "override" in (written / "export.json").read_text()

    window.open_tab("Register and review")
    window.ui.optionsSection.collapsed, window.ui.initialEdit.currentPath = False, str(written / "REG.dcm")
    run(window, window.ui.loadInitialButton)
    assert window.panel.settings.initial.GetName() == "REG, from planning (fixed) to today (moving)"


def test_phases_are_ticked_registered_and_their_itv_rebuilt(window, scene, coarse):
    view, ui = SliceView(scene, width_mm=50), window.section("FourD")
    nodes = [add(scene, replace(coarse.phase(share), name=name)) for name, share in (("T10", 1), ("T5", 0.5))]
    window.choose(ui.contoursSelector, segmentation(scene, nodes[0], GTV=coarse.tumour(voxel_points(coarse.grid), 1)))
    window.settle()
    for row in range(2):
        assert not ui.registerPhasesButton.enabled
        ui.volumeList.item(row).setCheckState(Qt.Checked)
    assert [ui.referenceBox.itemText(row) for row in (1, 2)] == ["T5", "T10"]
    ui.referenceBox.currentText = "T10"
    run(window, ui.registerPhasesButton)
    assert ui.statusLabel.text.startswith("Registered to phase T10") and 4 < float(cells(ui.outcomeTable)[0][1]) < 10
    assert scene.GetNodeByID(view.composite.GetBackgroundVolumeID()).GetName().startswith("4D CT")
    assert 300 < view.node.GetFieldOfView()[0] < 400  # it is fitted
    window.click(ui.plotButton)
    ui.itvList.item(0).setCheckState(Qt.Unchecked)
    run(window, ui.rebuildButton)
    assert ui.statusLabel.text.startswith("ITV of phases T10") and slicer.util.getNode("Superseded ITV of all phases")
    run(window, window.section("Ventilation").estimateButton)
    assert view.boxes[1].startswith("Ventilation") and window.panel.review.ui.thresholdSpin.visible


def test_doses_are_warped_summed_measured_and_exported(window, scene, shown, shifted_scans, tmp_path):
    view, plan = SliceView(scene), add(scene, dose_of(ramp, name="plan").volume)
    ui = window.section("Dose")
    window.choose(ui.doseSelector, plan)
    ui.sideBox.currentText = "planning (fixed)"
    run(window, ui.warpButton)
    warped = slicer.util.getNode("plan on today")
    assert view.boxes == ["today, in review", "plan on today, in the body"]
    assert "direct dose mapping" in ui.statusLabel.text
    spin = window.panel.review.ui.thresholdSpin
    assert spin.value == 5.5 and spin.visible and 50 < slicer.util.arrayFromVolume(warped).max() <= 55
    view.node.JumpSliceByCentering(*np.multiply(SHIFT, FLIP))
    washed = (np.ptp(view.layers(), axis=2) > 20).sum()
    spin.value = 30  # the dose in the middle of the ramp
    assert (np.ptp(view.layers(), axis=2) > 20).sum() == pytest.approx(washed / 2, rel=0.2)
    window.widget.exit()
    assert view.boxes == ["today", "plan on today"]

    ui, drawn = window.section("Accumulation"), gtv(scene, shown.settings.fixed, shifted_scans[0].grid)
    window.choose(ui.doseSelector, warped)
    assert ui.statusLabel.text == "Next: say which scan the dose lies on."
    window.pick(ui.routeBox, "today, mapped to planning")
    for _ in range(2):
        ui.plannedSpin.value, ui.deliveredSpin.value = 30, 10
        window.click(ui.addButton)
    window.choose(ui.contoursSelector, drawn)
    run(window, ui.sumButton)
    assert "count twice" in ui.statusLabel.text
    window.click_row(real(ui.entryList), 1)
    window.click(ui.removeButton)
    run(window, ui.sumButton)
    assert float(cells(ui.outcomeTable)[0][1]) == pytest.approx(10, abs=0.1) and ui.plotButton.visible
    window.click_row(real(ui.entryList), 0)
    window.click(ui.removeButton)
    ui.doseTypeBox.currentText, ui.summationTypeBox.currentText = "RBE-weighted", "PLAN: all fractions"
    window.click(ui.addButton)
    run(window, ui.sumButton)
    assert "Gy (RBE-weighted)" in ui.statusLabel.text and ui.doseTypeBox.currentIndex == 0

    ui = window.section("Dvh")
    window.choose(ui.doseSelector, plan)
    window.choose(ui.contoursSelector, drawn)
    run(window, ui.measureButton)
    assert float(cells(ui.outcomeTable)[0][1]) == pytest.approx(30, abs=0.2)

    ui = window.section("Adaptation")
    ui.sideBox.currentText = "planning (fixed)"
    run(window, ui.adaptButton)
    ui = window.section("Export")
    ui.folderPathEdit.currentPath = str(tmp_path / "out")
    run(window, ui.objectsButton)
    assert ui.ctSelector.currentNode().GetName() == "Adaptive CT" and list(tmp_path.glob("out/*/CT/*.dcm"))


def test_an_earlier_course_with_recovery_is_checked_against_constraints(window, scene, shown, shifted_scans, tmp_path):
    ui, view = window.section("Accumulation"), SliceView(scene)
    for gy, route, percent in ((40, "today, mapped to planning", 25), (20, "the scan of the sum (not mapped)", 0)):
        window.choose(ui.doseSelector, add(scene, dose_of(gy, name=f"{gy} Gy").volume))
        assert not ui.addButton.enabled and ui.recoverySpin.value == 0
        window.pick(ui.routeBox, route)
        ui.plannedSpin.value, ui.recoverySpin.value = gy // 2, percent
        window.click(ui.addButton)
    (tmp_path / "limits.csv").write_text("structure,metric,limit\nGTV,Dmean,54 Gy\nGTV,Dmax,45 Gy\n")
    ui.constraintsPathEdit.currentPath, ui.folderPathEdit.currentPath = (
        str(tmp_path / "limits.csv"),
        str(tmp_path / "out"),
    )
    assert ui.statusLabel.text == "Next: choose contours for the constraints."
    window.choose(ui.contoursSelector, gtv(scene, shown.settings.fixed, shifted_scans[0].grid))
    ui.alphaBetaText.text = "3"
    shown.adopt(
        "error", volume_node(replace(shifted_scans[0], array=np.ones(shifted_scans[0].grid.shape, "f"))), "Error"
    )
    run(window, ui.sumButton)
    # Both courses have 2 Gy fractions, so the EQD2 is 0.75 x 40 + 20. 24 Gy EQD2 is left, which is 10 x 2.27 Gy.
    first, second = cells(ui.outcomeTable)
    assert first[1:5] == ["54.00", "50.00", "50.0 to 50.0", "yes"] and second[4] == "NO"
    assert ui.flagsLabel.text == "GTV Dmax, Gy: not met" and "Flagged rows: 1." in ui.statusLabel.text
    assert float(first[5]) * (float(first[5]) / 10 + 3) / 5 == pytest.approx(24, abs=0.05)
    assert opened.pop().toLocalFile() == str(*tmp_path.glob("out/*/report.html"))
    view.node.JumpSliceByCentering(50, 50, 50)
    window.click_row(real(ui.outcomeTable), 1)
    assert distances(view.centre, (0, 0, 0)) < 4 and view.boxes[1].startswith("Summed dose")


@pytest.mark.slow
def test_the_spread_the_error_map_and_the_report(window, scene, coarse, tmp_path):
    view = SliceView(scene)
    exhale, inhale = add(scene, replace(coarse.exhale(), name="Doe^Jane")), add(scene, coarse.inhale())
    window.choose(window.ui.fixedSelector, exhale)
    window.choose(window.ui.movingSelector, inhale)
    window.ui.methodBox.currentText = "gdl-fire"
    window.register()
    (result,) = ResultNodes.all_in(scene)
    assert "not an error" in result.spread.GetName() and window.ui.spreadButton.visible and not result.error

    run(window, window.ui.errorButton)
    window.settle()
    assert view.boxes[1].startswith(result.error.GetName()) and window.ui.errorButton.checked
    assert "mm" in slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(result.error).GetTitleText()
    assert "Expected error in the lungs" in window.ui.detailsLabel.text
    tumour = coarse.tumour(voxel_points(coarse.grid), 1)
    drawn = segmentation(scene, exhale, GTV=tumour)
    table = window.widget.logic.propagate(result, drawn, side="fixed", allowFailed=True).table
    expected = slicer.util.arrayFromVolume(result.error).T[tumour].mean()
    assert column(table, "expected_error_mean_mm") == pytest.approx([expected], abs=0.01)

    # Another system's transform, which does nothing, and so is found wanting.
    ui = window.section("Qa")
    window.choose(ui.transformSelector, add_transform(scene, np.eye(4)))
    window.choose(ui.fixedContoursSelector, drawn)
    ui.folderPathEdit.currentPath, ui.anonymousCheck.checked = str(tmp_path / "out"), True
    run(window, ui.reportButton)
    (page,) = tmp_path.glob("out/*/*")
    assert ui.statusLabel.text.startswith("NOT within") and opened.pop().toLocalFile() == str(page)
    assert "GTV" in page.read_text("utf-8") and "Doe^" not in page.read_text("utf-8")


@pytest.mark.slow
def test_the_error_map_is_an_output_and_a_result_is_reported_with_its_landmarks(logic, scene, tmp_path):
    settings = logic.loadPhantom((4, 4, 5))
    points = {"fixedLandmarks": settings.fixed_landmarks, "movingLandmarks": settings.moving_landmarks}
    result = logic.register(settings.fixed, settings.moving, outputs=["error"], **points)
    assert 0.5 < result.error_figures["lungs"]["mean_mm"] < 3 and logic.mapErrors(result) is result.error
    reported = logic.report(result, tmp_path, tolerances={"landmark_mm": 2.5})
    assert reported.summary["tre"]["mean_mm"] == pytest.approx(np.mean(column(result.tre_table, "after_mm")), abs=0.01)
    assert reported.summary["report"]["tolerances"]["landmark_mm"] == 2.5
    assert "phantom-exhale" in reported.page.read_text("utf-8") and reported.page.with_name("summary.json").exists()
