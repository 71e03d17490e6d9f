from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from helpers import bump_transform, distances, random_grid, random_rigid
from numpy.testing import assert_allclose
from standins.nodes import add, add_transform, fiducials, load, read_by_slicer, segmentation, through_slicer

from LungDIRLib import InputError
from LungDIRLib.core import Transform, apply_matrix, rigid_matrix
from LungDIRLib.io.itk import transform_to_itk
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.slicer.mrml.convert import transform_node


def test_two_volume_nodes_give_a_transform_a_jacobian_and_a_table(logic, scene, phantom, scans, tmp_path):
    turn, lift = rigid_matrix((0.05, 0, 0.1), (40, 0, -90)), rigid_matrix((0, 0, 0), (5, 0, 300))
    fixed = load(scene, scans[0].cropped(np.s_[::-1, :, :]), tmp_path)
    moving = load(scene, replace(scans[1], grid=scans[1].grid.moved(turn)), tmp_path)
    parent = scene.AddNode(transform_node(Transform.from_matrix(np.linalg.inv(lift))))
    moving.SetAndObserveTransformNodeID(parent.GetID())
    points = phantom.landmarks()["vessel"]
    truth = apply_matrix(lift @ turn, phantom.exhale_to_inhale(points))
    breath = distances(points, phantom.exhale_to_inhale(points))

    nodes = logic.register(
        fixed, moving, fixedLandmarks=fiducials(scene, points), movingLandmarks=fiducials(scene, truth)
    )

    errors = distances(through_slicer(nodes.transform.GetTransformFromParent(), points), truth)
    assert nodes.verdict.passed and errors.mean() < 0.4
    assert distances(through_slicer(nodes.transform.GetTransformToParent(), truth), points).mean() < 0.4
    assert distances(through_slicer(nodes.inverse.GetTransformFromParent(), truth), points).mean() < 0.4
    assert_allclose(slicer.util.arrayFromTableColumn(nodes.tre_table, "after_mm"), errors, atol=0.01)
    assert_allclose(slicer.util.arrayFromTableColumn(nodes.tre_table, "after_rigid_mm"), breath, atol=1.5)
    jacobian, lung = slicer.util.arrayFromVolume(nodes.jacobian), np.abs(slicer.util.arrayFromVolume(fixed) + 820) < 40
    assert 1.08 < jacobian[lung].mean() < 1.2
    assert nodes.jacobian.GetOrigin() == pytest.approx(fixed.GetOrigin())
    assert moving.GetParentTransformNode() is parent and nodes.transform.GetScene() is scene


@pytest.mark.parametrize("seed", range(4))
def test_slicer_moves_points_as_the_library_does_from_a_node_and_from_a_file(seed, scene, tmp_path):
    transform = bump_transform(random_grid(seed), seed, rigid=random_rigid(seed))
    sitk.WriteTransform(transform_to_itk(transform), tmp_path / "transform.h5")
    points = np.random.default_rng(seed).uniform(-60, 60, (200, 3))
    loaded = read_by_slicer(scene, "vtkMRMLTransformNode", tmp_path / "transform.h5")
    for node, tolerance in ((transform_node(transform), 1e-4), (loaded, 0.15)):  # Slicer reads files as cubic
        assert (
            distances(through_slicer(node.GetTransformFromParent(), points), transform.map_points(points)).max()
            < tolerance
        )


@pytest.mark.parametrize(
    ("name", "storage"),
    [("points.mrk.json", "vtkMRMLMarkupsJsonStorageNode"), ("points.fcsv", "vtkMRMLMarkupsFiducialStorageNode")],
)
def test_landmarks_saved_by_slicer_are_read(name, storage, scene, tmp_path):
    node = fiducials(scene, np.array([[1.5, -2, 3], [4, 5, 6]]))
    node.SetNthControlPointLabel(1, 'a, "b"')
    writer = scene.AddNewNodeByClass(storage)
    writer.SetFileName(str(tmp_path / name))
    assert writer.WriteData(node)
    landmarks = read_landmarks(tmp_path / name)
    assert landmarks.points.tolist() == [[1.5, -2, 3], [4, 5, 6]] and landmarks.labels[1] == 'a, "b"'


