"""Parent transforms, and Slicer's own evaluation of results."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
import vtk
from helpers import bump_transform, distances, voxel_points
from standins.nodes import (
    add,
    add_transform,
    column,
    fiducials,
    load,
    put_under,
    save_and_reopen,
    segmentation,
    shown_at,
    through_slicer,
)

from LungDIRLib.core import Grid, apply_matrix, rigid_matrix
from LungDIRLib.registration.pipeline import register_volumes
from LungDIRLib.slicer.mrml.convert import local_mask, placed_mask
from LungDIRLib.slicer.mrml.placement import Placement
from LungDIRLib.slicer.mrml.results import ResultNodes
from LungDIRLib.slicer.steps import finish

TURN, LIFT = rigid_matrix((0.1, -0.05, 0.2), (40, 0, -90)), rigid_matrix((0, 0.1, 0), (5, 0, 300))
ROOM = Grid.filling(np.full(3, -260.0), np.full(3, 260.0), 8)


def test_slicer_agrees_with_the_library_in_both_directions_and_after_reopening(logic, scene, phantom, scans, tmp_path):
    oblique = replace(scans[0], grid=scans[0].grid.moved(TURN)).cropped(np.s_[::-1, :, :])
    flipped = scans[1].cropped(np.s_[:, ::-1, ::-1])
    fixed, moving = load(scene, oblique, tmp_path), load(scene, flipped, tmp_path)
    put_under(add_transform(scene, np.linalg.inv(LIFT)), moving)
    library = register_volumes(oblique, replace(flipped, grid=flipped.grid.moved(LIFT)), device="cpu")
    assert library.verdict.passed
    logic.register(fixed, moving, device="cpu")

    groups = phantom.landmarks(200)
    far = np.random.default_rng(0).normal(size=(200, 3))
    groups["outside"] = far / np.linalg.norm(far, axis=1, keepdims=True) * np.linspace(270, 900, 200)[:, None]
    assert not scans[0].grid.contains(groups["outside"]).any()
    for reopened in (False, True):
        if reopened:
            save_and_reopen(scene, tmp_path)
        (result,) = ResultNodes.all_in(scene)
        assert not result.stale and result.verdict.passed
        for name, points in groups.items():
            here = apply_matrix(TURN, points)
            there = library.fixed_to_moving.map_points(here)
            back = library.moving_to_fixed.map_points(there)
            worst = [
                distances(through_slicer(transform, start), end).max()
                for transform, start, end in (
                    (result.transform.GetTransformFromParent(), here, there),
                    (result.transform.GetTransformToParent(), there, here),
                    (result.inverse.GetTransformFromParent(), there, back),
                    (result.inverse.GetTransformToParent(), back, there),
                )
            ]
            print(f"reopened={reopened} {name}: {np.round(worst, 3)} mm")
            assert max(worst) < 0.1, name
            assert distances(result.fixed_to_moving(here), there).max() < 0.02


@pytest.mark.slow
def test_non_linear_parents_are_honoured_and_inputs_are_left_alone(logic, scene, phantom, scans, tmp_path):
    fixed, moving = (add(scene, scan) for scan in scans)
    points = phantom.landmarks()["vessel"]
    lists = fiducials(scene, points), fiducials(scene, phantom.exhale_to_inhale(points))
    bends = [add_transform(scene, bump_transform(ROOM, seed, 7)) for seed in (1, 5)]
    bends[0].Inverse()  # so that Slicer must iterate
    put_under(add_transform(scene, LIFT), bends[1])
    put_under(bends[0], fixed, lists[0])
    put_under(bends[1], moving, lists[1])
    inputs = (fixed, moving, *lists, *bends, fixed.GetImageData(), moving.GetImageData())
    untouched = [item.GetMTime() for item in inputs]

    result = logic.register(fixed, moving, fixedLandmarks=lists[0], movingLandmarks=lists[1])

    assert [item.GetMTime() for item in inputs] == untouched
    here, there = shown_at(fixed, points), shown_at(moving, phantom.exhale_to_inhale(points))
    assert distances(here, points).mean() > 2
    assert distances(through_slicer(result.transform.GetTransformFromParent(), here), there).mean() < 0.6
    assert column(result.tre_summary, "mean_mm")[2] < 0.6
    put_under(result.with_parents, moving)
    save_and_reopen(scene, tmp_path)
    (result,) = ResultNodes.all_in(scene)
    assert distances(shown_at(result.settings.moving, phantom.exhale_to_inhale(points)), here).mean() < 0.6
    assert not result.stale and not result.cautions


@pytest.mark.slow
def test_a_result_is_never_applied_twice(logic, scene, phantom, scans):
    fixed, moving = (add(scene, scan) for scan in scans)
    points = phantom.landmarks()["vessel"]
    truth = phantom.exhale_to_inhale(points)
    lists = {"fixedLandmarks": fiducials(scene, points), "movingLandmarks": fiducials(scene, truth)}
    first = logic.register(fixed, moving, **lists)
    table = column(first.tre_table, "before_mm"), column(first.tre_table, "after_mm")

    put_under(first.transform, moving, lists["movingLandmarks"])
    first.refresh()
    assert (column(first.tre_table, "before_mm"), column(first.tre_table, "after_mm")) == table
    assert not first.stale and not first.cautions
    shown = slicer.vtkSlicerVolumesLogic.ResampleVolumeToReferenceVolume(moving, fixed)
    difference = slicer.util.arrayFromVolume(shown) - slicer.util.arrayFromVolume(first.warped)
    assert np.abs(difference[15:-15, 5:-5, 5:-5]).max() <= 2

    for initial in (None, first.transform):
        again = logic.register(fixed, moving, initial=initial, outputs=(), **lists)
        assert distances(through_slicer(again.transform.GetTransformFromParent(), points), truth).mean() < 0.4
        assert column(again.tre_table, "before_mm") == table[0]

    kept = logic.register(fixed, moving, initial=first.transform, method="rigid", outputs=())
    assert distances(kept.fixed_to_moving(points), first.fixed_to_moving(points)).mean() < 0.2

    put_under(again.transform, first.transform, first.warped)
    assert ["twice" in caution for caution in first.cautions] == [True, True]


def test_an_initial_transform_that_is_also_the_parent_counts_once(logic, scene, scans):
    fixed, moving = add(scene, scans[0]), add(scene, replace(scans[1], grid=scans[1].grid.moved(TURN)))
    initial, probe = add_transform(scene, TURN), np.array([[10.0, 20, 30]])
    apart = logic.register(fixed, moving, initial=initial, method="rigid", outputs=())
    assert apart.fixed_to_moving(probe) == pytest.approx(apply_matrix(TURN, probe))
    put_under(initial, moving)
    aligned = logic.register(fixed, moving, initial=initial, method="rigid", outputs=())
    assert aligned.verdict.passed and aligned.fixed_to_moving(probe) == pytest.approx(probe)

    put_under(aligned.transform, moving)  # which loses its parent
    assert aligned.stale[0] == "phantom-inhale has been moved."
    assert aligned.with_parents.GetName() in aligned.cautions[0]
    put_under(aligned.with_parents, moving)
    assert not aligned.stale
    assert shown_at(moving, apply_matrix(TURN, probe)) == pytest.approx(probe)
    again = logic.register(fixed, moving, initial=initial, method="rigid", outputs=())
    assert again.fixed_to_moving(probe) == pytest.approx(probe)


@pytest.mark.parametrize("bent", [False, True])
def test_chosen_segments_are_read_where_slicer_shows_them(bent, scene, scans):
    scan = replace(scans[0], grid=scans[0].grid.moved(rigid_matrix((0.5, 0.4, 0.6))))
    centres = np.array([[-40.0, 0, 10], [30, 20, -20], [0, 0, 80]])
    balls = [distances(voxel_points(scan.grid), centre) < 20 for centre in centres]
    contours = segmentation(scene, add(scene, scan), left=balls[0], right=balls[1], other=balls[2])
    put_under(add_transform(scene, bump_transform(ROOM, 0, 15, TURN) if bent else TURN), contours)
    mask = finish(placed_mask(local_mask(contours, ["left", "right"]), Placement.of(contours, None)))
    inside = voxel_points(mask.grid)[mask.array > 0]
    assert len(inside) * mask.grid.voxel_ml == pytest.approx(2 * 33.5, rel=0.06)
    assert distances(inside.mean(0), shown_at(contours, centres[:2]).mean(0)) < 1.5


def test_surfaces_are_read_without_converting_the_users_node(scene):
    sphere = vtk.vtkSphereSource(radius=30, center=(10, 20, 30), theta_resolution=40, phi_resolution=40)
    sphere.Update()
    contours = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    contours.SetSourceRepresentationToClosedSurface()
    contours.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "lung")
    mask = local_mask(contours, contours.GetSegmentation().GetSegmentIDs())
    assert mask.array.sum() * mask.grid.voxel_ml == pytest.approx(113, rel=0.03)
    assert distances(mask.grid.to_patient(np.argwhere(mask.array).mean(0)), (-10, -20, 30)) < 0.5
    assert not contours.GetSegmentation().ContainsRepresentation("Binary labelmap")
