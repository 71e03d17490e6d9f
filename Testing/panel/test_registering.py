"""The real .ui and panel, driven by clicks."""

import os
import signal
import tarfile
import time
from dataclasses import replace

import numpy as np
import pytest
import slicer
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel
from standins.application import CHECKOUT
from standins.nodes import add, add_transform, save_and_reopen, segmentation
from standins.pythonqt import real
from standins.views import Layout, SliceView

from LungDIRLib.core.methods import METHODS
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.mrml.settings import Settings
from LungDIRLib.slicer.mrml.views import SCRATCH
from LungDIRLib.slicer.worker import packages


@pytest.fixture
def pair(window, scene, scans):
    nodes = [add(scene, scan) for scan in scans]
    window.choose(window.ui.fixedSelector, nodes[0])
    window.choose(window.ui.movingSelector, nodes[1])
    return nodes


def start(window):
    window.click(window.ui.registerButton)
    window.wait_until(lambda: window.ui.progressBar.value > 0)
    return packages.shared_worker().pid


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_register_is_disabled_with_the_reason_until_the_inputs_make_sense(window, scene, scans):
    ui = window.ui

    def reason():
        assert ui.registerButton.enabled != ui.statusLabel.visible
        return ui.statusLabel.text

    assert reason() == "Next: choose the two scans."
    fixed, moving = (add(scene, scan) for scan in scans)
    assert ui.optionsSection.collapsed and ui.landmarksSection.collapsed
    assert not ui.resultBox.visible and ui.methodBox.count == len(METHODS)
    window.choose(ui.fixedSelector, fixed)
    window.choose(ui.movingSelector, fixed)
    assert "same volume" in reason()
    window.choose(ui.movingSelector, scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "<h1>blank</h1>"))
    assert reason().startswith("<h1>blank</h1>: the volume is empty")
    window.choose(ui.movingSelector, moving)
    assert reason() == ""
    ui.weightsEdit.currentPath = "absent.safetensors"
    assert "absent.safetensors does not exist" in reason()
    for text in ("absent.safe", ""):  # as with the backspace key
        ui.weightsEdit.currentPath = text
    window.panel.show()
    assert reason() == "" and ui.weightsEdit.currentPath == ""
    window.choose(ui.fixedMaskSelector, segmentation(scene, fixed, lung=scans[0].array < -500))
    assert "select the lung segments of contours" in reason()
    window.choose(ui.fixedMaskSelector, None)
    scene.RemoveNode(moving)
    assert reason() == "Next: choose the two scans."


def test_labels_that_show_names_never_take_them_for_markup(window):
    labels = [label for label in window.frame.findChildren(QLabel) if label.objectName().endswith("Label")]
    assert len(labels) > len(window.panel.sections) and all(label.textFormat() == Qt.PlainText for label in labels)


def test_settings_and_result_survive_saving_and_reopening(window, scene, scans, pair, tmp_path):
    ui = window.ui
    right = np.indices(scans[0].grid.shape)[0] < 67
    lungs = (scans[0].array < -500) & (scans[0].array > -940)
    contours = segmentation(scene, pair[0], right=lungs & right, bone=scans[0].array > 300, left=lungs & ~right)
    view = (layout := Layout(scene))["Green"]
    view.composite.SetBackgroundVolumeID(pair[0].GetID())
    ui.optionsSection.collapsed = False
    window.choose(ui.fixedMaskSelector, contours)
    window.choose(ui.initialSelector, add_transform(scene, np.eye(4)))
    for row in (0, 2):
        window.click_row(real(ui.fixedSegments).list, row, Qt.ControlModifier)
    ui.methodBox.currentText = "rigid"
    window.click(ui.jacobianCheck)
    window.register()
    verdict = ui.verdictLabel.text
    assert verdict.startswith("Passed all") and not ui.progressRow.visible and ui.registerButton.enabled
    window.click(ui.pairButton)
    window.click(window.panel.review.ui.boneButton)
    window.settle()

    save_and_reopen(scene, tmp_path)
    window.settle()

    (result,) = ResultNodes.all_in(scene)
    assert result.warped is None and result.jacobian.GetDisplayNode().GetColorNode().GetName() == "LungDIR Jacobian"
    legend = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(result.jacobian)
    assert legend.GetTitleText().splitlines()[-1] == "Green: folded"
    assert result.settings == Settings.load(window.widget.logic.getParameterNode())
    assert ui.resultSelector.currentNode() is result.transform and ui.verdictLabel.text == verdict
    assert ui.movingSelector.currentNode().GetName() == "phantom-inhale" and ui.initialSelector.currentNode()
    assert ui.fixedSegments.selectedSegmentIDs() == ("right", "left") and ui.methodBox.currentText == "rigid"
    assert view.composite.GetBackgroundVolumeID() == result.settings.fixed.GetID()
    assert view.composite.GetCompositing() == view.composite.Alpha
    assert ui.jacobianCheck.checked and not [node for node in scene.GetNodes() if node.GetAttribute(SCRATCH)]
    assert layout.node.GetViewArrangement() == layout.node.SlicerLayoutFourUpView
    assert window.panel.review.ui.boneButton.checked

    emptied = np.zeros_like(lungs.T, np.uint8)
    slicer.util.updateSegmentBinaryLabelmapFromArray(emptied, result.settings.fixed_mask, "left", result.settings.fixed)
    window.settle()
    assert "contours has been edited" in ui.verdictLabel.text


