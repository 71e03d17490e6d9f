"""Correcting with the mouse and with guides, undoing that, and approving."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from helpers import distances, voxel_points
from PySide6.QtCore import Qt
from standins.nodes import add, fiducials, segmentation
from standins.views import Layout, RenderedView, needs_osmesa

from LungDIRLib.slicer.mrml.settings import Settings
from LungDIRLib.slicer.mrml.views import SCRATCH


@pytest.fixture
def pair(window, scene, coarse):
    nodes = [add(scene, scan) for scan in (coarse.exhale(), coarse.inhale())]
    window.panel.store(Settings(*nodes))
    return nodes


@needs_osmesa
def test_a_place_is_corrected_with_the_mouse_and_that_is_undone(window, scene, pair, coarse):
    """The clicks go through Slicer's own interactor style and markups widgets."""
    layout, ui = Layout(scene, RenderedView, size=(200, 200)), window.panel.sections["Correction"].ui
    upper = layout["Green"]
    window.register()
    first = window.panel.shown_result

    def begin(button, place):
        upper.zoom(100)
        window.click(button)
        window.settle()
        window.panel.review.go_to_fixed(place)

    def corrected():
        window.settle()
        assert window.ui.overlayButton.checked and not ui.pairPointsButton.checked, ui.statusLabel.text
        return window.panel.shown_result

    here = np.array([70.0, 10, 20])
    begin(ui.pairPointsButton, here)
    lower, there = layout["Green+"], first.fixed_to_moving(here[None])[0] + (4, 0, -3)
    lower.click(lower.centre)  # the wrong row
    window.settle()
    assert ui.statusLabel.text.startswith("In the upper row")
    upper.click(here)
    window.settle()
    assert ui.statusLabel.text.startswith("In the lower row")
    lower.click(there)
    second = corrected()
    assert second.earlier == first and distances(second.fixed_to_moving(here[None])[0], there) < 1
    assert "Corrected by hand: 1 guide point" in window.ui.detailsLabel.text
    assert layout.node.GetViewArrangement() == layout.node.SlicerLayoutFourUpView

    spot = max(coarse.landmarks(20)["vessel"], key=lambda point: distances(point, here) - 3 * abs(point[0] + 60))
    goal = spot + np.array([-5, 0, 0])
    begin(ui.dragPointButton, spot)
    upper.click(spot, button="Right")
    window.settle()
    assert not ui.dragPointButton.checked and not slicer.util.getNodesByClass("vtkMRMLMarkupsNode")
    begin(ui.dragPointButton, spot)
    upper.click(spot)
    window.settle()
    assert ui.statusLabel.text.startswith("Drag") and window.panel.shown_result == second
    before = upper.layers().astype(int)
    upper.click(spot, drag_to=goal)
    third = corrected()
    assert distances(third.fixed_to_moving(goal[None]), second.fixed_to_moving(spot[None])) < 1
    assert np.abs(upper.layers() - before).max() > 20 and not ui.redoButton.enabled

    window.click(ui.undoButton)
    window.settle()
    assert window.panel.shown_result == second and np.array_equal(upper.layers(), before)
    window.click(ui.redoButton)
    window.click(window.ui.jacobianButton)
    window.settle()
    assert window.panel.shown_result == third and upper.boxes[1].startswith(third.jacobian.GetName())
    window.widget.exit()
    assert not any(node.GetAttribute(SCRATCH) for node in scene.GetNodes())
    layout.close()


def test_guides_steer_register_and_a_correction_which_needs_a_new_approval(window, scene, pair, coarse):
    ui, points = window.ui, voxel_points(coarse.grid)
    ui.guidesSection.collapsed = False
    tumour = coarse.tumour(points, 1)
    drawn = segmentation(scene, pair[0], GTV=tumour, Drain=distances(points, (120, 0, 60)) < 12)
    window.choose(ui.fixedContoursSelector, drawn)
    window.choose(ui.movingContoursSelector, segmentation(scene, pair[1], gtv=tumour))
    assert [ui.togetherList.count, ui.rigidList.count, ui.ignoredList.count] == [1, 2, 3]
    ui.togetherList.item(0).setCheckState(Qt.Checked)
    window.pick(ui.focusBox, "GTV")
    assert ui.statusLabel.text == "Register will use: GTV brought together; a rigid match on GTV."
    assert window.panel.settings.method == "rigid"
    window.click(ui.clearGuidesButton)
    assert window.panel.settings == Settings(*pair) and not ui.statusLabel.text

    window.choose(ui.fixedContoursSelector, drawn)
    ui.ignoredList.item(1).setCheckState(Qt.Checked)
    ui.stiffnessSpin.value = 2
    window.register()
    first = window.panel.shown_result
    assert "Drain ignored" in ui.detailsLabel.text and first.settings.stiffness == 2

    approval = window.section("Approval")
    approval.reviewerText.text = "A. Reviewer"
    assert approval.statusLabel.text == "Next: choose a level."
    approval.levelBox.currentIndex, approval.commentText.text = 5, "the left base is off"
    window.click(approval.approveButton)
    window.settle()
    assert (first.approval.level, first.approval.comment) == (4, "the left base is off")
    assert ui.verdictLabel.text.startswith("REJECTED by A. Reviewer")

    window.open_tab("Register and review")
    here = np.array([[70.0, 10, 20], [-70, -20, 50]])
    lists = fiducials(scene, here), fiducials(scene, first.fixed_to_moving(here) + np.array([3, 0, 0]))
    ui.ignoredList.item(1).setCheckState(Qt.Unchecked)
    assert not ui.correctButton.enabled
    landmarks = {"fixed_landmarks": lists[0], "moving_landmarks": lists[1]}
    window.panel.store(replace(window.panel.settings, fixed_guides=lists[0], moving_guides=lists[1], **landmarks))
    window.click(ui.correctButton)
    window.settle()
    assert window.panel.shown_result.earlier == first and "REJECTED" not in ui.verdictLabel.text
    assert ui.pointsTable.item(0, 0).text().endswith("(guide)") and ui.summaryTable.rowCount == 0
    assert approval.levelBox.currentIndex == 0 and not approval.commentText.text
