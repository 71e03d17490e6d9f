"""Landmark tables, stale marks and the review modes."""

import ctypes.util

import numpy as np
import pytest
import slicer
from helpers import distances
from standins.nodes import FLIP, add, add_transform, column, fiducials, put_under
from standins.pythonqt import real
from standins.views import RenderedView, SliceView

from LungDIRLib.core import rigid_matrix
from LungDIRLib.slicer.mrml.results import ResultNodes


def register(window, scene, scans):
    for selector, scan in zip((window.ui.fixedSelector, window.ui.movingSelector), scans, strict=True):
        window.choose(selector, add(scene, scan))
    window.register()
    return ResultNodes.all_in(scene)[0]


def cells(table, index):
    return [table.item(row, index).text() for row in range(table.rowCount)]


def test_the_table_follows_landmarks_placed_after_registering(window, scene, scans, phantom):
    ui, view, result = window.ui, SliceView(scene), register(window, scene, scans)
    points, labels = phantom.landmarks(8)["vessel"], list("abcdefgh")
    truth = phantom.exhale_to_inhale(points)
    fixed, moving = fiducials(scene, points, labels), fiducials(scene, truth[::-1], labels[::-1])
    window.choose(ui.fixedLandmarksSelector, fixed)
    assert "come in pairs" in ui.landmarksLabel.text and not ui.pointsTable.visible
    window.choose(ui.movingLandmarksSelector, moving)
    window.settle()
    before = distances(points, truth)
    assert "8 pairs, by label" in ui.landmarksLabel.text and cells(ui.pointsTable, 0) == labels
    assert cells(ui.pointsTable, 1) == [f"{mm:.2f}" for mm in before]
    figures = before.mean(), before.std(ddof=1), np.percentile(before, 95), before.max()
    assert [cells(ui.summaryTable, n)[0] for n in range(1, 5)] == [f"{mm:.2f}" for mm in figures]
    assert float(cells(ui.summaryTable, 1)[1]) < 0.4 and set(column(result.tre_table, "paired_by")) == {"label"}

    window.click_row(real(ui.pointsTable), 5)
    centre = slicer.util.arrayFromVTKMatrix(view.node.GetSliceToRAS())[:3, 3]
    assert centre == pytest.approx(points[5] * FLIP, abs=1e-3)

    moving.SetNthControlPointPosition(0, *((truth[7] + (0, 0, 12)) * FLIP))
    window.settle()
    assert cells(ui.pointsTable, 0) == [*labels[:7], "h (outlier)"]
    assert float(cells(ui.pointsTable, 5)[7]) == pytest.approx(-12, abs=0.5)
    assert column(result.tre_table, "note") == [""] * 7 + ["outlier"]

    fixed.AddControlPoint([0, 0, 0], "i")
    window.settle()
    assert "has 9 points and" in ui.landmarksLabel.text and not ui.pointsTable.visible
    assert "do not pair" in column(result.tre_table, "note")[0] and result.tre_table.GetNumberOfColumns() == 1
    fixed.RemoveNthControlPoint(8)
    for number in range(8):
        moving.SetNthControlPointLabel(number, f"M-{number}")
    window.settle()
    assert "8 pairs, by order" in ui.landmarksLabel.text and ResultNodes.all_in(scene) == [result]

    window.choose(ui.movingSelector, add(scene, scans[1]))  # the table must not seem to be about this scan
    window.choose(ui.movingLandmarksSelector, None)
    assert not ui.pointsTable.visible and result.settings.moving_landmarks is moving