def test_a_scene_of_release_0_2_opens_with_its_settings_and_can_be_reviewed(window, scene, tmp_path):
    with tarfile.open(CHECKOUT / "Testing" / "releases" / "0.2.tar.xz") as archive:
        (member,) = (each for each in archive if each.name.endswith("scene.mrb"))
        (tmp_path / "scene.mrb").write_bytes(archive.extractfile(member).read())
    ui, view = window.ui, SliceView(scene)
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    result, rigid = ResultNodes.all_in(scene)
    # That release kept the panel's settings on the parameter node just as it kept a result's on its transform.
    with slicer.util.NodeModify(parameters := window.panel.parameters):
        for name in ("LungDIR.Settings", "LungDIR.FormatVersion"):
            parameters.SetAttribute(name, rigid.transform.GetAttribute(name))
        for role in ("LungDIR.fixed", "LungDIR.moving", "LungDIR.initial"):
            parameters.SetNodeReferenceID(role, rigid.transform.GetNodeReferenceID(role))
    assert (
        window.panel.settings == rigid.settings and ui.methodBox.currentText == "rigid" and not ui.inverseCheck.checked
    )
    window.choose(ui.resultSelector, result.transform)
    window.click(ui.overlayButton)
    window.settle()
    assert ui.verdictLabel.text.startswith("Passed") and view.boxes == ["exhale, in review", "inhale, deformed"]


def test_a_failed_result_says_so_in_the_panel_and_in_every_name(window, scene, pair):
    window.choose(window.ui.initialSelector, add_transform(scene, np.eye(4) + 30 * np.eye(4, k=3)))
    window.ui.methodBox.currentText = "rigid"
    window.register()
    assert window.ui.verdictLabel.text.startswith("FAILED") and "lungs do not overlap" in window.ui.verdictLabel.text
    assert all(node.GetName().startswith("FAILED") for node in ResultNodes.all_in(scene)[0].nodes)


def test_bad_input_is_explained_and_the_worker_stays_warm(window, scene, scans, pair):
    window.choose(window.ui.movingSelector, add(scene, replace(scans[1], array=scans[1].array + 1024)))
    pid = packages.shared_worker().pid
    window.register()
    assert "phantom-inhale: the values are not Hounsfield units" in window.ui.statusLabel.text
    assert pid and packages.shared_worker().pid == pid and not ResultNodes.all_in(scene)


def test_swapping_takes_along_what_belongs_to_each_scan(window, scene, pair):
    ui, points = window.ui, scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    window.choose(ui.fixedLandmarksSelector, points)
    window.choose(ui.initialSelector, add_transform(scene, np.eye(4)))
    ui.fixedOffsetBox.currentText = "HU + 1024"
    window.click(ui.swapButton)
    assert window.panel.settings == Settings(pair[1], pair[0], moving_landmarks=points, moving_hu_offset=1024)


def test_an_unexpected_error_is_logged_without_its_message(window, caplog):
    window.panel.control.fail(OSError("/data/Doe^Jane"))
    assert "OSError" in caplog.text and "Doe" not in caplog.text and "Doe" in window.ui.statusLabel.text


def test_cancel_acts_within_a_second_and_leaves_nothing(window, scene, pair):
    before = set(scene.GetNodes())
    pid, began = start(window), time.monotonic()
    assert not window.ui.registerButton.enabled and window.ui.statusLabel.text
    window.click(window.ui.cancelButton)
    assert is_gone(pid) and time.monotonic() - began < 1
    window.settle()
    assert window.ui.statusLabel.text == "Cancelled." and window.ui.registerButton.enabled
    assert set(scene.GetNodes()) == before


def test_a_crash_is_reported_and_the_next_click_works(window, scene, pair):
    before = set(scene.GetNodes())
    os.kill(start(window), signal.SIGTERM)
    window.settle()
    assert "ended unexpectedly" in window.ui.statusLabel.text and set(scene.GetNodes()) == before
    window.ui.methodBox.currentText = "rigid"
    window.register()
    assert window.ui.verdictLabel.text.startswith("Passed")


@pytest.mark.parametrize("event", ["input deleted", "scene closed", "module unloaded"])
def test_losing_the_inputs_stops_the_work(event, window, scene, pair):
    pid = start(window)
    {
        "input deleted": lambda: scene.RemoveNode(pair[1]),
        "scene closed": scene.Clear,
        "module unloaded": window.widget.cleanup,
    }[event]()
    left = set(scene.GetNodes())
    window.settle()
    assert is_gone(pid) and set(scene.GetNodes()) == left
    if event != "module unloaded":
        assert not window.ui.progressRow.visible and window.ui.movingSelector.currentNode() is None
    assert ("phantom-inhale is no longer in the scene" in window.ui.statusLabel.text) == (event == "input deleted")


def test_the_chosen_weights_and_device_reach_the_worker(window, pair, tmp_path, monkeypatch):
    sent, weights = [], tmp_path / "mine.safetensors"
    weights.touch()
    monkeypatch.setattr(packages.shared_worker(), "submit", sent.append)
    window.ui.weightsEdit.currentPath, window.ui.deviceBox.currentText = str(weights), "cpu"
    window.click(window.ui.registerButton)
    window.wait_until(lambda: sent)
    assert [sent[0].arguments[key] for key in ("method", "device", "weights")] == ["auto", "cpu", weights]


def test_settings_from_a_newer_version_are_refused_by_name(window):
    window.widget.logic.getParameterNode().SetAttribute("LungDIR.FormatVersion", "2")
    assert "saved by a newer LungDIR" in window.ui.statusLabel.text
