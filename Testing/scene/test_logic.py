from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from helpers import bump_transform, distances, random_grid, random_rigid
from numpy.testing import assert_allclose

from LungDIRLib import InputError
from LungDIRLib.geometry import Transform, apply_matrix, rigid_matrix
from LungDIRLib.io.itk import transform_to_itk, volume_to_itk
from LungDIRLib.io.landmarks import read_landmarks
from LungDIRLib.scene.writing import transform_node

FLIP = np.array([-1, -1, 1])


def read_by_slicer(scene, kind, path):
    node = scene.AddNewNodeByClass(kind, path.stem)
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().ReadData(node)
    return node


def load(scene, scan, folder):
    sitk.WriteImage(volume_to_itk(scan), folder / f"{scan.name}.nrrd")
    return read_by_slicer(scene, "vtkMRMLScalarVolumeNode", folder / f"{scan.name}.nrrd")


def fiducials(scene, points):
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    slicer.util.updateMarkupsControlPointsFromArray(node, points * FLIP)
    return node


def through_slicer(transform, points):
    return np.array([transform.TransformDoublePoint(point) for point in points * FLIP]) * FLIP


def test_two_volume_nodes_give_a_transform_a_jacobian_and_a_table(logic, scene, phantom, scans, tmp_path):
    turn, lift = rigid_matrix((0.05, 0, 0.1), (40, 0, -90)), rigid_matrix((0, 0, 0), (5, 0, 300))
    fixed = load(scene, scans[0].cropped(np.s_[::-1, :, :]), tmp_path)
    moving = load(scene, replace(scans[1], grid=scans[1].grid.moved(turn)), tmp_path)
    parent = scene.AddNode(transform_node(Transform.from_matrix(np.linalg.inv(lift))))
    moving.SetAndObserveTransformNodeID(parent.GetID())
    points = phantom.landmarks()["vessel"]
    truth = apply_matrix(lift @ turn, phantom.exhale_to_inhale(points))

    nodes = logic.register(
        fixed, moving, fixedLandmarks=fiducials(scene, points), movingLandmarks=fiducials(scene, truth)
    )

    errors = distances(through_slicer(nodes.transform.GetTransformFromParent(), points), truth)
    assert nodes.verdict.passed and errors.mean() < 0.4
    assert distances(through_slicer(nodes.transform.GetTransformToParent(), truth), points).mean() < 0.4
    assert distances(through_slicer(nodes.inverse.GetTransformFromParent(), truth), points).mean() < 0.4
    assert_allclose(slicer.util.arrayFromTableColumn(nodes.tre_table, "after_mm"), errors, atol=0.01)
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


def test_bad_nodes_are_refused_and_leave_the_scene_alone(logic, scene, scans, tmp_path):
    fixed, empty = load(scene, scans[0], tmp_path), scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "blank")
    bent = load(scene, scans[1], tmp_path)
    bent.SetAndObserveTransformNodeID(scene.AddNode(transform_node(bump_transform(random_grid(0), 0))).GetID())
    count = scene.GetNumberOfNodes()
    for moving, message in (
        (empty, "blank: the volume is empty"),
        (None, "volume node is needed"),
        (bent, "non-linear"),
    ):
        with pytest.raises(InputError, match=message):
            logic.register(fixed, moving)
    assert scene.GetNumberOfNodes() == count
