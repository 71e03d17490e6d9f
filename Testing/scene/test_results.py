"""Applying a result, replacing it, where its outputs go, and the places of its rows."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
import vtk
from doses import dose_of, ramp
from helpers import distances, voxel_points
from numpy.testing import assert_allclose
from standins.fixtures import SHIFT
from standins.nodes import (
    add,
    add_transform,
    fiducials,
    put_in_study,
    put_under,
    save_and_reopen,
    segmentation,
    shown_at,
)

from LungDIRLib import DoseEntry, InputError
from LungDIRLib.core import Grid, Volume, rigid_matrix
from LungDIRLib.quality.findings import Finding
from LungDIRLib.slicer.mrml.applying import applied_nodes
from LungDIRLib.slicer.mrml.places import row_places, scan_of
from LungDIRLib.slicer.mrml.results import ResultNodes

CENTRE = np.array([-70.0, 20, 0])


def ball(scene, node, scan, centre=CENTRE):
    return segmentation(scene, node, GTV=distances(voxel_points(scan.grid), centre) < 14)


def dose_node(scene):
    return add(scene, dose_of(lambda points: ramp(points) + 30, Grid.filling(CENTRE - 50, CENTRE + 50, 5)).volume)


def test_applying_moves_what_lies_on_the_moving_scan_and_changes_no_answer(
    logic, scene, shifted, shifted_scans, tmp_path
):
    fixed, moving = shifted.scans.values()
    planned, drawn = ball(scene, fixed, shifted_scans[0]), ball(scene, moving, shifted_scans[1], CENTRE + SHIFT)
    clips, others = (fiducials(scene, CENTRE[None] + SHIFT - (0, 0, 7)) for _ in range(2))
    clips.SetNthControlPointAssociatedNodeID(0, moving.GetID())  # as Slicer does for a point placed in a view
    put_under(lift := add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, -7))), clips, others)
    dose, unknown = logic.warpDose(shifted, dose_node(scene), side="fixed"), dose_node(scene)
    before = logic.dvh(dose, drawn).rows, logic.propagate(shifted, drawn, side="moving").rows

    nodes = logic.applyTransform(shifted)
    assert (
        set(nodes)
        == set(applied_nodes(shifted))
        == {moving, drawn, clips, dose, dose.GetNodeReference("LungDIR.coverage")}
    )
    assert_allclose(shown_at(drawn, CENTRE[None] + SHIFT), [CENTRE], atol=1e-6)
    assert_allclose(shown_at(clips, CENTRE[None] + SHIFT - (0, 0, 7)), [CENTRE], atol=1e-6)
    assert others.GetParentTransformNode() is lift and not (shifted.stale or shifted.cautions)
    assert (logic.dvh(dose, drawn).rows, logic.propagate(shifted, drawn, side="moving").rows) == before
    carried = logic.propagate(shifted, planned, side="fixed")  # it is shown with its scan
    assert carried.contours in applied_nodes(shifted) and distances(row_places(carried.table)[0], CENTRE) < 4
    for job in (
        lambda: logic.dvh(dose, planned),
        lambda: logic.propagate(shifted, drawn, side="fixed"),
        lambda: logic.accumulate([DoseEntry(dose), DoseEntry(unknown)]),
        lambda: logic.exportDicom(fixed, tmp_path, contours=drawn),
    ):
        with pytest.raises(InputError, match="it lies on today, and is only shown"):
            job()
    assert unknown in logic.applyTransform(shifted, [unknown])

    name = clips.GetName()
    save_and_reopen(scene, tmp_path)
    (result,) = ResultNodes.all_in(scene)
    logic.takeTransformOff(result)
    assert not applied_nodes(result) and result.settings.moving.GetParentTransformNode() is None
    assert slicer.util.getNode(name).GetParentTransformNode().GetName() == lift.GetName()
    assert not slicer.util.getNodes("Parents of*")


def test_a_failed_or_stale_result_is_not_applied(logic, scene, known, shifted_scans):
    fixed, moving = (add(scene, scan) for scan in shifted_scans)
    result = known(fixed, moving, np.add(SHIFT, 30))
    with pytest.raises(InputError, match=r"failed its quality checks.*allowFailed=True"):
        logic.applyTransform(result)
    with pytest.raises(InputError, match="planning: it is no data that lies on today"):
        logic.applyTransform(result, [fixed], allowFailed=True)
    fixed.SetOrigin(np.add(fixed.GetOrigin(), 1))
    with pytest.raises(InputError, match="stale"):
        logic.applyTransform(result, allowFailed=True)
    assert moving.GetParentTransformNode() is None


def test_replacing_frees_the_last_result_and_loses_nothing_of_the_users(logic, scene, known, shifted_scans, tmp_path):
    fixed, moving = (add(scene, scan) for scan in shifted_scans)
    options = {"outputs": ["inverse", "warped", "jacobian"], "replace": True}
    first = known(fixed, moving, **options)
    names, count = [node.GetName() for node in first.nodes], scene.GetNumberOfNodes()
    (voxels := vtk.vtkWeakReference()).Set(first.jacobian.GetImageData())
    second = known(fixed, moving, **options)
    hierarchy, folder = second.folder()
    assert voxels.Get() is None and hierarchy.GetItemName(folder) == "LungDIR: today registered to planning"
    assert ResultNodes.all_in(scene) == [second] and [node.GetName() for node in second.nodes] == names
    assert scene.GetNumberOfNodes() == count + 1  # the initial transform of `known`

    drawn, warped, jacobian = ball(scene, fixed, shifted_scans[0]), second.warped, second.jacobian
    carried, dose = logic.propagate(second, drawn, side="fixed"), logic.warpDose(second, dose_node(scene), side="fixed")
    total = logic.accumulate([DoseEntry(dose)]).dose
    over_warped = ball(scene, warped, shifted_scans[0])
    logic.applyTransform(second)
    third = known(fixed, moving, np.add(SHIFT, (0, 0, 1)), **options)
    assert ResultNodes.all_in(scene) == [third] and moving.GetParentTransformNode() is third.transform
    assert scene.IsNodePresent(warped) and not scene.IsNodePresent(jacobian)
    assert all(node.GetName().startswith("STALE") for node in (carried.contours, carried.table, dose, total, warped))
    assert not any(node.GetName().startswith("STALE") for node in (drawn, over_warped))
    logic.takeTransformOff(third)
    for job in (
        lambda: logic.exportDicom(moving, tmp_path, contours=carried.contours),
        lambda: logic.dvh(total, drawn),
    ):
        with pytest.raises(InputError, match="that it was made from has been replaced"):
            job()
    carried.contours.SetName("checked")
    assert (logic.exportDicom(moving, tmp_path, contours=carried.contours).folder / "RTSTRUCT.dcm").exists()


@pytest.mark.parametrize("why", ["it passed its checks", "has been edited", "has been renamed", "lies under"])
def test_a_result_that_would_be_missed_is_not_replaced(why, scene, known, shifted):
    if why == "has been edited":
        shifted.transform.Inverse()
    elif why == "has been renamed":
        shifted.transform.SetName("for the boost")
    elif why == "lies under":
        put_under(shifted.transform, fiducials(scene, CENTRE[None]))
    again = known(*shifted.scans.values(), np.add(SHIFT, 30 * ("passed" in why)), replace=True)
    assert ResultNodes.all_in(scene) == [shifted, again] and why in again.record["warnings"][-1]


def test_outputs_go_under_the_study_of_their_scan_and_rows_have_places(logic, scene, known, shifted_scans, coarse):
    fixed, moving = (add(scene, scan) for scan in shifted_scans)
    studies, hierarchy = [put_in_study(node, "A-1") for node in (fixed, moving)], scene.GetSubjectHierarchyNode()
    points = coarse.landmarks(4)["vessel"]
    result = known(
        fixed, moving, fixedLandmarks=fiducials(scene, points), movingLandmarks=fiducials(scene, points + SHIFT)
    )
    assert_allclose(row_places(result.tre_table), points, atol=0.01)
    assert row_places(result.tre_summary) == [None] * 3

    x = voxel_points(shifted_scans[0].grid)
    masks = {"GTV": distances(x, CENTRE) < 14, "Pair": distances(abs(x), (70, 20, 0)) < 12}
    carried = logic.propagate(result, segmentation(scene, fixed, **masks, none=x[..., 0] > 999), side="fixed")
    gtv, pair, nowhere = row_places(carried.table)
    assert scan_of(carried.table) is carried.scan is moving and nowhere is None
    assert distances(gtv, CENTRE + SHIFT) < 4 and distances(abs(pair - SHIFT), (70, 20, 0)) < 13
    dose = logic.warpDose(result, dose_node(scene), side="fixed")
    measured = logic.dvh(dose, carried.contours, structures=["GTV + Pair"])
    assert_allclose(row_places(measured.table)[-1], gtv, atol=0.01)
    for node, study in ((result.transform, 0), (carried.contours, 1), (dose, 1), (measured.table, 1)):
        assert hierarchy.GetItemParent(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node))) == studies[study]


def test_a_review_begins_at_the_first_finding_or_else_the_largest_lesion(coarse, shifted):
    tumour = coarse.landmarks()["tumour"].mean(0)
    assert not shifted.findings and distances(shifted.focus, tumour) < 4 and shifted.lesions[0]["volume_ml"] > 1
    region = Volume(np.ones((1, 1, 1), bool), Grid.create((1, 1, 1), spacing=5))
    shifted.set_findings([Finding("lesion_mismatch", "a mass does not match", (1, 2, 3), 0.1, region)])
    assert shifted.focus.tolist() == [1, 2, 3]


def test_a_transform_that_was_imported_or_edited_is_recorded_as_that(logic, scene, shifted, shifted_scans):
    fixed, moving = shifted.scans.values()
    drawn = ball(scene, fixed, shifted_scans[0])
    assert logic.propagate(shifted, drawn, side="fixed").record["method"] == "imported"
    found = logic.register(fixed, moving, method="rigid", outputs=())
    assert found.method == "rigid"
    found.transform.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(rigid_matrix((0, 0, 0), (1, 0, 0))))
    checked = logic.register(fixed, moving, method="rigid", initial=found.transform, outputs=())
    assert logic.propagate(checked, drawn, side="fixed").record["method"] == "edited"


def test_phases_with_an_hu_offset_are_registered_as_a_sequence_without_it(logic, scene, coarse):
    scans = coarse.exhale(), replace(coarse, breath_mm=8).inhale()
    nodes = [add(scene, replace(each, array=each.array + 1000)) for each in scans]
    with pytest.raises(InputError, match="huOffset="):
        logic.register4D(nodes, method="mjcnn")
    cycle = logic.register4D(nodes, reference=scans[0].name, method="mjcnn", huOffset=1000)
    assert not cycle.failed and np.array_equal(slicer.util.arrayFromVolume(cycle.reference).T, scans[0].array)
