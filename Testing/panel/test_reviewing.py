"""Landmark tables, stale marks, findings and the review modes."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from helpers import distances, voxel_points
from standins.fixtures import SHIFT
from standins.nodes import FLIP, add, add_transform, column, fiducials, put_under, segmentation
from standins.pythonqt import real
from standins.views import Layout, RenderedView, SliceView, needs_osmesa

from LungDIRLib.core import rigid_matrix
from LungDIRLib.slicer.mrml.convert import local_volume
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.mrml.views import place_of
from LungDIRLib.slicer.mrml.washes import body_of
from LungDIRLib.slicer.steps import finish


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
    ui.landmarksSection.collapsed = False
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
    assert view.centre == pytest.approx(points[5], abs=1e-3)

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


def test_a_result_is_stale_while_an_input_differs(window, scene, known, shifted_scans):
    ui, result = window.ui, known(*(add(scene, scan) for scan in shifted_scans), outputs=["warped"])
    window.panel.adopt(result)
    fixed, moving = result.settings.fixed, result.settings.moving
    shift, origin = add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, 0.2))), fixed.GetOrigin()

    clone = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    clone.Copy(result.transform)
    clone.Inverse()  # which is no change to the result

    def paint(hu):
        slicer.util.arrayFromVolume(moving)[30, 30, 30] += hu
        slicer.util.arrayFromVolumeModified(moving)

    for change, undo, reason in (
        (lambda: paint(1), lambda: paint(-1), "today has been edited"),
        (lambda: put_under(shift, moving), lambda: put_under(None, moving), "today has been moved"),
        (lambda: fixed.SetOrigin(0, 0, 0), lambda: fixed.SetOrigin(origin), "planning has been moved"),
        (result.transform.Inverse, result.transform.Inverse, "transform has been edited or inverted"),
        (lambda: scene.RemoveNode(moving), None, "today is no longer in the scene"),
    ):
        change()
        window.settle()
        assert ui.verdictLabel.text.startswith("Stale") and reason in ui.verdictLabel.text
        assert all(node.GetName().startswith("STALE ") for node in result.nodes) and not ui.overlayButton.enabled
        if undo:
            undo()
            window.settle()
            assert ui.verdictLabel.text.startswith("Passed") and not result.warped.GetName().startswith("STALE")


def test_two_loaded_scans_are_reviewed_and_their_contours_propagated_in_six_clicks(window, scene, scans, phantom):
    """A choice in a drop-down list counts as two."""
    ui, view, points = window.ui, SliceView(scene), voxel_points(phantom.grid)
    planning, today = (add(scene, scan) for scan in scans)
    drawn = segmentation(scene, planning, GTV=phantom.tumour(points, 1))
    drawn.CreateDefaultDisplayNodes()
    start = points[phantom.tumour(points, 1)].mean(0)
    tumour = phantom.exhale_to_inhale(start[None])[0]
    window.settle()

    window.register()
    assert view.boxes == ["phantom-inhale, in review", "phantom-exhale, deformed"] and ui.overlayButton.checked
    assert distances(view.centre, tumour) < 3 and ui.verdictLabel.text.startswith("Passed")
    assert real(ui.fixedSelector).nodes[1:3] == [planning, today]
    assert not any("review" in node.GetName() for node in real(ui.fixedSelector).nodes[1:])
    view.node.JumpSliceByCentering(0, 0, 0)
    window.click_row(real(ui.placesList), 0)
    assert distances(view.centre, tumour) < 3 and ui.placesList.item(0).text().startswith("Lesion of")
    contours = window.section("Contours")
    window.pick(contours.sideBox, "phantom-exhale (moving)")
    view.node.JumpSliceByCentering(0, 0, 0)
    window.click(contours.propagateButton)
    window.settle()

    assert window.clicks <= 6 and view.boxes == ["phantom-inhale", "None"] and distances(view.centre, tumour) < 3
    propagated = slicer.util.getNode("contours on phantom-inhale")
    assert propagated.GetDisplayVisibility() and not drawn.GetDisplayVisibility()
    assert "phantom-exhale deformed to match phantom-inhale. Passed" in window.panel.tabs.result_labels[0].text


def test_each_review_mode_shows_the_misfit_before_and_none_after(window, scene, scans):
    ui, view = window.ui, SliceView(scene, size=(230, 180))
    ui.jacobianCheck.checked = True
    result = register(window, scene, scans)
    view.zoom(230)
    view.node.JumpSliceByCentering(*(np.array([-70, 0, scans[0].grid.bounds[0][2] + 4]) * FLIP))
    red, green, _ = view.layers()[90, 115]
    assert red == 0 and green > 50  # liver that the moving scan does not reach must not look as if the two agreed
    window.click(ui.overlayButton)
    view.node.JumpSliceByCentering(0, -20, -5)
    put_under(result.transform, result.settings.moving)  # which must not turn "before" into "after"
    view.composite.SetBackgroundVolumeID(result.jacobian.GetID())

    def before_and_after(button, measure):
        window.click(button)
        window.settle()
        shares = []
        for _stage in ("before", "after"):
            window.click(ui.beforeButton)
            window.wait_until(lambda: not window.panel.review.busy)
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
        (ui.flickerButton, other_half),
        (ui.differenceButton, lambda pixels: pixels - 127),
    ):
        before, after = before_and_after(button, measure)
        assert before > 0.02 and after < before / 10, button.name
    window.click(ui.differenceButton)
    nodes = set(scene.GetNodes())
    for mode in ("overlay", "grid", "jacobian", "displacement", "displacement"):
        window.click(getattr(ui, f"{mode}Button"))
        window.wait_until(lambda: not window.panel.review.busy)
    assert view.composite.GetBackgroundVolumeID() == result.jacobian.GetID() and set(scene.GetNodes()) == nodes


def test_a_window_stays_chosen_and_allows_for_an_offset(window, scene, shifted_scans):
    ui, view, bar = window.ui, SliceView(scene), window.panel.review.ui
    fixed, moving = shifted_scans
    ui.methodBox.currentText, ui.movingOffsetBox.currentText = "rigid", "HU + 1024"
    window.choose(ui.initialSelector, add_transform(scene, rigid_matrix((0, 0, 0), SHIFT)))
    register(window, scene, (fixed, replace(moving, array=moving.array + 1024)))

    def windows():
        window.settle()
        layers = view.logic.GetBackgroundLayer(), view.logic.GetForegroundLayer()
        displays = [each.GetVolumeNode().GetDisplayNode() for each in layers if each.GetVolumeNode()]
        return [(each.GetWindowLevelMin(), each.GetWindowLevelMax()) for each in displays]

    assert windows() == [(-1000, 400), (24, 1424)] and bar.lungButton.checked
    window.click(bar.softButton)
    window.click(ui.checkerboardButton)
    assert windows() == [(-160, 240)] and bar.softButton.checked and not bar.lungButton.checked
    window.click(ui.flickerButton)
    assert windows() == [(-160, 240), (864, 1264)]
    view.logic.GetForegroundLayer().GetVolumeNode().GetDisplayNode().SetWindowLevelMinMax(1000, 1100)  # the mouse
    window.click(ui.overlayButton)
    assert windows() == [(-24, 76), (1000, 1100)] and not bar.softButton.checked

    window.click(ui.replaceCheck)
    (first,) = ResultNodes.all_in(scene)
    window.register()
    assert ResultNodes.all_in(scene) == [window.panel.shown_result] != [first] and windows()[0] == (-24, 76)

    scan, result = ui.movingSelector.currentNode(), window.panel.shown_result
    window.click(ui.warpedCtButton)
    window.settle()
    assert view.boxes == [result.warped.GetName(), "None"] and not ui.warpedCtButton.enabled
    window.click(ui.applyButton)
    window.settle()
    assert scan.GetParentTransformNode() is result.transform and view.boxes == ["planning", "today"]
    window.click(ui.applyButton)
    assert scan.GetParentTransformNode() is None and ui.applyButton.text == "Apply to the moving scan"


@needs_osmesa
def test_side_by_side_the_rows_and_the_cursor_follow_the_transform(window, scene, shifted):
    layout, ui = Layout(scene, RenderedView, size=(200, 200), width_mm=200), window.ui
    window.settle()
    window.choose(ui.resultSelector, shifted.transform)
    window.click(ui.pairButton)
    window.settle()
    upper, lower = ([layout[name + row] for name in ("Red", "Green", "Yellow")] for row in ("", "+"))
    assert [row[0].boxes[0] for row in (upper, lower)] == ["planning (fixed)", "today (moving)"]

    def places():
        return [place_of([view.node for view in row]) for row in (upper, lower)]

    window.panel.review.go_to_fixed(start := np.array([-60.0, 20, -10]))
    assert lower[1].centre == pytest.approx(start + SHIFT)
    assert np.abs(upper[1].layers().astype(int) - lower[1].layers()).mean() < 5 < upper[1].layers().std()
    upper[0].logic.SetSliceOffset(upper[0].logic.GetSliceOffset() + 15)
    assert places()[1] == pytest.approx(start + SHIFT + (0, 0, 15))
    lower[0].logic.SetSliceOffset(lower[0].logic.GetSliceOffset() - 5)
    assert places()[0] == pytest.approx(start + np.array([0, 0, 10]))

    def cross(view):
        """The column and the row, from the bottom, of what is yellow."""
        red, _, blue = np.moveaxis(view.render()[::-1].astype(int), 2, 0)
        return np.argwhere(red - blue > 100).mean(0)[::-1] if (red - blue > 100).any() else None

    spot = start + np.array([30, 0, -25])
    upper[1].hover(spot)
    assert cross(lower[1]) == pytest.approx(lower[1].pixel_of(spot + SHIFT), abs=2) and cross(upper[1]) is None
    lower[1].hover(spot)
    assert cross(upper[1]) == pytest.approx(upper[1].pixel_of(spot - SHIFT), abs=2) and cross(lower[1]) is None
    window.widget.exit()
    assert layout.node.GetViewArrangement() == layout.node.SlicerLayoutFourUpView
    layout.close()


def test_the_body_that_maps_are_clipped_to_holds_a_lung_that_is_cut_open_and_no_couch(coarse):
    scan = replace(coarse, spacing_mm=(2, 2, 40)).exhale()
    scan.array[:, -4:-2] = 200
    for whole in (scan, scan.cropped(np.s_[int(scan.grid.to_index((-80, 0, 0))[0]) :, :, :])):
        body = finish(body_of(whole, 0))
        lung, beside, couch = (-70, -30, 0), (140, -110, 0), whole.grid.to_patient((50, whole.grid.shape[1] - 3, 3))
        indices = body.grid.to_index([lung, beside, couch]).round().astype(int)
        assert body.array[tuple(indices.T)].tolist() == [True, False, False]


@needs_osmesa
def test_maps_have_colours_a_legend_and_a_threshold_and_glyphs_are_drawn(window, scene, scans, phantom):
    ui, view = window.ui, RenderedView(scene)
    result = register(window, scene, scans)
    view.zoom(600)
    view.node.JumpSliceByCentering(0, -20, -5)
    window.click(ui.jacobianButton)
    window.settle()
    assert view.render()[:, -70:].any() and not view.layers()[:, -70:].any()
    wash = view.logic.GetForegroundLayer().GetVolumeNode()
    title = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(wash).GetTitleText()
    assert "from phantom-exhale to phantom-inhale Red: grows" in " ".join(title.split())
    air = view.pixel_of((phantom.grid.bounds[1][0] - 3, 20, 0))[0]
    assert view.layers()[180, air].max() < 20 and not np.isnan(slicer.util.arrayFromVolume(result.jacobian)).any()

    view.composite.SetForegroundOpacity(1)
    colours = {}
    for ratio in (-3, 0, 0.02, 0.8, 1, 9, 1.25):
        slicer.util.arrayFromVolume(wash)[:] = ratio
        slicer.util.arrayFromVolumeModified(wash)
        colours[ratio] = view.layers()[180, 250].astype(int)
    assert [int(colour.argmax()) for ratio, colour in colours.items() if ratio != 1] == [1, 1, 2, 2, 0, 0]
    assert np.ptp(colours[1]) < 8
    window.panel.review.ui.thresholdSpin.value = 0.3
    assert np.ptp(view.layers()[180, 250]) == 0

    window.click(ui.displacementButton)
    window.settle()
    shown = local_volume(view.logic.GetForegroundLayer().GetVolumeNode())
    points = phantom.landmarks(8)["vessel"]
    lengths = shown.array[tuple(shown.grid.to_index(points).round().astype(int).T)]
    assert lengths == pytest.approx(distances(points, phantom.exhale_to_inhale(points)), abs=1.5)

    drawn = {}
    for mode in ("arrows", "grid"):
        window.click(getattr(ui, f"{mode}Button"))
        window.settle()
        drawn[mode] = np.ptp(view.render(), axis=2) > 100
    assert drawn["arrows"][200:, :-70].sum() > 500 and not drawn["arrows"][:100].any()
    assert not drawn["arrows"][:, -70:].any() and drawn["grid"][:100].sum() > 500
    view.close()