def test_a_result_is_stale_while_an_input_differs(window, scene, scans):
    ui, result = window.ui, register(window, scene, scans)
    fixed, moving = result.settings.fixed, result.settings.moving
    shift, origin = add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, 0.2))), fixed.GetOrigin()

    clone = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    clone.Copy(result.transform)
    clone.Inverse()  # which is no change to the result

    def paint(hu):
        slicer.util.arrayFromVolume(moving)[50, 50, 50] += hu
        slicer.util.arrayFromVolumeModified(moving)

    for change, undo, reason in (
        (lambda: paint(1), lambda: paint(-1), "phantom-inhale has been edited"),
        (lambda: put_under(shift, moving), lambda: put_under(None, moving), "phantom-inhale has been moved"),
        (lambda: fixed.SetOrigin(0, 0, 0), lambda: fixed.SetOrigin(origin), "phantom-exhale has been moved"),
        (result.transform.Inverse, result.transform.Inverse, "transform has been edited or inverted"),
        (lambda: scene.RemoveNode(moving), None, "phantom-inhale is no longer in the scene"),
    ):
        change()
        window.settle()
        assert ui.verdictLabel.text.startswith("Stale") and reason in ui.verdictLabel.text
        assert all(node.GetName().startswith("STALE ") for node in result.nodes) and not ui.overlayButton.enabled
        if undo:
            undo()
            window.settle()
            assert ui.verdictLabel.text.startswith("Passed") and not result.warped.GetName().startswith("STALE")


@pytest.mark.parametrize("with_warped", [True, False])
def test_each_review_mode_shows_the_misfit_before_and_none_after(with_warped, window, scene, scans):
    ui, view = window.ui, SliceView(scene, width_mm=230, size=(230, 180))
    view.node.JumpSliceByCentering(0, -20, -5)
    ui.warpedCheck.checked = with_warped
    result = register(window, scene, scans)
    put_under(result.transform, result.settings.moving)  # which must not turn "before" into "after"
    view.composite.SetBackgroundVolumeID(result.jacobian.GetID())
    nodes = set(scene.GetNodes())

    def before_and_after(button, measure):
        window.click(button)
        shares = []
        for stage in (ui.beforeButton, ui.afterButton):
            window.click(stage)
            window.settle()
            shares.append((np.abs(measure(view.layers().astype(int))) > 70).mean())
        return shares

    def other_half(pixels):
        opacity = view.composite.GetForegroundOpacity()
        window.wait_until(lambda: view.composite.GetForegroundOpacity() != opacity, 5)
        return view.layers() - pixels

    window.click(ui.arrowsButton)
    window.settle()
    plain = view.layers()
    for button, measure in (
        (ui.overlayButton, lambda pixels: pixels[..., 1] - pixels[..., 0]),
        (ui.checkerboardButton, lambda pixels: pixels - plain),
        (ui.differenceButton, lambda pixels: pixels - 127),
        (ui.flickerButton, other_half),
    ):
        before, after = before_and_after(button, measure)
        assert before > 0.02 and after < before / 10, button.name
    window.click(ui.flickerButton)
    assert view.composite.GetBackgroundVolumeID() == result.jacobian.GetID() and set(scene.GetNodes()) == nodes


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="rendering needs OSMesa: see .ci/run")
def test_the_jacobian_has_its_colours_and_a_legend_and_arrows_are_drawn(window, scene, scans):
    ui, view = window.ui, RenderedView(scene, width_mm=600)
    view.node.JumpSliceByCentering(0, -20, -5)
    result = register(window, scene, scans)
    window.click(ui.jacobianButton)
    window.settle()
    assert view.render()[:, -70:].any() and not view.layers()[:, -70:].any()
    title = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(result.jacobian).GetTitleText()
    assert "from phantom-exhale to phantom-inhale Red: grows" in " ".join(title.split())

    view.composite.SetForegroundOpacity(1)
    colours = {}
    for ratio in (-3, 0, 0.02, 0.8, 1, 1.25, 9):
        slicer.util.arrayFromVolume(result.jacobian)[:] = ratio
        slicer.util.arrayFromVolumeModified(result.jacobian)
        colours[ratio] = view.layers()[180, 250].astype(int)
    assert [int(colour.argmax()) for ratio, colour in colours.items() if ratio != 1] == [1, 1, 2, 2, 0, 0]
    assert np.ptp(colours[1]) < 8

    window.click(ui.arrowsButton)
    window.settle()
    coloured = np.ptp(view.render(), axis=2) > 100
    assert coloured[200:, :-70].sum() > 500 and not coloured[:100].any() and not coloured[:, -70:].any()
    view.close()