def test_bad_nodes_are_refused_and_leave_the_scene_alone(logic, scene, scans):
    fixed, moving = (add(scene, scan) for scan in scans)
    empty = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "blank")
    offset = add(scene, replace(scans[1], array=scans[1].array + 1024, name="raw"))
    contours = segmentation(scene, fixed, nothing=np.zeros(scans[0].grid.shape))
    mirror, points = add_transform(scene, np.diag([-1.0, 1, 1, 1])), fiducials(scene, np.zeros((2, 3)))
    fewer = fiducials(scene, np.zeros((1, 3)))
    count = scene.GetNumberOfNodes()
    for other, options, message in (
        (empty, {}, "blank: the volume is empty"),
        (None, {}, "volume node is needed"),
        (fixed, {}, "both the fixed and the moving volume"),
        (offset, {}, "raw: the values are not Hounsfield units"),
        (moving, {"fixedMask": contours}, "contours: choose the segments"),
        (moving, {"fixedMask": contours, "fixedSegments": ["nothing"]}, "contours: the mask is empty"),
        (moving, {"fixedMask": contours, "fixedSegments": ["lung"]}, "no segment with the ID 'lung'"),
        (moving, {"initial": mirror}, "mirrors"),
        (moving, {"outputs": ["dose"]}, "Unknown output 'dose'"),
        (moving, {"device": "abacus"}, "Unknown device"),
        (moving, {"fixedLandmarks": points, "movingLandmarks": points}, "both the fixed and the moving landmarks"),
        (moving, {"fixedLandmarks": points, "movingLandmarks": fewer}, "has 2 points and .* has 1"),
    ):
        with pytest.raises(InputError, match=message):
            logic.register(fixed, other, **options)
    assert scene.GetNumberOfNodes() == count


def test_the_worker_gives_what_the_library_gives_in_one_folder(logic, scene, scans, registration):
    stages = []
    result = logic.register(*(add(scene, scan) for scan in scans), device="cpu", progress=lambda *s: stages.append(s))
    points = np.random.default_rng(0).uniform(-150, 150, (2000, 3))
    assert_allclose(result.fixed_to_moving(points), registration.fixed_to_moving.map_points(points), atol=0.02)
    assert_allclose(slicer.util.arrayFromVolume(result.jacobian).T, registration.jacobian().array, atol=0.02)
    assert np.abs(slicer.util.arrayFromVolume(result.warped).T - registration.warped().array).mean() < 0.1
    assert result.verdict.figures == pytest.approx(registration.verdict.figures, abs=0.01)
    names, done = zip(*stages, strict=True)
    assert "Finding the lungs" in names and list(done) == sorted(done) and done[-1] == 1

    hierarchy = scene.GetSubjectHierarchyNode()
    (folder,) = {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in result.nodes}
    assert len(result.nodes) == hierarchy.GetNumberOfItemChildren(folder) == 4
    assert hierarchy.GetItemName(folder) == "LungDIR: phantom-inhale registered to phantom-exhale"


def test_a_label_map_reaches_the_worker_where_its_parent_puts_it(logic, scene, scans):
    fixed, moving = (add(scene, scan) for scan in scans)
    mask = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", "lungs")
    mask.CopyOrientation(moving)
    slicer.util.updateVolumeFromArray(mask, (np.abs(scans[1].array.T + 800) < 150).astype(np.uint8))
    assert logic.register(fixed, moving, movingMask=mask, method="rigid", outputs=()).verdict.passed
    mask.SetAndObserveTransformNodeID(add_transform(scene, rigid_matrix((0, 0, 0), (0, 0, 600))).GetID())
    with pytest.raises(InputError, match="lungs: the mask covers 0 mL of phantom-inhale"):
        logic.register(fixed, moving, movingMask=mask)


def test_every_output_is_optional(logic, scene, scans):
    result = logic.register(*(add(scene, scan) for scan in scans), method="rigid", outputs=())
    assert result.nodes == [result.transform] and result.transform.IsLinear() and not result.stale


def test_a_failure_while_adding_nodes_takes_them_out_again(logic, scene, scans, monkeypatch):
    fixed, moving = (add(scene, scan) for scan in scans)
    hierarchy = scene.GetSubjectHierarchyNode()
    before = set(scene.GetNodes()), hierarchy.GetNumberOfItems()
    monkeypatch.setattr("LungDIRLib.slicer.jobs.register.show_as_jacobian", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        logic.register(fixed, moving, method="rigid")
    assert (set(scene.GetNodes()), hierarchy.GetNumberOfItems()) == before
